"""PostgreSQL: pooled connections that keep no session state, so poolers work."""

import select
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import sqlalchemy as sa

from liveband.errors import InvalidInput, MissingExtra
from liveband.store import schema, urls
from liveband.store.database import Database, Pacing, Raced, Session
from liveband.store.postgres import locks
from liveband.store.postgres.dialect import PostgresDialect, PostgresSession
from liveband.store.statement import Row, Statement

_RACES = ("23505", "40P01", "40001")  # a unique key, a deadlock, a serialisation failure
# Seconds for a statement that reads or rewrites a whole table.
_LONG = 3600.0
_MOST_POOLED = 50
# A user's Engine may go through a pooler, which would run another client's prepared statement.
_BORROWED = {"autocommit": True, "prepare_threshold": None}


class Postgres(Database):
    # Ids have gaps, and all workers would notice a lease's end at once and each compute the next.
    pacing = Pacing(rows_to_reread=128, early_renewal=1 / 3, short_lease=16)

    def __init__(self, source: sa.URL | sa.Engine, timeout: float, *, sync: bool) -> None:
        url = source if isinstance(source, sa.URL) else source.url
        super().__init__(url, urls.redact(url), timeout, sync=sync)
        self._owns_engine = isinstance(source, sa.URL)
        self.engine = _create_engine(source, timeout) if isinstance(source, sa.URL) else source
        self._dialect = PostgresDialect(self.engine.dialect)
        self._current = threading.local()
        self._errors = (self.engine.dialect.loaded_dbapi.Error, sa.exc.SQLAlchemyError)
        self._bounded: Any = None
        if self.engine.driver == "psycopg":
            from liveband.store.postgres import timeouts

            self._bounded = timeouts

    def __del__(self) -> None:
        if hasattr(self, "engine"):
            self.dispose()

    def commit(self, statement: Statement, values: dict[str, Any]) -> list[Row]:
        with self.read() as session:
            if session.writing:
                return session.rows(statement, **values)
            if not self.sync:
                try:
                    return session.rows(statement, **values)
                except self._errors as error:
                    # The server's default may be a stricter isolation than our transactions'.
                    if not isinstance(self._translate(error), Raced):
                        raise
        return self.transact(lambda session: session.rows(statement, **values))

    @contextmanager
    def read(self) -> Iterator[PostgresSession]:
        if session := getattr(self._current, "session", None):
            yield session
            return
        try:
            pooled = self._check_out()
            driver: Any = pooled.dbapi_connection
            theirs: dict[str, Any] = {}
            try:
                theirs = self._take(driver)
                self._current.session = PostgresSession(driver.cursor(), self._dialect)
                yield self._current.session
            finally:
                self._current.session = None
                if self._give_back(driver, theirs):
                    pooled.close()
                else:
                    self.cache.clear()  # the server may come back with an older state
                    pooled.invalidate()
        except self._errors as error:
            raise self._translate(error) from self._cause(error)

    @contextmanager
    def unhurried(self) -> Iterator[Session]:
        with self.read() as session:
            self._bound(session.cursor.connection, _LONG)
            yield session

    @contextmanager
    def frozen(self) -> Iterator[Session]:
        with self.unhurried() as session:
            session.cursor.execute("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
            try:
                yield session
            finally:
                with suppress(*self._errors):
                    session.cursor.execute("ROLLBACK")

    @contextmanager
    def write(self, lock: int | None = None, *, wait: bool = True) -> Iterator[Session]:
        with self.read() as session:
            outermost, session.writing = not session.writing, True
            try:
                if outermost:
                    session.cursor.execute(self._begin(wait))
                if lock is not None:
                    session.run(locks.exclusive, key=locks.key_of(lock))
                yield session
                if outermost:
                    session.cursor.execute("COMMIT")
            except BaseException as error:
                if outermost:
                    self.cache.clear()  # it may have seen rows that are now undone
                    with suppress(*self._errors):
                        session.cursor.execute("ROLLBACK")
                    # An enclosing `read` would be too late for a caller that retries or goes on.
                    if isinstance(error, self._errors):
                        raise self._translate(error) from self._cause(error)
                raise
            finally:
                session.writing = not outermost

    def dispose(self) -> None:
        if self._owns_engine:
            self.engine.dispose()

    def wipe(self) -> None:
        with self.unhurried() as session:
            # The planner's statistics hold samples of each column.
            tables = (schema.decisions.name, schema.rewards.name, schema.log.name)
            session.cursor.execute(f"VACUUM (ANALYZE) {', '.join(tables)}")

    def forked(self) -> None:
        super().forked()
        self._current = threading.local()
        self.engine.dispose(close=False)

    def revision(self, *, create: bool = False) -> str | None:
        with self.read() as session:
            session.cursor.execute("SELECT to_regclass(%s)", [schema.VERSION_TABLE])
            if session.cursor.fetchone()[0] is None:
                return None
            session.cursor.execute(f"SELECT version_num FROM {schema.VERSION_TABLE}")
            return next((str(row[0]) for row in session.cursor.fetchall()), None)

    def _migrate(self, upgrade: Callable[[sa.Connection], None]) -> None:
        try:
            with self.engine.connect() as connection:
                driver = connection.connection.dbapi_connection
                theirs = self._take(driver)
                try:
                    with connection.begin():
                        connection.exec_driver_sql(self._begin(wait=True))
                        lock = sa.func.pg_advisory_xact_lock(locks.key_of(0))
                        connection.execute(sa.select(lock))
                        self._bound(driver, _LONG)
                        upgrade(connection)
                finally:
                    self._give_back(driver, theirs)
        except self._errors as error:
            raise self._translate(error) from self._cause(error)

    def _begin(self, wait: bool) -> str:
        settings = [
            "BEGIN ISOLATION LEVEL READ COMMITTED",
            f"SET LOCAL lock_timeout = {max(int(self.timeout * 1000) * wait, 1)}",
            # This frees the locks of a client that has frozen.
            "SET LOCAL idle_in_transaction_session_timeout = 60000",
        ]
        if self.sync:
            # Every other level waits for the disk already, and some for a standby too.
            settings.append(
                "SELECT set_config('synchronous_commit', 'on', true) "
                "WHERE current_setting('synchronous_commit') = 'off'"
            )
        return "; ".join(settings)

    def _take(self, driver: Any) -> dict[str, Any]:
        """Make a connection fit for our use, and return the user's settings that this changed."""
        self._bound(driver, self.timeout)
        if self._owns_engine:
            return {}
        theirs = {name: getattr(driver, name) for name in _BORROWED if hasattr(driver, name)}
        driver.rollback()  # a pool can be set not to
        for name in theirs:
            setattr(driver, name, _BORROWED[name])
        return theirs

    def _give_back(self, driver: Any, theirs: dict[str, Any]) -> bool:
        """Whether the connection is fit for further use."""
        if self._bounded:
            self._bounded.unbound(driver)
        if driver.closed or driver.info.transaction_status != 0:
            return False
        for name, value in theirs.items():
            setattr(driver, name, value)
        return True

    def _bound(self, driver: Any, seconds: float) -> None:
        if self._bounded:
            self._bounded.bound(driver, seconds)

    def _check_out(self) -> sa.PoolProxiedConnection:
        # An idle connection has something to read only if the server has hung up on it.
        # Unlike a ping, looking costs no round trip.
        pooled = self.engine.raw_connection()
        for _ in range(_MOST_POOLED):
            if not _readable(pooled):
                break
            self.cache.clear()
            pooled.invalidate()
            pooled = self.engine.raw_connection()
        return pooled

    def _cause(self, error: BaseException) -> BaseException | None:
        return None if urls.leaks(self.url, error) else error

    def _translate(self, error: BaseException) -> Exception:
        error = getattr(error, "orig", None) or error
        if (getattr(error, "sqlstate", None) or getattr(error, "pgcode", None)) in _RACES:
            return Raced()
        cause = urls.scrub(self.url, str(error)).strip().partition("\n")[0]
        return self.unavailable(cause or type(error).__name__)


def _readable(pooled: sa.PoolProxiedConnection) -> bool:
    driver: Any = pooled.dbapi_connection
    if driver.closed:
        return True
    if not hasattr(select, "poll"):
        return bool(select.select([driver], [], [], 0)[0])
    poller = select.poll()  # select.select fails on descriptors above 1023
    poller.register(driver, select.POLLIN)
    return bool(poller.poll(0))


def _create_engine(url: sa.URL, timeout: float) -> sa.Engine:
    try:
        engine = sa.create_engine(
            url,
            isolation_level="AUTOCOMMIT",
            pool_timeout=timeout,
            pool_use_lifo=True,
            pool_reset_on_return=None,
        )
    except ImportError as error:
        raise MissingExtra.naming("postgres", "PostgreSQL") from error
    except sa.exc.ArgumentError as error:
        raise InvalidInput(f"The database URL is wrong: {urls.scrub(url, str(error))}") from None
    if engine.driver == "psycopg":
        from liveband.store.postgres.timeouts import connect

        @sa.event.listens_for(engine, "do_connect")
        def connect_bounded(_dialect: Any, _record: Any, args: Any, options: Any) -> Any:
            return connect(timeout, *args, **options)

    return engine
