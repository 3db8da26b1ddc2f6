"""The figures of a simulated design."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar, get_args

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

from liveband.config.settings import Settings
from liveband.evidence.arrays import Bools, Floats, Ints
from liveband.inputs import checks
from liveband.results import Baseline, Gain
from liveband.sim.world.outline import Outline


class Figure(NamedTuple):
    """A mean over runs, with its Monte Carlo standard error (NaN for a single run)."""

    value: float
    error: float

    @classmethod
    def of(cls, values: NDArray[Any]) -> "Figure":
        error = values.std(ddof=1) / math.sqrt(len(values)) if len(values) > 1 else math.nan
        return cls(float(values.mean()), float(error))

    def text(self, scale: float = 1.0) -> str:
        """Rounded to two digits of the error.

        >>> Figure(0.79612, 0.0071).text(100)
        '79.61 ± 0.71'
        """
        value, error = self.value * scale, self.error * scale
        if not error > 1e-12 * abs(value):
            return f"{value:,.6g} ± {'?' if math.isnan(error) else 0}"
        places = 1 - math.floor(math.log10(error))
        if not -9 <= places <= 9:
            return f"{value:.4g} ± {error:.2g}"
        return f"{value:,.{max(places, 0)}f} ± {error:,.{max(places, 0)}f}"

    def to_dict(self) -> dict[str, float | None]:
        return {"value": self.value, "error": None if math.isnan(self.error) else self.error}


@dataclass(frozen=True, eq=False, repr=False)
class Ends:
    """How each run ended."""

    regret: Floats  # the expected reward lost to the best arm of each moment
    regret_of_arms: Floats  # (runs, arms), the same if one arm had always been served
    reward: Floats  # the total earned
    optimal: Floats  # the share of decisions that went to the best arm of the moment
    pulls: Ints  # (runs, arms)
    certainty: Floats  # the final posterior chance that the truly best arm is best
    decided: Bools  # whether a verdict said to ship or stop, which takes stop="verdict"
    winner: Ints  # an arm's index, or -1
    right: Bools  # whether the winner was the one best arm at that time, of the harmless
    action: NDArray[np.str_]  # that of its last verdict; "wait" without stop="verdict"
    lift: Floats  # (runs, arms), over the control in that verdict; NaN without one
    best: Ints  # the arm that `Experiment.best` would pick at the end
    stopped_at: Ints  # its number of decisions
    paused: Bools  # (runs, arms), by a guardrail
    harmful: Bools  # (runs, arms), whether an arm was truly beyond a guardrail at the end
    metric_lift: Floats  # (runs, metrics, arms), as measured at the end, for `Runs.metrics`


@dataclass(frozen=True, eq=False, repr=False)
class Runs(Ends):
    """Many runs of one design."""

    name: str
    settings: Settings
    world: Outline
    seed: int
    batch: int
    stop: str | None
    metrics: tuple[str, ...]  # those that the world describes
    # For each step, over the runs still under way (NaN once none is):
    mean_reward: Floats
    optimal_share: Floats
    mean_regret: Floats  # so far, over all runs
    allocation: Floats  # (points, arms), the share of traffic at `allocation_steps`
    allocation_steps: Ints

    @property
    def runs(self) -> int:
        return len(self.regret)

    @property
    def horizon(self) -> int:
        return len(self.mean_reward)

    def gains(self, vs: Baseline = "control") -> Floats:
        """Each run's expected reward beyond the baseline's, from the world's true means."""
        arms = self.regret_of_arms
        lost = {"control": arms[:, 0], "equal": arms.mean(axis=1), "best": arms.min(axis=1)}
        gains: Floats = lost[checks.one_of("vs", vs, lost)] - self.regret
        return gains

    def gain(self, vs: Baseline = "control") -> Gain:
        """As `Experiment.gain`, for the average run. The interval is its Monte Carlo error."""
        (total, error), decisions = Figure.of(self.gains(vs)), float(self.stopped_at.mean())
        reach = float(stdtrit(self.runs - 1, 0.975)) * error
        return Gain(
            name=self.name,
            vs=vs,
            arm=self.settings.arms[0] if vs == "control" else None,
            total=total,
            per_decision=total / decisions,
            interval=(total - reach, total + reach) if self.runs > 1 else None,
            decisions=round(decisions),
            reason=None if self.runs > 1 else "One run gives no interval.",
            reward_kind=self.settings.rewards,
            goal=self.settings.goal,
        )

    def summary(self) -> dict[str, Figure]:
        by_run: dict[str, Any] = {
            "regret": self.regret,
            "mean_reward": self.reward / self.stopped_at,
            "optimal_share": self.optimal,
        }
        by_run |= {f"gain_vs_{vs}": self.gains(vs) for vs in get_args(Baseline)}
        if self.stop:
            by_run["decisions"], by_run["verdict"] = self.stopped_at, self.decided
            by_run["right_winner"] = self.right
            by_run["wrong_winner"] = (self.winner >= 0) & ~self.right
        else:
            by_run["certainty"] = self.certainty
        if self.settings.guardrails:
            by_run["harmful_decisions"] = (self.pulls * self.harmful).sum(axis=1)
            by_run["harmful_paused"] = (self.paused >= self.harmful).all(axis=1) & self.harmful.any(
                axis=1
            )
            by_run["harmless_paused"] = (self.paused & ~self.harmful).any(axis=1)
            if self.stop:
                shipped = self.winner[:, None] == np.arange(self.pulls.shape[1])
                by_run["harmful_winner"] = (shipped & self.harmful).any(axis=1)
        return {key: Figure.of(values) for key, values in by_run.items()}

    def lifts(self, metric: str) -> list[Figure | None]:
        """Each arm's measured lift in a metric, over the runs that could measure it."""
        own = self.metric_lift[:, self.metrics.index(checks.one_of("metric", metric, self.metrics))]
        known = (lifts[~np.isnan(lifts)] for lifts in own.T)
        return [Figure.of(lifts) if len(lifts) else None for lifts in known]

    def traffic(self) -> list[Figure]:
        """Each arm's share of a run's decisions."""
        return [Figure.of(pulls / self.stopped_at) for pulls in self.pulls.T]

    def to_dict(self) -> dict[str, Any]:
        """Plain JSON values. The curves are sampled at up to 1,000 steps."""
        steps = self.allocation_steps
        curves = {
            "mean_reward": self.mean_reward[steps],
            "optimal_share": self.optimal_share[steps],
            "mean_regret": self.mean_regret[steps],
            "allocation": self.allocation,
        }
        going = steps < self.stopped_at.max()
        return {
            "name": self.name,
            **self.settings.to_dict(),
            **{key: getattr(self, key) for key in ("runs", "horizon", "seed", "batch", "stop")},
            **{key: figure.to_dict() for key, figure in self.summary().items()},
            "traffic": [figure.to_dict() for figure in self.traffic()],
            "lifts": {
                name: [each and each.to_dict() for each in self.lifts(name)]
                for name in self.metrics
            },
            "curves": {"step": (steps[going] + 1).tolist()}
            | {key: values[going].tolist() for key, values in curves.items()},
        }


R = TypeVar("R", bound=Runs)


def leaders(results: Sequence[R], count: int) -> list[R]:
    """Those with the least regret, in their own order."""
    best = sorted(results, key=lambda result: result.regret.mean())[:count]
    return [result for result in results if result in best]


def averaged(curve: Floats, points: int) -> tuple[Floats, Floats]:
    """The middle step and the mean of each of so many stretches."""
    starts = np.unique(np.linspace(0, len(curve), points, endpoint=False).astype(int))
    sizes = np.diff(starts, append=len(curve))
    return starts + (sizes + 1) / 2, np.add.reduceat(curve, starts) / sizes
