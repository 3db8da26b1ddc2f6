"""SQLite: one connection for each process, and every write under one file lock.

The lock also keeps writes and checkpoints apart, which avoids SQLite's WAL-reset bug. The order
of statements in each `try` and `finally` matters: see `scope`.
"""

import shutil
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from itertools import chain
from pathlib import Path
from typing import Any, NoReturn

import sqlalchemy as sa

from liveband.errors import LivebandError, StoreUnavailable
from liveband.inputs.system_errors import is_from_system
from liveband.store.database import Database, Pacing, Raced, Session
from liveband.store.scope import holding, scope
from liveband.store.sqlite import wiping
from liveband.store.sqlite.connection import (
    CACHE_KIB,
    Connection,
    FileConnection,
    connect,
    not_a_database,
)
from liveband.store.sqlite.descriptors import inode_of
from liveband.store.sqlite.dialect import SqliteSession, with_rows
from liveband.store.sqlite.sidecars import Unusable
from liveband.store.statement import Row, Statement

_ROOMY_KIB = 64_000  # holds the index of a million units
_FAULTS = (sqlite3.Error, Unusable, OSError)
_REPLACED = "the file, or its -wal file, was deleted or replaced while in use"
_REMEDIES = {
    sqlite3.SQLITE_CANTOPEN: "; check that the file and its folder exist and are writable",
    sqlite3.SQLITE_READONLY: "; make the file and its folder writable",
    sqlite3.SQLITE_FULL: "; free some space",
    sqlite3.SQLITE_IOERR: "; check the disk and its free space",
    sqlite3.SQLITE_CORRUPT: "; restore a backup",
}


