"""The true means of some runs, as their clocks advance."""

from typing import NamedTuple

import numpy as np

from liveband.evidence.arrays import Bools, Floats, Ints
from liveband.policies.scores import highest
from liveband.sim.world.definition import World

# One draw treats the means as level. It ends once they have moved this share of their range.
_DRIFT = 0.05
# A world that needs more ends than this has each decision drawn from its own step's mean.
_MOST_ENDS = 2_000
_DRAWS_IN_A_WALK = 200


class Span(NamedTuple):
    """Averages over the steps of one draw, each of shape (runs, arms)."""

    mean: Floats
    gap: Floats  # to the best arm of each step
    best: Floats  # the share of steps in which the arm is the best


def draw_ends(world: World) -> Ints | None:
    """The steps that no draw may cross, or None if the means jump about too much for that."""
    change = np.abs(np.diff(world.means, axis=1)).max(axis=(0, 2))
    travelled = change.cumsum() // max(_DRIFT * np.ptp(world.means), 1e-300)
    ends = np.flatnonzero(np.diff(travelled, prepend=0)) + 1
    return np.append(ends, world.horizon) if len(ends) <= _MOST_ENDS else None


class Truth:
    """The world's means plus `offset` (runs, arms). `sign` is −1 where lower is better."""

    def __init__(self, world: World, offset: Floats, sign: float, rng: np.random.Generator) -> None:
        table = world.means
        self._world, self._table, self._sign, self._rng = world, table, sign, rng
        self._offset = np.array(offset, order="F")  # a copy, which a walk changes
        self._rows = np.arange(len(offset)) % len(table)
        self._behind = np.zeros(len(offset))  # steps of the walk that the offset has yet to take
        self._wanders = bool(world.walk or world.spread)
        self._moves = table.shape[1] > 1
        self._changes, self._forgone = bool(self._moves or world.walk), np.zeros_like(self._offset)
        if self._moves:
            # The sums of each part of a Span up to each step, in one row for each run and step.
            running = np.zeros((len(table), table.shape[1] + 1, 3, world.arms))
            for index, part in enumerate(self._judge(table.reshape(-1, world.arms))):
                np.cumsum(part.reshape(table.shape), axis=1, out=running[:, 1:, index])
            self._running = running.reshape(-1, 3, world.arms)
        else:
            self._level = np.asfortranarray(table[self._rows, 0])
            self._span = self._judge(world.possible(self._level + self._offset))

    def longest(self) -> int:
        """The most steps that one draw may cover."""
        horizon = self._world.horizon
        return max(horizon // _DRAWS_IN_A_WALK, 1) if self._world.walk else horizon

    def advance(self, step: Ints, size: Ints) -> Span:
        """Move on through the next `size` steps of each run. For 0 it gives the latest step."""
        if not self._changes:
            return self._span
        span = self._next_span(step, size)
        self._forgone += span.gap * size[:, None]
        return span

    def regret_of_arms(self, step: Ints) -> Floats:
        """What always serving one arm would have lost so far, shape (runs, arms)."""
        return self._forgone if self._changes else self._span.gap * step[:, None]

    def _next_span(self, step: Ints, size: Ints) -> Span:
        if self._moves:
            end, steps = self._rows * (self._world.horizon + 1) + step + size, np.maximum(size, 1)
            sums = self._running.take(end, axis=0) - self._running.take(end - steps, axis=0)
            span = Span(*(sums.transpose(1, 2, 0).copy() / steps).swapaxes(1, 2))
            self._level = span.mean
            if not self._wanders:
                return span._replace(mean=self._world.possible(span.mean))
        # The walk is held at its value in the middle of the draw.
        deviation = self._world.walk * np.sqrt(self._behind + (size - 1) / 2)
        self._offset += (self._rng.standard_normal(self._offset.T.shape) * deviation).T
        self._behind = (size + 1) / 2
        means = self._world.possible(self._level + self._offset)
        self._offset = means - self._level
        return self._judge(means)

    def of_each(self, span: Span, first: int, arm: Ints) -> Floats:
        """The mean behind each decision (runs, size) of the latest draw, which began at `first`."""
        if self._moves and not self._wanders:
            return self._table[self._rows[:, None], first + np.arange(arm.shape[1]), arm]
        return np.take_along_axis(span.mean, arm, axis=1)

    def of_steps(self, steps: Ints) -> Span:
        """For a single run whose means do not wander: a row for each of these steps."""
        table = self._table[self._rows[0]]
        return self._judge(table[steps % len(table)])

    def keep(self, rows: Bools) -> None:
        self._rows, self._behind = self._rows[rows], self._behind[rows]
        self._offset, self._level = self._offset[rows], self._level[rows]
        self._forgone = self._forgone[rows]
        if not self._moves:
            self._span = Span(*(np.asfortranarray(part[rows]) for part in self._span))

    def _judge(self, means: Floats) -> Span:
        merit = self._sign * means
        return Span(means, merit.max(axis=1, keepdims=True) - merit, highest(merit).astype(float))
