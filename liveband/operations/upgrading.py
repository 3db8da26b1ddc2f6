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


def nothing_at(database: Database) -> InvalidInput:
    return InvalidInput(
        f"There is no liveband database at {database.label}. Name it with db= or LIVEBAND_DB"
    )
