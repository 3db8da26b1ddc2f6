"""Open and close a connection, and notice when its file is no longer the one that others read."""

import os
import sqlite3
import time
from contextlib import closing, suppress
from pathlib import Path

from liveband.errors import IncompatibleDatabase
from liveband.store import migrate
from liveband.store.sqlite.descriptors import inode_of
from liveband.store.sqlite.dialect import SqliteSession
from liveband.store.sqlite.filelock import FileLock
from liveband.store.sqlite.sidecars import Sidecars, Unusable

CACHE_KIB = 4_000
# Nanoseconds: file systems keep times to a hundredth of a second or better, or else to 2 s.
_FINE_TICK, _COARSE_TICK = 2 * 10**7, 2 * 10**9


def not_a_database(path: str) -> IncompatibleDatabase:
    return IncompatibleDatabase(
        f"{path} is not a SQLite database, and was left untouched. Give another path"
    )


class Connection:
    """A database in memory, and what a connection to a file has in common with it."""

    lock: FileLock | None = None
    claimed = True
    lasts = True  # else each call connects anew, to notice when the file is writable again

    def __init__(self, raw: sqlite3.Connection) -> None:
        if sqlite3.sqlite_version_info < (3, 35):
            raise IncompatibleDatabase(
                f"liveband needs SQLite 3.35 or newer, and this Python has "
                f"{sqlite3.sqlite_version}. Use a newer Python build, or PostgreSQL"
            )
        self.raw = raw
        self.session = SqliteSession(raw)

    def displaced(self) -> bool:
        """SQLite would go on committing to a deleted file."""
        return False

    def file_lock(self) -> FileLock | None:
        """Get ready to write."""
        return None

    def claim(self) -> None:
        """Call it with the file lock held, unless it has `claimed` its -wal and -shm files."""

    def close(self) -> bool:
        """Whether it did. A database in memory would be lost."""
        return False


def connect(uri: str, timeout: float) -> sqlite3.Connection:
    return sqlite3.connect(
        uri,
        timeout=timeout,
        isolation_level=None,
        check_same_thread=False,
        cached_statements=256,
        uri=True,
    )


