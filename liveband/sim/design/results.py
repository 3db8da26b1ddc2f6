"""What `design` returns: how a plan performs in each scenario, beside an equal split."""

import dataclasses
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from liveband.display.blocks import Advice, Block, Described, Heading, Table
from liveband.evidence.arrays import Arm, Floats, Ints
from liveband.inference.trial.rules import Status
from liveband.sim.runs import Figure

PLANNED, FIXED = "planned", "fixed equal"
NULL, TREND, WORLD = "null", "null with a trend", "alternative"
# How many Monte Carlo standard errors make a difference worth a warning.
CLEARLY = 2.5


@dataclass(frozen=True, slots=True)
class Spread:
    mean: float
    deviation: float
    p10: float
    p25: float
    median: float
    p75: float
    p90: float

    @classmethod
    def of(cls, values: Floats | Ints) -> "Spread":
        quantiles = np.quantile(values, [0.1, 0.25, 0.5, 0.75, 0.9]).tolist()
        return cls(float(values.mean()), float(values.std()), *quantiles)


@dataclass(frozen=True, slots=True)
class Bias:
    """Of a plain mean, or of the analysis's difference from the control. None without outcomes."""

    arm: Arm
    minus: Arm | None
    value: float | None
    error: float | None  # the Monte Carlo standard error

    @classmethod
    def of(cls, arm: Arm, minus: Arm | None, errors: Floats) -> "Bias":
        known = errors[~np.isnan(errors)]
        return cls(arm, minus, *Figure.of(known)) if len(known) > 1 else cls(arm, minus, None, None)


