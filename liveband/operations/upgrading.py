"""Bring a database to today's format."""

from contextlib import suppress
from dataclasses import dataclass

from liveband.errors import InvalidInput
from liveband.experiment import Experiment, experiments, ledger_of
from liveband.store import connect, schema, urls
from liveband.store.database import Database


@dataclass(frozen=True, slots=True)
class Upgraded:
    database: str
    before: str | None  # the format's revision; None if liveband had no tables there
    after: str


def upgrade(db: urls.Source = None) -> Upgraded:
    """Create or upgrade liveband's tables, in one transaction. Opening an experiment does so too;
    this lets a deploy do it first, under a role that may change the schema. It then rebuilds
    the summaries that are missing, which a service would otherwise do while visitors wait."""
    database = connect.open_database(db)
    before = database.revision()
    database.prepare(create=True)
    for name in experiments(db, archived=True):
        with suppress(InvalidInput):  # its policy is one that only the service has registered
            ledger_of(Experiment(name, db=db, create=False)).summarise()
    return Upgraded(database.label, before, schema.REVISION)


def existing(db: urls.Source, timeout: float = connect.TIMEOUT) -> Database:
    database = connect.open_database(db, timeout=timeout)
    if database.revision() is None:
        where = f"There is no liveband database at {database.label}"
        raise InvalidInput(f"{where}. Name it with db= or LIVEBAND_DB")
    return database
