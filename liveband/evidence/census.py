"""Decide what the segments of each context key are: its common values, or bands of its numbers.

Sums are kept for each segment, and must be read again whenever the segments change. So a segment
stays once it has been made, and a new one is added only for a value that has become common.
"""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass, field, replace
from functools import cached_property
from itertools import chain, repeat
from typing import Any

import numpy as np

from liveband.evidence.arrays import Floats, Ints
from liveband.evidence.contexts import column
from liveband.evidence.features import MISSING, OTHER, VALUES, Feature
from liveband.inputs import limits
from liveband.inputs.contexts import Value

Contexts = Sequence[Mapping[str, Any]]

_BANDS = 4
# A key with at most this many different numbers is not banded.
_FEW_NUMBERS = 32
# A key's values are judged in batches of this many.
_BATCH = 2_000
# The share of the first batch that makes a value a segment. A later batch must show twice that, so
# that a value near the line is not added by luck long afterwards.
_COMMON = 0.005
# Among more than a handful of values, one that has hardly repeated may be an id.
_HANDFUL, _REPEATED = 8, 3
# A list may be sorted by a number. So its bands are drawn again if the widest has come to hold this
# many times what it should, but only in the first batches, since a number may well rise for ever.
_LOPSIDED, _OPEN_BATCHES, _QUANTILES = 1.5, 32, 32


@dataclass(frozen=True)
class Split:
    """One key's segments: its bands, then its values, then the rare ones, and last the missing.

    >>> plan = Split("plan", values=("free", 1))
    >>> plan.labels, plan.place([{"plan": 1}, {"plan": "gold"}, {}]).tolist()
    (('free', 1, '(other)', '(missing)'), [1, 2, 3])
    """

    key: str
    starts: tuple[float, ...] = ()  # as in `Feature`
    values: tuple[Value, ...] = ()

    def __len__(self) -> int:
        return len(self.starts) + len(self.values) + 2

    @property
    def is_id(self) -> bool:
        """Whether all of its values are rare."""
        return not (self.starts or self.values)

    @property
    def labels(self) -> tuple[Value, ...]:
        return *self._feature.labels[: len(self.starts)], *self.values, OTHER, MISSING

    def place(self, contexts: Contexts) -> Ints:
        """The segment of each."""
        given = [context.get(self.key) for context in contexts]
        if self.starts:
            return self._feature.levels(column(given))
        places = {None: len(self) - 1} | {value: i for i, value in enumerate(self.values)}
        return np.fromiter(map(places.get, given, repeat(len(self) - 2)), np.int64, len(given))

    @cached_property
    def _feature(self) -> Feature:
        texts: Any = self.values if self.starts else ()
        return Feature(self.key, self.starts, False, texts, (0,) * len(self))


@dataclass
class _Tally:
    """What is known of one key."""

    split: Split  # as of the last whole batch
    rows: int = 0
    varied: bool = False  # whether it has had more than one value
    batch: Counter[Value] = field(default_factory=Counter)
    numbers: list[float] = field(default_factory=list)  # some from each of the first batches

    def present(self) -> Split:
        """With what the unfinished batch shows."""
        first = self.rows == self.batch.total()
        return self._with_values(self._with_bands() if first else self.split)

    def close_batch(self) -> None:
        self.split = self._with_values(self._with_bands())
        if self.split.starts and len(self.numbers) < _OPEN_BATCHES * _QUANTILES:
            self.numbers += self._quantiles().tolist()
        self.batch = Counter()

    def _with_values(self, split: Split) -> Split:
        batch, first = self.batch, self.rows == self.batch.total()
        fewest = _COMMON * (batch.total() if first else 2 * max(batch.total(), _BATCH))
        fewest = max(fewest, _REPEATED if len(batch) > _HANDFUL else 1)
        taken = {*split.values, OTHER, MISSING}
        new = [
            value
            for value, count in batch.most_common(VALUES)
            if count >= fewest and value not in taken and not (split.starts and _is_number(value))
        ]
        # In an order that does not move with the counts.
        new = sorted(new[: VALUES - len(split.values)], key=sort_key)
        return replace(split, values=(*split.values, *new))

    def _with_bands(self) -> Split:
        split, seen = self.split, list(filter(_is_number, self.batch))
        if split.starts:
            if not seen or len(self.numbers) >= _OPEN_BATCHES * _QUANTILES:
                return split
            numbers = np.append(self.numbers, self._quantiles())
            starts = _starts(numbers)
            lopsided = _widest(split.starts, numbers) > _LOPSIDED * _widest(starts, numbers)
            return replace(split, starts=starts) if lopsided else split
        counts_up = (
            self.batch.total() == len(seen)
            and all(isinstance(number, int) for number in seen)
            and seen == sorted(seen)
        )
        if len(seen) <= _FEW_NUMBERS or counts_up:  # the latter is a serial number
            return split
        texts = tuple(value for value in split.values if not _is_number(value))
        return Split(split.key, _starts(self._batch_numbers()), texts)

    def _batch_numbers(self) -> Floats:
        counts = {value: count for value, count in self.batch.items() if _is_number(value)}
        return np.repeat(np.array(list(counts), float), np.array(list(counts.values()), int))

    def _quantiles(self) -> Floats:
        if not len(numbers := self._batch_numbers()):
            return numbers
        return np.quantile(numbers, (np.arange(_QUANTILES) + 0.5) / _QUANTILES, method="nearest")


