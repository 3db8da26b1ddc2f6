"""What `choose` and `record` return."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from liveband.evidence import Arm
from liveband.serving.recording import Status

if TYPE_CHECKING:
    from liveband.experiment import Experiment


@dataclass(frozen=True, slots=True)
class Receipt:
    status: Status


@dataclass(init=False, unsafe_hash=True)
class Decision:
    __slots__ = ("_experiment", "arm", "id", "probability")

    arm: Arm
    id: str | None  # None if it was served without being logged
    probability: float  # the chance with which this arm was drawn

    def __init__(self, arm: Arm, id: str | None, probability: float, experiment: "Experiment"):
        self.arm, self.id, self.probability = arm, id, probability
        self._experiment = experiment

    def record(self, reward: float, **options: Any) -> Receipt:
        """`Experiment.record` for this decision."""
        return self._experiment.record(reward, decision=self.id, **options)

    async def arecord(self, reward: float, **options: Any) -> Receipt:
        return await self._experiment.arecord(reward, decision=self.id, **options)
