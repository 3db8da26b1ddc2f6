"""Worlds, results and workers."""

import json
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from liveband.errors import InvalidInput
from liveband.evidence import buckets
from liveband.policies import Thompson
from liveband.sim import NAMES, World, compare, named_world, simulate, simulate_spec
from liveband.sim.engine.cuts import Cuts

PLAIN = {"policy": "thompson", "estimator": "sample-average"}
WORLDS = [
    {},
    {"noise": 2.0},
    {"noise": 0.5, "walk": 0.05, "spread": 1},
    {"order": 5.0},
    {"switch": {"at": 20, "means": [0.9, 0.1, 0.5]}, "walk": 0.01},
    {"season": {"amplitude": [0.2, -0.2, 0], "period": 50}},
    {"arrivals": "1/m", "delay": ["1m", "5m", 0], "dropout": 0.2},
    {"arrivals": "1/m", "delay": "3m", "reports": "conversions", "order": 3.0},
]


@settings(max_examples=60)
@given(
    world=st.sampled_from(WORLDS),
    horizon=st.sampled_from([1, 7, 130]),
    policy=st.sampled_from(["thompson", "top-two", "ucb", "gradient", "fixed", "softmax"]),
    estimator=st.sampled_from(["auto", "constant-alpha", "half-life:duration=9m"]),
    goal=st.sampled_from(["max", "min"]),
    batch=st.sampled_from([1, 9]),
    warmup=st.sampled_from([0, 12]),
    stop=st.sampled_from([None, "verdict"]),
)
def test_the_books_balance(world, horizon, **design):
    world = World([0.2, 0.8, 0.5], horizon, **world)
    result = simulate(world, runs=4, seed=1, window="5m", default_reward=0, **design)
    active = (np.arange(horizon)[:, None] < result.stopped_at).sum(axis=1)
    assert result.pulls.sum(axis=1).tolist() == result.stopped_at.tolist()
    assert result.mean_regret[-1] == pytest.approx(result.regret.mean())
    assert np.nansum(result.mean_reward * active) == pytest.approx(result.reward.sum())
    assert np.nansum(result.allocation.T * active, axis=1) == pytest.approx(result.pulls.sum(0))
    json.dumps(result.to_dict(), allow_nan=False)


@pytest.mark.parametrize("goal", ["max", "min"])
def test_regret_is_the_gap_times_the_pulls(goal):
    means = np.random.default_rng(1).random((30, 1, 3))
    result = simulate(World(means, 3000), goal=goal, seed=1)
    best = means.max(axis=2) if goal == "max" else means.min(axis=2)
    assert result.regret == pytest.approx((result.pulls * np.abs(best - means[:, 0])).sum(axis=1))
    assert result.optimal_share[-1] > 0.8
    assert (result.winner == -1).all()


def test_curves_turn_exactly_at_a_switch():
    result = simulate("switch", policy="fixed:weights=1/0/0", runs=2)
    assert result.optimal_share[4998:5002].tolist() == [1, 1, 0, 0]
    assert result.regret == pytest.approx([2000, 2000])


def test_moving_means_bring_no_extra_allocations():
    def allocations(**motion):
        told = []
        world = World([0.3, 0.5], 20_000, **motion)
        simulate(world, runs=2, seed=1, progress=lambda *_: told.append(1), **PLAIN)
        return len(told)

    assert allocations(season={"amplitude": [0.2, -0.2], "period": 2_000}) == allocations()


@pytest.mark.parametrize("more", [{}, {"noise": 0.3, "walk": 1e-4}])
def test_runs_on_their_own_clocks_each_meet_every_step_once(more):
    world = World([0.5, 0.5], 1_500, season={"amplitude": [0.4, -0.4], "period": 600}, **more)
    result = simulate(world, policy="thompson", runs=4, seed=1)
    assert (result.pulls.sum(axis=1) == 1_500).all()
    forgone = np.ptp(world.means[0], axis=1).sum()
    assert result.regret_of_arms.sum(axis=1) == pytest.approx(forgone, rel=0.01)
    assert result.mean_reward.sum() == pytest.approx(result.reward.mean())


