"""A move of all arms is no change, and a change in the gaps has one date."""

import numpy as np
import pytest
from scipy.stats import beta

from liveband import Experiment
from liveband.estimators import Auto, SampleAverage
from liveband.evidence import buckets
from liveband.evidence.arrays import History, Sums


def drawn(rates, shares, runs=200, noise=None):
    """A history from each decision's means and chances. Rewards are normal if given `noise`."""
    rng, starts = np.random.default_rng(0), buckets.starts(len(rates))
    shares = np.broadcast_to(shares, rates.shape)
    served = np.add.reduceat(shares, starts)
    means = np.add.reduceat(shares * rates, starts) / served
    sizes = np.diff(starts, append=len(rates))
    counts = rng.multinomial(sizes, served / sizes[:, None], (runs, len(starts)))
    if noise is None:
        total = squares = rng.binomial(counts, means) * 1.0
    else:
        total = rng.normal(counts * means, noise * np.sqrt(counts))
        within = rng.gamma(np.maximum(counts - 1, 0) / 2, 2 * noise**2)
        squares = within + total**2 / np.maximum(counts, 1)
    return History(Sums(counts * 1.0, total, squares), counts * 1.0, noise is None)


STEPS = np.arange(65_536 + 9_000)[:, None]
LEVELS = {
    "cycle": 1 + 0.6 * np.sin(STEPS / 6_000),
    "fading": 0.5 ** (STEPS / 25_000),
    "sale": 1.0 + (STEPS >= 65_536),
}


@pytest.mark.parametrize("shares", [[1 / 3] * 3, [0.1, 0.8, 0.1]])
@pytest.mark.parametrize("level", LEVELS)
def test_a_move_of_all_arms_is_followed_and_nothing_is_forgotten(level, shares):
    rates = LEVELS[level] * [0.04, 0.06, 0.05]
    evidence = Auto().evidence(drawn(rates, shares))
    assert (evidence.memory == len(rates)).mean() > 0.95
    assert evidence.change is None or (evidence.change > 0).mean() <= 0.01
    assert (evidence.mean.argmax(axis=1) == 1).mean() > 0.97
    successes = evidence.mean * evidence.present_weight
    low, high = beta.interval(0.95, successes + 1, evidence.present_weight - successes + 1)
    assert ((low < rates[-1]) & (rates[-1] < high)).mean() > 0.9


def test_numbers_that_all_gain_the_same_keep_their_gaps():
    means = 30 * LEVELS["sale"] + [0.0, 0.5]
    evidence = Auto().evidence(drawn(means, [0.2, 0.8], noise=4.0))
    assert evidence.change is None or not (evidence.change > 0).any()
    gaps = evidence.mean[:, 1] - evidence.mean[:, 0]
    assert gaps.mean() == pytest.approx(0.5, abs=0.02)
    # The stated error of the gap is the real one, though the level moved far more than the noise.
    stated = np.sqrt((evidence.variance / evidence.weight).sum(axis=1))
    assert np.median(stated) == pytest.approx(gaps.std(), rel=0.25)


def test_arms_stay_comparable_after_a_ramp_and_a_sale():
    rates = LEVELS["sale"] * [0.05, 0.04]
    past = drawn(rates, np.where(STEPS < 65_536, [0.95, 0.05], [0.5, 0.5]))
    assert (SampleAverage().evidence(past).mean.argmax(axis=1) == 1).all()
    assert Auto().evidence(past).mean.mean(axis=0) == pytest.approx(rates[-1], rel=0.04)


def test_two_thousand_arms_follow_their_level():
    rates = np.repeat([[0.1], [0.3]], [32_768, 4_000], axis=0)
    rates = np.broadcast_to(rates, (len(rates), 2_000))
    evidence = Auto().evidence(drawn(rates[::4], 1 / 2_000, runs=2))
    assert evidence.change is None
    assert np.average(evidence.mean, weights=evidence.weight) == pytest.approx(0.3, abs=0.04)


@pytest.mark.parametrize("seed", range(3))
def test_an_arm_that_wears_out_has_one_entry_and_one_date(clock, seed):
    rng, started, shares = np.random.default_rng(seed), clock.now, []
    settings = {"db": ":memory:", "policy": "thompson", "clock": clock, "seed": seed}
    with Experiment("x", ["worn", "other"], **settings) as experiment:
        for batch in range(160):
            rates = {"worn": 0.5 if batch < 40 else 0.1, "other": 0.35}
            decisions = experiment.choose_many(50)
            won = [rng.random() < rates[decision.arm] for decision in decisions]
            experiment.record_many(won, decisions=decisions)
            shares.append(np.mean([decision.arm == "worn" for decision in decisions]))
            clock.advance(50)
        [entry] = [entry for entry in experiment.history() if entry.action == "change_detected"]
        assert experiment.stats().changed_at == entry.detail["began"]
        [problem] = [problem for problem in experiment.check() if problem.kind == "change"]
    assert (entry.detail["arm"], entry.detail["direction"]) == ("worn", "down")
    assert entry.detail["began"] == pytest.approx(started + 2_000, abs=200)
    assert "worn" in problem.message
    assert np.mean(shares[55:]) < 0.03
