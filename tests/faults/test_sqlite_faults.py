"""What can go wrong with a file. Each fault gives a clear error in bounded time, and recovers."""

import os
import pwd
import resource
import shutil
import signal
import sqlite3
import subprocess
import tempfile
import time
from contextlib import closing, contextmanager
from pathlib import Path

import pytest
from faults.remote import Remote, decisions, elsewhere, refused
from operations.ledgers import shop, sql
from support import liveband

from liveband import Experiment, IncompatibleDatabase, InvalidInput
from liveband.experiment import ledger_of
from liveband.operations import backup, upgrade, verify


def serve(db, pairs=1, **options):
    experiment = Experiment("shop", db=db, **options)
    for _ in range(pairs):
        experiment.choose().record(1)
    return decisions(experiment)


def folder_contents(db):
    return {path.name: path.read_bytes() for path in Path(db).parent.iterdir()}


def test_a_full_disk(sqlite_db):
    def fill():
        experiment, acknowledged = Experiment("shop", ["a", "b"], db=sqlite_db), []
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, resource.RLIM_INFINITY))
        with refused("space"):
            while True:
                acknowledged.append(experiment.choose())
        with refused("space"):
            experiment.choose_many(50_000)
        keys = [f"{number:500}" for number in range(600)]
        with refused("space"):
            experiment.record_many(
                [1] * len(keys), decisions=acknowledged[:1] * len(keys), keys=keys
            )
        resource.setrlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
        assert decisions(experiment) == len(acknowledged) > 10
        assert {decision.record(1).status for decision in acknowledged} == {"recorded"}

    elsewhere(fill)
    assert verify(sqlite_db).ok


def test_a_backup_to_a_full_disk_leaves_nothing(db):
    shop(db, count=6000)

    def attempt():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, resource.RLIM_INFINITY))
        with refused(r"out\.db.*space"):
            backup("out.db", db=db)

    elsewhere(attempt)
    assert [name for name in os.listdir() if not name.startswith("test.db")] == []


@pytest.mark.parametrize("locked", ["file", "folder"])
def test_a_read_only_file(locked, sqlite_db):
    shop(sqlite_db, count=4)  # an unprivileged user may be unable to import anything more
    serve(sqlite_db)

    def attempt():
        if os.geteuid() == 0:
            os.setuid(pwd.getpwnam("nobody").pw_uid)
        with tempfile.TemporaryDirectory() as folder:
            db = f"{folder}/shop.db"
            Path(db).write_bytes(made)
            experiment = Experiment("shop", db=db)
            decision = experiment.choose()
            experiment.dispose()
            path = db if locked == "file" else folder
            os.chmod(path, 0o500)
            for call in (experiment.choose, lambda: decision.record(1), experiment.close_enrolment):
                with refused("writable"):
                    call()
            assert Experiment("shop", db=db, fallback="b").choose().id is None
            if locked == "file":
                assert decisions(experiment) == 7
            os.chmod(path, 0o700)
            assert serve(db) == 8
            assert decision.record(1).status == "recorded"

    backup("seed.db", db=sqlite_db)
    made = Path("seed.db").read_bytes()
    elsewhere(attempt)


def test_a_worker_frozen_while_it_holds_the_lock(sqlite_db):
    experiment = Experiment("shop", ["a", "b"], db=sqlite_db, timeout=0.3)
    decision = experiment.choose()

    def freeze():
        with ledger_of(experiment).database.write():
            experiment.choose_many(5)
            os.kill(os.getpid(), signal.SIGSTOP)

    with Remote(freeze) as worker:
        worker.start(freeze)
        os.waitpid(worker.pid, os.WUNTRACED)
        for call in (experiment.choose, lambda: decision.record(1), experiment.close_enrolment):
            with refused("another writer has held it"):
                call()
        experiment.dispose()
        assert decisions(experiment) == 1
        assert Experiment("shop", db=sqlite_db, timeout=0.3, fallback="b").choose().id is None
        assert verify(sqlite_db).ok
    assert serve(sqlite_db) == 2


