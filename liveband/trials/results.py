"""What a trial's verdict holds beyond an experiment's."""

from dataclasses import dataclass

from liveband.display.blocks import Block, Table
from liveband.display.text import moment, percent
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
    remarks: tuple[str, ...] = ()  # "paused", "dropped at look 2", or else empty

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
    noninferiority_margin: float | None = None
    looks: tuple[Readout, ...] = ()
    final: Readout | None = None  # once enrolment is over and everyone's follow-up has ended
    survival: tuple[Survival, ...] = ()

    @property
    def non_inferior(self) -> bool:
        """Whether the winner was shown only to be within the margin of the control."""
        return bool(self.noninferiority_margin) and self.winner not in (None, self.control)

    def about_winner(self) -> str:
        if not self.non_inferior or self.since is None:
            return super().about_winner()
        shown = f"Non-inferiority was shown at {moment(self.since)}."
        return f"{shown} That does not show that it is better than the control."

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
                remark = found.remarks[place] if found.remarks else ""
                figure = "" if chance is None else f"{chance:.4f}"
                shown = ", ".join(filter(None, [figure, remark])) or "-"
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
