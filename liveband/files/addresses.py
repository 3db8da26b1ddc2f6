"""An e-mail address is one person, in whatever case it was typed."""

from functools import cached_property
from typing import Any

from liveband.display.text import counted
from liveband.files.tables.spool import Spool
from liveband.files.tables.table import Table
from liveband.serving.ledger import Ledger
from liveband.store import lookup


class Addresses:
    """Gives each address the spelling under which it is enrolled, or is going to be."""

    def __init__(self, service: Ledger, table: Table) -> None:
        self._service, self._as_written = service, table.reading.ids_as_written
        self._changed, self._example = 0, ("", "")

    def expect(self, spool: Spool) -> None:
        """Go through the units that are about to be enrolled, so that the order of their
        spellings does not matter. Lower case comes first."""
        new = set()
        for part in spool:
            doubtful = self._unenrolled(part["unit"].tolist())
            new |= {lower for lower in doubtful.values() if lower not in self._known}
            for unit, lower in doubtful.items():
                self._known.setdefault(lower, unit)
        for part in spool if new else ():
            self._known |= {unit: unit for unit in new.intersection(part["unit"].tolist())}

    def respell(self, units: list[Any]) -> list[Any]:
        """None stays None."""
        found = self._unenrolled(units)
        spelled = {unit: self._known.get(lower, unit) for unit, lower in found.items()}
        if not (spelled := {unit: other for unit, other in spelled.items() if other != unit}):
            return units
        self._changed += sum(unit in spelled for unit in units)
        self._example = next(iter(spelled.items()))
        return [spelled.get(unit, unit) for unit in units]

    def _unenrolled(self, units: list[Any]) -> dict[str, str]:
        """The addresses that may be enrolled under another spelling, with their lower case."""
        joined = "".join(filter(None, units))
        if self._as_written or "@" not in joined or (not self._known and joined == joined.lower()):
            return {}
        addresses = ((unit, unit.lower()) for unit in units if unit and "@" in unit)
        doubtful = {u: lower for u, lower in addresses if u != lower or lower in self._known}
        with self._service.database.read() as session:
            held = lookup.of_units(session, self._service.id, [*doubtful, *doubtful.values()])
        self._known |= {lower: lower for lower in doubtful.values() if lower in held}
        return {unit: lower for unit, lower in doubtful.items() if unit not in held}

    def notes(self) -> list[str]:
        if not self._changed:
            return []
        return [
            f"Addresses that differ only in case are one person: {self._example[0]!r} is taken "
            f"for {self._example[1]!r}, in {counted(self._changed, 'such row')}."
        ]

    @cached_property
    def _known(self) -> dict[str, str]:
        """The spelling to use, by its lower case. No index finds those that have a capital."""
        units = (unit for page in self._service.pages() for unit in page.stored("unit")[0])
        return {
            unit.lower(): unit for unit in units if unit and "@" in unit and unit != unit.lower()
        }
