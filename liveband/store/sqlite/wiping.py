"""Rid a SQLite file of the old bytes of liveband's rows, without touching anyone else's."""

import sqlite3

from liveband.store import schema

_WITH_IDENTIFIERS = (schema.decisions.name, schema.rewards.name, schema.log.name)
# ANALYZE keeps samples of indexed values there, in some builds of SQLite.
_SAMPLES = ("sqlite_stat2", "sqlite_stat3", "sqlite_stat4")


def tables(raw: sqlite3.Connection) -> list[str]:
    return [name for (name,) in raw.execute("SELECT name FROM sqlite_master WHERE type = 'table'")]


def is_shared(raw: sqlite3.Connection) -> bool:
    """Whether the file holds a host application's tables too."""
    return not all(name.startswith(("liveband_", "sqlite_")) for name in tables(raw))


def drop_samples(raw: sqlite3.Connection) -> None:
    for table in set(_SAMPLES).intersection(tables(raw)):
        raw.execute(f"DELETE FROM {table} WHERE tbl GLOB 'liveband_*'")


def rewrite(raw: sqlite3.Connection) -> None:
    """What VACUUM would do for our tables alone. VACUUM itself renumbers the host's rows, and
    fails on its collations. Call it in a transaction, with secure_delete on."""
    for table in (*_WITH_IDENTIFIERS, *set(_SAMPLES).intersection(tables(raw))):
        raw.execute(f"CREATE TEMP TABLE liveband_kept AS SELECT * FROM {table}")
        raw.execute(f"DELETE FROM {table}")
        raw.execute(f"INSERT INTO {table} SELECT * FROM temp.liveband_kept")
        raw.execute("DROP TABLE temp.liveband_kept")
    # The host's connections may have freed pages without clearing them. Use them all, once.
    ((free,),), ((size,),) = (raw.execute(f"PRAGMA {n}") for n in ("freelist_count", "page_size"))
    raw.execute("CREATE TABLE liveband_filler (zeros)")
    raw.executemany("INSERT INTO liveband_filler VALUES (zeroblob(?))", [[size * 2 // 3]] * free)
    raw.execute("DROP TABLE liveband_filler")
