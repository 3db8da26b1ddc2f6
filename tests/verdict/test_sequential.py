"""The arithmetic of verdicts, against closed forms and seeded error rates."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize, special
from support import take_in

from liveband.config.settings import Settings
from liveband.inference.case import Case
from liveband.inference.sequential import boundary as mixture
from liveband.inference.sequential.cap import Bounds, from_first_rewards
from liveband.inference.sequential.pairs import Pairs, PairSums, weigh
from liveband.inference.sequential.ratio import ratio_test
from liveband.inference.sequential.tracker import Tracker
from liveband.sim import World, simulate

POLICIES = ["balanced", "thompson", "top-two", "epsilon-greedy:epsilon=0.1", "fixed"]
NULL_WORLDS = {
    "rare": lambda: World([0.005] * 2, 50_000),
    "rising": lambda: World(np.linspace([0.2] * 3, [0.5] * 3, 2_000)),
    "revenue": lambda: World([4.0] * 2, 10_000, order=80, tail=1.5),
}


def against_control(tracker):
    return tracker.against(np.zeros(len(tracker.decisions), int))


def winners(tracker):
    case = Case(tracker, Settings.declare({"arms": range(tracker.pairs.arms)}), min_duration=0)
    return np.where(case.won, case.leader, -1)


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
    tracker, totals = Tracker(1, Pairs(2)), np.array([[500.0, 600.0]])
    take_in(tracker, np.full((1, 2), 0.5), np.full((1, 2), 10_000), totals, totals)
    found = against_control(tracker)
    one_look = 1.96 * np.sqrt((0.05 * 0.95 + 0.06 * 0.94) / 10_000)
    assert found.difference[0, 1] == pytest.approx(0.01)
    assert 1.4 * one_look < found.radius[0, 1] < 2 * one_look
    assert found.overlap[0, 1] == pytest.approx(10_000)


@given(st.integers(0, 2**32), st.integers(2, 6), st.booleans())
def test_sums_follow_the_formula_decision_by_decision(seed, arms, minimise):
    rng = np.random.default_rng(seed)
    chances = rng.dirichlet(np.ones(arms), 200)
    chosen = rng.multinomial(1, chances).astype(float)
    rewards = chosen * rng.uniform(0, 1, (200, 1))
    tracker = Tracker(1, Pairs(arms), bounds=Bounds(0, 1, 0.5), minimise=minimise)
    centred = rewards - 0.5 * chosen
    take_in(tracker, chances, chosen, centred, centred**2)
    shared = np.minimum(chances, chances[:, :1])
    weighted = (rewards - 0.5 * chosen) / chances
    expected = (shared * (weighted - weighted[:, :1])).sum(axis=0) / shared.sum(axis=0)
    found = against_control(tracker)
    assert found.difference[0] == pytest.approx(expected.clip(-1, 1))


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize("world", NULL_WORLDS)
def test_false_winners_are_rare_under_constant_peeking(world, policy):
    options = {"policy": policy, "estimator": "sample-average", "stop": "verdict", "workers": 1}
    result = simulate(NULL_WORLDS[world](), runs=200, seed=1, **options)
    assert (result.winner >= 0).mean() <= 0.05


def test_intervals_cover_at_every_look_while_traffic_chases_luck_and_all_arms_rise():
    rng, runs, truth = np.random.default_rng(2), 400, np.array([0, 0.02, -0.01])
    tracker, seen = Tracker(runs, Pairs(3)), np.ones((2, runs, 3))
    missed = np.zeros(runs, dtype=bool)
    for level in np.linspace(0.02, 0.3, 200):
        chances = 0.02 + 0.94 * np.eye(3)[(seen[1] / seen[0]).argmax(axis=1)]
        counts = rng.multinomial(200, chances)
        totals = rng.binomial(counts, level + truth)
        take_in(tracker, chances, counts, totals, totals)
        seen += counts, totals
        found = against_control(tracker)
        missed |= (abs(found.difference - truth) > found.radius).any(axis=1)
    assert missed.mean() <= 0.05
    assert np.median(found.radius[:, 1:]) < 0.1


def test_top_two_decides_sooner_and_cheaper_than_an_equal_split():
    world = World([0.04, 0.05, 0.045, 0.03], 1_500_000)
    equal, top = (
        simulate(world, stop="verdict", runs=200, seed=1, workers=1, **design)
        for design in ({"policy": "fixed", "estimator": "sample-average"}, {"policy": "top-two"})
    )
    assert (top.winner == 1).mean() > 0.98
    assert top.regret.mean() < 0.3 * equal.regret.mean()
    assert top.stopped_at.mean() < 0.8 * equal.stopped_at.mean()


def test_a_winner_must_beat_every_running_arm_of_200():
    rates = np.r_[np.full(198, 0.1), 0.5, 0.0]
    chances = np.r_[np.full(199, 1 / 199), 0.0]
    counts = 500.0 * (chances > 0)
    for running, winner in (chances > 0, 198), (None, -1):
        tracker = Tracker(1, Pairs(200, [0, 197, 198]), running=running)
        take_in(tracker, chances, counts, counts * rates, counts * rates)
        assert winners(tracker).tolist() == [winner]


def test_runs_are_independent_and_can_be_dropped():
    tracker, totals = Tracker(3, Pairs(3)), np.array([[90.0, 9, 9], [9, 9, 9], [9, 90, 9]])
    take_in(tracker, np.full((3, 3), 1 / 3), np.full((3, 3), 100), totals, totals)
    assert winners(tracker).tolist() == [0, -1, 1]
    tracker.keep(np.array([False, True, True]))
    assert winners(tracker).tolist() == [-1, 1]


def test_a_steady_leader_is_seldom_deposed():
    rng, tracker, chances = np.random.default_rng(3), Tracker(300, Pairs(2)), np.full((300, 2), 0.5)
    for _ in range(1000):
        counts = rng.multinomial(1000, chances)
        totals = rng.binomial(counts, [0.05, 0.053])
        take_in(tracker, chances, counts, totals, totals)
    assert (tracker.deposed >= 0).mean() <= 0.02


@settings(max_examples=10)
@given(st.integers(0, 2**32))
def test_blocks_give_the_same_sums_together_as_one_by_one(seed):
    rng, runs, pairs = np.random.default_rng(seed), 3, Pairs(3)
    # The arms change places twice, so periods start afresh.
    means = np.repeat([[0.8, 0.2, 0.5], [0.2, 0.8, 0.5], [0.8, 0.2, 0.5]], 8, axis=0)
    blocks = []
    for mean in means:
        chances = rng.dirichlet([5, 5, 5], runs)
        counts = rng.multinomial(150, chances)
        totals = rng.binomial(counts, mean)
        table = np.array([counts.T, totals.T, totals.T], float)[:, None]
        blocks.append(weigh(pairs, chances.T[None], table[0].sum(axis=1), table))
    times = np.arange(24.0)[:, None] * np.ones((2, 1, runs)) * 3600
    together, singly = Tracker(runs, pairs), Tracker(runs, pairs)
    parts = zip(zip(*blocks, strict=True), (0, 1, 1, 1), strict=True)
    together.add(PairSums(*(np.concatenate(part, axis) for part, axis in parts)), times)
    for index, block in enumerate(blocks):
        singly.add(block, times[:, [index]])
    assert (together.deposed >= 0).all() and (together.period == singly.period).all()
    for ask in (Tracker.against, Tracker.trend, Tracker.time_together):
        ours, theirs = (np.array(ask(each, each.leader())) for each in (together, singly))
        assert ours == pytest.approx(theirs)


def test_the_interval_of_a_lift_covers_and_agrees_with_that_of_the_difference():
    rng, runs = np.random.default_rng(7), 1000
    tracker, chances = Tracker(runs, Pairs(2)), np.tile([0.2, 0.8], (runs, 1))
    missed = np.zeros(runs, dtype=bool)
    for level in np.linspace(0.02, 0.1, 60):
        counts = rng.multinomial(300, chances)
        totals = rng.binomial(counts, [level, 1.3 * level])
        take_in(tracker, chances, counts, totals, totals)
        lift, low, high = (values[:, 1] for values in tracker.lifts())
        found, bounded = against_control(tracker), ~np.isnan(low)
        missed |= (low > 0.3) | (high < 0.3)
        assert ((low > 0) == (found.difference > found.radius)[:, 1])[bounded].all()
    assert missed.mean() <= 0.05 and bounded.all()
    assert np.median(lift) == pytest.approx(0.3, abs=0.02) and np.median(high - low) < 0.8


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
        sizes, chances = np.geomspace(5, 50_000, 30).astype(int), rng.dirichlet([1, 1, 1], 30)
        counts, due = rng.multinomial(sizes, chances), sizes[:, None] * chances
        alarms += any(ratio_test(counts[:end], due[:end]).suspect for end in range(1, 31))
    assert alarms <= 4


def test_the_ratio_test_finds_one_starved_arm_among_many():
    counts = np.random.default_rng(6).multinomial(200_000, [0.005] * 200, 1).astype(float)
    counts[0, 17] = 600
    test = ratio_test(counts, np.full((1, 200), counts.mean()))
    assert test.failed and test.example[:2] == (17, 600)