def test_a_host_application_that_holds_the_write_lock(sqlite_db):
    experiment = Experiment("shop", ["a", "b"], db=sqlite_db, timeout=0.3)
    with closing(sqlite3.connect(sqlite_db)) as host:
        host.execute("BEGIN IMMEDIATE")
        with refused("another writer"):
            experiment.choose()
    assert serve(sqlite_db) == 1


@pytest.mark.parametrize(
    "gone", [[""], ["", "-wal", "-shm"], ["", "-wal", "-shm", "-lock", "-pin"]]
)
def test_a_file_deleted_under_a_service(sqlite_db, gone):
    experiment = Experiment("shop", ["a", "b"], db=sqlite_db)
    with Remote(serve) as other:
        other.run(serve, sqlite_db, 20)
        experiment.choose()
        for end in gone:
            os.remove(sqlite_db + end)
        with refused("deleted or replaced"):
            experiment.choose()
        with refused("exist"):
            experiment.choose()
        assert not os.path.exists(sqlite_db)
        Experiment("shop", ["a", "b"], db=sqlite_db, timeout=5).choose()
        assert other.run(serve, sqlite_db) == 2
    experiment.choose()
    assert (decisions(experiment), verify(sqlite_db).ok) == (3, True)


def plain_copy(db):
    """Unlike a backup, this one is still in WAL mode."""
    Experiment("shop", db=db).dispose()
    shutil.copy(db, "earlier.db")


SWAPS = {
    "a backup moved in": (lambda db: backup("earlier.db", db=db), os.replace),
    "a backup copied over it": (lambda db: backup("earlier.db", db=db), shutil.copy),
    "a plain copy moved in": (plain_copy, os.replace),
}


@pytest.mark.parametrize("first", ["the service", "a newcomer", "the service's exit", "a restart"])
@pytest.mark.parametrize("swap", SWAPS)
def test_a_file_replaced_under_a_service(sqlite_db, swap, first):
    save, restore = SWAPS[swap]
    shop(sqlite_db)
    save(sqlite_db)
    held = []

    def start():
        held.append(Experiment("shop", db=sqlite_db))
        held[0].choose_many(3000)
        held[0].choose().record(1)

    def go_on():
        with refused("deleted or replaced"):
            held[0].choose()
        held[0].choose()

    def leave():
        held[0].dispose()

    with Remote(start, go_on, leave) as service, Remote(serve) as newcomer:
        service.run(start)
        if first == "a restart":
            service.kill()
        restore("earlier.db", sqlite_db)
        if first == "the service":
            service.run(go_on)
        elif first == "the service's exit":
            service.run(leave)
        expected = 602 + (first == "the service")
        assert newcomer.run(serve, sqlite_db) == expected
        if first == "a newcomer":
            service.run(go_on)
            expected += 1
        assert newcomer.run(serve, sqlite_db) == expected + 1
    checked = verify(sqlite_db)
    assert (checked.faults, checked.decisions) == ((), expected + 1)


def test_a_copy_in_progress_is_left_to_finish(sqlite_db):
    experiment, _ = shop(sqlite_db)
    backup("earlier.db", db=sqlite_db)
    experiment.choose_many(100)
    earlier = Path("earlier.db").read_bytes()
    with subprocess.Popen(["dd", f"of={sqlite_db}", "bs=1024"], stdin=subprocess.PIPE) as copier:
        copier.stdin.write(earlier[:4096])
        copier.stdin.flush()
        while os.path.getsize(sqlite_db) != 4096:
            time.sleep(0.01)
        for call in (experiment.choose, experiment.stats, lambda: serve(sqlite_db, timeout=5)):
            with refused("replaced|copied over"):
                call()
        copier.stdin.write(earlier[4096:])
    assert serve(sqlite_db) == 602
    assert verify(sqlite_db).ok