class Sqlite(Database):
    pacing = Pacing(rows_at_once=20_000, one_at_a_time=True)
    _connection: Connection | None = None  # `__del__` runs even if a signal cut `__init__` short

    def __init__(self, path: str | None, timeout: float, *, sync: bool) -> None:
        """A `path` of None is a database in memory."""
        url = sa.URL.create("sqlite", database=path)
        super().__init__(url, path or ":memory:", timeout, sync=sync)
        self.path = path
        self._threads = threading.RLock()
        self._in_turn = self._writing = False
        self._unfit = False  # only a new connection notices that a fault is gone
        self._waiting = 0  # threads that wait for a turn

    def __del__(self) -> None:
        if self._connection:
            self._close()

    def commit(self, statement: Statement, values: dict[str, Any]) -> int | None:
        acquired: list[bool] = []
        try:
            # The usual case of `_turn`, which would add a tenth to the cost of a call.
            acquired.extend(map(self._threads.acquire, [False]))
            own = self._connection
            if acquired[0] and own and (lock := own.lock) and not (self._in_turn or self._unfit):
                try:
                    self._lock(own, self.timeout)
                    return own.session.append(statement, values)
                finally:
                    lock.release()
        except _FAULTS as error:
            self._fail(error)
        finally:
            try:
                if True in acquired and self._unfit and not self._in_turn:
                    self._close()
            finally:
                if True in acquired:
                    self._threads.release()
        with self._turn(lock_file=self.timeout) as session:
            return session.append(statement, values)

    def commit_all(
        self, statement: Statement, values: dict[str, Any], columns: Mapping[str, Sequence[Any]]
    ) -> Sequence[int]:
        cells = list(chain.from_iterable(zip(*columns.values(), strict=True)))
        count = len(cells) // len(columns)
        first = self.commit(with_rows(statement, tuple(columns), count), values | {"cells": cells})
        return range(first, first + count) if first else ()

    def is_held_here(self) -> bool:
        return self._threads._is_owned()  # type: ignore[attr-defined,no-any-return]

    def read(self) -> AbstractContextManager[Session]:
        return self._turn()

    @scope
    def frozen(self) -> Iterator[Session]:
        with self._turn() as session:
            try:
                self._writing = True  # keeps the connection, whatever happens to the file
                session.raw.execute("BEGIN")
                yield session
            finally:
                self._writing = False
                session.raw.rollback()

    @scope
    def write(self, lock: int | None = None, *, wait: bool = True) -> Iterator[Session]:
        with self._turn(lock_file=self.timeout * wait) as session:
            if session.raw.in_transaction:
                yield session
                return
            try:
                # A plain BEGIN that reads first would fail at once instead of waiting.
                session.raw.execute("BEGIN IMMEDIATE")
                yield session
                session.raw.execute("COMMIT")
            except BaseException:
                try:
                    self.cache.clear()  # it may have seen rows that are now undone
                finally:
                    session.raw.rollback()
                raise

    @scope
    def _turn(
        self, *, lock_file: float | None = None, opening: bool = False, create: bool = False
    ) -> Iterator[SqliteSession]:
        """This thread's turn with the connection, and with the file lock if given a time to wait.

        While `opening` an experiment, a file that has been replaced is simply opened anew.
        """
        acquired: list[bool] = []
        try:
            # No signal can come between taking the lock and noting it, since both happen in C.
            acquired.extend(map(self._threads.acquire, [False]))
            if not acquired[0]:
                try:
                    self._waiting += 1
                    acquired.extend(map(self._threads.acquire, [True], [self.timeout]))
                finally:
                    self._waiting -= 1
            if not acquired[-1]:
                raise self._locked()
            outermost = not self._in_turn
            try:
                self._in_turn = True
                if self._unfit and outermost:
                    self._close()
                connection = self._connected(opening, create, check=lock_file is None)
                if lock_file is None or self._writing:
                    yield connection.session
                    return
                lock = connection.file_lock()
                try:
                    self._writing = True
                    self._lock(connection, lock_file)
                    yield connection.session
                finally:
                    self._writing = False
                    if lock:
                        lock.release()
            except _FAULTS as error:
                self._fail(error)
            finally:
                if outermost:
                    self._in_turn = False
                    if self._unfit:
                        self._close()
                    elif self._connection:
                        self._connection.session.cursor.execute("")  # ends an unfinished read
        finally:
            if True in acquired:
                self._threads.release()

    def _connected(self, opening: bool, create: bool, *, check: bool) -> Connection:
        if self._connection and check and not self._writing and self._connection.displaced():
            if not opening:
                raise Unusable(_REPLACED)
            self._close()
        if self._connection is None:
            self._connection = self._connect(create)
            self._unfit = not self._connection.lasts
        return self._connection

    def _lock(self, connection: Connection, wait: float) -> None:
        if connection.lock and not connection.lock.acquire(wait):
            raise self._locked()
        # Only now, since the file may have gone during the wait.
        if connection.displaced():
            raise Unusable(_REPLACED)
        if not connection.claimed:
            connection.claim()

    def dispose(self) -> None:
        with holding(self._threads):
            if not self._writing:
                self._close()

    def twin(self) -> Database:
        return Sqlite(self.path, self.timeout, sync=self.sync) if self.path else self

    @contextmanager
    def suspended(self, timeout: float = -1) -> Iterator[None]:
        # A child that inherits an open connection loses its commits, even on a new connection.
        if not self._threads.acquire(timeout=timeout):
            raise self._locked()
        try:
            self.dispose()
            yield
        finally:
            self._threads.release()

    def waiters(self) -> Callable[[], bool]:
        lock = self._connection and self._connection.lock
        before = lock and lock.knocks()
        return lambda: self._waiting > 0 or (lock and lock.knocks()) != before

    @contextmanager
    def roomy(self) -> Iterator[None]:
        self._execute(f"PRAGMA cache_size = {-_ROOMY_KIB}")
        try:
            yield
        finally:
            with suppress(StoreUnavailable):
                self._execute(f"PRAGMA cache_size = {-CACHE_KIB}")

    def copy_file(self, path: Path) -> bool:
        # Page by page: VACUUM INTO would renumber a host's rows, and fail on its collations.
        with self._turn() as session, closing(sqlite3.connect(path)) as copy:
            session.raw.backup(copy)
        if self.path:
            shutil.copymode(self.path, path)
            path.chmod(path.stat().st_mode | 0o200)
        return True

    def make_standalone(self) -> None:
        self.dispose()  # its locks keep the file in WAL mode
        try:
            with closing(sqlite3.connect(self.label)) as raw:
                raw.execute("PRAGMA journal_mode = DELETE").fetchall()
        except sqlite3.Error as error:
            self._fail(error)

    def wipe(self) -> None:
        # secure_delete misses the copies that page splits leave in the gaps of pages.
        with self._turn(lock_file=self.timeout) as session:
            with self.write():
                wiping.drop_samples(session.raw)
                if shared := wiping.is_shared(session.raw):
                    wiping.rewrite(session.raw)
            if not shared:
                session.raw.execute("VACUUM")
        deadline = time.monotonic() + self.timeout
        while not self._empty_wal():
            if time.monotonic() > deadline:
                raise self.unavailable("a long read keeps old pages in the -wal file")
            time.sleep(0.05)

    def _empty_wal(self) -> bool:
        with self._turn(lock_file=self.timeout) as session:
            usual = f"PRAGMA busy_timeout = {int(self.timeout * 1000)}"
            try:
                # Writers wait for as long as we do, so give way to a reader quickly.
                session.raw.execute("PRAGMA busy_timeout = 50")
                return not self._execute("PRAGMA wal_checkpoint(TRUNCATE)")[0][0]
            finally:
                session.raw.execute(usual)

    def _execute(self, sql: str) -> list[Row]:
        with self._turn() as session:
            return session.raw.execute(sql).fetchall()

    def revision(self, *, create: bool = False) -> str | None:
        if self.path and not create and inode_of(self.path) is None:
            return None
        with self._turn(opening=True, create=create) as session:
            return session.revision()

    def _migrate(self, upgrade: Callable[[sa.Connection], None]) -> None:
        with self._turn() as own:
            engine = sa.create_engine("sqlite://", creator=lambda: own.raw, poolclass=_Lent)
            try:
                with engine.connect() as connection, connection.begin(), self.write():
                    upgrade(connection)
            except sa.exc.DBAPIError as error:
                self._fail(error.orig or error)

    def _connect(self, create: bool) -> Connection:
        if self.path is None:
            return Connection(connect(":memory:", self.timeout))
        return FileConnection(self.path, self.timeout, sync=self.sync, create=create)

    def _close(self) -> None:
        self._unfit = True  # until it is done
        if self._connection is None or self._connection.close():
            self._connection = None
            self.cache.clear()
        self._unfit = False

    def _locked(self) -> LivebandError:
        return self.unavailable(f"another writer has held it for over {self.timeout:g} s")

    def _fail(self, error: BaseException) -> NoReturn:
        if isinstance(error, OSError) and not is_from_system(error):
            raise error
        if isinstance(error, sqlite3.IntegrityError) and "UNIQUE" in str(error):
            raise Raced from error
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        if code == sqlite3.SQLITE_BUSY:
            raise self._locked() from error
        self._unfit = True
        if code == sqlite3.SQLITE_NOTADB:
            raise not_a_database(self.label) from error
        raise self.unavailable(f"{error}{_REMEDIES.get(code, '')}") from error


class _Lent(sa.StaticPool):
    """SQLAlchemy would close a connection on which a statement was interrupted."""

    def _close_connection(self, connection: Any, *, terminate: bool = False) -> None:
        pass
