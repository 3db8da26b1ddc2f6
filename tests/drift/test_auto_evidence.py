"""Auto as a function of a history."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from liveband.estimators import Auto, SampleAverage
from liveband.estimators.auto.doubt import hedged
from liveband.evidence import buckets
from liveband.evidence.arrays import History, Sums


def history(arm, reward, arms, binary=True):
    """From each decision's arm and reward, shape (runs, decisions)."""
    arm, reward = np.atleast_2d(arm, reward)
    starts = buckets.starts(arm.shape[1])
    bucket = starts.searchsorted(np.arange(arm.shape[1]), "right") - 1
    shape = (len(arm), len(starts), arms)
    cell = ((np.arange(len(arm))[:, None] * len(starts) + bucket) * arms + arm).ravel()
    powers = (reward.astype(float).ravel() ** power for power in range(3))
    sums = Sums(*(np.bincount(cell, p, np.prod(shape)).reshape(shape) for p in powers))
    return History(sums, sums.weight, binary)


def split(rates, decisions, runs=1, shares=None, seed=0):
    """Arms and binary rewards under a fixed split. `rates` is (arms,) or (decisions, arms)."""
    rng = np.random.default_rng(seed)
    rates = np.broadcast_to(rates, (decisions, np.shape(rates)[-1]))
    arm = rng.choice(rates.shape[1], (runs, decisions), p=shares)
    return arm, rng.random(arm.shape) < rates[np.arange(decisions), arm]


def switch(before, after, at, decisions):
    return np.where(np.arange(decisions)[:, None] < at, before, after)


def revenue(arm, bought, tail, seed=0):
    return bought * np.random.default_rng(seed).lognormal(4, tail, arm.shape)


def reported(evidence):
    return np.zeros(len(evidence.memory), bool) if evidence.change is None else evidence.change > 0


@pytest.mark.parametrize("tail", [None, 1.0, 2.0])
@pytest.mark.parametrize("rates", [[0.25, 0.75, 0.5], [0.01, 0.02], [0.99, 0.97], [0.1] * 40])
def test_steady_worlds_keep_everything(rates, tail):
    arm, reward = split(rates, 3_000, runs=400)
    if tail:
        reward = revenue(arm, reward, tail)
    evidence = Auto().evidence(history(arm, reward, len(rates), binary=not tail))
    assert not reported(evidence).any()
    assert (evidence.memory > 2_000).mean() > 0.98
    if not tail:
        for a in range(len(rates)):
            plain = (reward * (arm == a)).sum(axis=1) / (arm == a).sum(axis=1)
            assert np.isclose(evidence.mean[:, a], plain, rtol=1e-12).mean() > 0.98


def test_a_switch_is_dated_and_forgotten():
    arm, reward = split(switch([0.7, 0.5, 0.3], [0.3, 0.5, 0.7], 9_000, 10_000), 10_000, runs=50)
    evidence = Auto().evidence(history(arm, reward, 3))
    assert np.median(np.abs(evidence.change - 9_000)) < 130
    assert evidence.mean.mean(axis=0) == pytest.approx([0.3, 0.5, 0.7], abs=0.03)
    assert 800 < np.median(evidence.memory) < 2_000


def test_the_latest_of_several_changes_counts():
    rates = np.repeat([[0.1, 0.5], [0.9, 0.5], [0.2, 0.5], [0.6, 0.5]], 2_048, axis=0)
    evidence = Auto().evidence(history(*split(rates, len(rates), runs=20), 2))
    assert np.median(evidence.change) == 3 * 2_048
    assert evidence.mean.mean(axis=0) == pytest.approx([0.6, 0.5], abs=0.02)


def test_gaps_are_carried_through_a_tide_but_not_through_seasons():
    wave = np.repeat([1, -1] * 4, 4_096)[:, None] * 0.15
    weights = []
    for rates in (wave + np.array([0.5, 0.4]), 0.45 + wave * np.array([1, -1])):
        arm, reward = split(rates, len(rates), runs=20, shares=[0.9, 0.1])
        evidence = Auto().evidence(history(arm, reward, 2))
        assert evidence.mean.mean(axis=0) == pytest.approx(rates[-1], abs=0.02)
        weights.append(np.median(evidence.weight[:, 1]))
    assert weights[0] > 1_200
    assert weights[1] == pytest.approx(410, rel=0.1)


def test_one_changed_arm_is_not_outvoted_by_many_unchanged():
    rates = switch([0.3] * 30, [0.3] * 29 + [0.7], 50_000, 56_000)
    evidence = Auto().evidence(history(*split(rates, len(rates), runs=5), 30))
    assert evidence.mean[:, -1].mean() == pytest.approx(0.7, abs=0.06)


def test_an_arm_unserved_since_a_change_keeps_an_estimate_without_weight():
    arm, reward = split(switch([0.8, 0.4], [0.2, 0.4], 4_096, 6_000), 6_000, shares=[0.9, 0.1])
    keep = (arm[0] == 0) | (np.arange(6_000) < 4_000)
    past = history(arm[:, keep], reward[:, keep] * 1.0, 3, binary=False)
    assert Auto().evidence(past).doubt[0, 1] > 0.5
    past.doubt_steers = False
    evidence = Auto().evidence(past)
    assert evidence.mean[0, 0] == pytest.approx(0.2, abs=0.05)
    assert 0 < evidence.weight[0, 1] < 10
    assert (evidence.mean[0, 2], evidence.weight[0, 2]) == (0, 0)


