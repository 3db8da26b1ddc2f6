"""Turn contexts into levels: the bands of a number, and the common values of text and booleans.

Contexts arrive as columns, one for each key. A column of numbers is an array of floats, with NaN
where the key is missing. Any other is an array of objects, with None there.
"""

import json
import math
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import astuple, dataclass
from functools import cached_property
from itertools import combinations, pairwise, repeat
from typing import Any

import numpy as np
from numpy.typing import NDArray

from liveband.evidence.arrays import Floats, Ints

Column = NDArray[Any]
Columns = Mapping[str, Column]
Value = str | bool
Levels = NDArray[np.uint8]  # many rows' levels, kept small

MISSING, OTHER = "(missing)", "(other)"
BANDS, VALUES = 16, 64
_NO_NUMBER = str, bool, type(None)
# A value that is seen less often than this is pooled with the other rare ones.
_FEWEST = 3
# If the common values cover less than this share of a key's text, that text is an id.
_COVERED = 0.2
# The columns that a number has in a design matrix, enough for a slope, a hump and a dip.
_WAVES = 4
# Only keys with at most this many columns are crossed there.
_CROSSED = 4


@dataclass(frozen=True)
class Feature:
    """One key's levels: its bands, then its values, then rare values, and last the missing ones.

    >>> age = Feature.of("age", np.arange(18.0, 78.0), bands=3)
    >>> age.labels
    ('under 40', '40 to under 60', '60 or more', '(other)', '(missing)')
    >>> age.level(40), age.level(None)
    (1, 4)
    """

    key: str
    starts: tuple[float, ...]  # of each band, the first being open below; empty without numbers
    exact: bool  # whether each band held just one number
    values: tuple[Value, ...]  # the most common first
    counts: tuple[int, ...]  # the rows on each level, among those that it was made from

    @classmethod
    def of(cls, key: str, column: Column, *, bands: int = BANDS, values: int = VALUES) -> "Feature":
        """With at most so many bands, of about equal traffic, and so many values."""
        numbers, others = split(column)
        seen = Counter(() if others is None else others.tolist())
        return cls.counted(key, numbers, seen, bands=bands, values=values)

    @classmethod
    def counted(
        cls,
        key: str,
        numbers: Floats,
        seen: Mapping[Any, int],
        *,
        bands: int = BANDS,
        values: int = VALUES,
    ) -> "Feature":
        """From each row's number or NaN, and how often each other value was seen."""
        known = np.sort(numbers[~np.isnan(numbers)])
        starts, exact = _bands(known, bands)
        in_bands = np.diff([*known.searchsorted(starts), len(known)]).tolist()
        texts = sum(seen.values()) - seen.get(None, 0)
        common = [value for value, count in seen.items() if count >= _FEWEST and value is not None]
        common = sorted(common, key=lambda value: (-seen[value], repr(value)))[:values]
        if sum(seen[value] for value in common) < _COVERED * texts:
            common = []
        listed = [seen[value] for value in common]
        counts = *in_bands, *listed, texts - sum(listed), len(numbers) - len(known) - texts
        return cls(key, starts, exact, tuple(common), counts)

    @property
    def size(self) -> int:
        """The number of levels."""
        return len(self.counts)

    @property
    def varies(self) -> bool:
        """Whether it tells any rows apart. An id does not, since all its values are rare."""
        return max(self.counts) < sum(self.counts)

    @property
    def shares(self) -> Floats:
        return np.divide(self.counts, max(sum(self.counts), 1))

    @property
    def labels(self) -> tuple[str, ...]:
        bands = (self.label(band, band) for band in range(len(self.starts)))
        values = (json.dumps(v) if isinstance(v, bool) else v for v in self.values)
        return *bands, *values, OTHER, MISSING

    def label(self, first: int, last: int) -> str:
        """The name of the bands from `first` to `last`, taken together."""
        low, top = _written(self.starts[first]), last == len(self.starts) - 1
        if self.exact:
            return low if first == last else f"{low} to {_written(self.starts[last])}"
        if top:
            return f"{low} or more"
        high = _written(self.starts[last + 1])
        return f"{low} to under {high}" if first else f"under {high}"

    def level(self, value: object) -> int:
        """The level of one value, as `levels` would give it."""
        if isinstance(value, _NO_NUMBER):
            return self._places.get(value, len(self.counts) - 2)
        if not self.starts:
            return len(self.counts) - 2
        return bisect_right(self.starts, value, 1) - 1  # type: ignore[call-overload,no-any-return]

    def levels(self, column: Column) -> Ints:
        numbers, others = split(column)
        if others is None:
            return self.with_numbers(numbers, self.size - 1)
        places = map(self._places.get, others.tolist(), repeat(self.size - 2))
        return self.with_numbers(numbers, np.fromiter(places, np.int64, len(others)))

    def with_numbers(self, numbers: Floats, otherwise: Ints | int) -> Ints:
        """The level of each number, and `otherwise` where it is NaN."""
        # Counting the starts that a number reaches is several times faster than a binary search.
        reached = numbers >= np.array(self.starts[1:])[:, None]
        bands = reached.view(np.uint8).sum(axis=0, dtype=np.uint8).astype(np.int64)
        return np.where(np.isnan(numbers), otherwise, bands if self.starts else self.size - 2)

    def waves(self, count: int) -> Floats:
        """Cosines of each band's rank, shape (levels, count), and 0 off the bands.

        The first is nearly a slope, and each further one has one more bend. Ranks make the scale
        of a number, and its outliers, harmless.
        """
        bands = np.array(self.counts[: len(self.starts)])
        ranks = (bands.cumsum() - bands / 2) / max(bands.sum(), 1)
        table = np.zeros((self.size, min(count, max(len(bands) - 1, 0))))
        table[: len(bands)] = np.cos(np.pi * ranks[:, None] * np.arange(1, table.shape[1] + 1))
        return table

    @cached_property
    def basis(self) -> Floats:
        """Each level's columns in a design matrix, shape (levels, columns). They average 0."""
        shares, bands = self.shares, len(self.starts)
        flags = np.flatnonzero(shares[bands:]) + bands
        # One level needs no flag: the bands if there are any, and else the most common value.
        table = np.hstack([self.waves(_WAVES), np.eye(self.size)[:, flags if bands else flags[1:]]])
        centred: Floats = table - shares @ table
        return centred

    @cached_property
    def _places(self) -> dict[Value | None, int]:
        places = enumerate(self.values, len(self.starts))
        return {None: self.size - 1} | {value: place for place, value in places}


