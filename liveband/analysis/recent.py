"""What the rewards say of the present, whichever estimator steers the traffic."""

import copy

from liveband.estimators import Auto
from liveband.evidence.arrays import Floats
from liveband.inference import gates
from liveband.policies import Situation, posterior
from liveband.serving.snapshot import Snapshot


def under_auto(snapshot: Snapshot) -> Snapshot:
    if isinstance(snapshot.config.settings.estimator, Auto):
        return snapshot
    recent = copy.copy(snapshot)
    recent.evidence = Auto().evidence(snapshot.comparable)
    return recent


def gaps_since_change(recent: Snapshot) -> Floats | None:
    """`gates.clear_gaps` between the active arms, if their gaps have probably changed."""
    restarted = recent.evidence.restarted
    return gates.clear_gaps(_active(recent)) if restarted is not None and restarted[0] else None


def likeliest_best(recent: Snapshot) -> tuple[int, float]:
    """The arm, and its chance of being the best."""
    chances = posterior.chance_of_best(_active(recent))[0]
    return recent.config.active[int(chances.argmax())], float(chances.max())


def _active(snapshot: Snapshot) -> Situation:
    return snapshot.situation(snapshot.config.active)
