"""Sums over runs at each step, in memory that does not grow with the number of runs."""

import math

import numpy as np

from liveband.evidence import Floats, Ints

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
        rates = np.vstack([size, sums]) / size
        _spread(self._changes, step, step + size, rates)
        first, last = (-(-edge // self.stride) for edge in (step, step + size))
        _spread(self._traffic, first, last, count.T / size)

    def merge(self, other: "Curves") -> None:
        self._changes += other._changes
        self._traffic += other._traffic

    def averages(self, runs: int) -> tuple[Floats, Floats, Floats, Floats]:
        """Reward, optimal share and traffic among the runs under way; regret so far among all."""
        active, reward, optimal, regret = self._changes[:, :-1].cumsum(axis=1)
        active = np.where(active > 0, active, np.nan)
        traffic = self._traffic[:, :-1].cumsum(axis=1) / active[:: self.stride]
        return (
            reward / active,
            np.clip(optimal / active, 0.0, 1.0),
            np.clip(traffic.T, 0.0, 1.0),
            np.maximum(regret, 0.0).cumsum() / runs,
        )


def _spread(changes: Floats, start: Ints, end: Ints, rates: Floats) -> None:
    if (start == start[0]).all() and (end == end[0]).all():
        total = rates.sum(axis=1)
        changes[:, start[0]] += total
        changes[:, end[0]] -= total
        return
    rows = np.arange(len(changes))[:, None] * changes.shape[1]
    np.add.at(changes.reshape(-1), (rows + start).ravel(), rates.ravel())
    np.subtract.at(changes.reshape(-1), (rows + end).ravel(), rates.ravel())
