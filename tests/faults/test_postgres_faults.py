"""What can go wrong with a server, and with what stands between it and us."""

import collections
import logging
import os
import signal
import time
import traceback
from contextlib import ExitStack

import pytest
import sqlalchemy as sa
from click.testing import CliRunner
from faults.remote import FORK, Remote, decisions, refused
from faults.servers import frozen, patiently
from operations.ledgers import counts, shop, sql
from support import Clock, free_port

from liveband import Experiment, IncompatibleDatabase, LivebandError
from liveband.cli import main
from liveband.experiment import ledger_of
from liveband.operations import backup, copy, delete, forget, upgrade, verify

ARMS = ["a", "b", "c"]


def crowd(db, workers, pairs, midway=lambda: None, skew=0):
    """Every worker retries through outages. Checks the totals against what they were told."""
    Experiment("x", ARMS, db=db, rewards="number")
    done = FORK.Value("q", 0)

    def work(worker):
        def clock():
            return time.time() + skew * (worker % 3 - 1)

        experiment, seen = patiently(Experiment, "x", db=db, clock=clock), collections.Counter()
        for step in range(pairs):
            unit = f"{worker}/{step}"
            decision = patiently(experiment.choose, unit)
            target = {"unit": unit, "key": "order"} if step % 4 == 0 else {"decision": decision}
            status = patiently(experiment.record, step, **target).status
            assert status in ("recorded", "duplicate")
            seen.update({(decision.arm, "count"): 1, (decision.arm, "total"): step})
            if step % 16 == 0:
                patiently(experiment.stats)
            with done.get_lock():
                done.value += 1
        return seen

    with ExitStack() as stack:
        processes = [stack.enter_context(Remote(work)) for _ in range(workers)]
        for worker, process in enumerate(processes):
            process.start(work, worker)
        deadline = time.monotonic() + 60
        while done.value < workers * pairs // 3 and time.monotonic() < deadline:
            time.sleep(0.005)
        midway()
        seen = sum((process.result() for process in processes), collections.Counter())
    expected = [(arm, seen[arm, "count"], seen[arm, "count"], seen[arm, "total"]) for arm in ARMS]
    assert counts(Experiment("x", db=db)) == expected
    checked = verify(db)
    assert (checked.faults, checked.summaries) == ((), 1)
    assert checked.decisions == checked.rewards == workers * pairs


@pytest.mark.parametrize("mode", ["fast", "immediate"])
def test_16_processes_lose_nothing_in_a_restart(own_server, mode):
    def restart():
        own_server.stop(mode)
        own_server.start()

    crowd(own_server.new_database(), 16, 40, restart)


def test_hosts_whose_clocks_are_seconds_apart(postgres_db):
    crowd(postgres_db, 6, 40, skew=7)
    now = time.time()
    ahead, behind = (Experiment("y", ARMS, db=postgres_db, clock=Clock(now + s)) for s in (9, -9))
    assert behind.record(1, decision=ahead.choose().id).status == "recorded"
    ahead.choose("ann")
    assert behind.record(1, unit="ann", at=now - 9).status == "recorded"
    behind.choose()
    ahead.pause_arm("a")
    assert "a" not in {behind.choose().arm for _ in range(30)}
    assert counts(ahead) == counts(behind)


@pytest.mark.parametrize("ending", ["commit", "die"])
def test_a_transaction_that_commits_late_is_counted_once(postgres_db, ending):
    experiment = Experiment("x", ARMS, db=postgres_db, estimator="constant-alpha:alpha=0.1")
    early = experiment.choose()
    transaction = ExitStack()

    def begin():
        transaction.enter_context(ledger_of(experiment).database.write())
        experiment.choose()
        early.record(1)

    def finish():
        transaction.close()

    with Remote(begin, finish) as slow:
        slow.run(begin)
        for _ in range(2):  # plenty for a summary to be saved beyond the open transaction's ids
            experiment.record_many([0] * 1500, decisions=experiment.choose_many(1500))
            experiment.choose().record(0)
        assert (decisions(experiment), sum(row.total for row in experiment.stats())) == (3003, 0)
        if ending == "commit":
            slow.run(finish)
    late = ending == "commit"
    for reader in (experiment, Experiment("x", db=postgres_db, timeout=9)):
        assert (decisions(reader), sum(row.total for row in reader.stats())) == (3003 + late, late)
    assert verify(postgres_db).faults == ()


