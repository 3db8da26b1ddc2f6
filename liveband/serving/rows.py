"""An experiment as a table with a row for each decision: what exports and data frames are made of.

Columns are named as in `inputs.fields`. Each is read only when it is asked for.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from liveband.config.metrics import recorded
from liveband.evidence import contexts, undated
from liveband.evidence.arrays import Bools, Floats
from liveband.inputs import unit_types
from liveband.inputs.fields import FEATURE, MORE_CONTEXT, field
from liveband.serving import ids, settling
from liveband.serving.ledger import Ledger
from liveband.serving.row_layout import DETAILS, RowLayout
from liveband.store import links, reader
from liveband.store.database import Marks

_STORED = ("token", "time", "unit", "pinned", "round", "stratum", "unit_type")
# Any other column is text.
_KINDS = {
    "decision": "id",
    **dict.fromkeys(("probability", "reward"), "number"),
    **dict.fromkeys(("pinned", "allocation"), "integer"),
    **dict.fromkeys(("reported", "settled"), "boolean"),
    **dict.fromkeys(("time", "reward_time"), "time"),
    **dict.fromkeys(("entries", "chances", "experiment", "linked", MORE_CONTEXT), "json"),
}
_PAGE, _CHANCES_IN_A_PAGE = 5_000, 500_000


class Rows:
    """The ledger as it stands now. With `fills_silence`, a settled decision without a reward has
    the default one."""

    def __init__(self, service: Ledger, *, fills_silence: bool) -> None:
        self._service, self.fills_silence = service, fills_silence
        with service.database.read() as session:
            self.view, heads = service.heads(session)
            self._marks = heads.marks
            self.count, _ = session.counts_since(self.view.id, Marks(0, 0), heads.marks)
        self._metrics: dict[str | None, tuple[Ledger, int]] = {}
        for name in recorded(self.view.config.settings.metrics):
            own = service.for_metric(name)
            with service.database.read() as session:
                self._metrics[name] = own, own.heads(session)[1].marks.reward
        self._settled: dict[str | None, tuple[float, float]] = {}

    @cached_property
    def layout(self) -> RowLayout:
        distinct = (contexts.parsed(page.distinct("context")) for page in self._pages(None))
        return RowLayout.of([name for name in self._metrics if name], distinct)

    @cached_property
    def has_typed_units(self) -> bool:
        return any(page.distinct("unit_type") for page in self._pages(None))

    def units_fit_64_bits(self) -> bool:
        """Whether every unit was given as such an integer."""
        pages = (Page(self, {None: page}).units_as_given() for page in self._pages(None))
        units = (unit for page in pages for unit in page if unit is not None)
        return self.has_typed_units and all(type(u) is int and abs(u) < 2**63 for u in units)

    def kind(self, name: str) -> str:
        """What a column holds: one of `row_layout.KINDS`, an "id", a "time" or "json"."""
        if name.startswith(FEATURE):
            return self.layout.features[name.removeprefix(FEATURE)]
        return _KINDS.get(self.earned_fields.get(name, (name,))[0], "text")

    def visible(self, fields: Sequence[str], arms_because: str | None = None) -> Sequence[str]:
        """Those that a blinded trial may show."""
        return self._service.visible(fields, arms_because)

    def settled(self, metric: str | None, times: Floats) -> Bools:
        """Whether decisions of these times are no longer pending, or count in the verdict."""
        if metric not in self._settled:
            own = self._service.for_metric(metric)
            snapshot = own.snapshot()
            closed = snapshot.known_through - own.settings.window + settling.ROUNDING
            end = max(closed, settling.settled_to(snapshot))
            start = settling.measured_from(own.database, own.id, snapshot)
            self._settled[metric] = start, end
        start, end = self._settled[metric]
        return (start <= times) & (times <= end)

    def links_to(self, units: Sequence[str | None]) -> list[list[dict[str, Any]] | None]:
        """For each unit, the links of the other ids that its decisions stand for."""
        with self._service.database.read() as session:
            found = links.to_people(session, self.view.id, list(filter(None, units)))
        return [[one._asdict() for one in found.get(unit or "", ())] or None for unit in units]

    def __iter__(self) -> Iterator["Page"]:
        for page in self._pages(min(_PAGE, _CHANCES_IN_A_PAGE // len(self.view.names))):
            ledgers = {
                name: page.in_ledger(own.id, own.settings, mark)
                for name, (own, mark) in self._metrics.items()
            }
            yield Page(self, {None: page} | ledgers)

    @cached_property
    def earned_fields(self) -> dict[str, tuple[str, str | None]]:
        """For each column about a reward or a metric: the reward's name for it, and the metric."""
        metrics = None, *self._metrics
        return {field(name, own): (name, own) for own in metrics for name in ("reward", *DETAILS)}

    def _pages(self, size: int | None) -> Iterator[reader.Page]:
        source = self._service.database, self.view.id, self.view.config.settings, self._marks
        return reader.pages(*source, size=size)