class Census:
    """Its size is bounded, whatever the keys and values."""

    def __init__(self) -> None:
        self.rows = 0
        self._tallies: dict[str, _Tally] = {}

    def add(self, contexts: Contexts) -> None:
        self.rows += len(contexts)
        tallies, counts = self._tallies, Counter(chain.from_iterable(contexts))
        ranks = {key: tally.rows for key, tally in tallies.items()}
        kept = (counts + Counter(ranks)).most_common(limits.CONTEXT_KEYS)
        self._tallies = {key: tallies.get(key) or _Tally(Split(key)) for key, _ in kept}
        for key, tally in self._tallies.items():
            tally.rows += counts[key]
            tally.batch.update([context[key] for context in contexts if key in context])
            tally.varied |= len({*tally.batch, *tally.split.values}) > 1

    def close_batches(self) -> None:
        """Call this at points that depend on the ledger alone, and everyone has the same splits."""
        for tally in self._tallies.values():
            if tally.batch.total() >= _BATCH:
                tally.close_batch()

    def copy(self) -> "Census":
        twin = Census()
        twin.rows = self.rows
        for key, own in self._tallies.items():
            twin._tallies[key] = replace(own, batch=own.batch.copy(), numbers=own.numbers.copy())
        return twin

    def splits(self) -> dict[str, Split]:
        """Of every key."""
        return {key: self._tallies[key].present() for key in sorted(self._tallies)}

    def telling(self) -> list[Split]:
        """Those that tell visitors apart: no id, no constant, and no key that hardly anyone has."""
        found = []
        for key, split in self.splits().items():
            tally = self._tallies[key]
            common = tally.rows >= max(_COMMON * self.rows, _REPEATED)
            if common and not split.is_id and (tally.varied or tally.rows < self.rows):
                found.append(split)
        return found

    def to_json(self) -> str:
        tallies = [
            [astuple(own.split), own.rows, own.varied, [*own.batch.items()], own.numbers]
            for own in self._tallies.values()
        ]
        return json.dumps([self.rows, tallies])

    @classmethod
    def from_json(cls, text: str | bytes) -> "Census":
        census = cls()
        census.rows, tallies = json.loads(text)
        for (key, starts, values), rows, varied, batch, numbers in tallies:
            split = Split(key, tuple(starts), tuple(values))
            census._tallies[key] = _Tally(split, rows, varied, Counter(dict(batch)), numbers)
        return census


def sort_key(value: Value) -> tuple[bool, Value]:
    """Numbers and booleans come before text."""
    return isinstance(value, str), value


def _is_number(value: object) -> bool:
    return not isinstance(value, str | bool)


def _starts(numbers: Floats) -> tuple[float, ...]:
    # The first band is open below, so a new smallest number must not count as a change.
    return 0.0, *Feature.of("", numbers, bands=_BANDS).starts[1:]


def _widest(starts: tuple[float, ...], numbers: Floats) -> int:
    return int(np.bincount(np.searchsorted(starts[1:], numbers, "right")).max())
