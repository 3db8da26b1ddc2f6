"""Keep one small result for each experiment, so that thousands can be shown at once.

A result is stored with what it rests on: the configuration, those of the experiments that it is
within, and the end of each metric's ledger. It stands until one of those moves, or until time alone
could change it.
"""

import math
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import Any, Generic, TypeVar

import msgspec

from liveband import __version__
from liveband.config.lineup import is_archived, is_trial, parents_of
from liveband.config.unregistered import Unregistered
from liveband.errors import LivebandError, StoreUnavailable, UnknownExperiment
from liveband.experiment import Experiment, ledger_of
from liveband.operations.beginnings import Beginnings, beginnings
from liveband.serving.handle import Clock
from liveband.serving.ledger import Ledger
from liveband.store import catalog, connect, digests, ledgers, summaries, urls
from liveband.store.database import Marks

T = TypeVar("T")
# Results are stored this many at a time, so that a long job neither commits each nor loses all.
_SAVED_TOGETHER = 100
# The sums of so many experiments stay in memory. Those of ten thousand would take a gigabyte.
_KEPT_WARM = 200


class _Stored(msgspec.Struct, array_like=True, frozen=True):
    basis: tuple[int, ...]  # the stamp, the last decision, and the last row of each ledger
    outer: dict[str, int]  # the stamps of the experiments that it is within
    made: float
    until: float | None  # None if time cannot change it
    value: msgspec.Raw


@dataclass(slots=True)
class Item(Generic[T]):
    """One experiment. A `due` one has its last `value`, if it ever had one."""

    name: str
    found: digests.Found
    value: T | None = None
    made: float = 0.0
    due: bool = True
    error: LivebandError | None = None


