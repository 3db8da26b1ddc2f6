"""What `verdict` and `check` return."""

import dataclasses
import importlib
import math
from dataclasses import dataclass
from typing import Any

from liveband.evidence import Arm


@dataclass(frozen=True, slots=True)
class Difference:
    """An arm's mean reward minus the control's. None until the two have shared traffic."""

    arm: Arm
    difference: float | None
    interval: tuple[float, float] | None
    status: str = "active"  # or "paused" or "retired"

    def cells(self, scale: float) -> list[str]:
        """The arm, the difference and the interval, with digits enough to show its width."""
        name = str(self.arm) if self.status == "active" else f"{self.arm} ({self.status})"
        if self.difference is None or self.interval is None:
            return [name, "-", "-"]
        middle, low, high = (scale * value for value in (self.difference, *self.interval))
        digits = 2 - math.floor(math.log10(high - low or 1))
        form = f"+,.{max(digits, 0)}f" if -10 < digits < 8 else "+.3g"
        return [name, f"{middle:{form}}", f"{low:{form}} to {high:{form}}"]


@dataclass(frozen=True, kw_only=True)
class Verdict:
    """What to do, and the evidence for it."""

    name: str
    status: str  # "continue", "winner" or "equivalent"; a trial has "futile" and "inconclusive" too
    winner: Arm | None = None
    reason: str
    control: Arm | None = None
    differences: tuple[Difference, ...] = ()  # of every arm but the control
    alpha: float | None = None
    margin: float | None = None
    reward_kind: str = "binary"
    goal: str = "max"
    # What was measured: the reward within `window` seconds, held between `lower_cap` and `cap`
    # (None if binary), averaged over the `decisions` made in `period` (Unix seconds).
    window: float | None = None
    cap: float | None = None
    lower_cap: float | None = None
    period: tuple[float, float] | None = None
    decisions: int = 0
    waiting: int = 0  # decisions left out until their outcome is settled
    more_decisions: int | None = None  # a rough guess at how many more a verdict needs

    def to_dict(self) -> dict[str, Any]:
        return dataclasses.asdict(self)

    def table(self) -> tuple[list[str], list[list[str]]]:
        """The differences as text: a header, and a row for each arm."""
        binary = self.reward_kind == "binary"
        level = "" if self.alpha is None else f"{100 - 100 * self.alpha:g}% "
        header = ["arm", f"minus {self.control}{' (points)' * binary}", f"{level}interval"]
        return header, [row.cells(100 if binary else 1) for row in self.differences]

    def __str__(self) -> str:
        return self.reason

    def _repr_html_(self) -> str:
        return str(importlib.import_module("liveband.report").table_for(self))


@dataclass(frozen=True, slots=True)
class Problem:
    """Something that needs attention."""

    kind: str  # "ratio", "rewards_stopped", "short_window", "missing_outcomes" or "change"
    message: str  # what was seen, and what to do

    def to_dict(self) -> dict[str, Any]:
        return dataclasses.asdict(self)

    def __str__(self) -> str:
        return self.message
