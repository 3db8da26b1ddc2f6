"""Recognise rows that were imported before, in whatever order and form they come again.

A row with an id or a unit finds its decision by that. The others can only be counted: so many
rows of this arm, time and reward are in the file, and so many of them are in the ledger.
"""

import zlib
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from liveband.errors import InvalidInput
from liveband.evidence import undated
from liveband.evidence.arrays import Bools, Floats, Ints
from liveband.files.history.rows import HistoryRows
from liveband.files.tables.spool import Columns, Spool, join, length, take
from liveband.serving.ledger import Ledger

Hashes = NDArray[np.uint64]


def hashed(*columns: NDArray[Any]) -> Hashes:
    """For each row, a number that is the same in every process, and unlike any other row's."""
    state = np.zeros(len(columns[0]), np.uint64)
    for column in columns:
        if column.dtype == object:
            filled = column.astype(bool)
            cells = map(str.encode, map(str, column[filled].tolist()))
            column = np.zeros(len(column), np.uint64)
            column[filled] = np.fromiter(map(zlib.crc32, cells), np.uint64)
        elif column.dtype == float:
            column = np.where(np.isnan(column), np.inf, column).view(np.uint64)
        # The finishing steps of SplitMix64, which spread each bit over all.
        state = state + column.astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
        state = (state ^ state >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
        state = (state ^ state >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
        state ^= state >> np.uint64(31)
    return state


def equals_before(keys: NDArray[Any]) -> Ints:
    """
    >>> equals_before(np.array([7, 3, 7, 7])).tolist()
    [0, 0, 1, 2]
    """
    order = keys.argsort(kind="stable")
    before = np.empty(len(keys), np.int64)
    before[order] = np.arange(len(keys)) - keys[order].searchsorted(keys[order])
    return before


class Overlap:
    """Which of a file's nameless rows the ledger held at the decision `mark`."""

    def __init__(self, service: Ledger, rows: HistoryRows, spool: Spool, mark: int) -> None:
        earlier = rows.earlier
        self._rows, self._dated = rows, "time" in rows.table
        # For each kind of row in the file: how many there are, and how many the ledger holds.
        self._kinds = _tally([])
        self._held = np.zeros(0, np.int64)
        if mark and earlier != "separate":
            # One dated row for each arm may be that day's counts, or the totals up to that day.
            if self._dated and rows.counted and rows.periods == 1:
                self._dated = False
                stored = self._tallies(service, spool, mark)
                self._dated = not (length(stored) and self._has_grown(stored))
            if length(stored := self._tallies(service, spool, mark)):
                self._compare(stored, earlier)
        self.holds_any = bool(self._held.any())
        self.assumed_separate = bool(length(self._kinds) and not earlier and not self.holds_any)
        self._seen = np.zeros_like(self._held)

    def holds(self, chunk: Columns) -> Bools:
        """Ask for each chunk in turn. The rows that remain of a kind are spread evenly."""
        found = np.zeros(length(chunk), bool)
        if self.holds_any:
            nameless = _nameless(chunk)
            kind = self._kinds["key"].searchsorted(self._keyed(take(chunk, nameless))["key"])
            nth = self._seen[kind] + equals_before(kind)
            np.add.at(self._seen, kind, 1)
            held, count = self._held[kind], self._kinds["count"][kind]
            found[nameless] = (nth + 1) * held // count > nth * held // count
        return found

    def _keyed(self, part: Columns) -> Columns:
        time = part["time"] if self._dated else np.zeros(length(part))
        key = hashed(time, part["arm"], part["reward"])
        earned = np.nan_to_num(part["reward"]) != 0
        columns = {"key": key, "time": time, "arm": part["arm"], "earned": earned}
        return columns | {"count": np.ones(len(key), np.int64)}

    def _tallies(self, service: Ledger, spool: Spool, mark: int) -> Columns:
        """Tally the file, and return the tally of the stored rows that it could repeat: those of
        its span of time, or without times, all that were imported."""
        self._kinds = _tally(self._keyed(take(part, _nameless(part))) for part in spool)
        self._held = np.zeros(length(self._kinds), np.int64)
        if not length(self._kinds):
            return self._kinds
        low, high = self._kinds["time"].min(), self._kinds["time"].max()
        parts = []
        for page in service.pages():
            wanted = (page.id <= mark) & ~np.array(page.stored("unit")[0], bool)
            if self._dated:
                wanted &= (page.time >= low) & (page.time <= high)
            else:
                imported = ~np.isnan(page.at) & ~undated.is_known(page.at - page.time)
                wanted &= np.isin(page.time, page.time[imported])
            stored = {"time": page.time, "arm": page.arm, "reward": page.reward}
            if wanted.any():
                stored = take(stored, wanted)
                parts.append(_tally([self._keyed(stored)]))
        return _tally(parts)

    def _compare(self, stored: Columns, earlier: str | None) -> None:
        given = self._kinds
        held = np.minimum(_counts_of(given["key"], stored), given["count"])
        shared = np.intersect1d(given["time"], stored["time"])
        # The times at which the file has more of some kind than the ledger, and fewer.
        more = np.intersect1d(given["time"][held < given["count"]], shared)
        fewer = np.unique(stored["time"][_counts_of(stored["key"], given) < stored["count"]])
        differing, changed = np.union1d(more, fewer), np.intersect1d(more, fewer)
        # Two reports of one log agree, but for the periods in which they were cut off.
        at_the_cuts = np.isin(differing, (stored["time"].min(), stored["time"].max())).all()
        agrees = at_the_cuts and not changed.size and len(differing) < len(shared)
        if not (agrees or earlier):
            if not self._could_repeat(stored, held):
                return
            if given["count"].sum() == self._rows.count:
                raise InvalidInput(
                    f"{self._rows.table.path} has no ids, so it cannot be told whether its rows "
                    f"repeat {stored['count'].sum():,} that were imported before. If it holds them "
                    'again, as running totals do, pass earlier="included". If it is about other '
                    'visitors, pass earlier="separate"'
                )
            # The file is about named units, and a few guests must not hold those up.
            if fewer.size:
                return
        if changed.size:
            raise InvalidInput(
                f"{self._rows.table.path} corrects rows that were imported before, and without ids "
                "those cannot be changed. Import the file under a new name"
            )
        self._held = held

    def _could_repeat(self, stored: Columns, held: Ints) -> bool:
        """Whether the file could be another report of the stored rows."""
        given = self._kinds
        if self._dated:
            within = (given["time"] >= stored["time"].min()) & (
                given["time"] <= stored["time"].max()
            )
            # Two logs have some rows alike by chance, but not most.
            return bool(2 * held.sum() >= min(given["count"][within].sum(), stored["count"].sum()))
        return self._rows.counted or self._has_grown(stored)

    def _has_grown(self, stored: Columns) -> bool:
        arms = max(self._kinds["arm"].max(), stored["arm"].max()) + 1
        return bool((_sums(self._kinds, arms) >= _sums(stored, arms)).all())


def _nameless(part: Columns) -> Bools:
    named = (part[name].astype(bool) for name in ("token", "unit") if name in part)
    return ~np.any([np.zeros(length(part), bool), *named], axis=0)  # type: ignore[no-any-return]


def _tally(parts: Iterable[Columns]) -> Columns:
    """One row for each key, in their order, with the counts added up."""

    def merged(part: Columns) -> Columns:
        _, first, kind = np.unique(part["key"], return_index=True, return_inverse=True)
        return take(part, first) | {"count": np.bincount(kind, part["count"]).astype(np.int64)}

    tallies = [merged(part) for part in parts if length(part)]
    return merged(join(tallies)) if tallies else {"key": np.zeros(0, np.uint64)}


def _counts_of(keys: Hashes, tally: Columns) -> Ints:
    places = np.minimum(tally["key"].searchsorted(keys), length(tally) - 1)
    return np.where(tally["key"][places] == keys, tally["count"][places], 0)


def _sums(tally: Columns, arms: int) -> Floats:
    """Each arm's rows, and those of them that earned something."""
    weights = tally["count"], tally["count"] * tally["earned"]
    return np.array([np.bincount(tally["arm"], each, arms) for each in weights])
