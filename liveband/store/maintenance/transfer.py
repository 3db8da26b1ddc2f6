"""Copy the tables of one database into another, a page of rows at a time."""

import json
from collections.abc import Iterator
from typing import NamedTuple

import sqlalchemy as sa

from liveband.store import catalog, keys, ledgers, schema
from liveband.store.database import Session
from liveband.store.schema import allocations, decisions, experiments, rewards
from liveband.store.statement import Row, head, mine


class Extent(NamedTuple):
    """How many rows an experiment has, and their highest id."""

    decisions: int
    rewards: int
    entries: int  # of its log
    links: int
    highest_id: int


def pages(
    session: Session, table: sa.Table, owner: int, names: list[str], *only: sa.ColumnElement[bool]
) -> Iterator[list[Row]]:
    """An experiment's rows in order: the column that tells them apart, then the named ones."""
    key = table.c[1]
    # A row of the other tables can hold a number for each arm, or more.
    count = 5000 if table in (decisions, rewards, schema.links) else 200
    wanted = sa.select(key, *table.c[*names]).where(mine(table), *only)
    page = first = wanted.order_by(key).limit(count)
    while rows := session.rows(page, experiment=owner):
        yield rows
        page = first.where(key > rows[-1][0])


def extents(session: Session) -> dict[str, Extent]:
    counted = (decisions, rewards, schema.log, schema.links)
    counts = (sa.select(sa.func.count()).where(mine(table)).scalar_subquery() for table in counted)
    extent = sa.select(*counts, *map(head, (decisions, rewards, allocations)))
    listed = sa.select(experiments.c.name, experiments.c.id, experiments.c.config)
    found = {}
    for name, id, config in session.rows(listed.order_by(experiments.c.id)):
        rows = [session.rows(extent, experiment=own)[0] for own in _ledgers(id, config)]
        highest = max(max(row[4:]) for row in rows)
        found[name] = Extent(
            rows[0][0], sum(row[1] for row in rows), rows[0][2], rows[0][3], highest
        )
    return found


def _ledgers(experiment: int, config: str) -> list[int]:
    try:
        return ledgers.all_of(experiment, len(json.loads(config)["settings"].get("metrics", ())))
    except (ValueError, LookupError, TypeError, AttributeError):
        return ledgers.all_of(experiment)  # damaged settings must not hide any rows


def copy_rows(source: Session, target: Session) -> Iterator[int]:
    """Experiments get new numbers, and every other id stays. Yields the length of each page of
    decisions or rewards."""
    keys.copy(source, target)
    for id, *row in source.rows(sa.select(experiments).order_by(experiments.c.id)):
        fields = dict(zip(experiments.c.keys()[1:], row, strict=True))
        new = catalog.insert(target, **fields)
        for place, ledger in enumerate(_ledgers(id, fields["config"])):
            for table in schema.OF_LEDGERS if place else schema.OF_EXPERIMENTS:
                yield from _copy_table(source, target, table, ledger, ledgers.number(new, place))


def _copy_table(
    source: Session, target: Session, table: sa.Table, old: int, new: int
) -> Iterator[int]:
    names = [name for name in table.c.keys()[1:] if name != "lease"]
    for rows in pages(source, table, old, names[1:]):
        columns = zip(names, zip(*rows, strict=True), strict=True)
        filled = {name: own for name, own in columns if own.count(None) < len(own)}
        target.insert(table, {"experiment": new}, filled)
        if table in (decisions, rewards):
            yield len(rows)
