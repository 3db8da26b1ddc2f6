"""What we need to know about the server that answers, which a failover can replace unseen."""

import time
from typing import Any, NamedTuple

import sqlalchemy as sa

from liveband.store import schema
from liveband.store.cache import Cache, Kind

# Seconds for which we rely on an answer. Clocks drift by a few milliseconds in that time.
_FRESH = 60.0

STARTED: sa.ColumnElement[float] = sa.literal_column(
    "date_part('epoch', pg_postmaster_start_time())"
)
CLOCK: sa.ColumnElement[float] = sa.literal_column("date_part('epoch', clock_timestamp())")
# With a larger CACHE each connection keeps ids for later, so ids no longer follow time.
IDS_ASCEND = sa.literal_column(
    "(SELECT seqcache = 1 AND seqincrement > 0 FROM pg_sequence "
    f"WHERE seqrelid = to_regclass('{schema.ids.name}'))",
    sa.Boolean(),
)
_SCHEMA = (
    "SELECT nspname FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace "
    f"WHERE pg_class.oid = to_regclass('{schema.VERSION_TABLE}')"
)


class Server(NamedTuple):
    started: float  # tells it from other servers, and from itself before a restart
    schema: str  # where liveband's tables are, or would be made
    clock: float  # its time, a moment before ours was `asked`
    asked: float

    def time_in(self, seconds: float) -> float:
        """What its clock will say by then, at least."""
        return self.clock + time.monotonic() - self.asked + seconds


_KNOWN = Kind[None, Server]()


def current(cursor: Any, cache: Cache) -> Server:
    """Clears the cache if the server is another one: it may lack rows that we have read."""
    known = cache.of(_KNOWN).get(None)
    if known and time.monotonic() - known.asked < _FRESH:
        return known
    cursor.execute(f"SELECT {STARTED}, coalesce(({_SCHEMA}), current_schema(), ''), {CLOCK}")
    server = Server._make((*cursor.fetchone(), time.monotonic()))
    if known and known.started != server.started:
        cache.clear()
    cache.of(_KNOWN)[None] = server
    return server
