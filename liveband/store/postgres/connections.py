"""Where connections come from: liveband opens its own, or borrows those of a host's Engine."""

import math
import select
import time
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any

import psycopg
import sqlalchemy as sa

from liveband.errors import InvalidInput
from liveband.store import urls
from liveband.store.postgres import timeouts
from liveband.store.postgres.dialect import DIALECT

# As in SQLAlchemy's default pool: a burst may use more connections than a quiet process keeps.
_MOST_IN_USE, _MOST_IDLE = 15, 5
# Planning is over half of a statement's cost, so one that is run again is planned once and for all.
_RUNS_BEFORE_PREPARING, _PLAN_ONCE = 1, "SET plan_cache_mode = force_generic_plan"


@dataclass(slots=True)
class Link:
    """A connection in autocommit mode."""

    connection: timeouts.Connection
    direct: bool = False  # see `is_direct`
    loan: sa.PoolProxiedConnection | None = None
    hosts_settings: dict[str, Any] = field(default_factory=dict)

    def hung_up(self) -> bool:
        """An idle connection has something to read only if the server has hung up on it.

        Unlike a ping, looking costs no round trip.
        """
        if self.connection.closed:
            return True
        if not hasattr(select, "poll"):
            return bool(select.select([self.connection], [], [], 0)[0])
        poller = select.poll()  # select.select fails on descriptors above 1023
        poller.register(self.connection, select.POLLIN)
        return bool(poller.poll(0))


class Source(ABC):
    most_in_use = _MOST_IN_USE
    linger = 0.0  # seconds for which a thread that has fetched one waits to fetch another
    shortage: str  # why `fetch` may have taken too long

    def idle(self) -> Link | None:
        """One that can be had without any wait."""
        return None

    @abstractmethod
    def fetch(self) -> Link:
        """This may wait for any length of time."""

    @abstractmethod
    def put_back(self, link: Link, *, wanted: bool = False) -> None:
        """`wanted` says that other threads are waiting for one."""

    @abstractmethod
    def discard(self, link: Link) -> None: ...

    def salvage(self, link: Link) -> None:  # noqa: B027
        """A signal has cut `put_back` or `discard` short, so another thread may have it by now."""

    @abstractmethod
    def forked(self) -> None:
        """Forget the parent's connections. Closing them would end them for the parent too."""

    def close_idle(self) -> None:  # noqa: B027
        """Those that are ours."""


class Own(Source):
    shortage = "the connection timeout expired"

    def __init__(self, url: sa.URL, timeout: float) -> None:
        self._timeout = timeout
        self._idle: list[Link] = []
        defaults = {"connect_timeout": math.ceil(timeout)}
        self._address = _address(url, defaults)

    def idle(self) -> Link | None:
        try:
            return self._idle.pop()
        except IndexError:
            return None

    def fetch(self) -> Link:
        connection = psycopg.connect(
            self._address, client_encoding="utf8", autocommit=True, prepare_threshold=None
        )
        try:
            timeouts.bound(connection, self._timeout)
            if direct := is_direct(connection):
                connection.prepare_threshold = _RUNS_BEFORE_PREPARING
                # Unlike our own cancelling, this also works for a process that has been killed.
                patience = f"SET lock_timeout = {math.ceil(self._timeout * 1000)}"
                connection.execute(f"{patience}; {_PLAN_ONCE}")
        except BaseException:
            timeouts.abandon(connection)
            raise
        return Link(connection, direct)

    def put_back(self, link: Link, *, wanted: bool = False) -> None:
        timeouts.unbound(link.connection)
        if wanted or len(self._idle) < _MOST_IDLE:
            self._idle.append(link)
        else:
            self.discard(link)

    def discard(self, link: Link) -> None:
        timeouts.abandon(link.connection)

    def forked(self) -> None:
        self._idle = []

    def close_idle(self) -> None:
        while link := self.idle():
            self.discard(link)


