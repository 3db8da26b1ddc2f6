"""Bring a database to today's format."""

from dataclasses import dataclass

from liveband.errors import InvalidInput
from liveband.store import connect, schema, urls
from liveband.store.database import Database


@dataclass(frozen=True, slots=True)
class Upgraded:
    database: str
    before: str | None  # the format's revision; None if liveband had no tables there
    after: str


def upgrade(db: urls.Source = None) -> Upgraded:
    """Create or upgrade liveband's tables, in one transaction. Opening an experiment does so too;
    this lets a deploy do it first, under a role that may change the schema."""
    database = connect.open_database(db)
    before = database.revision()
    database.prepare(create=True)
    return Upgraded(database.label, before, schema.REVISION)


def existing(db: urls.Source, timeout: float = connect.TIMEOUT) -> Database:
    database = connect.open_database(db, timeout=timeout)
    if database.revision() is None:
        where = f"There is no liveband database at {database.label}"
        raise InvalidInput(f"{where}. Name it with db= or LIVEBAND_DB")
    return database
