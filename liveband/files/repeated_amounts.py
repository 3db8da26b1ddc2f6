"""Tell a further amount from one that is sent again.

The ledger holds one amount for each key, but an order can have several rows: its items and its
refunds. Each is stored as a part, under the order's key with a suffix. Rows are compared with the
stored parts by amount, so neither their order nor the cut between two files matters.
"""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from typing import NamedTuple

import numpy as np

from liveband.errors import RewardConflict
from liveband.evidence.arrays import Ints
from liveband.evidence.scoring import Entry
from liveband.files.metric_columns import metric_places
from liveband.files.tables.context_columns import feature_places
from liveband.files.tables.spool import Columns, Spool, length, objects, take
from liveband.files.tables.table import Batch
from liveband.inputs.fields import field
from liveband.serving.attribution import CLOCK_SKEW

# An amount that was recorded without a key stays where it is. The order that turns out to be the
# same sale gets a part with this suffix, which holds only the difference: 0, until a correction.
_KEYLESS = " (first without a key)"
_SUFFIX = re.compile(rf"( \(part \d+\)|{re.escape(_KEYLESS)})$")
# Two reports of one sale can be this far apart, if one has only its date. Days can have 23 hours.
_SAME_DAY = 23 * 3_600
_ONCE = 'repeats="once" if it is one sale that is listed twice'


class _Row(NamedTuple):
    place: int  # in the chunk
    reward: float
    at: float
    until: float  # the latest that its time can mean; NaN if it has none
    time: float  # of its decision
    others: int  # a hash of the cells that are not read
    key: str | None

    def is_at(self, time: float) -> bool:
        latest = max(self.until, self.at + CLOCK_SKEW)
        return math.isnan(self.until) or self.at - CLOCK_SKEW <= time <= latest


class _Write(NamedTuple):
    place: int
    key: str | None
    reward: float
    is_row: bool = True  # or else it only keeps the books, and has no status of its own


def other_cells(batch: Batch, metric: str | None) -> Ints:
    """For each row, a hash of the cells that say nothing of this metric's amount."""
    table = batch.table
    places = {*table.unused.values(), *feature_places(table).values()}
    places |= {*metric_places(table).values(), table.places.get("reward", -1)}
    places -= {table.places.get(field("reward", metric)), -1}
    cells = ([row[place].strip() for row in batch.rows] for place in places)
    return np.array(list(map(hash, zip(*cells, strict=True))) or [0] * len(batch))


def by_order(rows: Spool) -> Iterator[Columns]:
    """The same rows, with all of an order's on the decision of its earliest one."""
    orders, sizes = np.unique(rows.whole("order") if rows.rows else [], return_counts=True)
    shared, names = orders[(sizes > 1) & (orders != 0)], ("time", "id", "arm")
    first: dict[int, tuple[float, ...]] = {}
    for part in rows if shared.size else ():
        found = take(part, np.isin(part["order"], shared))
        for order, *decision in zip(*(found[n].tolist() for n in ("order", *names)), strict=True):
            first[order] = min(first.get(order, (math.inf,)), tuple(decision))
    for part in rows:
        for row in np.isin(part["order"], shared).nonzero()[0]:
            part["time"][row], part["id"][row], part["arm"][row] = first[part["order"][row]]
        yield part


