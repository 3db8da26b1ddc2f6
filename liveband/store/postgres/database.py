"""PostgreSQL: transactions that rely on no session state, so that poolers work."""

import threading
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from typing import Any

import sqlalchemy as sa

from liveband.errors import IncompatibleDatabase, InvalidInput, StoreUnavailable
from liveband.store import schema, urls
from liveband.store.database import Database, Marks, Pacing, Raced, Session, T
from liveband.store.postgres import connections, failures, locks, server, timeouts
from liveband.store.postgres.dialect import EXPIRED, PostgresSession
from liveband.store.postgres.failures import ERRORS
from liveband.store.postgres.pool import Pool, Turn
from liveband.store.scope import scope
from liveband.store.statement import Statement

# Seconds for a statement that reads or rewrites a whole table.
_LONG = 3600.0
# Seconds: longer than a small write takes, and far short of the server's look for deadlocks.
_BRIEF = 0.05
# The second stores whatever bytes it is given.
_ENCODINGS_FOR_ALL_TEXT = ("UTF8", "SQL_ASCII")
_TO_UTF8 = "Make a database with ENCODING 'UTF8'; liveband db copy moves experiments to it"


class Postgres(Database):
    pacing = Pacing(rows_to_reread=128)

    def __init__(self, source: sa.URL | sa.Engine, timeout: float, *, sync: bool) -> None:
        timeouts.require_capable_driver()
        url = source if isinstance(source, sa.URL) else source.url
        super().__init__(url, urls.redact(url), timeout, sync=sync)
        if isinstance(source, sa.URL):
            self._pool = Pool(connections.Own(source, timeout), timeout)
        else:
            self._pool = Pool(connections.Borrowed(source), timeout)
        self._current = threading.local()
        weakref.finalize(self, self._pool.source.close_idle)

    def commit(self, statement: Statement, values: dict[str, Any]) -> int | None:
        with self.read() as session:
            if session.writing:
                return session.append(statement, values)
            if not self.sync:
                try:
                    return session.append(statement, values, session.server.time_in(self.timeout))
                except ERRORS as error:
                    if EXPIRED in str(error):
                        self.cache.clear()  # we were still waiting, so one of the clocks jumped
                    # The server's default may be a stricter isolation than our transactions'.
                    elif failures.code_of(error) not in failures.RACES:
                        raise
        return self.transact(lambda session: session.append(statement, values))

    def commit_all(
        self, statement: Statement, values: dict[str, Any], columns: Mapping[str, Sequence[Any]]
    ) -> Sequence[int]:
        given = values | {name: list(column) for name, column in columns.items()}
        return sorted(id for (id,) in self.attempt(lambda own: own.rows(statement, **given)))

    @scope
    def read(self) -> Iterator[PostgresSession]:
        if session := getattr(self._current, "session", None):
            yield session
            return
        turn, session = Turn(), None
        try:
            link, lost = self._pool.take(turn)
            if lost:
                self.cache.clear()  # the server may have come back with an older state
            session = PostgresSession(connections.cursor_of(link.connection), self.cache)
            session.direct = link.direct
            self._current.session = session
            yield session
        except ERRORS as error:
            raise self._failure(error, session) from self._cause(error)
        except UnicodeEncodeError as error:
            if session and error.encoding != "utf-8":
                raise _cannot_store(session, "client_encoding") from error
            raise
        finally:
            self._current.session = None
            try:
                reuse = session is not None and session.is_reusable()
                if turn.link and not reuse:
                    self.cache.clear()
                self._pool.release(turn, reuse=reuse)
            except BaseException:  # a signal's, which has cut that short
                self.cache.clear()
                self._pool.release(turn, reuse=False)
                raise

    @scope
    def unhurried(self) -> Iterator[PostgresSession]:
        with self.read() as session:
            timeouts.bound(session.cursor.connection, _LONG)
            yield session

    @scope
    def frozen(self) -> Iterator[Session]:
        with self.unhurried() as session:
            session.command(
                "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY", _lock_timeout(self.timeout)
            )
            try:
                yield session
            finally:
                with suppress(*ERRORS):
                    session.command("ROLLBACK")

    def write(
        self, lock: int | None = None, *, wait: bool = True
    ) -> AbstractContextManager[Session]:
        return self._write(lock, self.timeout * wait, failures.RACES)

    def attempt(self, work: Callable[[Session], T]) -> T:
        with self._write(None, _BRIEF, (*failures.RACES, failures.LOCKED)) as session:
            return work(session)

    @scope
    def _write(self, lock: int | None, wait: float, races: tuple[str, ...]) -> Iterator[Session]:
        """`wait` is the seconds for each lock. Errors with the codes `races` become `Raced`."""
        with self.read() as session:
            outermost, session.writing = not session.writing, True
            try:
                if outermost:
                    session.command(*self._begin(wait))
                if lock is not None:
                    session.run(locks.exclusive, key=locks.key_of(session.server.schema, lock))
                yield session
                if outermost:
                    session.command("COMMIT")
            except BaseException as error:
                if outermost:
                    self.cache.clear()  # it may have seen rows that are now undone
                    with suppress(*ERRORS):
                        session.command("ROLLBACK")
                    # An enclosing `read` would be too late for a caller that retries or goes on.
                    if isinstance(error, ERRORS):
                        raced = failures.code_of(error) in races
                        failure = Raced() if raced else self._failure(error, session)
                        raise failure from self._cause(error)
                raise
            finally:
                session.writing = not outermost

    def rows_between(self, earlier: Marks, later: Marks) -> int:
        return max(later) - max(earlier)  # decisions and rewards take turns at the same ids

    def is_held_here(self) -> bool:
        return getattr(self._current, "session", None) is not None

    def occupies_pooler(self) -> bool:
        session: PostgresSession | None = getattr(self._current, "session", None)
        return session is not None and session.writing and not session.direct

    def dispose(self) -> None:
        self._pool.source.close_idle()

    def wipe(self) -> None:
        tables = ", ".join(table.name for table in (schema.decisions, schema.rewards, schema.log))
        with self.unhurried() as session:
            # The planner's statistics hold samples of each column.
            with self.write(), timeouts.warnings_of(session.cursor.connection) as warnings:
                session.command("SET LOCAL client_min_messages = warning", f"ANALYZE {tables}")
            # Both commands only warn about the tables that the role may not maintain.
            if skipped := [warning for warning in warnings if "liveband_" in warning]:
                raise StoreUnavailable(
                    f"{self.label} may keep samples of it in pg_stats: {skipped[0]}. Connect as "
                    "the owner of liveband's tables"
                )
            session.command(f"VACUUM {tables}")

    def forked(self) -> None:
        super().forked()
        self._current = threading.local()
        self._pool.forked()

    def revision(self, *, create: bool = False) -> str | None:
        with self.read() as session:
            found = f"to_regclass('{schema.VERSION_TABLE}') IS NOT NULL"
            exists, ids_ascend = session.cursor.execute(
                f"SELECT {found}, {server.IDS_ASCEND}"
            ).fetchone()
            if not exists:
                if create:
                    self._require_unicode(session)
                return None
            if ids_ascend is False:
                raise IncompatibleDatabase(
                    f"The sequence {schema.ids.name} in {self.label} gives ids out of order, so "
                    f"figures would miss rows. Run ALTER SEQUENCE {schema.ids.name} CACHE 1 "
                    "INCREMENT 1, and then verify the database with repair=True"
                )
            session.cursor.execute(f"SELECT version_num FROM {schema.VERSION_TABLE}")
            return next((str(row[0]) for row in session.cursor.fetchall()), None)

    def _require_unicode(self, session: Session) -> None:
        encoding = session.cursor.connection.info.parameter_status("server_encoding")
        if encoding not in _ENCODINGS_FOR_ALL_TEXT:
            raise IncompatibleDatabase(
                f"{self.label} has the encoding {encoding}, which cannot hold every visitor's "
                f"name. {_TO_UTF8}"
            )

    def _migrate(self, upgrade: Callable[[sa.Connection], None]) -> None:
        with self.read() as session:
            session.spoiled = True  # SQLAlchemy leaves its own hooks on the connection
            engine = sa.create_engine(
                "postgresql+psycopg://",
                creator=lambda: session.cursor.connection,
                poolclass=sa.StaticPool,
                isolation_level="AUTOCOMMIT",
                use_native_hstore=False,
            )
            with engine.connect() as connection, connection.begin(), self.write(lock=0):
                timeouts.bound(session.cursor.connection, _LONG)
                upgrade(connection)

    def _begin(self, wait: float) -> list[str]:
        commands = [
            "BEGIN ISOLATION LEVEL READ COMMITTED",
            _lock_timeout(wait),
            # This frees the locks of a client that has frozen.
            "SET LOCAL idle_in_transaction_session_timeout = 60000",
        ]
        if self.sync:
            # Every other level waits for the disk already, and some for a standby too.
            commands.append(
                "SELECT set_config('synchronous_commit', 'on', true) "
                "WHERE current_setting('synchronous_commit') = 'off'"
            )
        return commands

    def _cause(self, error: BaseException) -> BaseException | None:
        return None if urls.leaks(self.url, error) else error

    def _failure(self, error: BaseException, session: PostgresSession | None) -> Exception:
        """The error to raise. Connections that may lead to the wrong server are given up."""
        code = failures.code_of(error)
        if session:
            self._pool.note_failure()
        if session and code == failures.UNTRANSLATABLE:
            return _cannot_store(session, "server_encoding")
        if session and code not in (failures.LOCKED, failures.CANCELLED, *failures.RACES):
            # After a failover, the other connections lead to the old primary as well.
            session.spoiled = True
            self.dispose()
        cause = urls.scrub(self.url, failures.cause_of(error))
        if remedy := failures.remedy_for(error):
            return StoreUnavailable(f"Cannot use {self.label}: {cause}. {remedy}")
        return self.unavailable(cause)


def _lock_timeout(seconds: float) -> str:
    return f"SET LOCAL lock_timeout = {max(int(seconds * 1000), 1)}"  # 0 would mean none


def _cannot_store(session: Session, setting: str) -> InvalidInput:
    encoding = session.cursor.connection.info.parameter_status(setting)
    return InvalidInput(
        f"The text has a character that the database's {setting}, {encoding}, lacks. {_TO_UTF8}"
    )
