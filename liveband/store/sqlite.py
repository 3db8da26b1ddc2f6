"""SQLite: one connection for each process, and every write under one file lock.

The lock also keeps writes and checkpoints apart, which avoids SQLite's WAL-reset bug.
"""

import functools
import json
import os
import sqlite3
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import sqlite

from liveband.errors import IncompatibleDatabase, LivebandError
from liveband.store import migrate, schema
from liveband.store.database import Database, Raced, Session
from liveband.store.filelock import FileLock
from liveband.store.statement import Row, Statement

_DIALECT = sqlite.dialect(paramstyle="named")
_ROWS_PER_INSERT = 100


class SqliteSession(Session):
    postgres = False

    def listed(self, values: Sequence[int] | Sequence[str]) -> str:
        return json.dumps(values)

    def insert(
        self, table: sa.Table, shared: Mapping[str, Any], columns: Mapping[str, Sequence[Any]]
    ) -> None:
        # Many rows to a statement, with shared values bound once: twice as fast as executemany.
        count = len(next(iter(columns.values())))
        names = (*shared, *columns)
        for start in range(0, count, _ROWS_PER_INSERT):
            values = list(shared.values())
            for column in columns.values():
                values += column[start : start + _ROWS_PER_INSERT]
            rows = min(_ROWS_PER_INSERT, count - start)
            self.cursor.execute(_insert_sql(table.name, names, len(shared), rows), values)


@functools.lru_cache(maxsize=256)
def _insert_sql(table: str, names: tuple[str, ...], shared: int, rows: int) -> str:
    def places(row: int) -> list[int]:
        own = range(shared + row, shared + rows * (len(names) - shared), rows)
        return [*range(shared), *own]

    values = ",".join(f"({','.join(f'?{p + 1}' for p in places(row))})" for row in range(rows))
    columns = ",".join(f'"{name}"' for name in names)
    # OR FAIL spares SQLite a journal for each statement; the transaction is rolled back anyway.
    return f"INSERT OR FAIL INTO {table} ({columns}) VALUES {values}"


