"""See the latest change in the arms, whichever estimator steers the traffic."""

import copy
from typing import NamedTuple

from liveband.estimators import Auto
from liveband.evidence.arrays import Floats
from liveband.inference import gates
from liveband.serving.snapshot import Snapshot


class Change(NamedTuple):
    """What the posterior says since then. It is no valid test, so it may only withhold verdicts."""

    began: float | None  # None while the change is likely, but not sure enough to report
    active: tuple[int, ...]
    gaps: Floats  # between the active arms; see `gates.clear_gaps`

    def overtaker(self, arm: int) -> int | None:
        """The arm that is most clearly ahead of this one, if any is."""
        behind = self.gaps[0, :, self.active.index(arm)]
        return self.active[behind.argmax()] if behind.max() > 0 else None


def latest_change(snapshot: Snapshot) -> Change | None:
    recent, active = copy.copy(snapshot), snapshot.config.active
    recent.evidence = Auto().evidence(snapshot.history)
    if recent.evidence.change is None:
        return None
    return Change(recent.changed_at, active, gates.clear_gaps(recent.situation(active)))
