"""Sums over an experiment's decisions, by bucket and arm. Their size grows with its logarithm.

A reward is added to its decision's bucket, so the sums do not depend on the order of arrival.
Serving and the report keep one run. A simulation keeps many, which decide at the same moments.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from liveband.evidence import buckets
from liveband.evidence.arrays import Bools, Floats, Ints, Sums
from liveband.evidence.arrivals import EDGES, Arrivals, add_to_planes

# The planes of `Summary.cells`. For estimators that fade, the last four follow again, faded.
TIMES, REPORTED_TIMES, DECISIONS, REPORTED, TOTAL, SQUARES, FADED = range(7)
_ROUNDING = 1e-8
# A conversion that replaces the default within so many seconds is no later report.
_SAME_REQUEST = 1.0
# A large write takes a while. A reward within so many seconds of it has no time of its own.
_SAME_WRITE = 60.0


class Rules(NamedTuple):
    """What a summary needs of an experiment's settings."""

    binary: bool
    window: float
    auto_window: bool
    reports: str
    default: float | None
    fade: Callable[[Floats | float, Floats | float], Floats | float] | None  # `Estimator.fade`
    textbook: bool  # whether the estimator takes each reported reward as it stands
    averaged: bool = False  # whether further rewards are readings of a mean, which add nothing


class Scores(NamedTuple):
    """What some decisions have earned."""

    bucket: Ints
    arm: Ints
    time: Floats  # of the decision
    later: Floats  # decisions of the same arm that follow it in its bucket
    value: Floats
    at: Floats
    run: Ints | int = 0

    def only(self, rows: Bools | Ints) -> "Scores":
        return Scores._make([*(np.asarray(column)[rows] for column in self[:-1]), self.run])