@dataclass(frozen=True)
class RepeatedAmounts:
    replace: bool
    repeats: str | None  # "add" or "once", if the user has said what equal amounts mean

    def settle(self, chunk: Columns, stored: dict[int, list[Entry]]) -> Columns:
        """What to record, with the column `is_row`. Rows that are left out are duplicates.

        A RewardConflict has the place of its row in `index`.
        """
        keys = chunk.get("key", np.full(length(chunk), None))
        chunk = chunk | {"key": keys, "is_row": np.ones(len(keys), bool)}
        ids, sizes = np.unique(chunk["id"], return_counts=True)
        doubtful = np.isin(chunk["id"], [*ids[sizes > 1], *stored])
        if not doubtful.any():
            return chunk
        places = doubtful.nonzero()[0]
        columns = (chunk[name][places].tolist() for name in ("id", *_Row._fields[1:]))
        of_decision: dict[int, list[_Row]] = {}
        for place, id, *cells in zip(places.tolist(), *columns, strict=True):
            of_decision.setdefault(id, []).append(_Row(place, *cells))
        writes = [
            write
            for id, rows in of_decision.items()
            for write in self._of_decision(rows, stored.get(id, []))
        ]
        settled = take(
            chunk, np.array([*(~doubtful).nonzero()[0], *(w.place for w in writes)], int)
        )
        if writes:
            _, new_keys, rewards, is_row = zip(*writes, strict=True)
            settled["key"][-len(writes) :] = objects(new_keys)
            settled["reward"][-len(writes) :], settled["is_row"][-len(writes) :] = rewards, is_row
        return settled

    def _of_decision(self, rows: list[_Row], entries: list[Entry]) -> Iterator[_Write]:
        orders: dict[str | None, list[_Row]] = {}
        for row in rows:
            orders.setdefault(row.key, []).append(row)
        yield from self._keyless(orders.pop(None, []), entries)
        if not orders:
            return
        parts, keyless, claimed = _parts(entries)
        unmatched = {
            key: self._unmatched(self._distinct(own), parts.get(key, []))
            for key, own in orders.items()
            if key is not None
        }
        if keyless and not claimed:
            yield from self._claim(keyless, [new for new, _ in unmatched.values()])
        for key, (new, left) in unmatched.items():
            used = {part.key for part in parts.get(key, [])}
            for write in self._of_order(key, orders[key][0], new, left, used):
                if keyless and (write.key or "").endswith(_KEYLESS):
                    yield write._replace(reward=write.reward - keyless.value)
                else:
                    yield write

    def _keyless(self, rows: list[_Row], entries: list[Entry]) -> Iterator[_Write]:
        """The ledger takes an equal amount for a duplicate, so refuse one that may not be."""
        first: dict[float, _Row] = {}
        for row in rows:
            twin = first.setdefault(row.reward, row)
            times = [entry.at for entry in entries if entry.value == row.reward]
            differs = (twin.at, twin.others) != (row.at, row.others) or self.repeats == "add"
            again = (twin is not row and differs) or (times and not any(map(row.is_at, times)))
            if again and row.reward and not self.replace and self.repeats != "once":
                raise _conflict(
                    row,
                    "This decision has that amount already, from another time or row. To count "
                    f"both, name the order numbers with key_column=. Pass {_ONCE}",
                )
            yield _Write(row.place, None, row.reward)

    def _distinct(self, rows: list[_Row]) -> list[_Row]:
        """Equal amounts under one key may be two items, or an order's total on each of its rows."""
        if self.repeats == "add" or len(rows) == 1:
            return rows
        first: dict[float, _Row] = {}
        for row in rows:
            twin = first.setdefault(row.reward, row)
            if row.reward and not self.repeats and (twin.at, twin.others) != (row.at, row.others):
                raise _equal_amounts(row)
        return list(first.values())

    def _unmatched(self, rows: list[_Row], parts: list[Entry]) -> tuple[list[_Row], list[Entry]]:
        """The rows of an order that the ledger lacks, and its parts that the file lacks."""
        new, left = [], list(parts)
        for row in rows:
            if same := [part for part in left if part.value == row.reward and row.is_at(part.at)]:
                left.remove(same[0])
            else:
                new.append(row)
        if self.repeats == "add":
            return new, left
        # An order may come again with a later time, and so may a refund with a key of its own.
        # Under the order's key it may be a second refund, since those are often equal.
        doubt = not (self.repeats or self.replace) and any(part.value > 0 for part in parts)
        for row in list(new):
            if same := [part for part in left if part.value == row.reward]:
                if row.reward < 0 and doubt:
                    raise _equal_amounts(row)
                left.remove(same[0])
                new.remove(row)
        return new, left

    def _claim(self, keyless: Entry, orders: list[list[_Row]]) -> Iterator[_Write]:
        """Take out of `orders` the row, or the whole order, that was recorded without its key."""
        candidates = [
            (rows, order)
            for order in orders
            for rows in (*([row] for row in order), list(order))
            if rows and _adds_up_to(rows, keyless.value)
        ]
        if not candidates:
            return
        rows, order = min(
            candidates, key=lambda c: (not c[0][0].is_at(keyless.at), abs(c[0][0].at - keyless.at))
        )
        row = rows[0]
        if not row.is_at(keyless.at):
            # An amount without a time was stored with that of its decision.
            if keyless.at != row.time and abs(row.at - keyless.at) >= _SAME_DAY:
                return
            if not self.repeats:
                raise _conflict(
                    row,
                    "This decision has that amount already, without a key, and the times leave "
                    f'open whether it is the same. Pass repeats="add" to count both, or {_ONCE}',
                )
            if self.repeats == "add":
                return
        order[:] = [other for other in order if other not in rows]
        yield _Write(row.place, f"{row.key}{_KEYLESS}", 0.0, is_row=False)

    def _of_order(
        self, key: str, first: _Row, new: list[_Row], left: list[Entry], used: set[str | None]
    ) -> Iterator[_Write]:
        lacking = math.fsum(part.value for part in left)
        if new and left and self.repeats != "add" and _adds_up_to(new, lacking):
            return  # once as a total, and once item by item
        if self.replace:
            for row, part in zip(new, left, strict=False):
                yield _Write(row.place, part.key, row.reward)
            yield from (_Write(first.place, part.key, 0.0, False) for part in left[len(new) :])
            new = new[len(left) :]
        elif self.repeats != "add":
            # A refund is no correction of a sale, but another amount of the same sign may be.
            for row in new:
                if rivals := [part.value for part in left if (part.value < 0) == (row.reward < 0)]:
                    raise _conflict(
                        row,
                        f"The key {key!r} already has the reward {sum(rivals):.15g}, which this "
                        'file lacks. Pass repeats="add" to count both, or replace=True if this '
                        "file has all the rows of that key",
                    )
        names = (key if number == 1 else f"{key} (part {number})" for number in count(1))
        free = (name for name in names if name not in used)
        yield from (_Write(row.place, next(free), row.reward) for row in new)


