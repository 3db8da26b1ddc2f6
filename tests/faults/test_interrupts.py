"""An exception at any point of a call leaves no lock held and no transaction open."""

import fcntl
import os
import random
import runpy
import sqlite3
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
import sqlalchemy as sa
from support import ROOT

from liveband import Experiment
from liveband.experiment import ledger_of
from liveband.operations import verify
from liveband.store import urls

HARNESS = runpy.run_path(str(ROOT / "benchmarks" / "interrupts.py"))


def test_signals_beside_another_thread_and_another_process(db):
    done, faults = HARNESS["run"](db, 40, random.Random(1))
    assert not any(faults.values()), faults
    assert done["signals"] == 40


def interrupt_at(step, call):
    """Raise at the store's `step`th start of a function or return from C, as a signal would."""
    error, steps = KeyboardInterrupt(), iter(range(step))

    def profile(frame, event, _):
        path = frame.f_code.co_filename
        ours = "/liveband/store/" in path or "contextlib" in path
        if ours and event in ("call", "c_return") and next(steps, None) is None:
            raise error

    sys.setprofile(profile)
    try:
        call()
    except KeyboardInterrupt:
        return error
    finally:
        sys.setprofile(None)
    return error if error.__traceback__ else None  # one that is raised in a finaliser is dropped


def transaction(experiment):
    with ledger_of(experiment).database.write() as session:
        session.cursor.execute("UPDATE liveband_experiments SET streams = streams + 1")
        assert experiment.arms


CALLS = {
    "one statement": lambda e: e.choose(),
    "a transaction": transaction,
    "a read": lambda e: e.arms,
    "a new connection": lambda e: (e.dispose(), e.arms),
}


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("name", CALLS)
def test_every_point_of_a_call(sqlite_db, name):
    experiment = Experiment("x", ["a", "b"], db=sqlite_db, policy="fixed", timeout=0.5)
    experiment.record_many([1] * 2000, decisions=experiment.choose_many(2000))
    experiment.choose()
    lock, step = os.open(f"{sqlite_db}-lock", os.O_RDONLY), 0
    with ThreadPoolExecutor(1) as thread, closing(sqlite3.connect(sqlite_db, timeout=0)) as other:
        while kept := interrupt_at(step, lambda: CALLS[name](experiment)):
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            # It is refused while any transaction is open, even one that only reads.
            assert other.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall() == [(0, 0, 0)], step
            fcntl.flock(lock, fcntl.LOCK_UN)
            assert thread.submit(experiment.choose).result().id and kept.__traceback__
            step += 7 if name == "a new connection" else 1  # it has over a thousand
    os.close(lock)
    assert step > 20 and verify(sqlite_db).ok


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_every_point_of_a_transaction_on_a_hosts_engine(postgres_db):
    engine = sa.create_engine(urls.parse(postgres_db), pool_size=1, max_overflow=0, pool_timeout=2)
    experiment, step = Experiment("x", ["a", "b"], db=engine), 0
    while kept := interrupt_at(step, lambda: transaction(experiment)):
        with engine.begin() as host:
            assert not host.connection.dbapi_connection.autocommit, step
            host.exec_driver_sql("SET LOCAL lock_timeout = 2000; LOCK liveband_experiments")
        assert experiment.arms and kept.__traceback__
        step += 1
    engine.dispose()
    assert step > 20
