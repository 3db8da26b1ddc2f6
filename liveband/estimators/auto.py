"""The default estimator."""

from dataclasses import dataclass
from typing import ClassVar

from liveband.estimators.base import Estimator
from liveband.estimators.sample_average import SampleAverage
from liveband.evidence import Evidence, History


@dataclass(frozen=True)
class Auto(Estimator):
    """Keeps all history. Change detection is not written yet."""

    name: ClassVar[str] = "auto"
    needs_buckets: ClassVar[bool] = True

    def evidence(self, history: History) -> Evidence:
        return SampleAverage().evidence(history)