def test_a_table_of_rewards_is_replayed_exactly():
    table = np.random.default_rng(2).exponential(size=(3, 5000, 2))
    result = simulate(World(table, noise=0), policy="fixed:weights=0/1")
    assert result.reward == pytest.approx(table[:, :, 1].sum(axis=1))


@pytest.mark.parametrize("horizon", [3, 400])
@pytest.mark.parametrize(
    ("world", "variance"),
    [
        ({}, 0.21),
        ({"noise": 2}, 4),
        ({"order": 2, "tail": 0.5}, 0.3 * 2 * np.exp(0.25) - 0.09),
        ({"order": 2, "tail": 0.5, "dropout": 0.5}, 0.3 * 2 * np.exp(0.25) - 0.09),
    ],
)
def test_rewards_have_the_stated_mean_and_variance(world, variance, horizon):
    reward = simulate(World([0.3], horizon, **world), policy="fixed", runs=5000, seed=1).reward
    assert reward.mean() == pytest.approx(0.3 * horizon, abs=4 * np.sqrt(variance * horizon / 5000))
    assert reward.var() == pytest.approx(variance * horizon, rel=0.12)


def test_a_random_walk_spreads_with_the_root_of_time():
    world = World([0, 0], 2000, noise=1, walk=0.01)
    design = {"policy": "fixed", "estimator": "sample-average"}
    regret = simulate(world, runs=2000, seed=1, workers=1, **design).summary()["regret"]
    expected = (0.01 * np.sqrt(np.arange(2000) / np.pi)).sum()
    assert regret.value == pytest.approx(expected, abs=4 * regret.error)


def test_built_in_worlds_follow_their_formulas():
    low = np.array([0.04, 0.05, 0.045, 0.03])
    formulas = {
        "seasonal-medicine": lambda x: 0.5 + np.array([0.25, -0.25, 0]) * np.cos(8 * np.pi * x),
        "tide": lambda x: low * (1 + 0.4 * np.sin(8 * np.pi * x)),
        "fatigue": lambda x: [0.03, 0.045, 0.035] + np.array([0.05, 0, 0]) * np.exp(-6 * x),
        "riser": lambda x: np.where(x >= 0.3, [0.5, 0.7, 0.4], [0.5, 0.3, 0.4]),
        "switch-low": lambda x: np.where(x >= 0.5, [0.03, 0.04, 0.05], [0.05, 0.04, 0.03]),
    }
    for name, formula in formulas.items():
        world = named_world(name)
        expected = formula(np.arange(world.horizon)[:, None] / world.horizon)
        np.testing.assert_allclose(world.means[0], expected)


@pytest.mark.parametrize("name", NAMES)
def test_every_built_in_comparison_runs(name):
    assert {result.horizon for result in simulate_spec(name, runs=2, horizon=40)} == {40}


@pytest.mark.long
def test_the_classic_worlds_make_their_points():
    stuck, optimistic, exploring, _ = simulate_spec("medicines", runs=200, seed=1, horizon=500)
    assert stuck.optimal.mean() < 0.6 < min(optimistic.optimal.mean(), exploring.optimal.mean())
    walk = simulate_spec("random-walk", runs=100, seed=1, horizon=4000)
    assert walk.best.settings.estimator.name == "constant-alpha"


@pytest.mark.parametrize("policy", ["thompson", "ucb", "softmax", "gradient", "ucb1-tuned"])
@pytest.mark.long
def test_default_policies_treat_orders_of_80_as_orders_of_1(policy):
    small, large = (
        simulate(World([0.04 * x, 0.12 * x], 1500, order=x, tail=0), policy=policy, runs=40, seed=1)
        for x in (1, 80)
    )
    assert large.optimal.mean() == pytest.approx(small.optimal.mean(), abs=0.05)
    assert large.optimal.mean() > 0.65


def test_long_tailed_revenue_starves_no_good_arm():
    result = simulate(World([1.0, 2.0], 40_000, order=60), floor=0, runs=400, seed=1, **PLAIN)
    assert (result.optimal < 0.5).mean() < 0.02


def test_delay_and_batches_slow_learning_but_do_not_stop_it():
    def regret(batch=1, **world):
        world = World([0.1, 0.3], 2000, arrivals="1/m", **world)
        return simulate(world, batch=batch, runs=40, seed=1, **PLAIN).regret.mean()

    prompt = regret()
    assert regret(batch=500) == pytest.approx(50, abs=4)
    assert prompt + 5 < regret(delay="5h") < 60
    assert prompt + 5 < regret(delay="5h", reports="conversions") < 60
    assert regret(delay="9d", delay_spread=0) == pytest.approx(200, abs=3)


