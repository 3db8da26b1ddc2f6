"""A call is acknowledged only if its commit is in the file that other processes read."""

import os
import shutil
import sqlite3
import subprocess
import sys
import time
from contextlib import closing, suppress

import pytest
from faults.remote import Remote, decisions, elsewhere, refused

from liveband import Experiment, StoreUnavailable
from liveband.operations import verify
from liveband.store.sqlite.descriptors import Bytes

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="It needs Linux's locks")
SERVICE = []


def serve(db, count):
    """How many calls were acknowledged. The experiment stays open."""
    if not SERVICE:
        SERVICE.append(Experiment("shop", ["a", "b"], db=db, timeout=1))
    acknowledged = 0
    for _ in range(count):
        with suppress(StoreUnavailable):
            acknowledged += bool(SERVICE[0].choose().id)
    return acknowledged


def stored(db):
    """As another program sees it. If it is the last to close, it removes the -wal file."""
    with closing(sqlite3.connect(db)) as raw:
        return raw.execute("SELECT count(*) FROM liveband_decisions").fetchone()[0]


def copy_own_files(db):
    shutil.copytree(os.path.dirname(db), f"{os.path.dirname(db)}-copy")


@pytest.mark.parametrize("has_own_locks", [True, False], ids=["Linux", "elsewhere"])
def test_a_service_that_copies_its_own_files(sqlite_db, monkeypatch, has_own_locks):
    if not has_own_locks:
        monkeypatch.setattr(Bytes, "_ask", lambda *_: None)
    with Remote(serve, copy_own_files) as service:
        acknowledged = service.run(serve, sqlite_db, 1)
        service.run(copy_own_files, sqlite_db)
        assert stored(sqlite_db) == 1
        acknowledged += service.run(serve, sqlite_db, 100)
    assert stored(sqlite_db) == acknowledged == 100 + has_own_locks


@pytest.mark.parametrize("first", ["the service", "a newcomer", "another program", "its exit"])
@pytest.mark.parametrize("gone", ["-wal", "-shm", "-wal -shm"])
def test_deleted_files_are_put_back(sqlite_db, gone, first):
    def leave():
        SERVICE[0].dispose()

    with Remote(serve, leave) as service, Remote(serve) as newcomer:
        acknowledged = service.run(serve, sqlite_db, 29)
        time.sleep(0.03)  # the service then relies on the folder's time
        acknowledged += service.run(serve, sqlite_db, 1)
        for ending in gone.split():
            os.remove(sqlite_db + ending)
        if first == "a newcomer":
            acknowledged += newcomer.run(serve, sqlite_db, 5)
        elif first == "another program":
            with suppress(sqlite3.Error):
                stored(sqlite_db)
        elif first == "its exit":
            service.run(leave)
        acknowledged += service.run(serve, sqlite_db, 30)
        assert stored(sqlite_db) == acknowledged == 60 + 5 * (first == "a newcomer")
    assert verify(sqlite_db).decisions == acknowledged


def test_files_that_cannot_be_put_back_are_saved_by_their_user(sqlite_db):
    with Remote(serve) as service:
        service.run(serve, sqlite_db, 30)
        assert subprocess.run(f"rm {sqlite_db}-*", shell=True).returncode == 0
        with refused("was deleted while another connection uses it"):
            Experiment("shop", ["a", "b"], db=sqlite_db).choose()
        assert service.run(serve, sqlite_db, 30) == 29
        assert decisions(Experiment("shop", db=sqlite_db)) == 59
    assert verify(sqlite_db).ok


def test_links_that_outlived_their_users_are_not_put_back(sqlite_db):
    elsewhere(lambda: serve(sqlite_db, 30))
    with closing(sqlite3.connect(sqlite_db)) as host, host:
        host.execute("DELETE FROM liveband_decisions WHERE id > 10")
    assert os.path.exists(f"{sqlite_db}-logpin") and not os.path.exists(f"{sqlite_db}-wal")
    assert decisions(Experiment("shop", db=sqlite_db)) == 10


def test_the_lock_file_has_the_databases_owner_and_mode(sqlite_db):
    Experiment("shop", ["a"], db=sqlite_db).dispose()
    os.remove(f"{sqlite_db}-lock")
    os.chmod(sqlite_db, 0o664)
    if os.geteuid() == 0:
        os.chown(sqlite_db, 1234, 5678)

    def write():
        os.umask(0o077)
        serve(sqlite_db, 1)

    elsewhere(write)
    database, lock = os.stat(sqlite_db), os.stat(f"{sqlite_db}-lock")
    assert (lock.st_uid, lock.st_gid, lock.st_mode) == (database.st_uid, database.st_gid, 0o100664)