class FileConnection(Connection):
    def __init__(self, path: str, timeout: float, *, sync: bool, create: bool) -> None:
        self._path, self._timeout, self._pid = path, timeout, os.getpid()
        self._sidecars = Sidecars(path)
        self._folder, self._inode, self._modified = os.path.dirname(path), 0, 0
        self._checked: int | None = None  # the folder's time when all was last seen in place
        self._in_wal = self.claimed = False
        try:
            self._open(sync, create)
        except BaseException:
            self._sidecars.tidy()
            raise
        self.lasts = os.access(path, os.W_OK)

    def _open(self, sync: bool, create: bool) -> None:
        self._sidecars.settle(self._timeout)
        with suppress(FileNotFoundError):
            # Before opening, so that a swap in between is noticed.
            status = os.stat(self._path)
            self._inode = status.st_ino
            if status.st_size == 1:  # SQLite takes this for an empty file, and overwrites it
                raise not_a_database(self._path)
        had_wal = inode_of(self._sidecars.wal)
        super().__init__(self._connect("rwc" if create else "rw"))
        try:
            self._inode = self._inode or os.stat(self._path).st_ino
            self.raw.executescript(
                # Each commit rewrites whole pages, so small ones are faster. New files only.
                "PRAGMA page_size = 1024;"
                f"PRAGMA synchronous = {'FULL' if sync else 'NORMAL'};"
                f"PRAGMA fullfsync = {sync};"  # macOS needs this to reach the disk
                "PRAGMA wal_autocheckpoint = 8000;"
                "PRAGMA journal_size_limit = 33554432;"
                f"PRAGMA cache_size = {-CACHE_KIB};"
                "PRAGMA secure_delete = ON;"
            )
            migrate.refuse_newer(self.session.revision(), self._path)
            if self.raw.execute("PRAGMA journal_mode").fetchall() == [("wal",)]:
                self._enter_wal()
        except BaseException as error:
            if had_wal and isinstance(error, IncompatibleDatabase):
                # The last connection to close checkpoints, unless it is read-only.
                with closing(self._connect("ro")) as last, closing(self.raw):
                    last.execute("PRAGMA schema_version").fetchall()
            self.raw.close()
            raise

    def displaced(self) -> bool:
        if self._pid != os.getpid():
            raise Unusable(
                "the server forked without running Python's fork hooks. Call dispose() "
                "before it forks, or load the application in each worker"
            )
        try:
            # Every call comes here. No file has come or gone while the folder's time stands, and
            # on Linux a look at the -wal file itself would slow the next write to it.
            changed = os.stat(self._folder).st_mtime_ns
        except (FileNotFoundError, NotADirectoryError):
            return True
        if changed == self._checked and self._sidecars.still_in_wal_mode():
            return False
        tick = _FINE_TICK if changed % 10**9 else _COARSE_TICK
        settled = time.time_ns() - changed > tick  # else a further change may get the same time
        if self._moved() or not self._sidecars.in_place():
            return True
        self._checked = changed if settled else None
        return False

    def file_lock(self) -> FileLock:
        if self.lock is None:
            self.displaced()
            self._switch_to_wal()
            self.lock = FileLock(self._sidecars.lock, self._path)
        return self.lock

    def claim(self) -> None:
        self._sidecars.claim(self._inode)
        self.claimed = True

    def close(self) -> bool:
        if self._pid != os.getpid():
            return False
        try:
            # Closing would write the old file's pages into the new one.
            if self._in_wal and self._sidecars.overwritten(self._inode):
                self._sidecars.set_aside(self._timeout)
        except Unusable:
            return False
        # With our locks held, closing leaves alone a -wal file that is not ours.
        if self._moved() or self._sidecars.in_place() or self._save_deleted_wal():
            self._sidecars.let_go()
        # A cursor that a traceback still holds would keep the file open, with its locks.
        with suppress(sqlite3.ProgrammingError):
            self.session.cursor.close()
        self.raw.close()
        lock, self.lock = self.lock, None
        if lock:
            lock.close()
        self._sidecars.tidy()
        return True

    def _save_deleted_wal(self) -> bool:
        """Move its commits into the database, unless others have gone on without them."""
        if self._sidecars.rivalled():
            return False
        with suppress(sqlite3.Error):
            self.raw.execute("PRAGMA wal_checkpoint").fetchall()
        return True

    def _moved(self) -> bool:
        try:
            status = os.stat(self._path)
        except (FileNotFoundError, NotADirectoryError, PermissionError):
            return True
        if status.st_mtime_ns != self._modified:  # usually a checkpoint
            if self._in_wal and self._sidecars.overwritten(self._inode):
                return True
            self._modified = status.st_mtime_ns
        return status.st_ino != self._inode

    def _connect(self, mode: str) -> sqlite3.Connection:
        return connect(f"{Path(self._path).as_uri()}?mode={mode}", self._timeout)

    def _switch_to_wal(self) -> None:
        deadline = time.monotonic() + self._timeout
        while not self._in_wal:
            try:
                if self.raw.execute("PRAGMA journal_mode = WAL").fetchall() != [("wal",)]:
                    raise Unusable("its file system does not support WAL; use a local disk")
                self._enter_wal()
            except sqlite3.OperationalError as error:
                # Processes that switch at once can be refused despite the busy timeout.
                busy = error.sqlite_errorcode & 0xFF == sqlite3.SQLITE_BUSY
                if not busy or time.monotonic() > deadline:
                    raise
                time.sleep(0.005)

    def _enter_wal(self) -> None:
        self.session.revision()  # the first read makes the -wal and -shm files
        self._sidecars.hold()
        self._in_wal = True
