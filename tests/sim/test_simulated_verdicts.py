"""A simulated verdict is held back for the same reasons as a live one."""

import numpy as np
import pytest

from liveband import Experiment
from liveband.sim import World, simulate

EQUAL_SPLIT = {"policy": "fixed", "stop": "verdict", "runs": 40, "seed": 1, "min_duration": 0}


def test_capped_rewards_that_would_change_the_leader_withhold_it():
    def winners(large_order):
        world = World([3.0, large_order / 5], 2000, order=[5, large_order], tail=0.1)
        return simulate(world, cap=6, **EQUAL_SPLIT).winner

    # Up to the cap, the second arm earns 1.2 in both worlds. In full it earns 2, or 20.
    assert (winners(10) == 0).all()
    assert (winners(100) == -1).all()


def test_late_rewards_that_would_change_the_leader_ask_for_a_longer_window():
    delays = {"arrivals": "1/s", "delay": [1, 35], "delay_spread": 0.01}
    world = World([0.3, 0.9], 3000, **delays)
    # Within 30 s the second arm earns nothing.
    short, long = (simulate(world, window=window, **EQUAL_SPLIT) for window in (30, 40))
    assert (short.winner == -1).all() and (short.action == "fix").all()
    assert (long.winner == 1).all() and (long.action == "ship").all()


@pytest.mark.parametrize("estimator", ["auto", "sample-average", "constant-alpha:alpha=0.001"])
def test_a_winner_that_has_been_overtaken_is_not_named(estimator):
    def run(after):
        switch = {"at": 1000, "means": after}
        world = World([0.7, 0.3], 2400, switch=switch, arrivals="1/s", reports="conversions")
        return simulate(world, window=1500, estimator=estimator, **EQUAL_SPLIT)

    # The test trails by the window, so it has seen nothing of the switch.
    assert (run([0.3, 0.7]).winner == -1).all()
    assert (run([0.9, 0.5]).winner == 0).all()


def test_equivalence_that_no_longer_holds_is_not_declared():
    def equivalent(after):
        switch = {"at": 2000, "means": after}
        world = World([0.5, 0.5], 4500, switch=switch, arrivals="1/s", reports="conversions")
        result = simulate(world, window=2500, margin=0.25, **EQUAL_SPLIT)
        return result.decided & (result.winner == -1)

    assert equivalent([0.5, 0.5]).mean() > 0.9
    assert not equivalent([0.1, 0.9]).any()


@pytest.mark.parametrize("rewards", ["binary", "number"])
def test_runs_stop_when_a_real_experiment_would(sqlite_db, clock, rewards):
    rng, stops = np.random.default_rng(1), []
    means, noise = ([0.2, 0.8], None) if rewards == "binary" else ([1.0, 5.0], 1.0)
    for run in range(12):
        design = {"policy": "fixed", "rewards": rewards, "seed": run}
        with Experiment(f"run-{run}", [0, 1], db=sqlite_db, clock=clock, **design) as experiment:
            while (verdict := experiment.verdict()).status == "continue":
                made = experiment.choose_many(16)
                mean = np.take(means, [decision.arm for decision in made])
                earned = rng.normal(mean) if noise else rng.binomial(1, mean)
                experiment.record_many(earned, decisions=made)
            stops.append(verdict.decisions)
    result = simulate(World(means, 1000, noise), batch=16, **EQUAL_SPLIT | {"runs": 400})
    error = result.stopped_at.std() / np.sqrt(len(stops))
    assert np.mean(stops) == pytest.approx(result.stopped_at.mean(), abs=3 * error + 1)


@pytest.mark.parametrize("level", [0.0, 3.0, -3.0])
def test_rewards_that_never_vary_have_no_winner(level):
    assert (simulate(World([level, level], 200, 0), **EQUAL_SPLIT).winner == -1).all()


def test_outcomes_that_are_left_out_unevenly_make_no_winner():
    rising = np.linspace(0.2, 0.8, 4000)[:, None].repeat(2, axis=1)
    world = World(rising, dropout=[0, 0.5])
    result = simulate(world, default_reward=None, window=60, **EQUAL_SPLIT)
    assert (result.winner >= 0).mean() <= 0.1
