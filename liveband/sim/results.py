"""What a simulation returns."""

import importlib
import math
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from numpy.typing import NDArray

from liveband.config.settings import Settings
from liveband.evidence.arrays import Bools, Floats, Ints

_WIDEST_TRAFFIC_TABLE = 8
_TABLES = {
    "Performance": {
        "regret": "Regret",
        "mean_reward": "Mean reward",
        "optimal_share": "Optimal %",
        "certainty": "Sure of best %",
    },
    "Verdicts": {
        "decisions": "Decisions",
        "verdict": "Verdict %",
        "right_winner": "Right winner %",
        "wrong_winner": "Wrong winner %",
    },
}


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
class Simulation:
    """Many runs of one design."""

    name: str
    settings: Settings
    seed: int
    batch: int
    stop: str | None
    # For each run:
    regret: Floats  # the expected reward lost to the best arm of each moment
    reward: Floats  # the total earned
    optimal: Floats  # the share of decisions that went to the best arm of the moment
    pulls: Ints  # (runs, arms)
    certainty: Floats  # the final posterior chance that the truly best arm is best
    decided: Bools  # whether it reached a verdict, which takes stop="verdict"
    winner: Ints  # an arm's index, or -1
    right: Bools  # whether the winner was the one best arm at that time
    stopped_at: Ints  # its number of decisions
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

    def summary(self) -> dict[str, Figure]:
        by_run: dict[str, NDArray[Any]] = {
            "regret": self.regret,
            "mean_reward": self.reward / self.stopped_at,
            "optimal_share": self.optimal,
        }
        if self.stop:
            by_run["decisions"], by_run["verdict"] = self.stopped_at, self.decided
            by_run["right_winner"] = self.right
            by_run["wrong_winner"] = (self.winner >= 0) & ~self.right
        else:
            by_run["certainty"] = self.certainty
        return {key: Figure.of(values) for key, values in by_run.items()}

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
            "curves": {"step": (steps[going] + 1).tolist()}
            | {key: values[going].tolist() for key, values in curves.items()},
        }

    def as_comparison(self) -> "Comparison":
        return Comparison(self.name, (self,))

    def plot(self, path: str | os.PathLike[str]) -> None:
        """Write a PNG or SVG of the reward, optimal share, regret and allocation over time."""
        self.as_comparison().plot(path)

    def __repr__(self) -> str:
        return f"<Simulation of {self.name}: regret {Figure.of(self.regret).text()}>"

    def _repr_html_(self) -> str:
        return self.as_comparison()._repr_html_()


@dataclass(frozen=True, eq=False)
class Comparison:
    """Several designs, which can be indexed by place or by name."""

    name: str
    results: tuple[Simulation, ...]
    # For a sweep: the values of each parameter, one for each result.
    swept: dict[str, list[Any]] = field(default_factory=dict)
    book: bool = False  # whether these are the testbed's experiments, to plot as the book does

    def __len__(self) -> int:
        return len(self.results)

    def __iter__(self) -> Iterator[Simulation]:
        return iter(self.results)

    def __getitem__(self, key: int | str) -> Simulation:
        if isinstance(key, str):
            return {result.name: result for result in self.results}[key]
        return self.results[key]

    @property
    def best(self) -> Simulation:
        """The design with the lowest mean regret."""
        return min(self.results, key=lambda result: result.regret.mean())

    @property
    def findings(self) -> list[str]:
        """Sentences to read beside the tables."""
        first, best = self.results[0], self.best
        sentences = [
            f"{first.runs:,} runs of {'up to ' if first.stop else ''}{first.horizon:,} decisions, "
            f"seed {first.seed}. A figure after ± is one Monte Carlo standard error."
        ]
        if len(self) > 1 and first.runs > 1:
            sentences.append(f"Lowest regret: {best.name}.")
            gaps = {r.name: Figure.of(r.regret - best.regret) for r in self if r is not best}
            if close := [name for name, gap in gaps.items() if gap.value <= 2 * gap.error]:
                sentences.append(f"Too close to tell from it: {'; '.join(close)}.")
        if any(
            r.stop and r.settings.policy.name == "thompson" and r.decided.mean() < 0.5 for r in self
        ):
            sentences.append("Thompson starves the runner-up: to reach a verdict, use top-two.")
        return sentences

    def tables(self) -> list[tuple[str, list[str], list[list[str]]]]:
        """The title, header and rows of each table, as text."""
        summaries, tables = [result.summary() for result in self], []
        for title, columns in _TABLES.items():
            scales = {
                key: 100 if "%" in columns[key] else 1 for key in columns if key in summaries[0]
            }
            rows = [
                [result.name, *(summary[key].text(scale) for key, scale in scales.items())]
                for result, summary in zip(self, summaries, strict=True)
            ]
            if scales:
                tables.append((title, ["Design", *(columns[key] for key in scales)], rows))
        arms = self.results[0].settings.arms
        if len(arms) <= _WIDEST_TRAFFIC_TABLE:
            rows = [[r.name, *(share.text(100) for share in r.traffic())] for r in self]
            tables.append(("Share of decisions, %", ["Design", *map(str, arms)], rows))
        return tables

    def to_dict(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "best": self.best.name,
            "sweep": self.swept,
            "results": [result.to_dict() for result in self],
        }

    def plot(self, path: str | os.PathLike[str]) -> None:
        """Write a PNG or SVG, by the file's extension."""
        from liveband.sim import plots

        plots.save(self, path)

    def _repr_html_(self) -> str:
        return str(importlib.import_module("liveband.report").table_for(self))
