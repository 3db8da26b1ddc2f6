"""Sums over runs at each step, in memory that does not grow with the number of runs."""

import math

import numpy as np

from liveband.evidence.arrays import Floats, Ints

_POINTS = 1_000


class Curves:
    """A draw adds its rates where it starts and takes them off where it ends."""

    def __init__(self, horizon: int, arms: int) -> None:
        self.stride = math.ceil(horizon / _POINTS)
        # Runs under way, reward, optimal choices and regret.
        self._changes = np.zeros((4, horizon + 1))
        # Each arm's traffic, at every `stride` steps.
        self._traffic = np.zeros((arms, math.ceil(horizon / self.stride) + 1))

    def add(self, step: Ints, size: Ints, sums: Floats, count: Floats) -> None:
        """`sums` (3, runs) has the reward, optimal choices and regret; `count` is (runs, arms)."""
        end = step + size
        if step.min() == step.max() and size.min() == size.max():
            # Runs that are in step make one entry.
            runs, sums, count = np.array([len(step)]), sums.sum(1)[:, None], count.sum(0)[None]
            step, end, size = step[:1], end[:1], size[:1]
        else:
            runs = np.ones(len(step))
        size = np.maximum(size, 1)  # an empty draw has no sums
        _spread(self._changes, step, end, np.concatenate([runs[None], sums / size]))
        _spread(self._traffic, -(-step // self.stride), -(-end // self.stride), count.T / size)

    def merge(self, other: "Curves") -> None:
        self._changes += other._changes
        self._traffic += other._traffic

    def finish(self, runs: int) -> tuple[Floats, Floats, Floats, Floats]:
        """Reward, optimal share and traffic among the runs under way; regret so far among all.

        It works in place, since a long horizon makes these the largest arrays of a job.
        """
        active, reward, optimal, regret = (row.cumsum(out=row)[:-1] for row in self._changes)
        active[active == 0] = np.nan
        reward /= active
        np.divide(optimal, active, out=optimal).clip(0.0, 1.0, out=optimal)
        regret.clip(0.0, None, out=regret).cumsum(out=regret)
        regret /= runs
        traffic = self._traffic[:, :-1].cumsum(axis=1) / active[:: self.stride]
        return reward, optimal, traffic.T.clip(0.0, 1.0), regret


def _spread(changes: Floats, start: Ints, end: Ints, rates: Floats) -> None:
    if len(start) == 1:
        changes[:, start[0]] += rates[:, 0]
        changes[:, end[0]] -= rates[:, 0]
        return
    rows = np.arange(len(changes))[:, None] * changes.shape[1]
    np.add.at(changes.reshape(-1), (rows + start).ravel(), rates.ravel())
    np.subtract.at(changes.reshape(-1), (rows + end).ravel(), rates.ravel())