@dataclass
class Page:
    """Columns of floats are arrays, with NaN for a blank. Others are lists, with None."""

    _rows: Rows
    _ledgers: Mapping[str | None, reader.Page]

    def __len__(self) -> int:
        return len(self._read.id)

    def __getitem__(self, name: str) -> Any:
        if name in self._rows.earned_fields:
            return self._earned(*self._rows.earned_fields[name])
        if name.startswith(FEATURE):
            key = name.removeprefix(FEATURE)
            return [context.get(key) for context in self._read.contexts]
        match name:
            case "decision":
                return ids.write_many(self._read.id.tolist(), self._stored["token"])
            case "arm":
                return list(map(self._rows.view.names.__getitem__, self._read.arm.tolist()))
            case "time":
                return self._time
            case "probability":
                return self._read.probability
            case "linked":
                return self._rows.links_to(self._stored["unit"])
            case "unit_type":
                return list(map(unit_types.NAMES.get, self._stored[name]))
            case "allocation":
                return [label or None for label in self._read.allocation.tolist()]
        if name == MORE_CONTEXT:
            known = self._rows.layout.features
            rest = ({k: v for k, v in own.items() if k not in known} for own in self._read.contexts)
            return [own or None for own in rest]
        return self._stored[name]

    def units_as_given(self) -> list[Any]:
        units, codes = self._stored["unit"], self._stored["unit_type"]
        return list(map(unit_types.as_given, units, codes)) if any(codes) else units

    def chances(self) -> dict[int, list[float]]:
        """By allocation."""
        return dict(zip(self._read.allocations.tolist(), self._read.chances.tolist(), strict=True))

    @property
    def _read(self) -> reader.Page:
        return self._ledgers[None]

    @cached_property
    def _stored(self) -> dict[str, list[Any]]:
        return dict(zip(_STORED, self._read.stored(*_STORED), strict=True))

    @cached_property
    def _time(self) -> Any:
        return np.array(self._stored["time"], float)

    def _earned(self, name: str, metric: str | None) -> Any:
        read = self._ledgers[metric]
        reported = ~np.isnan(read.at)
        match name:
            case "reward" if self._rows.fills_silence:
                return np.where(
                    reported | self._rows.settled(metric, self._time), read.whole, np.nan
                )
            case "reward":
                return read.reward
            case "reward_time":
                return np.where(undated.is_known(read.at - self._time), read.at, np.nan)
            case "reported":
                return reported.tolist()
            case "settled":
                return self._rows.settled(metric, self._time).tolist()
            case "key":
                keys = {id: key for id, key in read.keys().items() if id not in read.revised}
                return list(map(keys.get, read.id.tolist()))
        entries = {id: [each._asdict() for each in own] for id, own in read.revised.items()}
        return list(map(entries.get, read.id.tolist()))