@pytest.mark.parametrize("copier", ["cp -r", "cp -a", "mv"])
def test_a_folder_that_moves_after_a_crash_keeps_its_last_commits(copier):
    os.mkdir("old")
    elsewhere(lambda: len(Experiment("shop", ["a"], db="old/shop.db").choose_many(9)))
    assert os.path.getsize("old/shop.db-wal")
    assert subprocess.run([*copier.split(), "old", "new"]).returncode == 0
    assert serve("new/shop.db") == 10


@contextmanager
def untouched(db):
    before = folder_contents(db)
    yield
    assert folder_contents(db) == before


def refuse_every_way(db, said):
    calls = [
        lambda: Experiment("shop", ["a"], db=db),
        lambda: Experiment("other", db=db),
        lambda: upgrade(db),
        lambda: verify(db, repair=True),
        lambda: backup("out.db", db=db),
    ]
    for call in calls:
        with pytest.raises(IncompatibleDatabase, match=said):
            call()


@pytest.mark.parametrize("content", [b"x", b"unit,arm\n", b"unit,arm\n" * 999, bytes(4096)])
def test_a_file_that_is_no_database_is_left_untouched(sqlite_db, content):
    Path(sqlite_db).write_bytes(content)
    with untouched(sqlite_db):
        refuse_every_way(sqlite_db, "not a SQLite database")


@pytest.mark.parametrize("journal", ["WAL", "DELETE"])
def test_a_newer_database_is_left_untouched(sqlite_db, journal):
    shop(sqlite_db, count=4)[0].dispose()
    sql(sqlite_db, "UPDATE liveband_alembic_version SET version_num = '9999'")
    sql(sqlite_db, f"PRAGMA journal_mode = {journal}")
    os.remove(f"{sqlite_db}-lock")
    with untouched(sqlite_db):
        refuse_every_way(sqlite_db, "newer liveband")
        assert "Upgrade liveband" in liveband("list", "--db", sqlite_db, check=False).stderr


def test_a_newer_database_that_crashed_is_not_even_checkpointed(sqlite_db):
    def crash():
        held.append(shop(sqlite_db, count=4))
        sql(sqlite_db, "UPDATE liveband_alembic_version SET version_num = '9999'")

    held = []
    elsewhere(crash)
    index = {"test.db-shm": None, "test.db-pin": None}  # SQLite rebuilds it to read at all
    before = folder_contents(sqlite_db) | index
    refuse_every_way(sqlite_db, "newer liveband")
    assert folder_contents(sqlite_db) | index == before


@pytest.mark.parametrize(
    ("option", "variable", "level"),
    [(False, "", 1), (False, "0", 1), (True, "", 2), (False, "1", 2)],
)
def test_sync_reaches_sqlite(sqlite_db, monkeypatch, option, variable, level):
    monkeypatch.setenv("LIVEBAND_SYNC", variable)
    experiment = Experiment("shop", ["a"], db=sqlite_db, sync=option)
    with ledger_of(experiment).database.write() as session:
        assert session.cursor.execute("PRAGMA synchronous").fetchall() == [(level,)]


def test_a_misspelt_sync_is_refused(sqlite_db, monkeypatch):
    monkeypatch.setenv("LIVEBAND_SYNC", "ful")
    with pytest.raises(InvalidInput, match="LIVEBAND_SYNC"):
        Experiment("shop", ["a"], db=sqlite_db)


def test_databases_leave_no_descriptors_open():
    def descriptors():
        return len(os.listdir("/dev/fd"))

    before = descriptors()
    for number in range(10):
        with Experiment("shop", ["a"], db=f"{number}.db") as experiment:
            experiment.choose()
    assert descriptors() <= before
    assert sorted(path.name for path in Path().glob("0.db*")) == ["0.db", "0.db-lock"]