@dataclass(frozen=True)
class Layout:
    """The features of some contexts, by key. It places later contexts too, whatever they hold.

    >>> columns = {"device": np.array(["phone", "laptop"] * 3, object), "id": np.array([*"abcdef"])}
    >>> layout = Layout.of(columns)
    >>> [feature.key for feature in layout.features], layout.place({"device": "phone"})
    (['device'], [1])
    >>> layout.matrix(columns, 6)[:2].tolist()
    [[0.5], [-0.5]]
    """

    features: tuple[Feature, ...] = ()

    @classmethod
    def of(cls, columns: Columns, *, bands: int = BANDS, values: int = VALUES) -> "Layout":
        """Keys that tell no rows apart are left out."""
        made = (Feature.of(k, columns[k], bands=bands, values=values) for k in sorted(columns))
        return cls(tuple(feature for feature in made if feature.varies))

    def place(self, context: Mapping[str, object]) -> list[int]:
        """One context's level of each feature."""
        return [feature.level(context.get(feature.key)) for feature in self.features]

    def levels(self, columns: Columns, rows: int) -> Ints:
        """Shape (features, rows)."""
        levels = np.empty((len(self.features), rows), np.int64)
        for row, feature in zip(levels, self.features, strict=True):
            column = columns.get(feature.key)
            row[:] = feature.size - 1 if column is None else feature.levels(column)
        return levels

    def matrix(self, columns: Columns, rows: int, *, width: int = 128) -> Floats:
        """A design matrix without an intercept, shape (rows, at most `width`).

        Where the width is short, each feature keeps its first columns: a number's slope, and the
        most common values. Any room that is left goes to products of two small features.
        """
        bases = [feature.basis for feature in self.features]
        ranked = sorted((j, f) for f, basis in enumerate(bases) for j in range(basis.shape[1]))
        kept = Counter(f for _, f in ranked[:width])
        levels = self.levels(columns, rows)
        parts = [basis[:, : kept[f]][levels[f]] for f, basis in enumerate(bases)]
        small = [
            part[:, :1] if feature.starts else part
            for feature, part in zip(self.features, parts, strict=True)
            if feature.starts or part.shape[1] <= _CROSSED
        ]
        room = width - kept.total()
        for one, other in combinations(small, 2):
            if 0 < (size := one.shape[1] * other.shape[1]) <= room:
                parts.append((one[:, :, None] * other[:, None, :]).reshape(rows, size))
                room -= size
        return np.hstack([np.empty((rows, 0)), *parts])

    def to_json(self) -> str:
        return json.dumps([astuple(feature) for feature in self.features])

    @classmethod
    def from_json(cls, text: str | bytes) -> "Layout":
        return cls(
            tuple(
                Feature(key, tuple(starts), exact, tuple(values), tuple(counts))
                for key, starts, exact, values, counts in json.loads(text)
            )
        )


def split(column: Column) -> tuple[Floats, Column | None]:
    """A column's numbers, with NaN elsewhere; and its other values, with None elsewhere."""
    if column.dtype.kind in "fiu":
        return column.astype(float, copy=False), None
    column, numbers = column.astype(object, copy=False), np.full(len(column), np.nan)
    if set(map(type, column.tolist())) <= set(_NO_NUMBER):
        return numbers, column
    numeric = np.array([not isinstance(value, _NO_NUMBER) for value in column.tolist()])
    numbers[numeric] = column[numeric]
    return numbers, np.where(numeric, None, column)  # type: ignore[call-overload]


def _bands(ascending: Floats, most: int) -> tuple[tuple[float, ...], bool]:
    """Where each band starts, and whether each holds just one number."""
    firsts = np.flatnonzero(ascending[1:] != ascending[:-1]) + 1
    if len(firsts) < most:
        return (*ascending[:1].tolist(), *ascending[firsts].tolist()), True
    # A number that fills several quantiles, such as a spend of 0, gets a band to itself.
    wanted = np.arange(1, most) * len(ascending) // most
    cuts = np.unique(firsts[firsts.searchsorted(wanted).clip(max=len(firsts) - 1)])
    return (float(ascending[0]), *_rounded(ascending, cuts.tolist())), False


def _rounded(ascending: Floats, cuts: list[int]) -> Iterable[float]:
    """For each cut, a short number that moves it by at most a tenth of the bands beside it."""
    sizes = [end - start for start, end in pairwise([0, *cuts, len(ascending)])]
    for cut, (before, after) in zip(cuts, pairwise(sizes), strict=True):
        low, high = ascending.item(cut - 1 - before // 10), ascending.item(cut + after // 10)
        at = ascending.item(cut)
        coarsest = -math.ceil(math.log10(high - low))
        tried = (round(at, digits) for digits in range(max(coarsest, -307), coarsest + 3))
        yield next((start for start in tried if low < start <= high), at)


def _written(number: float) -> str:
    return repr(number + 0.0).removesuffix(".0")
