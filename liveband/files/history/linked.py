"""Restore the links of an export, from its column `linked`."""

import json

from liveband.config import changes
from liveband.files.tables.cells import convert
from liveband.files.tables.table import Table
from liveband.inputs import checks, limits, values
from liveband.serving.ledger import Ledger
from liveband.store import links
from liveband.store.database import Session
from liveband.store.links import Link


def read(table: Table) -> list[Link]:
    """Before anything is written, since a cell may be damaged."""
    if table.find("linked") is None:
        return []
    own = Table(table.path, table.reading, ["arm"], ["linked"])
    cells = (cell for batch in own.batches() for cell in convert(batch, "linked", _parse, None))
    return list({link.unit: link for cell in cells for link in cell or ()}.values())


def _parse(cell: str) -> list[Link]:
    try:
        return [_link(**each) for each in json.loads(cell)]
    except (ValueError, TypeError) as error:
        raise ValueError(f"this is not what export wrote ({error}). Export again") from None


def _link(unit: object, person: object, superseded: object, used: object = None) -> Link:
    times = (
        None if time is None else checks.number("a time", time, 0, limits.TIME)
        for time in (superseded, used)
    )
    return Link(values.label("unit", unit), values.label("unit", person), *times)


def restore(service: Ledger, found: list[Link]) -> None:
    """An id that is linked here already stays as it is."""
    if not found:
        return
    service.change(changes.Change("first_link", {}, changes.first_link))

    def work(session: Session) -> None:
        for link in found:
            unit, person = links.people(session, service.id, link[:2])
            if unit == link.unit and unit != person:
                links.add(session, service.id, link._replace(person=person))

    service.database.transact(work, service.id)