def test_a_worker_frozen_while_it_holds_the_lock(postgres_db):
    experiment = Experiment("x", ARMS, db=postgres_db, timeout=0.3)

    def freeze():
        with ledger_of(experiment).database.write(ledger_of(experiment).id):
            experiment.choose_many(5)
            os.kill(os.getpid(), signal.SIGSTOP)

    with Remote(freeze) as worker:
        worker.start(freeze)
        os.waitpid(worker.pid, os.WUNTRACED)
        assert experiment.choose().record(1).status == "recorded"
        assert len(experiment.choose_many(5)) == 5  # only a large batch takes the lock
        with refused("lock timeout"):
            experiment.choose_many(600)
    patiently(experiment.choose_many, 600)
    assert decisions(experiment) == 606


def test_a_frozen_server(own_server):
    db = own_server.new_database()
    experiment = Experiment("x", ARMS, db=db, timeout=0.3)
    borrowed = Experiment("x", db=sa.create_engine(db), timeout=0.3)
    shielded = Experiment("x", db=db, timeout=0.4, fallback="b")
    decision = experiment.choose()
    with frozen(own_server):
        with refused("no answer"):
            decision.record(1)
        with refused("timeout"):
            experiment.choose()
        with refused("no answer"):
            borrowed.stats()
        assert shielded.choose().id is None
    assert decision.record(1).status in ("recorded", "duplicate")
    assert sum(row.total for row in borrowed.stats()) == 1


def test_a_stopped_server_and_the_first_call_after_it(own_server):
    db = own_server.new_database()
    experiment, idle = (Experiment("x", ARMS, db=db, timeout=seconds) for seconds in (1, 2))
    own_server.stop()
    try:
        with refused("refused"):
            experiment.choose()
    finally:
        own_server.start()
    assert experiment.choose().id and idle.choose().id


def test_a_read_only_server(postgres_db):
    experiment = Experiment("x", ARMS, db=postgres_db)
    experiment.choose_many(300)
    sql(postgres_db, "DELETE FROM liveband_summaries")
    standby = f"{postgres_db}?options=-c default_transaction_read_only=on"
    assert decisions(Experiment("x", db=standby)) == 300
    assert backup("out.db", db=standby).decisions == 300
    with refused("read-only"):
        Experiment("x", db=standby).choose()


@pytest.mark.parametrize(
    "options",
    [
        {"pool_size": 1, "max_overflow": 0, "pool_timeout": 5},
        {"poolclass": sa.NullPool},
        {"isolation_level": "SERIALIZABLE", "pool_pre_ping": True},
        {"isolation_level": "AUTOCOMMIT"},
        {"connect_args": {"prepare_threshold": 0}},
    ],
)
def test_a_users_engine_is_handed_back_as_it_was(postgres_db, options):
    engine = sa.create_engine(postgres_db, **options)

    def state():
        with engine.connect() as connection:
            driver = connection.connection.dbapi_connection
            waits = connection.exec_driver_sql("SHOW lock_timeout").scalar()
            settings = driver.autocommit, driver.isolation_level, driver.prepare_threshold
            return settings, "wait" in vars(driver), waits

    before = state()
    experiment, _ = shop(engine, count=300)
    assert forget("shop", "visitor-1", db=engine).units == 1
    assert verify(engine).ok
    assert backup("out.db", db=engine).decisions == 301
    experiment.dispose()
    assert state() == before
    assert decisions(Experiment("shop", db=postgres_db)) == 301
    engine.dispose()


def test_a_users_rollback_does_not_take_our_commit(db):
    engine = sa.create_engine(db if "://" in db else f"sqlite:///{db}")
    experiment = Experiment("x", ARMS, db=engine)
    with engine.connect() as connection:
        connection.exec_driver_sql("SELECT 1")
        experiment.choose()
        connection.rollback()
    assert decisions(Experiment("x", db=db, timeout=9)) == 1
    engine.dispose()


def test_a_server_whose_default_is_serializable(postgres_db):
    name = postgres_db.rpartition("/")[2]
    sql(postgres_db, f"ALTER DATABASE {name} SET default_transaction_isolation = serializable")
    crowd(postgres_db, 4, 50)


def test_a_pooler_in_transaction_mode(pooled_db, sqlite_db):
    crowd(pooled_db, 8, 30)
    shop(sqlite_db, count=20)
    assert copy(pooled_db, db=sqlite_db).decisions == 21
    assert forget("shop", "visitor-1", db=pooled_db).units == 1
    delete("x", db=pooled_db)
    assert backup("out.db", db=pooled_db).decisions == 21


