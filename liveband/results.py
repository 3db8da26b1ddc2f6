"""What inspecting an experiment returns."""

import dataclasses
import importlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, overload

from liveband import checks
from liveband.evidence import Arm


@dataclass(frozen=True, slots=True)
class ArmStats:
    """One arm. A figure is None while nothing supports it, or while a trial is blinded."""

    arm: Arm
    status: str  # "active", "paused" or "retired"
    decisions: int
    rewards: int  # decisions with a recorded reward
    total: float | None  # the sum of those rewards
    pending: int  # decisions without a reward, whose window is still open
    mean: float | None  # over all history, allowing for delay
    estimate: float | None  # the estimator's
    interval: tuple[float, float] | None  # 95% credible; a description, not a test
    chance_of_best: float | None  # among active arms; not a verdict
    probability: float | None  # of being chosen next


@dataclass(frozen=True)
class Stats(Sequence[ArmStats]):
    """A sequence with a row for each arm, in order. `of` finds one by its arm."""

    name: str
    arms: tuple[ArmStats, ...]
    status: str  # "open", "closed" or "rolled out"
    policy: str
    estimator: str
    reward_kind: str
    goal: str
    time: float
    memory: float | None = None  # how many rewards the estimator remembers
    changed_at: float | None = None  # when the latest change that the estimator sees began
    # If outcomes come from files: silence counts only up to this time.
    known_through: float | None = None
    blinded: bool = False

    def __len__(self) -> int:
        return len(self.arms)

    def __iter__(self) -> Iterator[ArmStats]:
        return iter(self.arms)

    @overload
    def __getitem__(self, index: int | str) -> ArmStats: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[ArmStats]: ...
    def __getitem__(self, index: int | str | slice) -> ArmStats | Sequence[ArmStats]:
        if isinstance(index, str):
            return self.of(index)
        return self.arms[index]

    def of(self, arm: Arm) -> ArmStats:
        rows = {str(row.arm): row for row in self.arms}
        return rows[checks.one_of("arm", str(arm), rows)]

    def to_dict(self) -> dict[str, Any]:
        return dataclasses.asdict(self)

    def _repr_html_(self) -> str:
        return importlib.import_module("liveband.report").table_for(self)  # type: ignore[no-any-return]


@dataclass(frozen=True, slots=True)
class LogEntry:
    """One line of an experiment's history."""

    time: float
    action: str  # "create", "configure", "add_arm", "close", "change_detected", "look", ...
    detail: dict[str, Any]
    reason: str | None = None
