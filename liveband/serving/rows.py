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
from liveband.evidence.arrays import Bools
from liveband.inputs.fields import FEATURE, MORE_CONTEXT, field
from liveband.serving import ids
from liveband.serving.ledger import Ledger
from liveband.serving.row_layout import DETAILS, RowLayout
from liveband.store import links, reader
from liveband.store.database import Marks

_STORED = ("token", "time", "unit", "pinned", "round", "stratum")
_PAGE, _CHANCES_IN_A_PAGE = 5_000, 500_000
# A decision that is exactly as old as the wait is settled, however the subtraction rounds.
_ROUNDING = 1e-5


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
        self._settled_to: dict[str | None, float] = {}

    @cached_property
    def layout(self) -> RowLayout:
        pages = self._pages(None) if self._service.visible(["context"]) else ()
        distinct = (contexts.parsed(page.distinct("context")) for page in pages)
        return RowLayout.of([name for name in self._metrics if name], distinct)

    def visible(self, fields: Sequence[str], arms_because: str | None = None) -> Sequence[str]:
        """Those that a blinded trial may show."""
        return self._service.visible(fields, arms_because)

    def settled_to(self, metric: str | None) -> float:
        """Decisions up to this time are settled: no longer pending, or counted by the verdict."""
        if metric not in self._settled_to:
            snapshot = self._service.for_metric(metric).snapshot()
            counted = float((snapshot.delay.heard_until - snapshot.delay.wait)[0])
            closed = snapshot.known_through - snapshot.config.settings.window
            self._settled_to[metric] = max(counted, closed) + _ROUNDING
        return self._settled_to[metric]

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
            case "allocation":
                return [label or None for label in self._read.allocation.tolist()]
        if name == MORE_CONTEXT:
            known = self._rows.layout.features
            rest = ({k: v for k, v in own.items() if k not in known} for own in self._read.contexts)
            return [own or None for own in rest]
        return self._stored[name]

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

    def _settled(self, metric: str | None) -> Bools:
        return self._time <= self._rows.settled_to(metric)  # type: ignore[no-any-return]

    def _earned(self, name: str, metric: str | None) -> Any:
        read = self._ledgers[metric]
        reported = ~np.isnan(read.at)
        match name:
            case "reward" if self._rows.fills_silence:
                return np.where(reported | self._settled(metric), read.whole, np.nan)
            case "reward":
                return read.reward
            case "reward_time":
                return np.where(undated.is_known(read.at - self._time), read.at, np.nan)
            case "reported":
                return reported.tolist()
            case "settled":
                return self._settled(metric).tolist()
            case "key":
                keys = {id: key for id, key in read.keys().items() if id not in read.revised}
                return list(map(keys.get, read.id.tolist()))
        entries = {id: [each._asdict() for each in own] for id, own in read.revised.items()}
        return list(map(entries.get, read.id.tolist()))
