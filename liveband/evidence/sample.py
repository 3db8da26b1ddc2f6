"""The decisions that the contextual policy learns from, with their contexts and scores.

A short history is kept whole. Of a long one it keeps the newest decisions, and a random draw of the
others that favours recent ones and arms that were unlikely to be served. Those say most about
which arm is better. The draw depends on neither the rewards nor how the ledger was read, so it
biases no estimate, and every process holds the same rows.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from liveband.evidence import features
from liveband.evidence.arrays import Bools, Floats, Ints
from liveband.evidence.features import Column, Columns, Feature
from liveband.evidence.packing import pack, unpack
from liveband.inputs import limits

NEWEST, DRAWN = 30_000, 90_000
# A fit reads all of so many of the latest decisions. Of older ones with a nearly certain arm, it
# reads ever fewer, but at least so many for each time that a rival would be drawn.
RECENT, _FOR_EACH_RIVAL = 8000, 5
# With fewer values than this, even those of an ordinary key may not have repeated yet.
_PLENTY = 100
# Multiples of this, modulo 1, are spread evenly and follow no rhythm that traffic could have.
_GOLDEN = (5**0.5 - 1) / 2


class Sample:
    """Each array has an item for each decision that is kept, oldest first."""

    def __init__(self) -> None:
        self.count = 0  # decisions that were added, kept or not
        self.ids: Ints = np.zeros(0, np.int64)
        self.arms: Ints = np.zeros(0, np.int64)
        self.scores: Floats = np.zeros(0)  # NaN until a reward is reported
        self.times: Floats = np.zeros(0)
        self.delays: Floats = np.zeros(0)  # until the reward was first earned
        self._places: Ints = np.zeros(0, np.int64)  # among all decisions, from 1
        self.chances: Floats = np.zeros(0)  # of the arm that was drawn, or NaN
        # By key: its numbers, and the places of its other values in a list that starts with None.
        self._numbers: dict[str, Floats] = {}
        self._codes: dict[str, NDArray[np.int32]] = {}
        self._values: dict[str, dict[Any, int]] = {}

    def __len__(self) -> int:
        return len(self.ids)

    def add(
        self,
        ids: Ints,
        arms: Ints,
        probabilities: Floats,
        contexts: Columns,
        times: Floats | None = None,
    ) -> None:
        """The next decisions, by ascending id. A probability is the drawn arm's, or NaN."""
        places = self.count + np.arange(1, len(ids) + 1)
        self._add_contexts(contexts, len(ids))
        self.count += len(ids)
        self.ids, self.arms = np.append(self.ids, ids), np.append(self.arms, arms)
        self.scores = np.append(self.scores, np.full(len(ids), np.nan))
        self.times = np.append(self.times, np.zeros(len(ids)) if times is None else times)
        self.delays = np.append(self.delays, np.zeros(len(ids)))
        self._places = np.append(self._places, places)
        self.chances = np.append(self.chances, probabilities)
        if (surplus := len(self) - NEWEST - DRAWN) > 0:
            kept = np.ones(len(self), dtype=bool)
            claims = self._places / (self._luck() * np.nan_to_num(self.chances, nan=1.0) + 1e-300)
            kept[claims[:-NEWEST].argpartition(surplus)[:surplus]] = False
            self._keep(kept)
        self._drop_rare_keys()

    def score(self, ids: Ints, scores: Floats, delays: Floats | None = None) -> None:
        """What some decisions have earned in all, now. The last of an id's scores stands."""
        if len(self):
            rows = self.ids.searchsorted(ids).clip(max=len(self) - 1)
            kept = self.ids[rows] == ids
            self.scores[rows[kept]] = scores[kept]
            if delays is not None:
                self.delays[rows[kept]] = delays[kept]

    def forget(self, ids: Ints) -> None:
        """Erase these decisions' contexts, and any key or value that no other decision has."""
        gone = np.isin(self.ids, ids)
        numbers = {key: np.where(gone, np.nan, own) for key, own in self._numbers.items()}
        self._numbers = {key: own for key, own in numbers.items() if not np.isnan(own).all()}
        codes = {key: own * ~gone for key, own in self._codes.items()}
        self._codes = {key: own for key, own in codes.items() if own.any()}
        self._values = {key: self._values[key] for key in self._codes}
        self._keep(np.ones(len(self), dtype=bool))

    def telling(self) -> Bools:
        """All but most of the older decisions whose arm was nearly certain.

        Those say little about any gap between arms. Yet they are so many that a model would bend
        its gaps to fit them, and they would take most of its time.
        """
        rivals, age = 1 - self.chances, self.count + 1 - self._places
        return ~(self._luck() > np.maximum(_FOR_EACH_RIVAL * rivals, RECENT / age))

    def only(self, rows: Bools) -> "Sample":
        twin = self.copy()
        twin._keep(rows)
        return twin

    def features(self, values: int) -> Iterator[tuple[Feature, Ints]]:
        """Each key that tells rows apart, with at most so many values; and each row's level."""
        for key in self._keys():
            numbers, feature = self._numbers.get(key), self._feature(key, values)
            codes, listed = self._codes.get(key), self._values.get(key, {})
            if feature.varies:
                levels = np.array([*map(feature.level, listed)], np.int64)
                others = feature.size - 1 if codes is None else levels.take(codes)
                yield (
                    feature,
                    np.asarray(others)
                    if numbers is None
                    else feature.with_numbers(numbers, others),
                )

    def unrepeated_keys(self) -> Iterator[str]:
        """Those with plenty of text but no common value, such as an id."""
        for key, codes in sorted(self._codes.items()):
            if (
                np.count_nonzero(codes) >= _PLENTY
                and not self._feature(key, features.VALUES).values
            ):
                yield key

    def contexts(self) -> dict[str, Column]:
        """The columns of the rows that are kept."""
        columns: dict[str, Column] = {}
        for key in self._keys():
            column = numbers = self._numbers.get(key, np.full(len(self), np.nan))
            if key in self._codes:
                others = np.array([*self._values[key]], object)[self._codes[key]]
                column = np.where(np.isnan(numbers), others, numbers)
            columns[key] = column
        return columns

    def copy(self) -> "Sample":
        twin = Sample()
        vars(twin).update(vars(self))
        # The other arrays are replaced, and never changed.
        twin.scores, twin.delays = self.scores.copy(), self.delays.copy()
        twin._numbers, twin._codes = dict(self._numbers), dict(self._codes)
        twin._values = {key: dict(values) for key, values in self._values.items()}
        return twin

    def to_bytes(self) -> bytes:
        values = {key: list(self._values[key]) for key in self._codes}
        return pack(
            [self.count, list(self._numbers), values],
            *(self.ids, self.arms.astype(np.int16), self.scores, self.times, self.delays),
            *(self._places, self.chances),
            *self._numbers.values(),
            *self._codes.values(),
        )

    @classmethod
    def from_bytes(cls, stored: bytes) -> "Sample":
        """Raises ValueError if the bytes are cut short."""
        sample, ((count, numeric, values), arrays) = cls(), unpack(stored)
        sample.ids, arms, sample.scores, sample.times, sample.delays, *columns = arrays
        sample._places, sample.chances, *columns = columns
        sample.count, sample.arms = count, arms.astype(np.int64)
        sample._numbers = dict(zip(numeric, columns[: len(numeric)], strict=True))
        sample._codes = dict(zip(values, columns[len(numeric) :], strict=True))
        sample._values = {key: _numbered(listed) for key, listed in values.items()}
        return sample

    def _feature(self, key: str, values: int) -> Feature:
        numbers = self._numbers.get(key)
        codes, listed = self._codes.get(key), self._values.get(key, {})
        counts = [] if codes is None else np.bincount(codes, minlength=len(listed)).tolist()
        return Feature.counted(
            key,
            np.full(len(self), np.nan) if numbers is None else numbers,
            dict(zip(listed, counts, strict=True)),
            values=values,
        )

    def _luck(self) -> Floats:
        turns = self._places * _GOLDEN
        return np.asarray(turns - np.floor(turns))

    def _keys(self) -> list[str]:
        return sorted(self._numbers.keys() | self._codes.keys())

    def _add_contexts(self, contexts: Columns, rows: int) -> None:
        for key in sorted({*self._keys(), *contexts}):
            numbers, others = features.split(contexts.get(key, np.full(rows, np.nan)))
            if key in self._numbers or not np.isnan(numbers).all():
                before = self._numbers[key] if key in self._numbers else np.full(len(self), np.nan)
                self._numbers[key] = np.append(before, numbers)
            if key in self._codes or others is not None:
                places = self._values.setdefault(key, {None: 0})
                listed = [None] * rows if others is None else others.tolist()
                for value in dict.fromkeys(listed):
                    places.setdefault(value, len(places))
                codes = np.fromiter(map(places.__getitem__, listed), np.int32, rows)
                earlier = self._codes[key] if key in self._codes else np.zeros(len(self), np.int32)
                self._codes[key] = np.append(earlier, codes)

    def _keep(self, kept: Bools) -> None:
        rows = np.flatnonzero(kept)
        self.ids, self.arms = self.ids[rows], self.arms[rows]
        self.scores = self.scores[rows]
        self._places, self.chances = self._places[rows], self.chances[rows]
        self.times, self.delays = self.times[rows], self.delays[rows]
        self._numbers = {key: numbers[rows] for key, numbers in self._numbers.items()}
        for key, codes in self._codes.items():
            used = np.bincount(codes[rows], minlength=len(self._values[key])) > 0
            used[0] = True
            self._codes[key] = (used.cumsum(dtype=np.int32) - 1).take(codes[rows])
            self._values[key] = _numbered(np.array([*self._values[key]], object)[used].tolist())

    def _drop_rare_keys(self) -> None:
        """Keys that each visitor makes up must not fill the memory."""
        if len(keys := self._keys()) > 2 * limits.CONTEXT_KEYS:
            present = dict.fromkeys(keys, 0)
            for key, numbers in self._numbers.items():
                present[key] += int(np.count_nonzero(~np.isnan(numbers)))
            for key, codes in self._codes.items():
                present[key] += int(np.count_nonzero(codes))
            for key in sorted(keys, key=present.__getitem__)[: -limits.CONTEXT_KEYS]:
                for table in (self._numbers, self._codes, self._values):
                    table.pop(key, None)


def _numbered(values: list[Any]) -> dict[Any, int]:
    return {value: place for place, value in enumerate(values)}
