"""Copy the tables of one database into another, a page of rows at a time."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import sqlalchemy as sa

from liveband.store import catalog, schema
from liveband.store.database import Session
from liveband.store.schema import allocations, decisions, experiments, rewards
from liveband.store.statement import Row, head, mine


class Extent(NamedTuple):
    """How many rows an experiment has, and their highest id."""

    decisions: int
    rewards: int
    entries: int  # of its log
    highest_id: int


def pages(session: Session, table: sa.Table, experiment: int) -> Iterator[list[Row]]:
    """Every column of an experiment's rows, in order."""
    (key,) = (column for column in table.primary_key if column.name != "experiment")
    # A row of the other tables can hold a number for each arm, or more.
    count = 5000 if table in (decisions, rewards) else 200
    page = first = sa.select(table).where(mine(table)).order_by(key).limit(count)
    while rows := session.rows(page, experiment=experiment):
        yield rows
        page = first.where(key > rows[-1][table.c.keys().index(key.name)])


def extents(session: Session) -> dict[str, Extent]:
    counted = (decisions, rewards, schema.log)
    counts = (sa.select(sa.func.count()).where(mine(table)).scalar_subquery() for table in counted)
    extent = sa.select(*counts, *map(head, (decisions, rewards, allocations)))
    listed = session.rows(
        sa.select(experiments.c.name, experiments.c.id).order_by(experiments.c.id)
    )
    found = {name: session.rows(extent, experiment=id)[0] for name, id in listed}
    return {name: Extent._make((*row[:3], max(row[3:]))) for name, row in found.items()}


def copy_rows(source: Session, target: Session, copied: Callable[[int], None]) -> None:
    """Experiments get new numbers, and every other id stays. `copied` hears of each page of
    decisions or rewards."""
    for id, *row in source.rows(sa.select(experiments).order_by(experiments.c.id)):
        names = experiments.c.keys()[1:]
        target.insert(experiments, {}, {n: [value] for n, value in zip(names, row, strict=True)})
        stored = catalog.find(target, row[0])
        assert stored is not None
        for table in schema.OF_EXPERIMENTS:
            for rows in pages(source, table, id):
                columns = {
                    name: column
                    for name, column in zip(table.c.keys(), zip(*rows, strict=True), strict=True)
                    if name not in ("experiment", "lease") and column.count(None) < len(column)
                }
                target.insert(table, {"experiment": stored.id}, columns)
                if table in (decisions, rewards):
                    copied(len(rows))