class Borrowed(Source):
    linger = 1.0  # every call fetches, and starting a thread would add half to its cost
    shortage = "the Engine's pool is exhausted, or cannot connect"

    def __init__(self, engine: sa.Engine) -> None:
        if engine.driver != "psycopg" or engine.dialect.is_async:
            raise InvalidInput(
                f"liveband cannot bound its waits on this Engine's driver, {engine.driver}. Pass "
                "db=engine.url, or an Engine that create_engine made for postgresql+psycopg://"
            )
        if name := (engine.get_execution_options().get("schema_translate_map") or {}).get(None):
            raise InvalidInput(
                f"liveband does not follow an Engine's schema_translate_map. To keep its tables in "
                f"{name!r}, pass a URL that ends in ?options=-csearch_path%3D{name}"
            )
        self._engine = engine
        if isinstance(engine.pool, sa.QueuePool):
            self.most_in_use = max(engine.pool.size(), _MOST_IN_USE)

    def idle(self) -> Link | None:
        return self.fetch() if _lends_at_once(self._engine.pool) else None

    def fetch(self) -> Link:
        loan = self._engine.raw_connection()
        connection: Any = loan.dbapi_connection
        try:
            link = Link(connection, loan=loan)
            if connection.pgconn.transaction_status != psycopg.pq.TransactionStatus.IDLE:
                connection.rollback()  # a pool can be set not to
            self._change(link, "autocommit", True)
            if "liveband_direct" not in loan.info:
                loan.info["liveband_direct"] = is_direct(connection)
            link.direct = loan.info["liveband_direct"]
            if not link.direct:
                self._change(link, "prepare_threshold", None)
        except BaseException:
            self.discard(Link(connection, loan=loan))
            raise
        return link

    def put_back(self, link: Link, *, wanted: bool = False) -> None:
        assert link.loan
        timeouts.unbound(link.connection)
        for name, value in link.hosts_settings.items():
            setattr(link.connection, name, value)
        link.loan.close()

    def discard(self, link: Link) -> None:
        assert link.loan
        timeouts.abandon(link.connection)
        link.loan.invalidate()

    def salvage(self, link: Link) -> None:
        # The host must not get it back with our settings.
        if link.loan and link.loan.is_valid:
            self.discard(link)

    def forked(self) -> None:
        self._engine.dispose(close=False)

    @staticmethod
    def _change(link: Link, name: str, value: object) -> None:
        if (before := getattr(link.connection, name)) != value:
            link.hosts_settings[name] = before
            setattr(link.connection, name, value)


def _lends_at_once(pool: Any) -> bool:
    """Whether a checkout will neither wait, ping nor connect.

    SQLAlchemy has no public way to ask. If its insides change, calls only become slower.
    """
    try:
        record = pool._pool.queue[-1 if pool._pool.use_lifo else 0]
        return (
            not pool._pre_ping
            and record.dbapi_connection is not None
            and "liveband_direct" in record.info
            and max(pool._invalidate_time, record._soft_invalidate_time) < record.starttime
            and not 0 <= pool._recycle < time.time() - record.starttime + 1
        )
    except (AttributeError, IndexError):
        return False


def cursor_of(connection: timeouts.Connection) -> psycopg.Cursor[Any]:
    """A plain one, whatever kinds of cursor and row a host prefers."""
    cursor = psycopg.Cursor(connection, row_factory=psycopg.rows.tuple_row)
    # As text, floats would be rounded to the server's extra_float_digits.
    cursor.format = psycopg.pq.Format.BINARY
    return cursor


def is_direct(connection: timeouts.Connection) -> bool:
    """A pooler would mix up prepared statements and settings between its clients.

    It gives itself away by making up the process id that it reports.
    """
    answer = cursor_of(connection).execute("SELECT pg_backend_pid()", prepare=False)
    return answer.fetchall() == [(connection.info.backend_pid,)]


def _address(url: sa.URL, defaults: dict[str, Any]) -> str:
    hosts, ports = (",".join(url.normalized_query.get(key, ())) for key in ("host", "port"))
    if "," in hosts and ports.isdigit():  # libpq gives one port to all hosts; SQLAlchemy does not
        url = url.update_query_dict({"port": ",".join([ports] * len(hosts.split(",")))})
    try:
        _, options = DIALECT.compiler.create_connect_args(url)
        return psycopg.conninfo.make_conninfo("", **defaults | dict(options))
    except (sa.exc.ArgumentError, psycopg.ProgrammingError) as error:
        cause = urls.scrub(url, str(error)).strip()
        raise InvalidInput(
            f"The database URL is wrong: {cause}. It may have only libpq's options, such as "
            "sslmode; PgBouncer needs none"
        ) from None
