"""Databases that earlier versions wrote still open, and say the same. See make_sample.py."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from formats.make_sample import NOW, described
from operations.ledgers import sql

from liveband import Experiment
from liveband.operations import copy, verify
from liveband.store import schema

FOLDER = Path(__file__).parent


def load(revision):
    with closing(sqlite3.connect("sample.db")) as connection:
        connection.executescript((FOLDER / f"{revision}.sql").read_text(encoding="utf-8"))
    return "sample.db"


@pytest.mark.parametrize("revision", sorted(path.stem for path in FOLDER.glob("*.sql")))
@pytest.mark.parametrize("moved", [False, True])
def test_a_sample_reads_as_it_did_and_serves_on(revision, moved, request):
    db, expected = load(revision), json.loads((FOLDER / f"{revision}.json").read_text())
    if moved:
        db = request.getfixturevalue("postgres_db")
        copy(db, db="sample.db")
    assert verify(db).faults == ()
    for name, found in described(db).items():
        # Later versions may have more settings, and see changes that this one did not.
        now, then = found.pop("settings"), expected[name].pop("settings")
        assert (now.pop("trial") or {}).items() >= (then.pop("trial") or {}).items()
        assert now.items() >= then.items()
        found["log"] = found["log"][: len(expected[name]["log"])]
        assert found == expected[name]

    shop, trial = (Experiment(name, db=db, clock=lambda: NOW) for name in ("shop", "trial"))
    first = expected["shop"]["ledger"][0][0]
    assert shop.record(10, decision=first, key="order-1").status == "duplicate"
    assert shop.choose("ann").id == [r[0] for r in expected["shop"]["ledger"] if r[1] == "ann"][-1]
    assert shop.choose().record(1).status == "recorded"
    assert trial.choose("P9", stratum="south").id is not None
    assert verify(db).faults == ()


def test_todays_format_has_a_sample_that_uses_every_column():
    db = load(schema.REVISION)
    for table in schema.metadata.sorted_tables:
        for column in table.c:
            used = sql(db, f'SELECT 1 FROM {table} WHERE "{column.name}" IS NOT NULL')
            assert used, f"{column} is unused: extend make_sample.py, and run it"
