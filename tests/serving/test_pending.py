"""The count of pending decisions, where the window's edge cuts through a wide bucket."""

import numpy as np

from liveband import Experiment
from liveband.experiment import ledger_of


def test_pending_equals_a_direct_count_as_rewards_come_and_time_passes(db, clock):
    rng, start = np.random.default_rng(1), clock.now
    shop = Experiment("x", [0, 1], db=db, clock=clock, window=1000, policy="fixed")
    # Hosts' clocks differ, so times are not quite in order.
    offsets = np.arange(60) * 10.0 + rng.integers(-15, 15, 60)
    made = []
    for clock.now in start + offsets:
        made += shop.choose_many(1000)
    times, arms = np.repeat(offsets, 1000), np.array([each.arm for each in made])
    silent = np.ones(len(made), dtype=bool)
    for step, age in enumerate([1012, 1013, 1031, 1048, 1090, 1300]):
        clock.now = start + age
        rows = rng.choice(len(made), 500, replace=False)
        shop.record_many([1] * 500, decisions=[made[row] for row in rows], keys=[step] * 500)
        silent[rows] = False
        if step == 2:
            ledger_of(shop).database.cache.clear()
        expected = np.bincount(arms[silent & (times > age - 1000)])
        assert [row.pending for row in shop.stats()] == expected.tolist()
        assert shop.verdict().decisions == (times <= age - 1000).sum()