def test_dropouts_count_as_failures_only_with_a_default_reward():
    world = World([0.5, 0.7], 1500, dropout=[0, 0.6])
    left_out, failed = (
        simulate(world, default_reward=default, window=5, runs=20, seed=1).optimal.mean()
        for default in (None, 0)
    )
    assert failed < 0.3 < 0.7 < left_out


def test_runs_stop_at_their_verdicts():
    design = {"policy": "top-two", "stop": "verdict", "runs": 100, "seed": 1}
    result = simulate(World([0.3, 0.5], 20_000), batch=50, **design)
    assert (result.winner == 1).all() and result.right.all()
    assert result.stopped_at.max() < 4000 and not (result.stopped_at % 50).any()
    assert (simulate(World([0.3, 0.5], 20_000, 0.5), goal="min", **design).winner == 0).all()
    silent = World([0.3, 0.5], 8_000, arrivals="1/m", reports="conversions")
    assert simulate(silent, **design | {"runs": 10}).stopped_at.min() > 24 * 60


@pytest.mark.long
def test_equal_arms_rarely_get_a_winner_and_can_be_found_equivalent():
    design = {"policy": "top-two", "stop": "verdict", "runs": 200, "seed": 1}
    drifting = simulate(World([0.2, 0.2], 20_000, trend={"growth": 1}), **design)
    assert drifting.summary()["wrong_winner"].value <= 0.05
    close = simulate(World([0.2, 0.2], 20_000), margin=0.1, **design)
    assert (close.decided & (close.winner == -1)).mean() > 0.9


@pytest.mark.parametrize("estimator", ["sample-average:initial=2", "constant-alpha:initial=1"])
@pytest.mark.parametrize("noise", [None, 1.0])
def test_updating_one_arm_gives_what_updating_all_would(monkeypatch, estimator, noise):
    world = World([0.3, 0.5, 0.4], 400, noise, switch={"at": 200, "means": [0.6, 0.2, 0.4]})
    quick = simulate(world, estimator=estimator, runs=30, seed=1)
    monkeypatch.setattr(type(quick.settings.estimator), "by_arm", False)
    plain = simulate(world, estimator=estimator, runs=30, seed=1)
    assert quick.pulls.tolist() == plain.pulls.tolist()
    assert quick.regret == pytest.approx(plain.regret)
    assert quick.certainty == pytest.approx(plain.certainty)


def test_doubt_is_worked_out_for_the_policies_that_read_it(monkeypatch):
    def pulls(policy):
        return simulate("riser", policy=policy, runs=5, seed=1).pulls.tolist()

    hedged = pulls("thompson")
    monkeypatch.setattr(Thompson, "reads_doubt", False)
    assert pulls("thompson") != hedged


def test_buckets_have_the_ledgers_cuts_when_decisions_come_singly():
    sums = np.zeros((1, 1, 1))
    cuts = Cuts(sums, 3000)
    for step in range(3000):
        cuts.add(np.array([step]), sums)
        sums = sums + 1
        if step % 37 == 0:
            expected = np.diff(buckets.starts(step + 1), append=step + 1)
            assert cuts.buckets(sums).ravel().tolist() == expected.tolist()


def test_the_result_does_not_depend_on_who_computes_it():
    from distributed import Client, LocalCluster

    def run(**how):
        world = World([0.3, 0.5, 0.4], 20, spread=0.1)
        result = simulate(world, runs=4500, seed=7, **PLAIN, **how)
        return result.pulls.tolist(), result.to_dict()

    alone = run(workers=1)
    assert run(workers=3) == alone
    with ThreadPoolExecutor(2) as threads:
        assert run(executor=threads) == alone
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **local) as cluster,
        Client(cluster) as dask,
    ):
        assert run(executor=dask.get_executor()) == alone


def test_an_unseeded_result_names_a_seed_that_repeats_it():
    first, second = (simulate("headache", runs=20) for _ in range(2))
    assert first.pulls.tolist() != second.pulls.tolist()
    assert simulate("headache", runs=20, seed=first.seed).pulls.tolist() == first.pulls.tolist()