class Shelf(Generic[T]):
    """`make` gives an experiment's result: a dataclass with a `name`. `make_many` gives the same
    for experiments that have hardly begun, from their names. Those results are not stored.

    If it has a `ready_at`, that is a forecast, and the result runs out then at the latest.
    """

    def __init__(
        self,
        db: urls.Source,
        recipe: str,
        kind: type[T],
        make: Callable[[Experiment], T],
        make_many: Callable[[list[str], Beginnings], Iterable[T]],
        *,
        clock: Clock = time.time,
        timeout: float = connect.TIMEOUT,
    ) -> None:
        # Another release may judge or word the same ledger differently.
        self._recipe, self._make, self._clock = f"{recipe}/{__version__}", make, clock
        self._make_many = make_many
        self._options: dict[str, Any] = {"db": db, "clock": clock, "timeout": timeout}
        self._database = connect.open_database(db, timeout=timeout)
        self._decode = msgspec.json.Decoder(kind).decode
        self._unsaved: dict[int, _Stored] = {}  # for good, where the database cannot be written

    def items(self, *, archived: bool = False, trials: bool = True) -> list[Item[T]]:
        """By name. It opens no experiment."""
        if not self._database.prepare(create=False):
            return []
        with self._database.read() as session:
            found = digests.everything(session, self._recipe)
            stamps = {row.name: row.stamp for row in found}.items()
            found = [row for row in found if archived or not is_archived(row.config)]
            found = [row for row in found if trials or not is_trial(row.config)]
            stored = [self._unsaved.get(row.id) or _decoded(row.state) for row in found]
            metrics = max((len(each.basis) - 3 for each in stored if each), default=0)
            readings = [digests.last_readings(session, 1 + place) for place in range(metrics)]
        now, items = self._clock(), []
        for row, kept in zip(found, stored, strict=True):
            items.append(item := Item[T](row.name, row))
            if kept is None:
                continue
            try:
                item.value, item.made = self._decode(kept.value), kept.made
            except msgspec.DecodeError:
                continue  # a damaged result is made again
            basis = (row.stamp, row.decision, row.reward, *(of.get(row.id) for of in readings))
            timely = kept.made <= now and (kept.until is None or now < kept.until)
            unmoved = basis[: len(kept.basis)] == kept.basis and kept.outer.items() <= stamps
            item.due = not (timely and unmoved)
        due = [item for item in items if item.due]
        for some in beginnings(self._database, [item.found for item in due], now):
            own = [due[place] for place in some.places]
            values = self._make_many([item.name for item in own], some)
            for item, value in zip(own, values, strict=True):
                item.value, item.made, item.due = value, now, False
        return sorted(items, key=lambda item: item.name)

    def renew(self, items: Iterable[Item[T]]) -> Iterator[Item[T]]:
        """Bring each up to date and yield it. A deleted experiment is left with no `value`."""
        # Experiments without a decision have the same result if they have the same settings.
        unused: dict[str, tuple[T, _Stored]] = {}
        try:
            for count, item in enumerate(items, 1):
                try:
                    self._renew(item, unused)
                except StoreUnavailable:
                    raise  # the others would each wait as long
                except UnknownExperiment:
                    item.value = None
                except LivebandError as error:
                    item.value, item.error = None, error
                item.due = False
                if count > _KEPT_WARM:
                    self._database.cache.drop(ledgers.all_of(item.found.id))
                if count % _SAVED_TOGETHER == 0:
                    self._save()
                yield item
        finally:
            self._save()

    def renew_for(self, items: Iterable[Item[T]], seconds: float) -> Iterator[Item[T]]:
        """`renew` those that are due, the oldest first, until the time is up."""
        deadline = time.monotonic() + seconds
        due = sorted((item for item in items if item.due), key=lambda item: item.made)
        return self.renew(takewhile(lambda _: time.monotonic() < deadline, due))

    def _renew(self, item: Item[T], unused: dict[str, tuple[Any, _Stored]]) -> None:
        row = item.found
        if not row.decision and row.config in unused:
            value, kept = unused[row.config]
            item.value, item.made = replace(value, name=row.name), kept.made
            basis, encoded = (row.stamp, *kept.basis[1:]), _encoded(item.value)
            self._unsaved[row.id] = _Stored(basis, kept.outer, kept.made, None, encoded)
            return
        experiment = Experiment(row.name, create=False, **self._options)
        ledger, item.made = ledger_of(experiment), float(self._clock())
        # Read first: a row that comes meanwhile then makes the result due again.
        (basis, until), outer = _basis(ledger), _outer_stamps(ledger)
        item.value = self._make(experiment)
        until = min(until, getattr(item.value, "ready_at", None) or math.inf)
        forever = until == math.inf
        kept = _Stored(basis, outer, item.made, None if forever else until, _encoded(item.value))
        self._unsaved[ledger.id] = kept
        if forever and basis[:2] == (row.stamp, 0):
            unused[row.config] = item.value, kept

    def _save(self) -> None:
        """A failure costs only time, so it is not the caller's error."""
        if not (saving := self._unsaved.copy()):
            return
        with suppress(StoreUnavailable):
            with self._database.write(wait=False) as session:
                for id, kept in saving.items():
                    state = msgspec.json.encode(kept)
                    summaries.replace(session, id, self._recipe, Marks(0, 0), state)
            for id in saving:
                self._unsaved.pop(id, None)


def _basis(whole: Ledger) -> tuple[tuple[int, ...], float]:
    """What a result that is made now rests on, and until when it stands."""
    own = [whole.for_metric(name) for name in (None, *whole.reload().config.settings.metrics)]
    with whole.database.read() as session:
        heads = [ledger.heads(session)[1] for ledger in own]
        # On PostgreSQL, a row that is being written may yet commit below the last id.
        marks = [(ledger.id, each.marks) for ledger, each in zip(own, heads, strict=True)]
        final = all(end.or_later(sure := session.final(id, end)) == sure for id, end in marks)
    basis = heads[0].stamp, heads[0].marks.decision, *(each.marks.reward for each in heads)
    # What this process cannot work out, one that knows the policy can.
    if not final or isinstance(whole.settings.policy, Unregistered):
        return basis, 0.0
    return basis, min(ledger.stands_until() for ledger in own)


def _outer_stamps(ledger: Ledger) -> dict[str, int]:
    stamps, names = {}, list(ledger.settings.within)
    with ledger.database.read() as session:
        while names:
            if (name := names.pop()) not in stamps and (stored := catalog.find(session, name)):
                stamps[name] = stored.stamp
                names += parents_of(stored.config)
    return stamps


def _encoded(value: object) -> msgspec.Raw:
    return msgspec.Raw(msgspec.json.encode(value))


_decode = msgspec.json.Decoder(_Stored).decode


def _decoded(state: bytes | None) -> _Stored | None:
    try:
        return _decode(state or b"")
    except msgspec.DecodeError:
        return None
