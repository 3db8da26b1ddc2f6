import numpy as np
import pytest

from liveband import Experiment
from liveband.experiment import ledger_of
from liveband.store import ledgers, summaries


@pytest.fixture
def start(sqlite_db, clock):
    """Create an experiment: by default an equal split of "a" and "b", which may ship at once."""

    def start(arms="ab", name="shop", **options):
        options = {"policy": "fixed", "db": sqlite_db, "seed": 1, "min_duration": 0} | options
        return Experiment(name, list(arms), clock=clock, **options)

    return start


@pytest.fixture
def rng():
    return np.random.default_rng(3)


@pytest.fixture
def serve(clock):
    """Serve some contexts, and record `outcome(arm, context)` a minute later unless it is None."""

    def serve(experiment, contexts, outcome, metric=None):
        made = experiment.choose_many(contexts=contexts)
        clock.advance(60)
        rewards = [outcome(each.arm, context) for each, context in zip(made, contexts, strict=True)]
        told = [(r, each.id) for r, each in zip(rewards, made, strict=True) if r is not None]
        experiment.record_many([r for r, _ in told], decisions=[d for _, d in told], metric=metric)
        return made, rewards

    return serve


@pytest.fixture
def drop_sums():
    """As in a new process; with `stored`, as after a repair."""

    def drop_sums(experiment, *, stored):
        handle = ledger_of(experiment)
        handle.database.cache.clear()
        if stored:
            with handle.database.write() as session:
                for ledger in ledgers.all_of(handle.id):
                    summaries.drop(session, ledger)

    return drop_sums
