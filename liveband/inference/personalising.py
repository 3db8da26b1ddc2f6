"""The case for personalising, against every single arm."""

from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np

from liveband.evidence.arrays import Bools, Floats, Ints
from liveband.inference.case import Case
from liveband.inference.sequential import attrition, columns
from liveband.inference.sequential.favourites import ELSEWHERE


@dataclass(kw_only=True)
class PersonalCase(Case):
    """Its sums are those of `WithFavourite`, and it always makes the case for their last arm."""

    plain: Case  # that of the real arms, whose faults are its own

    @classmethod
    def of(cls, case: Case, plain: Case) -> "PersonalCase":
        return cls(**{field.name: getattr(case, field.name) for field in fields(case)}, plain=plain)

    @cached_property
    def leader(self) -> Ints:
        return np.array([self.tracker.pairs.arms - 1])

    @cached_property
    def window_too_short(self) -> Bools:
        return self.plain.window_too_short

    @cached_property
    def losses(self) -> attrition.Losses | None:
        return self.plain.losses

    def outstanding(self) -> tuple[Floats, Floats]:
        """Personalising has each arm's, in the share in which that was served."""
        served = self.plain.settled_decisions
        shares = served / np.maximum(served.sum(), 1.0)
        mean, error = (np.c_[own, np.vecdot(own, shares)] for own in super().outstanding())
        return mean, error

    def gain(self) -> tuple[float, float]:
        """An interval for the lead over the best single arm, which is the least of all leads."""
        assert self._period is not None
        # Nothing is gained or lost over an arm on the visitors whose favourite it is.
        overlap = self.tracker.pairs.of(self.leader, self._period.overlap[0])
        apart = self._period.plain[ELSEWHERE, 0].T / np.maximum(overlap, 1e-300)
        most = self.tracker.bounds.width * np.where(
            (overlap > 0) & (not self.settings.ratio), apart, 1.0
        )
        ends = (self.lead + np.array([-self.contrasts.radius, self.contrasts.radius])).clip(
            -most, most
        )
        low, high = ends[:, self.rivals].min(axis=1).tolist()
        return low, high

    def level(self, arm: int) -> float:
        """What personalising earns for each decision, over the times when it met that arm."""
        assert self._period is not None
        sums = self.tracker.pairs.of(self.leader, self._period.weighted[:, 0, 1])[:, 0, arm]
        bounds = self.tracker.bounds
        return float(
            bounds.start + bounds.width * sums[columns.TOTAL] / max(sums[columns.COUNTED], 1e-9)
        )
