"""PostgreSQL advisory locks, all of which end with their transaction.

Ids do not commit in order, so a reader cannot assume that it has seen every id below the highest.
Each writer therefore announces itself before it takes an id, with a shared lock whose key holds
a number below that id. Nobody ever waits for these locks; readers look them up in pg_locks.
"""

import sqlalchemy as sa

from liveband.store import schema
from liveband.store.dialect import Dialect
from liveband.store.statement import Statement, constant, integer

_EXCLUSIVE, _ANNOUNCING = 0x6C62 << 48, 0x6D << 56
_ID_BITS, _EXPERIMENTS = 44, 4096
LAST_ID = sa.table(schema.ids.name, sa.column("last_value", sa.BigInteger)).c.last_value


def key_of(experiment: int) -> int:
    """The key that serialises an experiment's batches and changes; 0 stands for the schema."""
    return _EXCLUSIVE + experiment


@Statement
def exclusive(_: Dialect) -> sa.ClauseElement:
    return sa.select(sa.func.pg_advisory_xact_lock(integer("key")))


def _base() -> sa.ColumnElement[int]:
    slot = integer("experiment").op("&")(constant(_EXPERIMENTS - 1))
    return constant(_ANNOUNCING) + slot * constant(1 << _ID_BITS)


def announcement() -> sa.CTE:
    """One row, which a statement must select from before it takes ids."""
    taken = sa.func.pg_advisory_xact_lock_shared(_base() + LAST_ID - constant(1))
    return sa.select(taken.label("taken")).cte("announced")


@Statement
def lowest_announced(_: Dialect) -> sa.ClauseElement:
    """No running transaction has an id up to this one; NULL if none is running."""
    held = sa.table("pg_locks", *map(sa.column, ("locktype", "classid", "objid", "database")))
    databases = sa.table("pg_database", sa.column("oid"), sa.column("datname"))
    here = sa.select(databases.c.oid).where(databases.c.datname == sa.func.current_database())
    high, low = (sa.cast(part, sa.BigInteger) for part in (held.c.classid, held.c.objid))
    key = high.op("<<")(sa.literal_column("32")).op("|", return_type=sa.BigInteger)(low)
    return sa.select(sa.func.min(key) - _base()).where(
        held.c.locktype == sa.literal_column("'advisory'"),
        held.c.database == here.scalar_subquery(),
        key.self_group().between(_base(), _base() + constant((1 << _ID_BITS) - 1)),
    )