class Sqlite(Database):
    postgres = False

    def __init__(self, path: str | None, timeout: float, *, sync: bool) -> None:
        """A `path` of None is a database in memory."""
        super().__init__(sa.URL.create("sqlite", database=path), path or ":memory:", timeout)
        self.path = path
        self._sync = sync
        self.threads = threading.RLock()
        self._session: SqliteSession | None = None
        self._file_lock: FileLock | None = None
        self._inode = self._pid = 0
        self._writing = False

    def __del__(self) -> None:
        if self._pid == os.getpid():
            self._close()

    def commit(self, statement: Statement, values: dict[str, Any]) -> list[Row]:
        # The hot path: `write` without its generator, BEGIN and COMMIT.
        if not self.threads.acquire(timeout=self.timeout):
            raise self._locked()
        try:
            cursor = self._connected().cursor
            held = None if self._writing else self._lock_file(self.timeout)
            try:
                return cursor.execute(*statement.bind(_DIALECT, values)).fetchall()  # type: ignore[no-any-return]
            finally:
                if held:
                    held.release()
        except (sqlite3.Error, OSError) as error:
            raise self._translate(error) from error
        finally:
            self.threads.release()

    @contextmanager
    def read(self, *, create: bool = False) -> Iterator[Session]:
        if not self.threads.acquire(timeout=self.timeout):
            raise self._locked()
        try:
            yield self._connected(create)
        except (sqlite3.Error, OSError) as error:
            raise self._translate(error) from error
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
                if held is self._file_lock:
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
                    self.cache = {}  # it may have seen rows that are now undone
                    connection.rollback()
                    raise

    def dispose(self) -> None:
        with self.threads:
            if self.path and not self._writing:
                self._close()

    def revision(self, *, create: bool = False) -> str | None:
        with self.threads:
            if self._session and self._moved():
                self._close()
            if self.path and not create and not os.path.exists(self.path):
                return None
            with self.read(create=create) as session:
                listed = "SELECT 1 FROM sqlite_master WHERE name = ?"
                if not session.cursor.execute(listed, [schema.VERSION_TABLE]).fetchall():
                    return None
                found = session.cursor.execute(f"SELECT * FROM {schema.VERSION_TABLE}").fetchall()
                return found[0][0] if found else None

    def _migrate(self) -> None:
        with self.exclusive() as session:
            engine = sa.create_engine(
                "sqlite://", creator=lambda: session.cursor.connection, poolclass=sa.StaticPool
            )
            try:
                with engine.begin() as connection:
                    connection.exec_driver_sql("BEGIN IMMEDIATE")
                    migrate.refuse_newer(self.revision(), self.label)
                    migrate.upgrade(connection)
            except sa.exc.DBAPIError as error:
                raise self._translate(error.orig or error) from error

    def _connected(self, create: bool = False) -> SqliteSession:
        if self._session is None:
            self._session = self._connect(create)
        elif self.path and not self._writing:
            if self._pid != os.getpid():
                raise self.unavailable(
                    "the server forked without running Python's fork hooks. Call dispose() "
                    "before it forks, or load the application in each worker"
                )
            if self._moved():
                self._close()
                raise self.unavailable("the file was deleted or replaced while in use")
        return self._session

    def _moved(self) -> bool:
        """SQLite would go on committing to a deleted file."""
        try:
            return self.path is not None and os.stat(self.path).st_ino != self._inode
        except OSError:
            return True

    def _connect(self, create: bool) -> SqliteSession:
        if sqlite3.sqlite_version_info < (3, 35):
            raise IncompatibleDatabase(
                f"liveband needs SQLite 3.35 or newer, and this Python has "
                f"{sqlite3.sqlite_version}. Use a newer Python build, or PostgreSQL"
            )
        mode = "rwc" if create else "rw"
        target = f"{Path(self.path).as_uri()}?mode={mode}" if self.path else ":memory:"
        connection = sqlite3.connect(
            target,
            timeout=self.timeout,
            isolation_level=None,
            check_same_thread=False,
            cached_statements=256,
            uri=True,
        )
        try:
            if self.path:
                status = os.stat(self.path)
                if status.st_size == 1:  # SQLite takes this for an empty file, and overwrites it
                    raise self._not_a_database()
                self._inode = status.st_ino
            connection.executescript(
                # Each commit rewrites whole pages, so small ones are faster. New files only.
                "PRAGMA page_size = 1024;"
                f"PRAGMA synchronous = {'FULL' if self._sync else 'NORMAL'};"
                "PRAGMA wal_autocheckpoint = 8000;"
                "PRAGMA journal_size_limit = 33554432;"
                "PRAGMA cache_size = -16000;"
                "PRAGMA secure_delete = ON;"
            )
        except BaseException:
            connection.close()
            raise
        self._pid = os.getpid()
        return SqliteSession(connection.cursor(), _DIALECT)

    def _lock_file(self, timeout: float) -> FileLock:
        if self._file_lock is None:
            # A file that was swapped in since the experiment was opened has not been checked.
            migrate.refuse_newer(self.revision(), self.label)
            self._use_wal()
            self._file_lock = FileLock(f"{self.path}-lock" if self.path else os.devnull)
        if self.path and not self._file_lock.acquire(timeout):
            raise self._locked()
        return self._file_lock

    def _use_wal(self) -> None:
        cursor = self._connected().cursor
        deadline = time.monotonic() + self.timeout
        while self.path:
            try:
                if cursor.execute("PRAGMA journal_mode = WAL").fetchall() == [("wal",)]:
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
        self._session = self._file_lock = None
        self.cache = {}
        if session:
            session.cursor.connection.close()
        if file_lock:
            file_lock.close()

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
        # A new connection notices when the cause is gone, such as a file that is writable again.
        if self._pid == os.getpid() and not self._writing:
            self._close()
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