def test_a_users_engine_behind_a_pooler(pooled_db):
    engine = sa.create_engine(pooled_db)
    crowd(engine, 4, 40)
    engine.dispose()


@pytest.mark.parametrize(("sync", "level"), [(False, "off"), (True, "on")])
def test_sync_reaches_every_commit(postgres_db, sync, level):
    upgrade(postgres_db)
    for statement in (
        "CREATE TABLE levels (level text)",
        "CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN "
        "INSERT INTO levels VALUES (current_setting('synchronous_commit')); RETURN NEW; END $$",
        "CREATE TRIGGER d AFTER INSERT ON liveband_decisions FOR EACH ROW EXECUTE FUNCTION note()",
        "CREATE TRIGGER r AFTER INSERT ON liveband_rewards FOR EACH ROW EXECUTE FUNCTION note()",
    ):
        sql(postgres_db, statement)
    hasty = f"{postgres_db}?options=-c synchronous_commit=off"
    experiment = Experiment("x", ARMS, db=hasty, sync=sync)
    experiment.choose().record(1)
    experiment.record_many([1, 0], decisions=experiment.choose_many(2))
    assert sql(postgres_db, "SELECT level FROM levels") == [(level,)] * 6


def test_a_newer_database_is_refused(postgres_db):
    upgrade(postgres_db)
    sql(postgres_db, "UPDATE liveband_alembic_version SET version_num = '9999'")
    with refused("newer liveband", IncompatibleDatabase):
        Experiment("x", ARMS, db=postgres_db)
    assert sql(postgres_db, "SELECT count(*) FROM liveband_experiments") == [(0,)]


# Put together here, so that no line of a traceback spells it.
SECRET = "".join(["hunter", "2x"])


@pytest.mark.parametrize(
    "form",
    [
        "postgresql://liveband:{secret}@{server}/{name}",
        "postgres://liveband@{server}/{name}?password={secret}&sslpassword={secret}",
        "postgresql://liveband:{secret}@{server}/missing",
        "postgresql://nobody:{secret}@{server}/{name}",
        "postgresql://liveband:{secret}@{closed}/{name}",
        "postgresql://liveband:a%40{secret}@{closed}/{name}?password={secret}",
        "postgresql://liveband:a@{secret}@{server}/{name}",
        "postgresql://liveband:a@{secret}?b@{server}/{name}",
        "postgresql://liveband:a@b/{secret}@{server}/{name}",
        "postgresql://{server}/{name}?password=a@{secret}",
        "postgresql://liveband:{secret}/{name}",
        "postgresql://liveband:{secret}@/{name}?host=127.0.0.1&port={secret}",
        "postgresql+asyncpg://liveband:{secret}@{server}/{name}",
        "mysql://liveband:{secret}@{server}/{name}",
        "postgresql:/liveband:{secret}@{server}/{name}",
        "liveband:{secret}@{server}/{name}",
        "host=127.0.0.1 password = {secret}",
    ],
)
def test_no_password_is_ever_shown(postgres_server, form, caplog):
    caplog.set_level(logging.DEBUG, "liveband")
    caplog.set_level(logging.DEBUG, "sqlalchemy")
    server, closed = (f"127.0.0.1:{port}" for port in (postgres_server.port, free_port()))
    db = form.format(secret=SECRET, server=server, closed=closed, name="postgres")
    Experiment("local", ["a"], db="local.db")
    calls = [
        lambda: Experiment("x", ARMS, db=db),
        lambda: Experiment("x", ARMS, db=db, fallback="a").choose(),
        lambda: Experiment("x", db=db).record(1, decision="d" + "0" * 28),
        lambda: Experiment("unknown", db=db),
        lambda: copy(db, db="local.db"),
        lambda: verify(db),
    ]
    shown = []
    for call in calls:
        try:
            shown.append(repr(call()))
        except LivebandError as error:
            shown += [repr(error), *traceback.format_exception(error)]
    for command in ("list", "stats x", "db upgrade --json", "db backup b.db", "delete local -y"):
        shown.append(CliRunner().invoke(main, [*command.split(), "--db", db]).output)
    assert all(shown)
    assert SECRET not in "".join([*shown, caplog.text, *os.listdir()])
