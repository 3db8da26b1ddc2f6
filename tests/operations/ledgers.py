"""Ledgers to operate on, and a way round liveband to look at them or damage them."""

import dataclasses
import multiprocessing
import random
from contextlib import contextmanager

import sqlalchemy as sa

from liveband import Experiment
from liveband.experiment import ledger_of
from liveband.store import urls

FORK = multiprocessing.get_context("fork")


def sql(db, statement, **values):
    engine = sa.create_engine(urls.parse(db), poolclass=sa.NullPool)
    with engine.begin() as connection:
        result = connection.execute(sa.text(statement), values)
        return [tuple(row) for row in result] if result.returns_rows else None


def shop(db, name="shop", count=600, **options):
    """Enough for a stored summary, with keys, a correction and some silent decisions."""
    experiment = Experiment(name, ["a", "b", "c"], db=db, rewards="number", **options)
    decisions = experiment.choose_many(units=[f"visitor-{i}" for i in range(count)])
    draw = random.Random(count)
    paying = decisions[: count // 2]
    experiment.record_many([round(draw.uniform(1, 90), 2) for _ in paying], decisions=paying)
    experiment.record(5, decision=decisions[0], key="order-1")
    experiment.record(7, decision=decisions[1], replace=True)
    experiment.choose()
    ledger_of(experiment).summarise()
    return experiment, decisions


def counts(experiment):
    return [
        (row.arm, row.decisions, row.rewards, round(row.total, 6)) for row in experiment.stats()
    ]


def figures(experiment):
    return [dataclasses.astuple(row) for row in experiment.stats()]


@contextmanager
def traffic(db, name, workers=2):
    """Processes that choose and record throughout. Yields the count of acknowledged pairs."""
    pairs, stop = FORK.Value("q", 0), FORK.Event()
    started = FORK.Barrier(workers + 1)

    def serve():
        experiment = Experiment(name, db=db)
        first = True
        while first or not stop.wait(0.001):
            experiment.choose().record(1)
            with pairs.get_lock():
                pairs.value += 1
            if first:
                started.wait(60)
                first = False

    processes = [FORK.Process(target=serve) for _ in range(workers)]
    for process in processes:
        process.start()
    try:
        started.wait(60)
        yield pairs
    finally:
        stop.set()
        for process in processes:
            process.join()
    assert [process.exitcode for process in processes] == [0] * workers
