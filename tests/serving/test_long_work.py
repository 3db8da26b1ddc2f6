"""Long work lets others go on. It is made slow here, rather than large."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
from faults.remote import decisions
from operations.ledgers import sql

from liveband import Experiment, InvalidReward
from liveband.operations import upgrade
from liveband.serving import pacing
from liveband.serving.summary_update import SummaryUpdate
from liveband.store.database import Pacing
from liveband.store.sqlite.database import Sqlite
from liveband.store.sqlite.dialect import SqliteSession

PART, COUNT, TIMEOUT = 10, 400, 1.5


@pytest.fixture
def shop(sqlite_db, monkeypatch):
    monkeypatch.setattr(Sqlite, "pacing", Pacing(rows_at_once=PART))
    monkeypatch.setattr(pacing, "_FEWEST_ROWS", PART)
    return Experiment("shop", ["a", "b"], db=sqlite_db, timeout=TIMEOUT)


@pytest.fixture
def slow_inserts(monkeypatch):
    """A batch of COUNT then takes longer than TIMEOUT."""
    insert = SqliteSession.insert

    def slowly(session, table, shared, columns):
        time.sleep(0.004 * len(columns["id"]))
        insert(session, table, shared, columns)

    monkeypatch.setattr(SqliteSession, "insert", slowly)


@contextmanager
def visitors(db, timeout):
    """Another timeout gives another connection, which waits as another process would."""
    experiment = Experiment("other", ["a", "b"], db=db, fallback="a", timeout=timeout)
    stop, served = threading.Event(), []

    def serve():
        while not stop.wait(0.01):
            served.append(experiment.choose().id)

    with ThreadPoolExecutor(1) as thread:
        serving = thread.submit(serve)
        try:
            yield
        finally:
            stop.set()
        serving.result()
    assert served and None not in served


@pytest.mark.parametrize("timeout", [TIMEOUT, TIMEOUT - 0.1], ids=["a thread", "a process"])
def test_a_huge_batch_steps_aside(shop, sqlite_db, slow_inserts, timeout):
    units = [number % (COUNT - 5) for number in range(COUNT)]
    with visitors(sqlite_db, timeout):
        made = shop.choose_many(units=units)
    assert made[-5:] == made[:5] and len({decision.id for decision in made}) == COUNT - 5
    assert decisions(shop) == COUNT - 5


@pytest.mark.parametrize("crowded", [False, True])
def test_a_bad_item_at_the_end_of_a_huge_batch_leaves_nothing(shop, sqlite_db, request, crowded):
    made = shop.choose_many(COUNT)
    if crowded:
        request.getfixturevalue("slow_inserts")
    with visitors(sqlite_db, TIMEOUT), pytest.raises(InvalidReward, match=f"item {COUNT} of"):
        time.sleep(0.05)
        shop.record_many([1] * (COUNT - 1) + [7], decisions=made)
    assert sum(row.rewards for row in shop.stats()) == 0


def test_a_huge_batch_that_is_in_nobodys_way_is_one_transaction(shop, monkeypatch):
    insert, calls = SqliteSession.insert, iter(range(COUNT // PART))

    def until_interrupted(*arguments):
        if next(calls, None) is None:
            raise KeyboardInterrupt
        insert(*arguments)

    monkeypatch.setattr(SqliteSession, "insert", until_interrupted)
    with pytest.raises(KeyboardInterrupt):
        shop.choose_many(COUNT)
    assert decisions(shop) == 0


def test_a_rebuild_lets_other_threads_serve(shop, sqlite_db, monkeypatch):
    shop.choose_many(COUNT)
    apply, served = SummaryUpdate.apply, []

    def meanwhile(update, *arguments):
        if update.settings.window == 3600 and not served:
            with ThreadPoolExecutor(1) as thread:
                served.append(thread.submit(shop.choose).result())
        apply(update, *arguments)

    monkeypatch.setattr(SummaryUpdate, "apply", meanwhile)
    shop.configure(window="1h")
    assert served and decisions(shop) == COUNT + 1


def test_an_upgrade_leaves_no_summary_for_a_service_to_rebuild(sqlite_db):
    with Experiment("shop", ["a", "b"], db=sqlite_db) as shop:
        shop.choose_many(3000)
    sql(sqlite_db, "DELETE FROM liveband_summaries")
    upgrade(sqlite_db)
    assert sql(sqlite_db, "SELECT max(decision_mark) FROM liveband_summaries") == [(3000,)]
