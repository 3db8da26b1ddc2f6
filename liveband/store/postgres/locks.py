"""PostgreSQL advisory locks, all of which end with their transaction.

Ids do not commit in order, so a reader cannot assume that it has seen every id below the highest.
Each writer therefore announces itself before it takes an id, with a shared lock whose key holds
a number below that id. Nobody ever waits for these locks; readers look them up in pg_locks.
"""

import hashlib

import sqlalchemy as sa

from liveband.store import ledgers, schema
from liveband.store.dialect import Dialect
from liveband.store.statement import Statement, constant, integer

_EXCLUSIVE, _ANNOUNCING = 0x6C62 << 48, 0x6D << 56
_ID_BITS, _EXPERIMENTS = 44, 4096
LAST_ID = sa.table(schema.ids.name, sa.column("last_value", sa.BigInteger)).c.last_value


def key_of(schema_name: str, experiment: int) -> int:
    """The key that serialises an experiment's batches and changes; 0 stands for all the tables.

    Locks belong to the whole database, so each schema beside the default one has keys of its own.
    """
    experiment = ledgers.experiment_of(experiment)
    if schema_name == "public":
        return _EXCLUSIVE + experiment
    digest = hashlib.blake2b(schema_name.encode(), digest_size=6).digest()
    return _EXCLUSIVE + (int.from_bytes(digest) ^ experiment)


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


def lowest_announced() -> sa.ScalarSelect[int]:
    """No running transaction has an id up to this one; NULL if none is running."""
    names = ("locktype", "classid", "objid", "database", "relation", "virtualtransaction")
    every = sa.table("pg_locks", *map(sa.column, names))
    databases = sa.table("pg_database", sa.column("oid"), sa.column("datname"))
    here = sa.select(databases.c.oid).where(databases.c.datname == sa.func.current_database())
    held = sa.select(every).where(every.c.database == here.scalar_subquery()).cte("held")
    # Writers in other schemas announce ids of their own sequences. Ours have read our sequence.
    sequence = sa.literal_column(f"to_regclass('{schema.ids.name}')", sa.Integer())
    ours = sa.select(held.c.virtualtransaction).where(held.c.relation == sequence).correlate(None)
    high, low = (sa.cast(part, sa.BigInteger) for part in (held.c.classid, held.c.objid))
    key = high.op("<<")(sa.literal_column("32")).op("|", return_type=sa.BigInteger)(low)
    lowest = sa.select(sa.func.min(key) - _base()).where(
        held.c.locktype == sa.literal_column("'advisory'"),
        held.c.virtualtransaction.in_(ours),
        key.self_group().between(_base(), _base() + constant((1 << _ID_BITS) - 1)),
    )
    return lowest.scalar_subquery()
