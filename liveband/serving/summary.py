"""Sums over an experiment's ledger, by bucket and arm. Their size grows with its logarithm.

A reward is added to its decision's bucket, so the sums do not depend on the order of arrival.
"""

import copy

import numpy as np

from liveband.estimators import Estimator
from liveband.evidence import buckets, delay, undated
from liveband.evidence.arrays import Floats, Ints, Sums
from liveband.evidence.reporting import ENOUGH

# The planes of `Summary.cells`. The last four exist for estimators that fade.
DECISIONS, TIMES, REPORTED_TIMES, REPORTED, TOTAL, SQUARES, FADED_DECISIONS = range(7)
_FADED = slice(FADED_DECISIONS, None)


class Summary:
    def __init__(self, estimator: Estimator, arms: int, state_size: int) -> None:
        self.estimator = estimator
        self.count = self.rewarded = 0
        self.raised = 0  # reports of the default that a conversion replaced some time later
        self.epoch = 0.0  # the first decision's time, from which sums of times count
        self.origin = 0.0  # see `History.origin`
        self.last_event = -np.inf
        self.starts: Ints = np.zeros(1, np.int64)
        self.first_ids, self.earliest, self.latest = np.zeros((3, 1))
        self.cells: Floats = np.zeros((10 if estimator.fades else 6, 1, arms))
        self.last_ids: Floats = np.zeros(arms)  # each arm's newest decision
        self.delays: Floats = np.zeros((2, delay.BINS))
        self.state: Floats = np.zeros((state_size, arms))  # the policy's

    @property
    def arms(self) -> int:
        return len(self.last_ids)

    def widen(self, arms: int) -> None:
        if (extra := arms - self.arms) > 0:
            self.cells = np.pad(self.cells, ((0, 0), (0, 0), (0, extra)))
            self.state = np.pad(self.state, ((0, 0), (0, extra)))
            self.last_ids = np.pad(self.last_ids, (0, extra))

    def bucket_of(self, decision_ids: Floats) -> Ints:
        return self.first_ids[1:].searchsorted(decision_ids, "right")

    def add_decisions(self, ids: Floats, arms: Ints, times: Floats) -> None:
        if not self.count:
            self.epoch = self.earliest[0] = self.latest[0] = float(times[0])
        if (
            max(self.count - 1, 0) // buckets.SMALLEST
            < (self.count + len(ids) - 1) // buckets.SMALLEST
        ):
            self._recut(ids, times)
        self.count += len(ids)
        bucket = self.bucket_of(ids)
        cell = bucket * self.arms + arms
        planes = self.cells.reshape(len(self.cells), -1)
        before = (
            (self.cells[DECISIONS].copy(), self.latest.copy()) if self.estimator.fades else None
        )
        np.minimum.at(self.earliest, bucket, times)
        np.maximum.at(self.latest, bucket, times)
        np.maximum.at(self.last_ids, arms, ids)
        np.add.at(planes[DECISIONS], cell, 1.0)
        np.add.at(planes[TIMES], cell, times - self.epoch)
        if before:
            fade = self.estimator.fade
            elapsed = (self.latest - before[1])[:, None]
            self.cells[_FADED] *= fade(self.cells[DECISIONS] - before[0], elapsed)
            later = later_in_group(cell) if len(ids) > 1 else 0.0
            np.add.at(planes[FADED_DECISIONS], cell, fade(later, self.latest[bucket] - times))

    def add_rewards(
        self,
        bucket: Ints,
        arms: Ints,
        times: Floats,
        later: Floats | float,
        values: Floats,
        sign: float = 1.0,
    ) -> None:
        """Or take them out, with a `sign` of -1. `times` are their decisions', and `later` counts
        the decisions of the same arm that follow each in its bucket."""
        self.rewarded += int(sign) * len(values)
        added = np.empty((len(self.cells) - REPORTED_TIMES, len(values)))
        added[0], added[1], added[2] = times - self.epoch, 1.0, values - self.origin
        added[3] = added[2] * added[2]
        if self.estimator.fades:
            added[4] = 0.0
            added[5:] = added[1:4] * self.estimator.fade(later, self.latest[bucket] - times)
        size = self.cells[0].size
        cell = (
            bucket * self.arms
            + arms
            + np.arange(REPORTED_TIMES * size, self.cells.size, size)[:, None]
        )
        np.add.at(self.cells.reshape(-1), cell.ravel(), added.ravel() * sign)

    def add_delays(self, delays: Floats, is_default: Floats, sign: float = 1.0) -> None:
        slot = delay.bin_of(delays) + np.where(is_default, 0, delay.BINS)
        np.add.at(self.delays.reshape(-1), slot[undated.is_known(delays)], sign)

    def clear_rewards(self, bucket: int) -> None:
        self.rewarded -= round(self.cells[REPORTED, bucket].sum())
        self.cells[REPORTED_TIMES:FADED_DECISIONS, bucket] = 0
        self.cells[FADED_DECISIONS + 1 :, bucket] = 0

    def centre(self, values: Floats) -> None:
        """Before adding rewards: measure them from the first, for as long as all lie close to it.

        Squares of rewards such as 1e9 ± 1 would lose the ± 1.
        """
        if self.rewarded < 2 and not self.origin:
            first = [self.cells[TOTAL].sum()] * self.rewarded + values[:2].tolist()
            if len(first) > 1 and 0 < abs(first[1] - first[0]) < 1e-5 * abs(first[0]):
                self.origin = float(first[0])
                self.cells[TOTAL:FADED_DECISIONS] = self.cells[FADED_DECISIONS + 2 :] = 0
        if self.origin and np.abs(values - self.origin).max() > 0.01 * abs(self.origin):
            for start in range(REPORTED, len(self.cells), 4):
                count, total, squares = self.cells[start : start + 3]
                squares += self.origin * (2 * total + self.origin * count)
                total += self.origin * count
            self.origin = 0.0

    def tallies(self) -> delay.Tallies:
        """A copy, with a runs axis."""
        cells = self.cells[:, None].copy()
        tallies = delay.Tallies(
            decisions=cells[DECISIONS],
            reported=Sums(cells[REPORTED], cells[TOTAL], cells[SQUARES]),
            earliest=self.earliest[None].copy(),
            latest=self.latest[None].copy(),
            delays=self.delays[:, None].copy(),
            origin=self.origin,
            last_report=self.last_event,
        )
        if self.estimator.fades:
            tallies.faded_decisions, tallies.faded = cells[6], Sums(cells[7], cells[8], cells[9])
        # The textbook estimators promise to take each reported reward as it stands.
        if self.estimator.needs_buckets and self.raised >= ENOUGH:
            tallies.provisional = bool(2 * self.raised > self.delays[1].sum())
        if self.rewarded < self.count or tallies.provisional:
            cells[REPORTED_TIMES] = cells[TIMES] - cells[REPORTED_TIMES]
            counts = np.maximum([cells[DECISIONS], cells[DECISIONS] - cells[REPORTED]], 1)
            since = cells[TIMES:REPORTED] / counts - (self.earliest - self.epoch)[:, None]
            lateness = since / np.maximum(self.latest - self.earliest, 1e-9)[:, None]
            tallies.lateness, tallies.silent_lateness = np.minimum(np.maximum(lateness, 0), 1)
        return tallies

    def copy(self) -> "Summary":
        twin = copy.copy(self)
        vars(twin).update({k: v.copy() for k, v in vars(self).items() if isinstance(v, np.ndarray)})
        return twin

    def to_bytes(self) -> bytes:
        counts = [self.arms, self.count, self.rewarded, self.raised]
        head = [*counts, self.epoch, self.origin, self.last_event]
        return np.concatenate([head, *self._arrays()], axis=None, dtype="<f8").tobytes()

    @classmethod
    def from_bytes(cls, stored: bytes, estimator: Estimator, state_size: int) -> "Summary":
        """Raises ValueError if the length is wrong."""
        numbers = np.frombuffer(stored, "<f8")
        arms, count, rewarded, raised, epoch, origin, last_event = numbers[:7].tolist()
        if not (0 < arms < len(numbers) and all(0 <= n < 2**53 for n in (count, rewarded, raised))):
            raise ValueError("the stored summary's header is damaged")
        summary = cls(estimator, int(arms), state_size)
        summary.count, summary.rewarded, summary.raised = int(count), int(rewarded), int(raised)
        summary.epoch, summary.origin, summary.last_event = epoch, origin, last_event
        summary.starts = buckets.starts(summary.count)
        summary.first_ids, summary.earliest, summary.latest = np.zeros((3, len(summary.starts)))
        summary.cells = np.zeros((len(summary.cells), len(summary.starts), summary.arms))
        rest = numbers[7:]
        for array in summary._arrays():
            array[...], rest = rest[: array.size].reshape(array.shape), rest[array.size :]
        if len(rest):
            raise ValueError("the stored summary is too long")
        return summary

    def _arrays(self) -> list[Floats]:
        by_bucket = [self.first_ids, self.earliest, self.latest, self.cells]
        return [*by_bucket, self.last_ids, self.delays, self.state]

    def _recut(self, ids: Floats, times: Floats) -> None:
        """Merge old buckets, and add empty ones, as the count after these decisions requires."""
        count, step = self.count + len(ids), buckets.SMALLEST
        opened = np.arange(max(self.count - 1, 0) // step * step + step, count, step)
        starts = np.concatenate([self.starts, opened])
        starts = starts[buckets.kept(starts, count)]
        old = int(starts.searchsorted(max(self.count, 1)))
        firsts = self.starts.searchsorted(starts[:old])
        latest = np.maximum.reduceat(self.latest, firsts)
        if self.estimator.fades:
            group = starts[1:old].searchsorted(self.starts, "right")
            so_far = self.cells[DECISIONS].cumsum(axis=0)
            later = np.maximum.reduceat(so_far, firsts)[group] - so_far
            self.cells[_FADED] *= self.estimator.fade(later, (latest[group] - self.latest)[:, None])
        cells = np.zeros((len(self.cells), len(starts), self.arms))
        cells[:, :old] = np.add.reduceat(self.cells, firsts, axis=1)
        opening = starts[old:] - self.count
        self.starts, self.cells = starts, cells
        self.first_ids = np.concatenate([self.first_ids[firsts], ids[opening]])
        self.earliest = np.concatenate([np.minimum.reduceat(self.earliest, firsts), times[opening]])
        self.latest = np.concatenate([latest, times[opening]])


def span(first_ids: Floats, bucket: int, last_id: int) -> tuple[int, int]:
    """A bucket holds the ids above the first number, up to the second."""
    ends = [0, *(first_ids[1:] - 1).tolist(), last_id]
    return int(ends[bucket]), int(ends[bucket + 1])


def later_in_group(groups: Ints) -> Floats:
    """How many later items are in each item's group.

    >>> later_in_group(np.array([5, 3, 5, 5])).tolist()
    [2.0, 0.0, 1.0, 0.0]
    """
    order = groups.argsort(kind="stable")
    ordered = groups[order]
    later = np.empty(len(groups))
    later[order] = ordered.searchsorted(ordered, "right") - np.arange(1, len(groups) + 1)
    return later
