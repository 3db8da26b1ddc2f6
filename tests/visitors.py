"""Visitors with a known best arm, served through a real Experiment."""

import numpy as np

from liveband import Experiment
from liveband.experiment import ledger_of

ARMS = ["a", "b"]
PHONE, LAPTOP = {"device": "phone"}, {"device": "laptop"}
# The rates of the arms on a phone, and on a laptop.
CROSSED = ((0.1, 0.5), (0.5, 0.1))
ALIKE = ((0.2, 0.5), (0.1, 0.4))
# 'a' serves the keen visitors and earns more on each, yet 'b' is the better arm for everyone taken
# together: 0.425 against 0.375.
KEEN = ((0.05, 0.35), (0.7, 0.5))


def personal(db=":memory:", arms=ARMS, **settings):
    options = {"policy": "contextual", "reports": "all", "min_duration": 0, "seed": 1} | settings
    return Experiment("page", arms, db=db, **options)


def arrivals(count, rng):
    """Their contexts, and whether each is on a laptop. Only the device ever matters."""
    on_laptop, years = rng.integers(2, size=count), rng.integers(18, 80, count).tolist()
    pairs = zip(on_laptop.tolist(), years, strict=True)
    return [(PHONE, LAPTOP)[kind] | {"years": own} for kind, own in pairs], on_laptop


def serve(experiment, rates, count, *, batch=200, seed=0, record=True):
    """The decisions, each one's expected reward under every arm, and its place among them."""
    rng, made, means = np.random.default_rng(seed), [], []
    names = list(experiment.settings.arms)
    for _ in range(count // batch):
        contexts, kinds = arrivals(batch, rng)
        decisions = experiment.choose_many(contexts=contexts)
        own, arms = np.array(rates)[kinds], [names.index(each.arm) for each in decisions]
        if record:
            earned = rng.random(batch) < own[np.arange(batch), arms]
            experiment.record_many(earned.astype(int), decisions=decisions)
        made += decisions
        means.append(own)
    return made, np.vstack(means), np.array([names.index(each.arm) for each in made])


def share_of(experiment, arm, context):
    """The chance that the next visitor with this context gets the arm, as it is logged."""
    experiment.choose(context=context)
    return logged(experiment)[-1, list(experiment.settings.arms).index(arm)]


def logged(experiment):
    """Every arm's chance for each decision."""
    return np.vstack([page.chances[page.row] for page in ledger_of(experiment).pages()])