class Summary:
    """Arrays have the runs last, where NumPy reduces over buckets and arms fastest."""

    def __init__(self, rules: Rules, arms: int, state: int, runs: int) -> None:
        self.rules, self.fade, self.default = rules, rules.fade, rules.default or 0.0
        self.count = self.rewarded = 0  # the rewards of all runs together
        self.epoch = 0.0  # the first decision's time, from which sums of times count
        self.origin = 0.0  # see `History.origin`
        self.starts: Ints = np.zeros(1, np.int64)
        self.first_ids, self.earliest, self.latest = np.zeros((3, 1))
        self.cells: Floats = np.zeros((FADED + 4 if self.fade else FADED, 1, arms, runs))
        self.arrivals = Arrivals(arms, runs)
        self.first_event, self.last_event = np.full(runs, np.inf), np.full(runs, -np.inf)
        # The longest gap between two writes of rewards; how many more were dated by the write
        # than had a time of their own; and the times of the first write and the last.
        self.loads = np.array([0.0, 0.0, np.inf, -np.inf])
        self.raised = np.zeros(runs)  # reports of the default that a conversion replaced later
        self.state: Floats = np.zeros((state, arms, runs))  # the policy's

    @property
    def arms(self) -> int:
        return len(self.cells[0, 0])

    @property
    def waiting(self) -> int:
        """Decisions without a reward, in all runs together."""
        return self.count * len(self.raised) - self.rewarded

    def sums(self, *, faded: bool = False) -> tuple[Floats, Sums]:
        """The decisions, and sums over those with a reward; views, (runs, buckets, arms)."""
        cells = self.cells[FADED if faded else DECISIONS :].transpose(0, 3, 1, 2)
        return cells[0], Sums(cells[1], cells[2], cells[3])

    def ages(self, now: Floats) -> Floats:
        """Shape (2, runs, buckets): of each bucket's first decision, and of its last."""
        return now[:, None] - np.array([self.earliest, self.latest])[:, None]

    def points(self) -> tuple[Floats, Floats, Floats]:
        """Times (points,), and the decisions and the silent ones at each (runs, points, arms).

        The points are the buckets' starts, then their ends. A cell is split between its two so
        that its mean time is right, which is exact for two mail-outs.
        """
        sums = self.cells[:TOTAL].copy()
        sums[1::2] = sums[::2] - sums[1::2]
        times, counts = sums[:2], sums[2:]
        at_end = times - counts * (self.earliest - self.epoch)[:, None, None]
        at_end /= np.maximum(self.latest - self.earliest, 1e-9)[:, None, None]
        at_end = np.minimum(np.maximum(at_end, 0.0), counts)
        split = np.concatenate([counts - at_end, at_end], axis=1).transpose(0, 3, 1, 2).copy()
        return np.concatenate([self.earliest, self.latest]), split[0], split[1]

    def bucket_of(self, decision_ids: Floats) -> Ints:
        return self.first_ids[1:].searchsorted(decision_ids, "right")

    def span(self, bucket: int, last_id: int) -> tuple[int, int]:
        """A bucket holds the ids above the first number, up to the second."""
        ends = [0, *(self.first_ids[1:] - 1).tolist(), last_id]
        return int(ends[bucket]), int(ends[bucket + 1])

    def add_decisions(self, ids: Floats, arms: Ints, times: Floats) -> Floats:
        """`arms` is (decisions, runs). Returns `Scores.later` for each, if the estimator fades."""
        if not self.count:
            self.epoch = self.earliest[0] = self.latest[0] = float(times[0])
        if (self.count + len(ids) - 1) // buckets.SMALLEST * buckets.SMALLEST >= max(self.count, 1):
            self._recut(ids, times)
        self.count += len(ids)
        bucket, runs = self.bucket_of(ids), arms.shape[1]
        cell = ((bucket[:, None] * self.arms + arms) * runs + np.arange(runs)).ravel()
        planes = self.cells.reshape(len(self.cells), -1)
        before, latest_before = self.cells[DECISIONS].copy(), self.latest.copy()
        np.minimum.at(self.earliest, bucket, times)
        np.maximum.at(self.latest, bucket, times)
        np.add.at(planes[DECISIONS], cell, 1.0)
        np.add.at(planes[TIMES], cell, (times - self.epoch).repeat(runs))
        if not (fade := self.fade):
            return np.zeros(arms.shape)
        added = self.cells[DECISIONS] - before
        self.cells[FADED:] *= fade(added, (self.latest - latest_before)[:, None, None])
        later = later_in_group(cell) if len(ids) > 1 else np.zeros(runs)
        np.add.at(planes[FADED], cell, fade(later, (self.latest[bucket] - times).repeat(runs)))
        return later.reshape(arms.shape)

    def add_scores(self, scores: Scores) -> None:
        """The first scores of some decisions."""
        self.rewarded += len(scores.value)
        self._add_to_cells(scores, 1.0)
        gain = scores.value - self.default
        self._arrived(scores, gain, gain != 0)

    def revise(self, old: Scores, new: Scores, at: Floats) -> None:
        """Change scores of one run, because of rewards with the times `at`."""
        self._add_to_cells(old, -1.0)
        self._add_to_cells(new, 1.0)
        before, after = old.value - self.default, new.value - self.default
        # A reward that is no later than the score is part of it, or corrects it. A conversion
        # that is corrected to the default does not show that defaults are reported.
        edit, converted = at <= old.at, before != 0
        self._arrived(old.only(edit), before[edit], converted[edit], -1.0)
        self._arrived(new.only(edit), after[edit], (converted | (after != 0))[edit])
        event, further, raised = new._replace(at=at), ~edit & converted, ~edit & ~converted
        self._arrived(event.only(further), (after - before)[further], None)
        self._arrived(event.only(raised), after[raised], raised[raised])
        self.raised += (raised & (at > old.at + _SAME_REQUEST)).sum()

    def add_loads(self, received: Floats, at: Floats, decided: Floats) -> None:
        """When rewards were written, in the ledger's order; their own times; their decisions'."""
        longest, dated_by_write, first, last = self.loads.tolist()
        if first == np.inf:
            first, last = received[0], decided[0]
        if (newest := received.max()) - last > longest:
            longest = max(longest, np.diff(np.maximum.accumulate(np.append(last, received))).max())
        dated_by_write += 2 * np.count_nonzero(received - at < _SAME_WRITE) - len(at)
        self.loads[:] = longest, dated_by_write, first, max(last, newest)

    def add_outcomes(self, ids: Ints, arm: Ints, time: Floats, value: Floats, at: Floats) -> None:
        """Decisions of one run together with their rewards, which are NaN where there is none."""
        later = self.add_decisions(ids.astype(float), arm[:, None], time)[:, 0]
        scores = Scores(self.bucket_of(ids.astype(float)), arm, time, later, value, at)
        self.add_scores(scores.only(~np.isnan(value)))

    def recount(self, bucket: int, scores: Iterable[Scores]) -> None:
        """Add up a bucket's rewards afresh."""
        self.cells[[REPORTED_TIMES, REPORTED, TOTAL, SQUARES], bucket] = 0
        self.cells[FADED + 1 :, bucket] = 0
        for some in scores:
            self._add_to_cells(some, 1.0)

    def centre(self, values: Floats) -> None:
        """Before adding rewards: measure them from the first, for as long as all lie close to it.

        Squares of rewards such as 1e9 ± 1 would lose the ± 1.
        """
        if not self.origin and self.rewarded < 2:
            first = [self.cells[TOTAL].sum()] * self.rewarded + values[:2].tolist()
            if len(first) > 1 and 0 < abs(first[1] - first[0]) < 1e-5 * abs(first[0]):
                self.origin = float(first[0])
                self.cells[TOTAL:FADED] = self.cells[FADED + 2 :] = 0
        if self.origin and np.abs(values - self.origin).max() > 0.01 * abs(self.origin):
            self._move_origin(0.0)

    def widen(self, arms: int) -> None:
        if (extra := arms - self.arms) > 0:
            self.cells = np.pad(self.cells, ((0, 0), (0, 0), (0, extra), (0, 0)))
            self.arrivals.table = np.pad(self.arrivals.table, ((0, 0), (0, 0), (0, extra), (0, 0)))
            self.state = np.pad(self.state, ((0, 0), (0, extra), (0, 0)))

    def keep(self, runs: Bools) -> None:
        for name in ("cells", "first_event", "last_event", "raised", "state"):
            setattr(self, name, getattr(self, name).compress(runs, axis=-1))
        self.arrivals.table = self.arrivals.table.compress(runs, axis=-1)

    def copy(self) -> "Summary":
        twin = object.__new__(Summary)
        twin.__dict__ = {k: v.copy() if type(v) is np.ndarray else v for k, v in vars(self).items()}
        twin.arrivals = self.arrivals.copy()
        return twin

    def to_bytes(self) -> bytes:
        head = [
            self.arms,
            len(self.arrivals.bins),
            self.count,
            self.rewarded,
            self.epoch,
            self.origin,
        ]
        return np.concatenate([head, *self._arrays()], axis=None, dtype="<f8").tobytes()

    def load(self, stored: bytes) -> "Summary":
        """Fill an empty summary from `to_bytes`. Raises ValueError if the length is wrong."""
        numbers = np.frombuffer(stored, "<f8")
        arms, bins, count, rewarded, self.epoch, self.origin = numbers[:6].tolist()
        if not (0 < arms <= arms * bins < len(numbers) and 0 <= rewarded <= count < 2**53):
            raise ValueError("the stored summary's header is damaged")
        self.count, self.rewarded = int(count), int(rewarded)
        self.starts = buckets.starts(self.count)
        self.first_ids, self.earliest, self.latest = np.zeros((3, len(self.starts)))
        self.cells = np.zeros((len(self.cells), len(self.starts), int(arms), 1))
        self.state = np.zeros((len(self.state), int(arms), 1))
        self.arrivals = Arrivals(int(arms), 1, int(bins))
        ends = np.cumsum([array.size for array in self._arrays()])
        for array, part in zip(self._arrays(), np.split(numbers[6:], ends[:-1]), strict=True):
            array[...] = part.reshape(array.shape)
        if not np.isin(self.arrivals.bins, np.arange(len(EDGES))).all():
            raise ValueError("the stored summary's delays are damaged")
        return self

    def difference(self, right: "Summary") -> str | None:
        """How this differs from a summary of the same rows that was added up in another order."""
        if (self.count, self.rewarded) != (right.count, right.rewarded) or self.arms > right.arms:
            return "its counts differ"
        self.widen(right.arms)
        with np.errstate(all="ignore"):  # a damaged summary can hold any number
            self._move_origin(right.origin)
            # Rounding grows with the size of what was added, whatever has cancelled or faded
            # since. A cell whose rewards were all corrected to 0 keeps a trace of them.
            sizes = np.broadcast_to(right.cells[DECISIONS], right.cells.shape).copy()
            sizes[:DECISIONS] *= right.latest.max() - right.earliest.min()
            sizes[SQUARES::4] = np.maximum(self.cells[SQUARES], right.cells[SQUARES])
            sizes[TOTAL::4] = np.sqrt(sizes[SQUARES] * right.cells[REPORTED])
            sizes += 1e-3 * sizes.max(axis=(1, 2), keepdims=True)
            sizes[DECISIONS:TOTAL] = 0
            sizes = np.nan_to_num(sizes, posinf=0)
            close = np.isclose(self.cells, right.cells, 0, _ROUNDING * sizes).all()
            size = np.abs(right.state).max(initial=0.0)
            if not (close and np.allclose(self.state, right.state, 0, _ROUNDING * size)):
                return "its sums differ"
        if not self.arrivals.agrees(right.arrivals):
            return "its delays differ"
        exact = all(map(np.array_equal, self._arrays()[3:], right._arrays()[3:]))
        return None if exact and self.epoch == right.epoch else "its times differ"

    def _arrays(self) -> list[Floats]:
        sums, events = (
            [self.cells, self.state, self.arrivals.table],
            [self.first_event, self.last_event],
        )
        by_bucket = [self.first_ids, self.earliest, self.latest]
        return [*sums, *by_bucket, *events, self.arrivals.bins, self.loads, self.raised]

    def _arrived(self, of: Scores, gain: Floats, converted: Bools | None, sign: float = 1) -> None:
        if len(gain):
            run = of.run + 0 * of.arm
            np.minimum.at(self.first_event, run, of.at)
            np.maximum.at(self.last_event, run, of.at)
            self.arrivals.add(of.arm, run, of.at - of.time, gain, converted, sign)

    def _add_to_cells(self, scores: Scores, sign: float) -> None:
        bucket, arm, time, later, value, _, run = scores
        added = np.zeros((len(self.cells), len(value)))
        added[REPORTED_TIMES], added[REPORTED] = time - self.epoch, 1.0
        added[TOTAL] = value - self.origin
        added[SQUARES] = added[TOTAL] ** 2
        if self.fade:
            left = self.fade(later, self.latest[bucket] - time)
            added[FADED + 1 :] = added[REPORTED:FADED] * left
        add_to_planes(self.cells, (bucket, arm, run), sign * added)

    def _move_origin(self, origin: float) -> None:
        shift, self.origin = self.origin - origin, origin
        count, total, squares = (self.cells[plane::4] for plane in (REPORTED, TOTAL, SQUARES))
        squares += shift * (2 * total + shift * count)
        total += shift * count

    def _recut(self, ids: Floats, times: Floats) -> None:
        """Merge old buckets, and add empty ones, as the count after these decisions requires."""
        starts = buckets.starts(self.count + len(ids))
        old = int(starts.searchsorted(max(self.count, 1)))
        firsts = self.starts.searchsorted(starts[:old])
        latest = np.maximum.reduceat(self.latest, firsts)
        group = starts[1:old].searchsorted(self.starts, "right")
        if self.fade:
            so_far = self.cells[DECISIONS].cumsum(axis=0)
            later = so_far[np.append(firsts[1:], len(group))[group] - 1] - so_far
            seconds = (latest[group] - self.latest)[:, None, None]
            self.cells[FADED:] *= self.fade(later, seconds)
        cells = np.zeros((len(self.cells), len(starts), *self.cells.shape[2:]))
        cells[:, :old] = self.cells[:, firsts]
        for merged in np.flatnonzero(group[1:] == group[:-1]) + 1:
            cells[:, group[merged]] += self.cells[:, merged]
        opening = starts[old:] - self.count
        self.starts, self.cells = starts, cells
        self.first_ids = np.concatenate([self.first_ids[firsts], ids[opening]])
        self.earliest = np.concatenate([np.minimum.reduceat(self.earliest, firsts), times[opening]])
        self.latest = np.concatenate([latest, times[opening]])


def later_in_group(groups: Ints) -> Floats:
    """How many later items are in each item's group.

    >>> later_in_group(np.array([5, 3, 5, 5])).tolist()
    [2.0, 0.0, 1.0, 0.0]
    """
    order = groups.argsort(kind="stable")
    later = np.empty(len(groups))
    later[order] = np.bincount(groups).cumsum()[groups[order]] - np.arange(1, len(groups) + 1)
    return later
