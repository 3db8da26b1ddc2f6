"""Reading from a real standby, and failing over to it."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import pytest
from faults.remote import Remote, decisions, refused
from faults.servers import patiently, pooler, until
from operations.ledgers import counts, sql
from support import PostgresServer

from liveband import Experiment
from liveband.experiment import ledger_of
from liveband.operations import backup, verify

ARMS = ["a", "b"]


class Pair:
    def __init__(self, primary, standby, db):
        self.primary, self.standby, self.db = primary, standby, db
        self.replica = standby.url(db.rpartition("/")[2])
        self.either = db.replace(f":{primary.port}", f":{primary.port},127.0.0.1:{standby.port}")
        self.either += "?target_session_attrs=read-write"

    def catch_up(self):
        ((position,),) = sql(self.db, "SELECT pg_current_wal_flush_lsn()::text")
        replayed = f"SELECT pg_last_wal_replay_lsn() >= '{position}'"
        until(lambda: sql(self.replica, replayed) == [(True,)])

    @contextmanager
    def synchronous(self):
        """The primary acknowledges only what the standby has."""
        self.primary.stop()
        before = self.primary.options
        self.primary.options += " -c synchronous_standby_names=walreceiver"
        self.primary.start()
        try:
            until(lambda: sql(self.db, "SELECT sync_state FROM pg_stat_replication") == [("sync",)])
            yield
        finally:
            self.primary.options = before
            if (self.primary.folder / "data" / "postmaster.pid").exists():
                self.primary.stop("immediate")
            self.primary.start()


@pytest.fixture
def pair(own_server):
    db = own_server.new_database()
    Experiment("x", ARMS, db=db, policy="fixed", rewards="number").choose()
    with PostgresServer(own_server.binaries, standby_of=own_server) as standby:
        yield Pair(own_server, standby, db)
    own_server.drop_database(db)


def test_a_standby_counts_rows_that_commit_late(pair):
    experiment, reader = (Experiment("x", db=db) for db in (pair.db, pair.replica))
    transaction = ExitStack()

    def begin():
        transaction.enter_context(ledger_of(experiment).database.write())
        experiment.choose_many(500)

    with Remote(begin, transaction.close) as slow:
        slow.run(begin)
        for _ in range(200):
            experiment.choose()
        pair.catch_up()
        assert decisions(reader) == 201
        slow.run(transaction.close)
    experiment.choose()
    pair.catch_up()
    assert decisions(reader) == 702
    assert counts(reader) == counts(experiment)
    assert verify(pair.replica).ok
    assert backup("out.db", db=pair.replica).decisions == 702
    with refused("writes need the primary$"):
        reader.choose()
    pair.standby.promote()
    assert reader.choose().id
    assert decisions(reader) == 703


def test_a_promotion_under_load_loses_nothing_acknowledged(pair):
    experiment = Experiment("x", db=pair.either, timeout=2)
    acknowledged, stop = {}, threading.Event()

    def work(thread):
        step = 0
        while not stop.is_set():
            step += 1
            decision = patiently(experiment.choose, f"{thread}/{step}")
            patiently(decision.record, step)
            acknowledged[f"{thread}/{step}"] = (decision.arm, step)
            if step % 8 == 0:
                patiently(experiment.stats)

    with pair.synchronous(), ThreadPoolExecutor(6) as threads:
        running = [threads.submit(work, thread) for thread in range(6)]
        try:
            until(lambda: len(acknowledged) > 200)
            pair.primary.stop("immediate")
            before = len(acknowledged)
            pair.standby.promote()
            until(lambda: len(acknowledged) > before + 200)
        finally:
            stop.set()
        for each in running:
            each.result()
        figures = experiment.stats()
    stored = (
        "SELECT unit, arm, value FROM liveband_decisions d JOIN liveband_rewards ON decision = d.id"
    )
    kept = {unit: (ARMS[arm], value) for unit, arm, value in sql(pair.replica, stored)}
    assert kept == acknowledged
    assert sum(row.decisions for row in figures) == len(acknowledged) + 1
    assert sum(row.total for row in figures) == sum(step for _, step in kept.values())
    assert verify(pair.replica).faults == ()


def test_a_commit_that_no_standby_has_is_not_acknowledged(pair):
    with pair.synchronous():
        decision = Experiment("x", db=pair.db, timeout=0.5).choose()
        pair.standby.stop()
        with refused("synchronous replication"):
            decision.record(1)


@pytest.mark.parametrize("through_pooler", [False, True])
def test_rows_that_a_failover_lost_leave_the_figures(pair, through_pooler):
    with pooler(pair.primary, pair.db) as (pooled, point_at):
        reader = Experiment("x", db=pooled if through_pooler else pair.either)
        pair.standby.promote()
        # Each server now gives out the same ids, and those of the old one will be lost.
        for db, count, reward in ((pair.db, 200, 1), (pair.replica, 600, 5)):
            writer = Experiment("x", db=db)
            writer.record_many([reward] * count, decisions=writer.choose_many(count))
        sql(pair.replica, "DELETE FROM liveband_summaries")
        assert sum(row.total for row in reader.stats()) == 200
        point_at(pair.standby)
        pair.primary.stop()
        try:
            assert counts(reader) == counts(writer)
        finally:
            pair.primary.start()
    assert verify(pair.replica).faults == ()


def test_connections_to_a_read_only_server_do_not_stay(postgres_server, postgres_db):
    Experiment("x", ARMS, db=postgres_db)
    admin, name = postgres_server.url("postgres"), postgres_db.rpartition("/")[2]
    sql(admin, f"ALTER DATABASE {name} SET default_transaction_read_only = on")
    experiment = Experiment("x", db=postgres_db, timeout=3)
    together = threading.Barrier(4)

    def hold(_):
        with ledger_of(experiment).database.read():
            together.wait()

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(hold, range(4)))
    sql(admin, f"ALTER DATABASE {name} RESET default_transaction_read_only")
    with refused("read-only"):
        experiment.choose()
    assert experiment.choose().id
