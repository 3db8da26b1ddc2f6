"""The truth that a simulated experiment tries to find."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from liveband.errors import InvalidInput
from liveband.evidence.arrays import Floats
from liveband.evidence.contexts import Columns
from liveband.inputs import checks, durations, limits
from liveband.sim import size_limits
from liveband.sim.size_limits import check_size
from liveband.sim.world import motion, quantities, visitors
from liveband.sim.world.motion import Table
from liveband.sim.world.quantities import PerArm

_SHAPES = ("switch", "season", "fade", "trend")
_OF_METRICS = ("means", "noise", "order", "tail", *_SHAPES, "delay", "delay_spread", "dropout")


class World:
    """Each arm's true mean, the spread of its rewards, and when they are reported.

    `means` has the shape (arms,), (horizon, arms), (runs, 1, arms) or (runs, horizon, arms).
    Rewards are Bernoulli; or normal with the deviation `noise`; or revenue, which is 0 or else
    a log-normal order with the mean `order` and the log-scale deviation `tail`.

    Lengths are in decisions or, given `arrivals` such as "300/h", durations.

    - `switch={"at", "means"}`, or a list of them: the means jump.
    - `season={"amplitude", "period"}`: a cosine is added to each arm.
    - `fade={"extra", "half_life"}`: arms start higher, and the extra wears off.
    - `trend={"growth"}` or `{"amplitude", "period"}`: one factor multiplies all arms.
    - `spread`: each run adds its own N(0, spread²) to each arm. `walk`: so does each step.
    - `delay`: the median of a log-normal wait for the reward, with the log-scale `delay_spread`.
    - `dropout`: the share never reported. `reports="conversions"`: nor is any reward of 0.
    - `metrics={name: {"means", "noise", ...}}`: the truth of other metrics, in the same terms.
    - `contexts={key: column}`: each step is a visitor, with these values and that row of means.
      With `shares`, each row is a kind of visitor, and kinds arrive at random in those proportions.

    >>> World([0.25, 0.75], horizon="2d", arrivals="10/h").horizon
    480
    """

    def __init__(
        self,
        means: ArrayLike,
        horizon: int | durations.Duration | None = None,
        noise: PerArm | None = None,
        *,
        order: PerArm | None = None,
        tail: float = 1.0,
        switch: Table | Sequence[Table] | None = None,
        season: Table | None = None,
        fade: Table | None = None,
        trend: Table | None = None,
        spread: float = 0.0,
        walk: float = 0.0,
        arrivals: str | None = None,
        delay: durations.Duration | Sequence[durations.Duration] | None = None,
        delay_spread: float = 1.0,
        dropout: PerArm = 0.0,
        reports: str = "all",
        metrics: Mapping[str, Mapping[str, Any]] | None = None,
        contexts: Mapping[str, ArrayLike] | None = None,
        shares: ArrayLike | None = None,
    ) -> None:
        given = quantities.array("means", means)
        if given.ndim not in (1, 2, 3):
            raise InvalidInput(
                "means must have the shape (arms,), (horizon, arms) or (runs, 1, arms), "
                f"got {given.shape}"
            )
        table = given.reshape((1,) * (3 - given.ndim) + given.shape)
        self.arms = arms = checks.whole("The number of arms", table.shape[2], 1, limits.ARMS)
        self.runs = len(table) if len(table) > 1 or given.ndim == 3 else None
        per_second = None if arrivals is None else quantities.rate("arrivals", arrivals)
        self.paced, self.per_second = per_second is not None, per_second or 1.0
        rows = table.shape[1] if given.ndim == 2 or table.shape[1] > 1 else None
        self.contexts = {} if contexts is None else visitors.columns(contexts)
        if self.contexts:
            rows = _visitors(self.contexts, rows, wanders=bool(spread or walk))
        self.horizon = _horizon(horizon, rows if shares is None else None, per_second)
        if shares is not None:
            table = self._queue(table, shares, rows)

        if noise is not None and order is not None:
            raise InvalidInput("Give noise for normal rewards or order for revenue, not both")
        self.noise = None if noise is None else quantities.per_arm("noise", noise, arms, 0)
        self.order = None if order is None else quantities.per_arm("order", order, arms, 1e-100)
        self.tail = checks.number("tail", tail, 0, 5)
        self.spread = checks.number("spread", spread, 0, limits.REWARD)
        self.walk = checks.number("walk", walk, 0, limits.REWARD)

        self.delay = None if delay is None else _delays(delay, arms, per_second)
        self.delay_spread = checks.number("delay_spread", delay_spread, 0, 5)
        self.dropout = quantities.per_arm("dropout", dropout, arms, 0, 1)
        self.reports = checks.one_of("reports", reports, ("all", "conversions"))

        shapes: dict[str, Any] = {"switch": switch, "season": season, "fade": fade, "trend": trend}
        moves = any(shape is not None for shape in shapes.values())
        cells = len(table) * arms * (self.horizon if moves else table.shape[1])
        check_size("The number of means", cells, size_limits.CELLS, "Shorten the horizon.")
        # Shape (1 or runs, 1 or horizon, arms).
        self.means = motion.move(table, self.horizon, per_second, **shapes) if moves else table + 0
        if self.noise is None:
            self._check_range()
        self.means.flags.writeable = False
        described = checks.table("metrics", {} if metrics is None else metrics)
        self.metrics = {name: self._metric(name, own, arrivals) for name, own in described.items()}

    @property
    def binary(self) -> bool:
        return self.noise is None and self.order is None

    @property
    def silent(self) -> bool:
        """Whether some decisions go without a report, for a while or for good."""
        return self.delay is not None or bool(self.dropout.any()) or self.reports != "all"

    def possible(self, means: Floats) -> Floats:
        """Stop means that wander at the ends of their range."""
        if self.noise is not None:
            return means
        return np.clip(means, 0.0, 1.0 if self.order is None else self.order)

    def of_runs(self, rows: slice) -> "World":
        """The same world with the means of some runs only."""
        part = copy.copy(self)
        part.means = self.means[rows]
        part.runs = len(part.means)
        return part

    def __repr__(self) -> str:
        kind = "binary" if self.binary else "normal" if self.order is None else "revenue"
        return f"<World: {self.arms} arms, {self.horizon:,} decisions, {kind} rewards>"

    def _queue(self, table: Floats, shares: ArrayLike, kinds: int | None) -> Floats:
        """Turn a row for each kind of visitor into one for each visitor."""
        if not self.contexts or kinds is None:
            raise InvalidInput("shares says how common each row of contexts is; give contexts too")
        cells = len(table) * self.horizon * max(self.arms, len(self.contexts))
        check_size("The number of means", cells, size_limits.CELLS, "Shorten the horizon.")
        queue = visitors.queue(shares, kinds, self.horizon)
        self.contexts = {key: column[queue] for key, column in self.contexts.items()}
        return table if table.shape[1] == 1 else table[:, queue]

    def _metric(self, name: str, table: object, arrivals: str | None) -> "World":
        given = checks.table(f"The world's metric {name!r}", table, _OF_METRICS)
        try:
            if "means" not in given:
                raise InvalidInput("give means: its true mean in each arm")
            own = World(horizon=self.horizon, arrivals=arrivals, **given)
            if own.arms != self.arms or own.runs:
                raise InvalidInput(f"give one mean for each of the {self.arms} arms")
        except InvalidInput as error:
            raise InvalidInput(f"In the world's metric {name!r}: {error}") from error
        return own

    def _check_range(self) -> None:
        for extremes in (self.means.min(axis=(0, 1)), self.means.max(axis=(0, 1))):
            # A season that just touches 0 may pass it by rounding.
            outside = np.abs(self.possible(extremes) - extremes) > 1e-12
            if outside.any():
                rule = "a rate must be from 0 to 1. For numeric rewards, give noise or order"
                if self.order is not None:
                    rule = "revenue per decision must be from 0 to the mean order"
                raise InvalidInput(f"The means reach {extremes[outside][0]:g}, but {rule}")
        self.means = self.possible(self.means)


def _visitors(contexts: Columns, rows: int | None, *, wanders: bool) -> int:
    count = len(next(iter(contexts.values())))
    if rows not in (None, count):
        raise InvalidInput(
            f"means has {rows:,} rows but contexts has {count:,}; give each visitor one of both"
        )
    if wanders:
        raise InvalidInput("With contexts, leave out spread and walk, and put any drift in means")
    return count


def _horizon(given: object, rows: int | None, per_second: float | None) -> int:
    if given is None and rows is None:
        raise InvalidInput("The world needs a horizon: the number of decisions in each run")
    if given is not None and not isinstance(given, int):
        length = quantities.steps("horizon", given, per_second)
        given = given if isinstance(given, float) and length % 1 else round(length)
    horizon = checks.whole("horizon", rows if given is None else given, 1, size_limits.HORIZON)
    if rows not in (None, horizon):
        raise InvalidInput(
            f"The world has {rows:,} rows, one for each step, but the horizon is {horizon:,}; "
            "leave the horizon out, or make them agree"
        )
    return horizon


def _delays(given: object, arms: int, per_second: float | None) -> Floats:
    if per_second is None:
        raise InvalidInput('A delay needs the pace of decisions, such as arrivals = "300/h"')
    listed = given if isinstance(given, list | tuple) else [given] * arms
    seconds = [durations.seconds("delay", delay, allow_zero=True) for delay in listed]
    return quantities.per_arm("delay", seconds, arms)
