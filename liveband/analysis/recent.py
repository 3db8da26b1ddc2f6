"""See changes in the arms, whichever estimator steers the traffic."""

import copy

import numpy as np

from liveband.estimators import Auto
from liveband.evidence import Floats
from liveband.policies.posterior import mean_and_error
from liveband.serving.snapshot import Snapshot


def since_change(snapshot: Snapshot) -> Snapshot:
    """The same snapshot, with the evidence that the default estimator would hold."""
    recent = copy.copy(snapshot)
    recent.evidence = Auto().evidence(snapshot.history)
    return recent


def probable_gaps(snapshot: Snapshot) -> Floats:
    """How far each active arm (row) is ahead of each other, with a posterior chance of 90%."""
    mean, error = (x[0] for x in mean_and_error(snapshot.situation(snapshot.config.active)))
    return np.asarray(mean[:, None] - mean - 1.28 * np.hypot(error[:, None], error))
