"""The quadrature against sampling and closed forms."""

import numpy as np
import pytest
from scipy import stats

from liveband.policies.posterior import chance_of_best, interval
from liveband.policies.quadrature import largest_beta, largest_normal


def sampled(draws):
    return np.bincount(draws.argmax(axis=1), minlength=draws.shape[1]) / len(draws)


@pytest.mark.parametrize("arms", [2, 10, 200, 500])
@pytest.mark.parametrize("decades", [(-1, 1.5), (6, 6), (-1, 6)], ids=["few", "million", "unequal"])
@pytest.mark.parametrize("rate", [0, 0.05, 1])
def test_chance_of_best_agrees_with_sampling(situation, arms, decades, rate):
    rng = np.random.default_rng(arms)
    count = 10 ** rng.uniform(*decades, arms)
    error = np.sqrt((rate * (1 - rate) + 1 / count) / count)
    mean = np.clip(rate + error * rng.normal(size=arms), 0, 1)
    exact = chance_of_best(situation(mean, count))[0]
    size = 1_000_000 // arms
    seen = sampled(rng.beta(1 + mean * count, 1 + (1 - mean) * count, (size, arms)))
    assert exact.sum() == pytest.approx(1, abs=1e-12)
    assert (np.abs(seen - exact) <= 4.5 * np.sqrt(exact * (1 - exact) / size) + 3 / size).all()


@pytest.mark.parametrize("arms", [3, 12, 13, 500, 2000])
@pytest.mark.parametrize("most", [5, 50, 3000])
def test_unbroken_successes_have_a_closed_form(arms, most):
    # Beta(n + 1, 1) is the largest of n + 1 uniforms.
    count = np.linspace(0, most, arms)[None]
    assert largest_beta(count, count) == pytest.approx((count + 1) / (count + 1).sum(), abs=3e-4)


@pytest.mark.parametrize("ratio", [1, 30, 1e3, 1e6])
@pytest.mark.parametrize("z", [-4, -1, 0.5, 3])
def test_two_normals_have_a_closed_form(ratio, z):
    error = np.array([[1.0, ratio]])
    result = largest_normal(np.array([[z * np.hypot(1, ratio), 0]]), error)
    assert result[0, 0] == pytest.approx(stats.norm.cdf(z), abs=3e-4)


@pytest.mark.parametrize("arms", [2, 10, 200])
def test_numeric_chances_agree_with_sampling(situation, arms):
    rng = np.random.default_rng(5)
    count = rng.integers(1_000, 1_000_000, arms)
    error = 30 / np.sqrt(count)
    mean = 1e6 + error * rng.normal(size=arms)
    seen = sampled(rng.normal(mean, error, (20_000, arms)))
    assert chance_of_best(situation(mean, count, 900.0))[0] == pytest.approx(seen, abs=0.012)


def test_an_arm_with_no_order_yet_keeps_a_fair_chance(situation):
    # At 2% orders, 100 visitors bring none about one time in eight.
    now = situation([1.6, 0], [5000, 100], [80**2 * 0.02 * 0.98, 0])
    assert 0.005 < chance_of_best(now)[0, 1] < 0.2


def test_constant_rewards_are_told_apart(situation):
    assert chance_of_best(situation([5, 4], 1, 0.0))[0, 1] > 0.1
    assert chance_of_best(situation([5, 4], 50, 0.0))[0, 1] < 1e-3


def test_binary_intervals_are_beta_quantiles(situation):
    low, high = interval(situation([0.3, 0, 1, 0], [40, 5, 5, 0]), 0.9)
    assert (low[0, 0], high[0, 0]) == pytest.approx(stats.beta(13, 29).interval(0.9))
    assert (low[0, 1], high[0, 2], low[0, 3], high[0, 3]) == (0, 1, 0, 1)


@pytest.mark.parametrize("count", [2, 10, 200])
def test_numeric_intervals_cover(situation, count):
    rewards = np.random.default_rng(6).normal(7, [1, 2], (count, 4000, 2))
    low, high = interval(situation(rewards.mean(axis=0), count, rewards.var(axis=0)))
    covered = ((low < 7) & (high > 7)).mean(axis=0)
    assert covered.min() > 0.93
    assert count < 200 or covered.max() < 0.965


def test_every_small_count_gives_finite_chances():
    successes, trials = np.triu_indices(51)
    rival = np.ones(len(trials))
    chances = largest_beta(np.c_[successes, rival], np.c_[trials, rival])
    # Against Beta(2, 1), the chance of being larger is E[x²].
    exact = (successes + 1) * (successes + 2) / (trials + 2) / (trials + 3)
    assert chances[:, 0] == pytest.approx(exact, abs=1e-9)


def test_one_numeric_reward_does_not_pin_down_the_mean(situation):
    low, high = interval(situation([100, 0], [1, 0], 0.0))
    assert -np.inf < low[0, 1] < low[0, 0] < 0 < 200 < high[0, 0] < high[0, 1] < np.inf
