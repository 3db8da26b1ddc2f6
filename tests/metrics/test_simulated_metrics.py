"""Guardrails in the simulator and the designer, against the worlds' known truths."""

import numpy as np
import pytest

from liveband import InvalidInput, Metric
from liveband.sim import World, simulate
from liveband.sim.design import design

SLOW = {"latency": Metric("mean", goal="min", guardrail=0.05)}
QUICK = {"policy": "fixed", "estimator": "sample-average", "seed": 1, "workers": 1}
DRIFT = {"trend": {"amplitude": 0.3, "period": 3000}}


def world(latencies, rates=(0.1, 0.2), horizon=10_000, **more):
    metrics = {"latency": {"means": latencies, "noise": 60} | DRIFT | more}
    return World(rates, horizon, metrics=metrics, **DRIFT)


def test_an_arm_on_its_limit_is_seldom_shipped_or_paused():
    beyond = simulate(world([200, 210.1]), metrics=SLOW, stop="verdict", runs=300, **QUICK)
    assert beyond.harmful[:, 1].all()
    assert beyond.summary()["harmful_winner"].value <= 0.05
    within = simulate(world([200, 209.9], dropout=[0.1, 0.5]), metrics=SLOW, runs=300, **QUICK)
    assert within.summary()["harmless_paused"].value <= 0.05
    assert within.lifts("latency")[1].value == pytest.approx(0.05, abs=0.005)


def test_a_paused_arm_gets_no_more_traffic_and_the_next_best_ships():
    shop = world([200, 260, 200], rates=(0.1, 0.3, 0.2), horizon=30_000)
    runs = simulate(shop, metrics=SLOW, stop="verdict", runs=20, seed=1, workers=1)
    assert runs.paused.tolist() == [[False, True, False]] * 20
    assert runs.pulls[:, 1].max() < 2000
    assert runs.right.all() and (runs.winner == 2).all()


def test_a_run_without_an_acceptable_rival_stops():
    runs = simulate(world([200, 300]), metrics=SLOW, stop="verdict", runs=20, **QUICK)
    assert set(runs.action) == {"stop"} and runs.stopped_at.max() < 1000


def test_a_guardrail_waits_for_its_window():
    shop = World([0.1, 0.1], 4000, arrivals="1000/h", metrics={"bad": {"means": [0.1, 0.9]}})
    metrics = {"bad": Metric("binary", goal="min", guardrail=0.05, window="2h")}
    runs = simulate(shop, metrics=metrics, runs=10, **QUICK)
    assert np.all((runs.pulls[:, 1] > 950) & (runs.pulls[:, 1] < 1300))


SPEC = """
arms = ["old", "new"]
policy = "fixed"
[metrics.latency]
kind = "mean"
goal = "min"
{guardrail}
[world]
means = [0.1, 0.2]
horizon = 20000
[world.metrics.latency]
means = {{ old = 200, new = 200 }}
noise = 150
"""


@pytest.mark.long
def test_a_design_allows_for_the_traffic_that_a_guardrail_needs(tmp_path):
    def visitors(guardrail):
        (spec := tmp_path / "spec.toml").write_text(SPEC.format(guardrail=guardrail))
        rows = design(spec, runs=20, seed=1).performance
        return next(row for row in rows if row.power).sample_size.mean

    # A z-test at three standard errors needs 2·2·(3·150 / 10)² = 8,100 visitors in all.
    assert visitors("") < 3000 < 6000 < visitors("guardrail = 0.05") < 14_000


def test_a_guardrail_needs_its_truth():
    with pytest.raises(InvalidInput, match=r"world\.metrics\.latency"):
        simulate(World([0.1, 0.2], 100), metrics=SLOW)
    with pytest.raises(InvalidInput, match="noise or order"):
        simulate(World([0.1, 0.2], 100, metrics={"latency": {"means": [0, 1]}}), metrics=SLOW)


def test_the_floor_covers_only_the_arms_that_are_not_paused():
    shop = world([200, 400, 200], rates=(0.1, 0.1, 0.6), horizon=20_000)
    runs = simulate(shop, metrics=SLOW, policy="greedy", floor=0.6, runs=20, seed=1, workers=1)
    assert runs.paused[:, 1].all()
    # Half of the floor. Shares that were only scaled up after the pause would give it a quarter.
    assert runs.allocation[-100:, 0].mean() == pytest.approx(0.3, abs=0.01)
