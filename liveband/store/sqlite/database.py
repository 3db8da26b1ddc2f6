"""SQLite: one connection for each process, and every write under one file lock.

The lock also keeps writes and checkpoints apart, which avoids SQLite's WAL-reset bug.
"""

import os
import shutil
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from liveband.errors import IncompatibleDatabase, LivebandError, StoreUnavailable
from liveband.store import migrate, schema
from liveband.store.database import Database, Raced, Session
from liveband.store.sqlite.dialect import SqliteDialect, SqliteSession
from liveband.store.sqlite.filelock import FileLock
from liveband.store.sqlite.sidecars import Sidecars
from liveband.store.statement import Row, Statement

_DIALECT = SqliteDialect()
_ROOMY_KIB, _USUAL_KIB = 64_000, 4_000  # the first holds the index of a million units


def _revision(cursor: sqlite3.Cursor) -> str | None:
    listed = "SELECT 1 FROM sqlite_master WHERE name = ?"
    if not cursor.execute(listed, [schema.VERSION_TABLE]).fetchall():
        return None
    found = cursor.execute(f"SELECT version_num FROM {schema.VERSION_TABLE}").fetchall()
    return str(found[0][0]) if found else None


def _hang_up(cursor: sqlite3.Cursor) -> None:
    # A cursor that a traceback still holds would keep the file open, with its locks.
    cursor.close()
    cursor.connection.close()