def _parts(entries: Sequence[Entry]) -> tuple[dict[str, list[Entry]], Entry | None, bool]:
    """The parts of each order, the amount without a key, and whether an order has claimed that."""
    latest: dict[str, Entry] = {}
    keyless, claimed = None, False
    for entry in entries:
        if entry.key is None:
            keyless = entry if entry.value else None
        elif keyless and entry.key.endswith(_KEYLESS):
            latest[entry.key], claimed = entry._replace(value=entry.value + keyless.value), True
        else:
            latest[entry.key] = entry
    parts: dict[str, list[Entry]] = {}
    for key, entry in latest.items():
        # A key from an export has its suffix already, and must find its part too.
        for name in {key, _SUFFIX.sub("", key)}:
            parts.setdefault(name, []).append(entry)
    return parts, keyless, claimed


def _adds_up_to(rows: list[_Row], amount: float) -> bool:
    return math.isclose(math.fsum(row.reward for row in rows), amount, rel_tol=1e-12)


def _equal_amounts(row: _Row) -> RewardConflict:
    return _conflict(
        row,
        f"The key {row.key!r} has that amount already, from another time or row. Pass "
        f'repeats="add" if each is an item or a refund of its own, or {_ONCE}',
    )


def _conflict(row: _Row, problem: str) -> RewardConflict:
    return RewardConflict(problem).at_item(row.place, 1)
