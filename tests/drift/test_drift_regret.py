"""Small seeded versions of benchmarks/drift.py and benchmarks/delay.py."""

import functools

import numpy as np
import pytest

from liveband import Experiment
from liveband.sim import World, named_world, simulate
from liveband.sim.world.builtin import DRIFT_WORLDS


@functools.cache
def regret(world, runs, **settings):
    return simulate(
        world, policy="thompson", runs=runs, seed=1, workers=1, **settings
    ).regret.mean()


def serve(experiment, clock, reward_of, batches, size=20):
    """Returns the arm of each decision. `reward_of` maps a batch's number and arms to rewards."""
    served = []
    for batch in range(batches):
        decisions = experiment.choose_many(size)
        arms = np.array([decision.arm for decision in decisions])
        experiment.record_many(reward_of(batch, arms).tolist(), decisions=decisions)
        served.extend(arms)
        clock.advance(size)
    return np.array(served)


@pytest.mark.long
def test_auto_beats_plain_thompson_on_the_eight_worlds():
    ratios = {}
    for name in DRIFT_WORLDS:
        runs = {"steady": 400, "riser": 150}.get(name, 40)
        ratios[name] = regret(name, runs) / regret(name, runs, estimator="sample-average", floor=0)
    assert np.exp(np.log(list(ratios.values())).mean()) < 0.42
    assert max(ratios["steady"], ratios["steady-low"]) < 2.5


def test_minimising_a_cost_is_as_good_as_maximising_its_opposite():
    riser = named_world("riser")
    mirrored = regret(World(1 - riser.means[0]), 150, goal="min", default_reward=1)
    assert mirrored == pytest.approx(regret("riser", 150), rel=0.25)


@pytest.mark.long
def test_a_day_of_delay_about_doubles_the_cost_of_a_switch_at_most():
    world = named_world(
        "switch-low", horizon=201_600, switch={"at": 100_800, "means": [0.03, 0.04, 0.05]}
    )
    slow = World(world.means[0], arrivals="300/h", delay="24h", reports="conversions")
    assert regret(slow, 24, window="7d") < 2.2 * regret(world, 100)


def test_a_served_switch_is_followed_shown_and_logged_once(sqlite_db, clock):
    rng, started = np.random.default_rng(0), clock.now
    rates = np.array([[0.7, 0.5, 0.3], [0.3, 0.5, 0.7]])
    with Experiment(
        "x", [0, 1, 2], policy="thompson", db=sqlite_db, clock=clock, seed=0
    ) as experiment:
        arms = serve(experiment, clock, lambda i, a: rng.random(20) < rates[i // 150, a], 300)
        stats, log = experiment.stats(), experiment.history()
    assert (0.7 - rates[np.arange(6_000) // 3_000, arms]).sum() < 150
    assert stats.changed_at == pytest.approx(started + 3_000, abs=600)
    assert 2_000 < stats.memory < 4_000
    assert [entry.action for entry in log].count("change_detected") == 1


def test_multiplying_rewards_changes_no_decision(tmp_path, clock):
    def run(scale):
        rng, means = np.random.default_rng(0), np.array([[5.0, 4.0], [2.0, 4.0]])
        settings = {"db": tmp_path / f"{scale}.db", "rewards": "number", "clock": clock, "seed": 0}
        with Experiment("x", [0, 1], policy="thompson", **settings) as experiment:
            return serve(
                experiment, clock, lambda i, a: scale * rng.exponential(means[i // 75, a]), 150
            )

    assert run(1).tolist() == run(1_000).tolist()


@pytest.mark.parametrize("when", [0, 5, 60])
def test_one_giant_order_does_not_capture_the_traffic(sqlite_db, clock, when):
    rng, came_in = np.random.default_rng(when), []

    def orders(batch, arms):
        values = (rng.random(20) < np.where(arms, 0.1, 0.2)) * rng.lognormal(4, 0.6, 20)
        if batch >= when and not came_in and arms.any():
            values[arms.argmax()] = 1e6
            came_in.append(batch)
        return values

    settings = {"db": sqlite_db, "rewards": "number", "clock": clock, "seed": 0}
    with Experiment("x", [0, 1], policy="thompson", **settings) as experiment:
        arms = serve(experiment, clock, orders, 200)
        # The worse arm may go unserved for a while, which puts off the giant and all that follows.
        arms = np.r_[arms, serve(experiment, clock, orders, came_in[0] - when)]
    assert arms[-2_000:].mean() < 0.15
