import csv
from pathlib import Path

import pytest

from liveband import Experiment

MONDAY = 1_772_442_000.0  # 2026-03-02 09:00 UTC


@pytest.fixture
def save():
    def save(content, name="in.csv"):
        Path(name).write_text(content, encoding="utf-8")
        return name

    return save


@pytest.fixture
def rows_in():
    def rows_in(path):
        with open(path, newline="", encoding="utf-8") as stream:
            return list(csv.DictReader(stream))

    return rows_in


@pytest.fixture
def mail(db, clock):
    """Makes an experiment on each kind of database, on a Monday morning."""
    clock.now = MONDAY
    return lambda name="mail", arms=("a", "b"), **settings: Experiment(
        name, arms, db=db, clock=clock, seed=1, **settings
    )
