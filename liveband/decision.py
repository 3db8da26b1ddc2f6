"""What `choose` and `record` return."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from liveband.evidence import Arm
from liveband.serving.recording import Status

if TYPE_CHECKING:
    from liveband.experiment import Experiment


@dataclass(frozen=True, slots=True)
class Receipt:
    status: Status


@dataclass(slots=True, unsafe_hash=True)
class Decision:
    arm: Arm
    id: str | None  # None if it was served without being logged
    probability: float  # the chance with which this arm was drawn
    _experiment: "Experiment" = field(repr=False, compare=False)

    def record(self, reward: float, **options: Any) -> Receipt:
        """`Experiment.record` for this decision."""
        return self._experiment.record(reward, decision=self.id, **options)

    async def arecord(self, reward: float, **options: Any) -> Receipt:
        return await self._experiment.arecord(reward, decision=self.id, **options)
