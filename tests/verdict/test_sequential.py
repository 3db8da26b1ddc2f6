"""The arithmetic of verdicts, against closed forms and seeded error rates."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, special

from liveband.inference.sequential import boundary as mixture
from liveband.inference.sequential.cap import from_first_rewards
from liveband.inference.sequential.ratio import RatioTest
from liveband.inference.sequential.tracker import Tracker
from liveband.sim import World, simulate

POLICIES = ["thompson", "top-two", "epsilon-greedy:epsilon=0.1", "fixed"]
NULL_WORLDS = {
    "rare": lambda: World([0.005] * 2, 50_000),
    "rising": lambda: World(np.linspace([0.2] * 3, [0.5] * 3, 2_000)),
    "revenue": lambda: World([4.0] * 2, 10_000, order=80, tail=1.5),
}


@pytest.mark.parametrize("variance", [0, 0.3, 7, 1e3, 1e9])
@pytest.mark.parametrize("alpha", [0.025, 1e-12])
def test_the_boundary_is_where_the_mixture_reaches_one_over_alpha(variance, alpha):
    bets, weights = mixture._BETS, mixture._WEIGHTS / mixture._WEIGHTS.sum()

    def excess(height):
        exponents = bets * height + variance * (bets + np.log(1 - bets))
        return special.logsumexp(exponents, b=weights) + np.log(alpha)

    root = optimize.brentq(excess, 0, 1e9)
    assert root <= mixture.boundary(np.array(variance), alpha) <= 1.003 * root


def test_an_equal_split_gives_the_plain_difference_and_a_wider_interval_than_one_look():
    tracker, totals = Tracker(1, 2), np.array([[500.0, 600.0]])
    tracker.add(np.full((1, 2), 0.5), np.full((1, 2), 10_000), totals, totals)
    found = tracker.against(0)
    one_look = 1.96 * np.sqrt((0.05 * 0.95 + 0.06 * 0.94) / 10_000)
    assert found.difference[0, 1] == pytest.approx(0.01)
    assert 1.4 * one_look < found.high[0, 1] - 0.01 < 2 * one_look
    assert found.overlap[0, 1] == pytest.approx(10_000)


@given(st.integers(0, 2**32), st.integers(2, 6), st.booleans())
def test_sums_follow_the_formula_decision_by_decision(seed, arms, minimise):
    rng = np.random.default_rng(seed)
    chances = rng.dirichlet(np.ones(arms), 200)
    chosen = rng.multinomial(1, chances).astype(float)
    rewards = chosen * rng.uniform(0, 1, (200, 1))
    tracker = Tracker(1, arms, start=0.5, minimise=minimise)
    tracker.add(chances[None], chosen[None], rewards[None], rewards[None] ** 2)
    shared = np.minimum(chances, chances[:, :1])
    weighted = (rewards - 0.5 * chosen) / chances
    expected = (shared * (weighted - weighted[:, :1])).sum(axis=0) / shared.sum(axis=0)
    found = tracker.against(0)
    assert found.difference[0] == pytest.approx(expected.clip(-1, 1))
    assert (found.low <= found.difference).all() and (found.difference <= found.high).all()


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize("world", NULL_WORLDS)
def test_false_winners_are_rare_under_constant_peeking(world, policy):
    options = {"policy": policy, "estimator": "sample-average", "stop": "verdict", "workers": 1}
    result = simulate(NULL_WORLDS[world](), runs=200, seed=1, **options)
    assert (result.winner >= 0).mean() <= 0.05


def test_intervals_cover_at_every_look_while_traffic_chases_luck_and_all_arms_rise():
    rng, runs, truth = np.random.default_rng(2), 400, np.array([0, 0.02, -0.01])
    tracker, seen = Tracker(runs, 3), np.ones((2, runs, 3))
    missed = np.zeros(runs, dtype=bool)
    for level in np.linspace(0.02, 0.3, 200):
        chances = 0.02 + 0.94 * np.eye(3)[(seen[1] / seen[0]).argmax(axis=1)]
        counts = rng.multinomial(200, chances)
        totals = rng.binomial(counts, level + truth)
        tracker.add(chances, counts, totals, totals)
        seen += counts, totals
        found = tracker.against(0)
        missed |= ((found.low > truth) | (found.high < truth)).any(axis=1)
    assert missed.mean() <= 0.05
    assert np.median(found.high - found.low) < 0.2


def test_top_two_decides_sooner_and_cheaper_than_an_equal_split():
    world = World([0.04, 0.05, 0.045, 0.03], 1_500_000)
    equal, top = (
        simulate(world, policy=policy, stop="verdict", runs=200, seed=1, workers=1)
        for policy in ("fixed", "top-two")
    )
    assert (top.winner == 1).mean() > 0.98
    assert top.regret.mean() < 0.3 * equal.regret.mean()
    assert top.stopped_at.mean() < 0.8 * equal.stopped_at.mean()


def test_a_winner_must_beat_every_running_arm_of_200():
    rates = np.r_[np.full(198, 0.1), 0.5, 0.0]
    chances = np.r_[np.full(199, 1 / 199), 0.0]
    counts = 500.0 * (chances > 0)
    for running, winner in (chances > 0, 198), (None, -1):
        tracker = Tracker(1, 200, running=running)
        tracker.add(chances, counts, counts * rates, counts * rates)
        assert tracker.winner().tolist() == [winner]


def test_runs_are_independent_and_can_be_dropped():
    tracker, totals = Tracker(3, 3), np.array([[90.0, 9, 9], [9, 9, 9], [9, 90, 9]])
    tracker.add(np.full((3, 3), 1 / 3), np.full((3, 3), 100), totals, totals)
    assert tracker.winner().tolist() == [0, -1, 1]
    tracker.keep(np.array([False, True, True]))
    assert tracker.winner().tolist() == [-1, 1]


def test_a_steady_leader_is_seldom_deposed():
    rng, tracker, chances = np.random.default_rng(3), Tracker(300, 2), np.full((300, 2), 0.5)
    for _ in range(1000):
        counts = rng.multinomial(1000, chances)
        totals = rng.binomial(counts, [0.05, 0.053])
        tracker.add(chances, counts, totals, totals)
    assert (tracker.deposed >= 0).mean() <= 0.02


def test_one_giant_order_does_not_set_the_cap():
    orders = np.random.default_rng(4).lognormal(4, 1, 100)
    usual = from_first_rewards(orders, {0.0: 1900})
    giant = from_first_rewards(np.r_[orders[1:], 1e9], {0.0: 1900})
    assert usual.low == giant.low == 0
    assert orders.max() * 0.5 < usual.high <= giant.high < 3 * orders.max()


@given(st.lists(st.floats(-1e100, 1e100).filter(bool), min_size=1, max_size=100), st.booleans())
def test_bounds_always_have_room(rewards, zeros):
    low, high, start = from_first_rewards(np.array(rewards), {0.0: 5 * zeros})
    assert low < high and low <= start <= high


def test_the_ratio_test_seldom_alarms_however_often_it_is_read():
    rng, alarms = np.random.default_rng(5), 0
    for _ in range(200):
        test, seen = RatioTest(3), False
        for size in np.geomspace(5, 50_000, 60).astype(int):
            chances = rng.dirichlet([1, 1, 1], 1)
            test.add(chances, rng.multinomial(size, chances).astype(float))
            seen |= test.suspect
        alarms += seen
    assert alarms <= 4


def test_the_ratio_test_finds_one_starved_arm_among_many():
    counts = np.random.default_rng(6).multinomial(200_000, [0.005] * 200, 1).astype(float)
    counts[0, 17] = 600
    test = RatioTest(200)
    test.add(np.full((1, 200), 0.005), counts)
    assert test.failed and test.example[:2] == (17, 600)