class Sqlite(Database):
    def __init__(self, path: str | None, timeout: float, *, sync: bool) -> None:
        """A `path` of None is a database in memory."""
        url = sa.URL.create("sqlite", database=path)
        super().__init__(url, path or ":memory:", timeout, sync=sync)
        self.path = path
        self.threads = threading.RLock()
        self._session: SqliteSession | None = None
        self._file_lock: FileLock | None = None
        self._sidecars = Sidecars(path or os.devnull)
        self._inode = self._modified = self._pid = self._turns = 0
        self._in_wal = self._claimed = self._unfit = self._writing = False

    def __del__(self) -> None:
        if self._session and self._pid == os.getpid():
            self._close()

    def commit(self, statement: Statement, values: dict[str, Any]) -> list[Row]:
        # The hot path: `write` without its generator, BEGIN and COMMIT.
        if not self.threads.acquire(timeout=self.timeout):
            raise self._locked()
        self._turns += 1
        try:
            held = None if self._writing else self._lock_file(self.timeout)
            try:
                cursor = self._session.cursor  # type: ignore[union-attr]
                return cursor.execute(*statement.bind(_DIALECT, values)).fetchall()  # type: ignore[no-any-return]
            finally:
                if held:
                    held.release()
        except (sqlite3.Error, OSError) as error:
            raise self._translate(error) from error
        finally:
            self._end_turn()

    @contextmanager
    def read(self) -> Iterator[Session]:
        with self._turn(self.timeout):
            yield self._connected()

    @contextmanager
    def frozen(self) -> Iterator[Session]:
        with self.read() as session:
            session.cursor.execute("BEGIN")
            self._writing = True  # keeps the connection, whatever happens to the file
            try:
                yield session
            finally:
                self._writing = False
                session.cursor.connection.rollback()

    @contextmanager
    def _turn(self, timeout: float) -> Iterator[None]:
        """This thread's turn with the connection."""
        if not self.threads.acquire(timeout=timeout):
            raise self._locked()
        self._turns += 1
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            raise self._translate(error) from error
        finally:
            self._end_turn()

    def _end_turn(self) -> None:
        try:
            self._turns -= 1
            # Only a new connection notices that a fault is gone, or that a file is writable again.
            if self._unfit and not self._turns:
                self.dispose()
        finally:
            self.threads.release()

    @contextmanager
    def exclusive(self, *, wait: bool = True) -> Iterator[Session]:
        """The file lock without a transaction, for checkpoints and VACUUM."""
        with self.read() as session:
            held = self._lock_file(self.timeout if wait else 0)
            self._writing = True
            try:
                yield session
            finally:
                self._writing = False
                if held:
                    held.release()

    @contextmanager
    def write(self, lock: int | None = None, *, wait: bool = True) -> Iterator[Session]:
        with self.read() as session:
            if self._writing:
                yield session
                return
            with self.exclusive(wait=wait):
                connection = session.cursor.connection
                try:
                    # A plain BEGIN that reads first would fail at once instead of waiting.
                    connection.execute("BEGIN IMMEDIATE")
                    yield session
                    connection.execute("COMMIT")
                except BaseException:
                    self.cache.clear()  # it may have seen rows that are now undone
                    connection.rollback()
                    raise

    def dispose(self) -> None:
        with self.threads:
            if self.path and not self._writing and self._pid == os.getpid():
                self._close()

    def twin(self) -> Database:
        return Sqlite(self.path, self.timeout, sync=self.sync) if self.path else self

    @contextmanager
    def suspended(self, timeout: float = -1) -> Iterator[None]:
        # A child that inherits an open connection loses its commits, even on a new connection.
        with self._turn(timeout):
            self.dispose()
            yield

    @contextmanager
    def roomy(self) -> Iterator[None]:
        self._execute(f"PRAGMA cache_size = {-_ROOMY_KIB}")
        try:
            yield
        finally:
            with suppress(StoreUnavailable):
                self._execute(f"PRAGMA cache_size = {-_USUAL_KIB}")

    def copy_file(self, path: Path) -> bool:
        self._execute("VACUUM INTO ?", str(path))
        if self.path:
            shutil.copymode(self.path, path)
            path.chmod(path.stat().st_mode | 0o200)
        return True

    def make_standalone(self) -> None:
        self._execute("PRAGMA journal_mode = DELETE")

    def wipe(self) -> None:
        with self.exclusive():
            # secure_delete misses the copies that page splits leave in the gaps of pages.
            self._execute("VACUUM")
        deadline = time.monotonic() + self.timeout
        while not self._empty_wal():
            if time.monotonic() > deadline:
                raise self.unavailable("a long read keeps old pages in the -wal file")
            time.sleep(0.05)

    def _empty_wal(self) -> bool:
        with self.exclusive():
            # Writers wait for as long as we do, so give way to a reader quickly.
            self._execute("PRAGMA busy_timeout = 50")
            try:
                return not self._execute("PRAGMA wal_checkpoint(TRUNCATE)")[0][0]
            finally:
                self._execute(f"PRAGMA busy_timeout = {int(self.timeout * 1000)}")

    def _execute(self, sql: str, *values: object) -> list[Row]:
        with self.read() as session:
            return session.cursor.execute(sql, values).fetchall()  # type: ignore[no-any-return]

    def revision(self, *, create: bool = False) -> str | None:
        with self._turn(self.timeout):
            if self._session and not self._writing and self._moved():
                self.dispose()
            if self.path and not create and not os.path.exists(self.path):
                return None
            return _revision(self._connected(create).cursor)

    def _migrate(self, upgrade: Callable[[sa.Connection], None]) -> None:
        with self.exclusive() as session:
            engine = sa.create_engine(
                "sqlite://", creator=lambda: session.cursor.connection, poolclass=sa.StaticPool
            )
            try:
                with engine.begin() as connection:
                    connection.exec_driver_sql("BEGIN IMMEDIATE")
                    upgrade(connection)
            except sa.exc.DBAPIError as error:
                raise self._translate(error.orig or error) from error

    def _connected(self, create: bool = False) -> SqliteSession:
        if self._session is None:
            self._session = self._connect(create)
        elif self.path and not self._writing:
            if self._pid != os.getpid():
                raise self._forked()
            if self._moved():
                raise self._replaced()
        return self._session

    def _moved(self) -> bool:
        """SQLite would go on committing to a deleted file."""
        if self.path is None:
            return False
        try:
            status = os.stat(self.path)
        except OSError:
            return True
        if status.st_mtime_ns != self._modified:  # usually a checkpoint
            if self._in_wal and self._sidecars.overwritten(self._inode):
                return True
            self._modified = status.st_mtime_ns
        return status.st_ino != self._inode

    def _connect(self, create: bool) -> SqliteSession:
        if sqlite3.sqlite_version_info < (3, 35):
            raise IncompatibleDatabase(
                f"liveband needs SQLite 3.35 or newer, and this Python has "
                f"{sqlite3.sqlite_version}. Use a newer Python build, or PostgreSQL"
            )
        inode, had_wal = 0, False
        if self.path:
            self._sidecars.settle(self.timeout)
            with suppress(FileNotFoundError):
                # Before opening, so that a swap in between is noticed.
                status = os.stat(self.path)
                inode = status.st_ino
                if status.st_size == 1:  # SQLite takes this for an empty file, and overwrites it
                    raise self._not_a_database()
            had_wal = os.path.exists(self._sidecars.wal)
        cursor = self._open("rwc" if create else "rw").cursor()
        try:
            if self.path and not inode:
                inode = os.stat(self.path).st_ino
            cursor.executescript(
                # Each commit rewrites whole pages, so small ones are faster. New files only.
                "PRAGMA page_size = 1024;"
                f"PRAGMA synchronous = {'FULL' if self.sync else 'NORMAL'};"
                f"PRAGMA fullfsync = {self.sync};"  # macOS needs this to reach the disk
                "PRAGMA wal_autocheckpoint = 8000;"
                "PRAGMA journal_size_limit = 33554432;"
                f"PRAGMA cache_size = {-_USUAL_KIB};"
                "PRAGMA secure_delete = ON;"
            )
            migrate.refuse_newer(_revision(cursor), self.label)
            self._in_wal = cursor.execute("PRAGMA journal_mode").fetchall() == [("wal",)]
        except BaseException as error:
            if had_wal and isinstance(error, IncompatibleDatabase):
                # The last connection to close checkpoints, unless it is read-only.
                with closing(self._open("ro")) as last:
                    try:
                        last.execute("PRAGMA schema_version").fetchall()
                    finally:
                        _hang_up(cursor)
            else:
                _hang_up(cursor)
            self._sidecars.tidy()
            raise
        self._unfit = self.path is not None and not os.access(self.path, os.W_OK)
        self._inode, self._modified, self._pid = inode, 0, os.getpid()
        return SqliteSession(cursor, _DIALECT)

    def _open(self, mode: str) -> sqlite3.Connection:
        return sqlite3.connect(
            f"{Path(self.path).as_uri()}?mode={mode}" if self.path else ":memory:",
            timeout=self.timeout,
            isolation_level=None,
            check_same_thread=False,
            cached_statements=256,
            uri=True,
        )

    def _lock_file(self, timeout: float) -> FileLock | None:
        """Connect if need be, and take the lock. A database in memory has none."""
        if (lock := self._file_lock) is None:
            self._connected()
            if self.path is None:
                return None
            self._use_wal()
            lock = self._file_lock = FileLock(self._sidecars.lock)
            self._claimed = False
        elif self._pid != os.getpid():
            raise self._forked()
        if not lock.acquire(timeout):
            raise self._locked()
        try:
            # Only now, since the file may have gone during the wait.
            if not (moved := self._moved()) and not self._claimed:
                self._sidecars.claim(self._inode)
                self._claimed = True
        except BaseException:
            lock.release()
            raise
        if moved:
            lock.release()
            raise self._replaced()
        return lock

    def _use_wal(self) -> None:
        cursor = self._connected().cursor
        deadline = time.monotonic() + self.timeout
        while True:
            try:
                if cursor.execute("PRAGMA journal_mode = WAL").fetchall() == [("wal",)]:
                    _revision(cursor)  # the first read makes the -wal and -shm files
                    self._in_wal = True
                    return
                raise self.unavailable("its file system does not support WAL; use a local disk")
            except sqlite3.OperationalError as error:
                # Processes that switch at once can be refused despite the busy timeout.
                busy = error.sqlite_errorcode & 0xFF == sqlite3.SQLITE_BUSY
                if not busy or time.monotonic() > deadline:
                    raise
                time.sleep(0.005)

    def _close(self) -> None:
        session, file_lock = self._session, self._file_lock
        try:
            # Closing would write the old file's pages into the new one.
            if session and self._in_wal and self._sidecars.overwritten(self._inode):
                self._sidecars.settle(self.timeout)
        except OSError:
            return
        self._session = self._file_lock = None
        self.cache.clear()
        if session:
            _hang_up(session.cursor)
        if file_lock:
            file_lock.close()
        self._sidecars.tidy()

    def _replaced(self) -> LivebandError:
        self._close()
        return self.unavailable("the file was deleted or replaced while in use")

    def _forked(self) -> LivebandError:
        return self.unavailable(
            "the server forked without running Python's fork hooks. Call dispose() "
            "before it forks, or load the application in each worker"
        )

    def _locked(self) -> LivebandError:
        return self.unavailable(f"another writer has held it for over {self.timeout:g} s")

    def _not_a_database(self) -> LivebandError:
        return IncompatibleDatabase(
            f"{self.label} is not a SQLite database, and was left untouched. Give another path"
        )

    def _translate(self, error: BaseException) -> Exception:
        if isinstance(error, sqlite3.IntegrityError) and "UNIQUE" in str(error):
            return Raced()
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        if code == sqlite3.SQLITE_BUSY:
            return self._locked()
        self._unfit = True
        if code == sqlite3.SQLITE_NOTADB:
            return self._not_a_database()
        remedies = {
            sqlite3.SQLITE_CANTOPEN: "; check that the file and its folder exist and are writable",
            sqlite3.SQLITE_READONLY: "; make the file and its folder writable",
            sqlite3.SQLITE_FULL: "; free some space",
            sqlite3.SQLITE_IOERR: "; check the disk and its free space",
            sqlite3.SQLITE_CORRUPT: "; restore a backup",
        }
        return self.unavailable(f"{error}{remedies.get(code, '')}")
