"""What a simulation returns."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from liveband.display.blocks import Block, Described, Heading, Table
from liveband.sim.runs import Figure, Runs

_WIDEST_TRAFFIC_TABLE = 8
_TABLES = {
    "Performance": {
        "regret": "Regret",
        "mean_reward": "Mean reward",
        "optimal_share": "Optimal %",
        "certainty": "Sure of best %",
    },
    "Gain": {
        "gain_vs_control": "Over the control",
        "gain_vs_equal": "Over an equal split",
        "gain_vs_best": "Over the best arm",
    },
    "Verdicts": {
        "decisions": "Decisions",
        "verdict": "Verdict %",
        "right_winner": "Right winner %",
        "wrong_winner": "Wrong winner %",
    },
    "Guardrails": {
        "harmful_decisions": "Decisions on harmful arms",
        "harmful_paused": "Harmful paused %",
        "harmless_paused": "Harmless paused %",
        "harmful_winner": "Harmful winner %",
    },
}


class Simulation(Runs, Described):
    """The runs of one design, to show or to plot."""

    def as_comparison(self) -> "Comparison":
        return Comparison(self.name, (self,))

    def plot(self, path: str | os.PathLike[str]) -> None:
        """Write a PNG or SVG of the reward, optimal share, regret and allocation over time."""
        self.as_comparison().plot(path)

    def __repr__(self) -> str:
        return f"<Simulation of {self.name}: regret {Figure.of(self.regret).text()}>"

    def blocks(self) -> list[Block]:
        return self.as_comparison().blocks()


@dataclass(frozen=True, eq=False)
class Comparison(Described):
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
            sentences.append("Thompson starves the runner-up: to reach a verdict, use balanced.")
        return sentences

    def tables(self) -> list[Table]:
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
                tables.append(Table(["Design", *(columns[key] for key in scales)], rows, title))
        arms = self.results[0].settings.arms
        if len(arms) <= _WIDEST_TRAFFIC_TABLE:
            rows = [[r.name, *(share.text(100) for share in r.traffic())] for r in self]
            tables.append(Table(["Design", *map(str, arms)], rows, "Share of decisions, %"))
            for metric in self.results[0].metrics:
                rows = [
                    [r.name, *(x.text(100) if x else "-" for x in r.lifts(metric)[1:])]
                    for r in self
                ]
                tables.append(Table(["Design", *map(str, arms[1:])], rows, f"Lift in {metric}, %"))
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

        plots.save(self.name, self.results, self.swept, path, book=self.book)

    def blocks(self) -> list[Block]:
        return [Heading(self.name), *self.findings, *self.tables()]
