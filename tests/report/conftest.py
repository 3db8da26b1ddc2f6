import numpy as np
import pytest

from liveband import Experiment


@pytest.fixture
def run(sqlite_db, clock):
    """Serves hourly batches. `reward(generator, place, hour)` gives None for silence."""

    def run(arms, reward, hours=30, size=60, *, name="shop", db=sqlite_db, **settings):
        experiment = Experiment(name, arms, db=db, clock=clock, seed=1, **settings)
        generator = np.random.default_rng(1)
        for hour in range(hours):
            made = experiment.choose_many(size)
            earned = {d.id: reward(generator, arms.index(d.arm), hour) for d in made}
            earned = {id: value for id, value in earned.items() if value is not None}
            clock.advance(600)
            experiment.record_many(earned.values(), decisions=list(earned))
            clock.advance(3_000)
        return experiment

    return run
