"""What a trial's verdict holds beyond an experiment's."""

from dataclasses import dataclass

from liveband.display.blocks import Block, Table
from liveband.display.text import percent
from liveband.evidence.arrays import Arm
from liveband.results import Difference, Verdict


@dataclass(frozen=True, slots=True)
class TrialDifference(Difference):
    """With times to an event, the hazard ratio takes the place of the difference."""

    hazard_ratio: float | None = None
    hazard_interval: tuple[float, float] | None = None

    def cells(self, scale: float) -> list[str]:
        name, *figures = Difference.cells(self, scale)
        if self.hazard_ratio and self.hazard_interval:
            low, high = self.hazard_interval
            figures = [f"{self.hazard_ratio:.3g}", f"{low:.3g} to {high:.3g}"]
        return [name, *figures]


@dataclass(frozen=True, slots=True)
class Readout:
    """One analysis: a look, or the final one. `chances` and the like have an entry for each arm."""

    look: int | None  # counted from 1; None for the final analysis
    patients: int
    outcomes: int
    differences: tuple[TrialDifference, ...]  # of every arm but the control
    chances: tuple[float | None, ...]  # those that the thresholds apply to
    threshold: float | None = None
    conditional_power: tuple[float | None, ...] = ()

    @property
    def label(self) -> str:
        return "final" if self.look is None else f"look {self.look}"


@dataclass(frozen=True, slots=True)
class Survival:
    """An arm's Kaplan-Meier curve."""

    arm: Arm
    times: tuple[float, ...]  # seconds since randomisation
    without_event: tuple[float, ...]
    at_risk: tuple[int, ...]


@dataclass(frozen=True, kw_only=True)
class TrialVerdict(Verdict):
    """`differences` are those of the final analysis, or else of the latest look."""

    arms: tuple[Arm, ...] = ()
    time_to_event: bool = False
    looks: tuple[Readout, ...] = ()
    final: Readout | None = None  # once enrolment is over and everyone's follow-up has ended
    survival: tuple[Survival, ...] = ()

    def table(self) -> Table:
        table = super().table()
        if self.time_to_event:
            return table._replace(header=["arm", f"hazard ratio to {self.control}", "interval"])
        return table

    def analyses(self) -> Table:
        """Each look and the final analysis, with a row for each arm."""
        scale, rows = 100 if self.reward_kind == "binary" else 1, []
        for found in (*self.looks, *filter(None, [self.final])):
            threshold = "-" if found.threshold is None else f"{found.threshold:.4g}"
            against = [["", ""], *(row.cells(scale)[1:] for row in found.differences)]
            for place, (cells, chance) in enumerate(zip(against, found.chances, strict=True)):
                power = found.conditional_power[place] if found.conditional_power else None
                first = [found.label, f"{found.patients:,}", threshold] if not place else [""] * 3
                shown = "-" if chance is None else f"{chance:.4f}"
                rows.append([*first, str(self.arms[place]), *cells, shown, percent(power, 0)])
        header = ["analysis", "patients", "threshold", *self.table().header[:3]]
        return Table([*header, "chance", "conditional power"], rows, "Each analysis", (0, 3))

    def survival_table(self) -> Table:
        """The curves at each quarter of follow-up."""
        last = len(self.survival[0].times) - 1
        points = [last * quarter // 4 for quarter in range(1, 5)]
        header = [f"day {self.survival[0].times[point] / 86_400:.4g}" for point in points]
        rows = [
            [str(own.arm), *(f"{own.without_event[p]:.1%} ({own.at_risk[p]:,})" for p in points)]
            for own in self.survival
        ]
        return Table(["arm", *header], rows, "Without an event (patients at risk)")

    def blocks(self) -> list[Block]:
        analyses = self.analyses() if self.looks or self.final else ""
        return [*super().blocks(), analyses, self.survival_table() if self.survival else ""]