@pytest.mark.long
def test_memory_does_not_grow_with_runs_times_horizon():
    tracemalloc.start()
    simulate(World([0.4, 0.5], 200_000), runs=1000, seed=1, workers=1, **PLAIN)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 80e6  # one byte a step would be 200 MB


def test_progress_rises_to_the_total():
    heard = []
    compare("headache", ["greedy", "fixed"], runs=10, progress=lambda *news: heard.append(news))
    assert heard == sorted(heard) and len(heard) > 10 and heard[-1] == (20, 20)


def test_a_sweep_finds_a_sensible_alpha():
    world = World([0.5, 0.5], 2000, season={"amplitude": [0.3, -0.3], "period": 1000})
    design = {"policy": "epsilon-greedy", "estimator": "constant-alpha", "runs": 50, "seed": 1}
    swept = compare(world, sweep={"alpha": np.array([0.001, 0.2, 1])}, **design)
    assert swept.best.name == "alpha=0.2"
    assert swept.swept == {"alpha": [0.001, 0.2, 1]}


@pytest.mark.parametrize(
    ("means", "more", "message"),
    [
        ([0.5, 1.2], {}, "reach 1.2"),
        ([0.5, np.nan], {}, "finite"),
        ([0.5, np.inf], {"noise": 1}, "finite"),
        ([], {}, "numbers"),
        (["0.5"], {}, "numbers"),
        (0.5, {}, "shape"),
        ([[0.1, 0.2], [0.3]], {}, "differ in length"),
        (np.zeros((7, 2)), {}, "7 rows"),
        (np.zeros((1, 2)), {}, "1 rows"),
        ([0.5], {"horizon": None}, "needs a horizon"),
        *(([0.5], {"horizon": bad}, "horizon") for bad in (0, -1, 2.5, True, 10**12, np.nan, "9d")),
        ([0.5], {"noise": -1}, "noise"),
        ([0.5, 0.5], {"noise": [1, 1, 1]}, "each of the 2 arms"),
        ([5], {"order": 2}, "mean order"),
        ([0.9], {"trend": {"growth": 1}}, "a rate must be"),
        ([0.5], {"season": {"amplitude": 0.1, "perod": 5}}, "Did you mean 'period'"),
        ([0.5], {"switch": {"at": 0.5, "means": [0.1]}}, "not a share"),
        ([0.5], {"fade": 3}, "must be a table"),
        ([0.5], {"delay": "6h"}, "arrivals"),
        ([0.5], {"arrivals": "0/h"}, "arrivals"),
        ([0.5], {"arrivals": 300}, "300/h"),
        ([0.5], {"dropout": 2}, "dropout"),
        ([0.5] * 100, {"horizon": 10**6, "trend": {"growth": 0.1}}, "limit"),
    ],
)
def test_impossible_worlds_are_refused(means, more, message):
    with pytest.raises(InvalidInput, match=message):
        World(means, **{"horizon": 10} | more)


@pytest.mark.parametrize(
    ("world", "more", "message"),
    [
        (World([0.5], 10**7), {"runs": 10**6}, "limit is 100,000,000,000"),
        (World(np.zeros((3, 1, 2)), 5), {"runs": 4}, "means for 3 runs"),
        (World([0.5], 5, noise=1), {"rewards": "binary"}, "numeric rewards"),
        (World([0.5], 5, dropout=0.1), {"goal": "min"}, "default_reward"),
        ("headache", {"runs": 0}, "runs"),
        ("headache", {"batch": 0}, "batch"),
        ("headache", {"seed": -1}, "seed"),
        ("headache", {"stop": "verdikt"}, "Did you mean 'verdict'"),
        ("headache", {"polcy": "ucb"}, "Did you mean 'policy'"),
        ("headache", {"alpha": 0.1}, "belong to the verdict"),
        ("headache", {"executor": 4}, "executor"),
        ("headake", {}, "Did you mean 'headache'"),
        ([0.1, 0.2], {}, "World"),
    ],
)
def test_impossible_jobs_are_refused(world, more, message):
    with pytest.raises(InvalidInput, match=message):
        simulate(world, **more)