def test_a_few_lucky_rewards_raise_doubt_and_leave_the_estimate():
    arm, reward = split([0.5, 0.2], 20_000, shares=[0.995, 0.005])
    last = np.flatnonzero(arm[0])[-6:]
    doubts = []
    for luck in (False, True):
        reward[0, last] = luck
        evidence = Auto().evidence(history(arm, reward, 2))
        assert evidence.mean[0, 1] == pytest.approx(reward[arm == 1].mean())
        doubts.append(evidence.doubt[0, 1])
    assert doubts[0] == 0
    assert doubts[1] > 0.5


def test_hedged_chances_keep_ties_and_respect_doubt():
    chances = hedged(np.array([[0.5, 0.5, 0.0], [1.0, 0.0, 0.0]]), np.array([[0, 0, 0], [0, 0, 1]]))
    assert chances.tolist() == [[0.5, 0.5, 0.0], [0.5, 0.0, 0.5]]


@pytest.mark.parametrize(("scale", "shift"), [(1e3, 0), (1e-30, 0), (1e60, 0), (-1, 0), (1, 500)])
def test_scale_and_origin_do_not_matter(scale, shift):
    arm, bought = split(switch([0.5, 0.3], [0.2, 0.5], 3_000, 5_000), 5_000, 20, [0.8, 0.2])
    reward = revenue(arm, bought, 0.5)
    reward[::2, 1_234] = 1e6
    one, other = (
        Auto().evidence(history(arm, values, 2, binary=False))
        for values in (reward, reward * scale + shift)
    )
    assert reported(one).all()
    assert (other.mean - shift) / scale == pytest.approx(one.mean)
    for field in ("weight", "memory", "change", "doubt"):
        assert getattr(other, field) == pytest.approx(getattr(one, field), rel=1e-6, abs=1e-9)


@pytest.mark.parametrize("giant", [1e5, -1e7, 1e40])
def test_one_giant_is_discounted_and_two_count(giant):
    arm, bought = split([0.1, 0.05], 8_000)
    reward = revenue(arm, bought, 0.5)
    ordinary = SampleAverage().evidence(history(arm, reward, 2, binary=False))
    places = np.flatnonzero(arm[0])[[1_000, 3_000]]
    reward[0, places[0]] = giant
    evidence = Auto().evidence(history(arm, reward, 2, binary=False))
    assert evidence.mean == pytest.approx(ordinary.mean, abs=0.8)
    assert evidence.change is None
    reward[0, places[1]] = giant
    evidence = Auto().evidence(history(arm, reward, 2, binary=False))
    assert evidence.mean[0, 1] == pytest.approx(reward[arm == 1].mean())


@pytest.mark.parametrize("rate", [0.0005, 0.005, 0.05])
def test_rare_orders_are_not_taken_for_giants(rate):
    arm, bought = split([rate, rate], 4_000, runs=500)
    past = history(arm, revenue(arm, bought, 1.0), 2, binary=False)
    plain = SampleAverage().evidence(past).mean.mean()
    assert Auto().evidence(past).mean.mean() == pytest.approx(plain, rel=0.06)


def test_constant_rewards_show_no_change_until_they_move():
    arm = np.arange(5_000) % 2
    reward = np.where(arm, 0.1, 1234.567)
    assert Auto().evidence(history(arm, reward, 2, binary=False)).memory[0] == 5_000
    reward[4_096:] += 1
    evidence = Auto().evidence(history(arm, reward, 2, binary=False))
    assert evidence.change is None
    assert evidence.mean[0] == pytest.approx([1235.567, 1.1], abs=1e-4)
    reward[4_096::2] += 1
    evidence = Auto().evidence(history(arm, reward, 2, binary=False))
    assert evidence.change[0] == 4_096
    assert evidence.mean[0] == pytest.approx([1236.567, 1.1])


@given(
    arms=st.sampled_from([1, 2, 5, 500]),
    lengths=st.lists(st.integers(1, 400), min_size=1, max_size=5),
    binary=st.booleans(),
    seed=st.integers(0, 1_000),
)
def test_any_history_gives_sound_evidence_whatever_runs_beside_it(arms, lengths, binary, seed):
    rng = np.random.default_rng(seed)
    stages = [(rng.choice(arms, 2), rng.choice([0, 0.1, 0.9, 1], (3, 1)), n) for n in lengths]
    arm = np.hstack([rng.choice(offered, (3, n)) for offered, _, n in stages])
    reward = np.hstack([rng.random((3, n)) < rate for _, rate, n in stages]) * 1.0
    if not binary:
        reward *= rng.lognormal(0, rng.choice([0, 1, 4]), arm.shape)
    together = Auto().evidence(history(arm, reward, arms, binary))
    assert np.isfinite([together.mean, together.variance]).all()
    assert together.weight.min() >= 0
    assert (together.memory <= arm.shape[1] + 1e-3).all()
    alone = Auto().evidence(history(arm[1], reward[1], arms, binary))
    assert alone.mean[0] == pytest.approx(together.mean[1], abs=1e-6)
    if together.doubt is not None:
        assert alone.doubt[0] == pytest.approx(together.doubt[1], abs=1e-6)
        assert 0 <= together.doubt.min() <= together.doubt.max() <= 10
