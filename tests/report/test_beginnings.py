"""Experiments with a few decisions are listed and scraped together, as they would be one by one."""

import os
import time

import numpy as np
import pytest
from prometheus_client import CollectorRegistry

from liveband import Experiment
from liveband.integrations.prometheus import LivebandCollector
from liveband.operations.listing import current_listing
from liveband.operations.overview import listings

DAY = 86_400
SETTINGS = [
    *(
        {},
        {},
        {},
        {"rewards": "number"},
        {"goal": "min", "default_reward": 0},
        {"reports": "all"},
        {"window": "1h"},
    ),
    *({"policy": "thompson"}, {"policy": "fixed"}, {"policy": "top-two", "warmup": 4}),
    *({"policy": "greedy"}, {"policy": "greedy", "floor": 0.1}, {"reports": "conversions"}),
    *({"estimator": "sample-average"}, {"default_reward": None}, {"exposure": 0.0}),
]
COUNT = int(os.environ.get("BEGINNINGS", 32))


def begin(db, clock, number):
    """An experiment whose decisions lie up to some weeks back."""
    rng, now = np.random.default_rng(number), clock.now
    pace = rng.choice([0, 1, 3_600, DAY])
    clock.now -= rng.choice([0, 2 * DAY, 30 * DAY]) + 45 * pace
    arms = [f"{number}-{arm}" for arm in range(rng.choice([2, 2, 3]))]
    settings = SETTINGS[number % len(SETTINGS)]
    experiment = Experiment(f"test-{number}", arms, db=db, clock=clock, seed=1, **settings)
    rates, reported = dict(zip(arms, rng.choice([0, 0.3, 1], 3), strict=False)), rng.random() * 2
    for _ in range(rng.choice([0, 1, 3, 8, 17, 20, 21])):
        decision = experiment.choose()
        clock.advance(pace * rng.random())
        if rng.random() < reported - 0.3:
            amount = rng.lognormal() if "rewards" in settings else 1
            decision.record(amount * (rng.random() < rates[decision.arm]))
        clock.advance(pace * rng.random())
    if rng.random() < 0.1:
        experiment.pause_arm(arms[1])
    clock.now = now
    return experiment


def scraped(collector):
    (registry := CollectorRegistry()).register(collector)
    samples = (sample for family in registry.collect() for sample in family.samples)
    return {(each.name, *each.labels.values()): each.value for each in samples}


def test_they_show_what_each_would_by_itself(db, clock):
    experiments = [begin(db, clock, number) for number in range(COUNT)]
    items = {item.name: item for item in listings(db, clock).items()}
    together = [each for each in experiments if not items[each.name].due]
    assert COUNT / 3 < len(together) < COUNT
    assert [items[each.name].value for each in together] == list(map(current_listing, together))


def test_a_scrape_shows_what_each_would_by_itself(sqlite_db, clock):
    clock.now = time.time()
    experiments = [begin(sqlite_db, clock, number) for number in range(COUNT)]
    one_by_one = scraped(LivebandCollector(*experiments))
    assert scraped(LivebandCollector(db=sqlite_db)) == pytest.approx(one_by_one, abs=1e-3)
