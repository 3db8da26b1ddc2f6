"""No wait on PostgreSQL is without an end, and nothing goes on after its caller has given up."""

import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import psycopg
import pytest
import sqlalchemy as sa
from faults.remote import decisions, refused
from faults.servers import frozen, until
from operations.ledgers import sql

from liveband import Experiment, StoreUnavailable
from liveband.experiment import ledger_of
from liveband.store.maintenance import transfer

ARMS = ["a", "b"]
WAITING = (
    "SELECT count(*) FROM pg_stat_activity "
    "WHERE wait_event_type = 'Lock' AND datname = current_database()"
)


@contextmanager
def locked(db, table, mode="ACCESS EXCLUSIVE"):
    with psycopg.connect(db) as connection:
        connection.execute(f"LOCK {table} IN {mode} MODE")
        yield


def settle(db):
    """Wait for whatever the server is still doing."""
    busy = "SELECT count(*) FROM pg_stat_activity WHERE state = 'active'"
    until(lambda: sql(db, f"{busy} AND datname = current_database()") == [(1,)])


@pytest.fixture(params=["url", "engine", "pooler"])
def route(request, postgres_db):
    if request.param == "engine":
        yield (engine := sa.create_engine(postgres_db))
        engine.dispose()
    else:
        yield request.getfixturevalue("pooled_db") if request.param == "pooler" else postgres_db


def test_calls_on_a_locked_table_leave_nothing_behind(postgres_db, route):
    Experiment("x", ARMS, db=postgres_db, policy="fixed")
    experiment = Experiment("x", db=route, timeout=0.5)
    first = experiment.choose()

    def fail(thread):
        time.sleep(thread * 0.03)
        for call in (lambda: experiment.choose(f"u{thread}"), lambda: first.record(1)):
            with refused("safe to retry"):
                call()

    # This is the lock of REINDEX: reads go on.
    with locked(postgres_db, "liveband_decisions, liveband_rewards", "SHARE"):
        with ThreadPoolExecutor(8) as threads:
            list(threads.map(fail, range(8)))
        until(lambda: sql(postgres_db, WAITING) == [(0,)])
    settle(postgres_db)
    assert [(row.decisions, row.rewards) for row in experiment.stats() if row.decisions] == [(1, 0)]
    assert first.record(1).status == "recorded"


def test_reads_of_a_locked_table_are_cancelled(postgres_db, route):
    experiment = Experiment("x", ARMS, db=route, timeout=0.5)
    with locked(postgres_db, "liveband_decisions"):
        with refused("lock"):
            experiment.stats()
        assert sql(postgres_db, WAITING) == [(0,)]


def test_long_jobs_do_not_wait_long_for_a_lock(postgres_db, route):
    database = ledger_of(Experiment("x", ARMS, db=route, timeout=0.5)).database
    with locked(postgres_db, "liveband_decisions"):
        with refused("lock"), database.frozen() as session:
            transfer.extents(session)
        with refused("lock"):
            database.wipe()


def test_an_interrupted_statement_is_cancelled(postgres_db):
    experiment = Experiment("x", ARMS, db=postgres_db)
    decision = experiment.choose()

    def time_limit(*_):
        raise TimeoutError

    def interrupt():
        until(lambda: sql(postgres_db, WAITING) == [(1,)])
        signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)

    before = signal.signal(signal.SIGUSR1, time_limit)
    try:
        with locked(postgres_db, "liveband_rewards", "SHARE"):
            threading.Thread(target=interrupt).start()
            with pytest.raises(TimeoutError):
                decision.record(1)
    finally:
        signal.signal(signal.SIGUSR1, before)
    settle(postgres_db)
    assert decision.record(0).status == "recorded"


def test_a_server_that_thaws_does_not_commit_what_was_given_up(own_server, monkeypatch):
    db = own_server.new_database()
    decision = Experiment("x", ARMS, db=db, timeout=0.5).choose()
    # On thawing, a request to cancel would race with the statement, and often win.
    monkeypatch.setattr("liveband.store.postgres.timeouts._cancel", lambda *_: None)
    with frozen(own_server), refused("no answer"):
        decision.record(1)
    time.sleep(0.2)
    settle(db)
    assert decision.record(0).status == "recorded"


def test_a_clock_that_jumps_costs_no_call(postgres_db, monkeypatch):
    experiment = Experiment("x", ARMS, db=postgres_db)
    decision = experiment.choose()
    # After a suspended machine wakes, its monotonic clock is behind the server's.
    real = time.monotonic
    monkeypatch.setattr(time, "monotonic", lambda: real() - 600)
    assert decision.record(1).status == "recorded"


def test_an_exhausted_pool_of_the_host(postgres_db):
    engine = sa.create_engine(postgres_db, pool_size=1, max_overflow=0, pool_timeout=None)
    experiment = Experiment("x", ARMS, db=engine, timeout=0.5)
    shielded = Experiment("x", db=engine, timeout=0.5, fallback="b")
    with engine.connect():
        with refused("pool is exhausted"):
            experiment.choose()
        assert shielded.choose().id is None
    until(lambda: engine.pool.checkedin() == 1)
    assert experiment.choose().id
    assert decisions(experiment) == 1
    engine.dispose()


@pytest.mark.parametrize("options", [{"pool_pre_ping": True}, {"poolclass": sa.NullPool}])
def test_a_host_pool_that_hangs_on_a_frozen_server(own_server, options):
    engine = sa.create_engine(own_server.new_database(), **options)
    experiment = Experiment("x", ARMS, db=engine, timeout=0.5)
    with frozen(own_server), refused("no connection"):
        experiment.choose()
    assert experiment.choose().id
    engine.dispose()


def test_a_first_host_that_hangs_does_not_hide_the_second(own_server, postgres_server, postgres_db):
    Experiment("x", ARMS, db=postgres_db)
    both = postgres_db.replace("@", f"@127.0.0.1:{own_server.port},")
    with frozen(own_server):
        # psycopg gives each host two seconds at least, which no call waits for.
        experiment = Experiment("x", db=both, timeout=0.5, fallback="a")
        until(lambda: experiment.choose().id)


def test_threads_get_connections_in_the_order_of_asking(postgres_db):
    experiment = Experiment("x", ARMS, db=postgres_db, timeout=3)
    database, served = ledger_of(experiment).database, threading.Event()

    def hog():
        while not served.is_set():
            with suppress(StoreUnavailable), database.read():
                time.sleep(0.1)

    with ThreadPoolExecutor(15) as threads:
        for _ in range(15):
            threads.submit(hog)
        try:
            time.sleep(0.5)
            assert experiment.choose().id
        finally:
            served.set()


def test_a_hundred_threads_are_all_logged(postgres_db, route):
    experiment = Experiment("x", ARMS, db=route, fallback="a")
    with ThreadPoolExecutor(100) as threads:
        made = list(threads.map(experiment.choose, range(500)))
    assert (experiment.fallbacks, decisions(experiment)) == (0, len(made))


def test_batches_and_single_calls_do_not_deadlock_behind_a_pooler(pooled_db):
    experiment = Experiment("x", ARMS, db=pooled_db, fallback="a")

    def work(thread):
        for _ in range(6):
            experiment.choose_many(5) if thread % 2 else experiment.choose().record(1)

    with ThreadPoolExecutor(12) as threads:
        list(threads.map(work, range(12)))
    assert (experiment.fallbacks, decisions(experiment)) == (0, 6 * 6 * (5 + 1))
