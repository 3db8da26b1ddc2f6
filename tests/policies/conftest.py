import numpy as np
import pytest

from liveband.evidence.arrays import Evidence
from liveband.policies import allocation


def _situation(mean, weight, variance=None, *, initial=None, waiting=0, offered=None, **options):
    """Rewards are binary unless a variance is given."""
    mean = np.atleast_2d(np.asarray(mean, dtype=float))
    weight, waiting = (np.full(mean.shape, values, dtype=float) for values in (weight, waiting))
    spread = np.full(mean.shape, np.abs(mean * (1 - mean)) if variance is None else variance, float)
    arms = mean.shape[1]
    defaults = {
        "decisions": weight + waiting,
        "arms": tuple(range(arms)),
        "goal": "max",
        "state": np.zeros((len(mean), 5, arms)),
    }
    return allocation.situation(
        Evidence(mean, weight, spread, weight.sum(axis=1), initial),
        waiting=waiting,
        offered=np.arange(arms) if offered is None else np.array(offered),
        binary=variance is None,
        **(defaults | options),
    )


@pytest.fixture(scope="session")
def situation():
    return _situation