@dataclass(frozen=True, slots=True, kw_only=True)
class Performance:
    """One design in one scenario. Rates are shares of the runs."""

    design: str  # PLANNED or FIXED
    scenario: str
    means: tuple[float, ...]  # true, averaged over time
    runs: int
    winner: float  # any winner was declared: under a null, the type I error
    power: float | None  # the right one was; None where the arms are equal
    equivalent: float
    futile: float = 0.0
    inconclusive: float
    wins: tuple[float, ...]  # by arm
    sample_size: Spread  # everyone who was randomised
    days: Spread | None  # to the verdict, or to the end without one
    share_on_best: float | None
    given_up: float  # the expected outcome lost against giving everyone the best arm
    stopped_by: tuple[tuple[int, float], ...]  # sizes, and the share of runs concluded by each
    # For trials only:
    failures: float | None = None  # expected bad outcomes, if they are binary
    mean_outcome: float | None = None
    selected: tuple[float, ...] | None = None  # the winner, or else the likeliest best
    waited: float = 0.0  # outcomes were missing unevenly at some look
    bias: tuple[Bias, ...] = ()

    @classmethod
    def of(cls, means: Floats, status: Ints, winner: Ints, sizes: Ints, **rest: Any) -> Self:
        """From the true means (steps, arms), and each run's Status, winner or -1, and size."""
        runs, ends = len(sizes), np.sort(sizes[status != Status.INCONCLUSIVE])
        points = np.unique([*ends[:: max(len(ends) // 100, 1)], *ends[-1:], sizes.max()])
        concluded = ends.searchsorted(points, side="right") / runs
        rest |= {end.name.lower(): float(np.mean(status == end)) for end in Status if end}
        return cls(
            means=tuple(means.mean(axis=0).tolist()),
            runs=runs,
            wins=tuple((np.bincount(winner[winner >= 0], None, means.shape[1]) / runs).tolist()),
            sample_size=Spread.of(sizes),
            stopped_by=tuple(zip(points.tolist(), concluded.tolist(), strict=True)),
            **rest,
        )

    def error_of(self, rate: float) -> float:
        """The Monte Carlo standard error of one of the rates."""
        return math.sqrt(rate * (1 - rate) / self.runs)


@dataclass(frozen=True, kw_only=True)
class Design(Described):
    name: str
    arms: tuple[Arm, ...]
    binary: bool
    settings: dict[str, Any]  # of the experiment, as declared
    seed: int
    alpha: float
    warnings: tuple[str, ...] = ()
    findings: tuple[str, ...] = ()
    performance: tuple[Performance, ...]
    trial: dict[str, Any] | None = None  # the protocol that was simulated
    changes: str = ""  # the lines of [trial] that calibration or the search for a size changed

    def under(self, scenario: str, design: str = PLANNED) -> Performance:
        return {(row.scenario, row.design): row for row in self.performance}[scenario, design]

    @property
    def type_i_error(self) -> float:
        return self.under(NULL).winner

    @property
    def power(self) -> float | None:
        """Under the first alternative."""
        return next((row.power for row in self.performance if row.power is not None), None)

    def to_dict(self) -> dict[str, Any]:
        headline = {
            "warnings": self.warnings,
            "type_i_error": self.type_i_error,
            "power": self.power,
        }
        return headline | dataclasses.asdict(self)

    def tables(self) -> list[Table]:
        """One for each scenario, with a column for each design."""
        tables = []
        for scenario in dict.fromkeys(row.scenario for row in self.performance):
            rows = [row for row in self.performance if row.scenario == scenario]
            columns = [self._cells(row) for row in rows]
            lines = [[label, *(column[label] for column in columns)] for label in columns[0]]
            means = ", ".join(f"{mean:.4g}" for mean in rows[0].means)
            tables.append(Table(["", *(row.design for row in rows)], lines, f"{scenario}: {means}"))
        return tables

    def _cells(self, row: Performance) -> dict[str, str]:
        trial = self.trial is not None
        cells = {}

        def add(label: str, value: Any, show: Callable[[Any], str] = "{:.1%}".format) -> None:
            if value is not None:
                cells[label] = show(value)

        def with_error(rate: float) -> str:
            return f"{rate:.1%} ± {100 * row.error_of(rate):.1f}"

        if row.power is None:
            add("type I error" if trial else "false winner", row.winner, with_error)
        else:
            add("power" if trial else "right winner", row.power, with_error)
            add("wrong winner", max(row.winner - row.power, 0))
        add("equivalent", row.equivalent if any(r.equivalent for r in self.performance) else None)
        add("futile", row.futile if any(r.futile for r in self.performance) else None)
        add("inconclusive" if trial else "no verdict", row.inconclusive)
        people = "patients" if trial else "visitors"
        for label, spread in ((people, row.sample_size), ("days", row.days)):
            add(f"{label}, mean", spread and spread.mean, amount)
            quantiles = spread and (spread.p10, spread.median, spread.p90)
            add(f"{label}, 10% / median / 90%", quantiles, lambda q: " / ".join(map(amount, q)))
        add("share on the best arm", row.share_on_best)
        add("expected failures", row.failures, amount)
        add("mean outcome", None if self.binary else row.mean_outcome, "{:.4g}".format)
        if not trial and row.power is not None:
            add(f"{'conversions' if self.binary else 'reward'} given up", row.given_up, amount)
        for bias in row.bias:
            label = f"bias of {bias.arm}" + ("" if bias.minus is None else f" − {bias.minus}")
            label += " (log hazard)" * bool(self.trial and self.trial["time_to_event"])
            known = bias.value is not None
            cells[label] = Figure(bias.value or 0, bias.error or 0).text() if known else "-"
        return cells

    def blocks(self) -> list[Block]:
        warnings = [Advice(f"Warning: {warning}") for warning in self.warnings]
        changes = ["[trial]", *self.changes.splitlines()] if self.changes else []
        return [Heading(self.name), *warnings, *changes, *self.findings, *self.tables()]


def trend_warning(null: Performance, trend: Performance, means: Floats) -> list[str]:
    """A sentence, if the trend clearly raises the type I error."""
    noise = math.hypot(null.error_of(null.winner), trend.error_of(trend.winner))
    if trend.winner - null.winner <= CLEARLY * noise:
        return []
    start, end = means[0, 0], means[np.abs(means[:, 0] - means[0, 0]).argmax(), 0]
    return [
        f"A time trend inflates this design's type I error from {null.winner:.1%} to "
        f"{trend.winner:.1%}, when all arms drift from {start:.3g} to {end:.3g}."
    ]


def amount(value: float) -> str:
    """
    >>> amount(1749.6), amount(2.54), amount(0.0123)
    ('1,750', '2.5', '0.012')
    """
    return f"{value:,.0f}" if abs(value) >= 10 else f"{value:.2g}"
