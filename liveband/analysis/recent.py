"""See the latest change in the arms, whichever estimator steers the traffic."""

import copy
from typing import NamedTuple

import numpy as np

from liveband.estimators import Auto
from liveband.evidence import Floats
from liveband.policies.posterior import mean_and_error
from liveband.serving.snapshot import Snapshot


class Change(NamedTuple):
    """What the posterior says since then. It is no valid test, so it may only withhold verdicts."""

    began: float | None  # None while the change is likely, but not sure enough to report
    active: tuple[int, ...]
    gaps: Floats  # how far each active arm (row) is ahead of each other, with a chance of 90%

    def overtaker(self, arm: int) -> int | None:
        """The arm that is most clearly ahead of this one, if any is."""
        behind = self.gaps[:, self.active.index(arm)]
        return self.active[behind.argmax()] if behind.max() > 0 else None


def latest_change(snapshot: Snapshot) -> Change | None:
    recent, active = copy.copy(snapshot), snapshot.config.active
    recent.evidence = Auto().evidence(snapshot.history)
    if recent.evidence.change is None:
        return None
    mean, error = (x[0] for x in mean_and_error(recent.situation(active)))
    gaps = mean[:, None] - mean - 1.28 * np.hypot(error[:, None], error)
    return Change(recent.changed_at, active, gaps)
