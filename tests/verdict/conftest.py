import numpy as np
import pytest

from liveband import Experiment


@pytest.fixture
def start(sqlite_db, clock):
    """Create an experiment: by default an equal split of "a" and "b"."""

    def start(arms="ab", name="shop", **options):
        options = {"policy": "fixed", "db": sqlite_db, "seed": 1} | options
        return Experiment(name, list(arms), clock=clock, **options)

    return start


@pytest.fixture
def serve(clock):
    """Serve batches a minute apart. An arm's outcome is a rate, or a function of a generator.

    An outcome of None is not reported, and `delay` dates each arm's rewards.
    """
    rng = np.random.default_rng(7)

    def serve(experiment, outcomes, count, *, batches=1, zeros=True, delay=None):
        for _ in range(batches):
            made, told = experiment.choose_many(count // batches), []
            for decision in made:
                outcome = outcomes[decision.arm]
                reward = outcome(rng) if callable(outcome) else int(rng.random() < outcome)
                if reward is not None and (reward or zeros):
                    told.append(
                        (reward, decision.id, clock.now + (delay or {}).get(decision.arm, 0))
                    )
            clock.advance(60 + max((delay or {0: 0}).values()))
            if told:
                rewards, ids, times = zip(*told, strict=True)
                experiment.record_many(rewards, decisions=ids, at=times)
        return made

    return serve
