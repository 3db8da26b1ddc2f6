"""Live estimates against closed forms."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import Clock

from liveband import Experiment


def textbook(rewards, alpha, initial):
    """The book's update, with the unbiased step size of exercise 2.7 if there is no initial."""
    estimate, trace = initial or 0.0, 0.0 if initial is None else 1.0
    for reward in rewards:
        trace += alpha * (1 - trace)
        estimate += alpha / trace * (reward - estimate)
    return estimate


def check_constant_alpha(db, count, alpha, initial, seed):
    rng = np.random.default_rng(seed)
    experiment = Experiment(
        "x",
        ["a", "b", "rare"],
        db=db,
        policy="fixed:weights=20/20/1",
        estimator=f"constant-alpha:alpha={alpha},initial={initial}",
        rewards="number",
        seed=seed,
    )
    decisions, waiting, rewards = [], [], rng.normal(3, 2, count)
    while len(decisions) < count or waiting:
        new = min(int(rng.integers(count // 4 + 2)), count - len(decisions))
        waiting += range(len(decisions), len(decisions) + new)
        decisions += experiment.choose_many(new)
        rng.shuffle(waiting)
        now = [waiting.pop() for _ in range(rng.integers(len(waiting) + 1))]
        experiment.record_many(rewards[now], decisions=[decisions[i] for i in now])
        experiment.stats()
    for index in rng.integers(count, size=3):
        rewards[index] += 1
        decisions[index].record(rewards[index], replace=True)
    for row in experiment.stats():
        own = [reward for d, reward in zip(decisions, rewards, strict=True) if d.arm == row.arm]
        assert row.total == pytest.approx(sum(own), abs=1e-9)
        if own:
            assert row.estimate == pytest.approx(textbook(own, alpha, initial), abs=1e-9)
            assert row.mean == pytest.approx(np.mean(own), abs=1e-9)


@settings(max_examples=40)
@given(
    count=st.integers(1, 600),
    alpha=st.sampled_from([1, 0.5, 0.1, 0.003]),
    initial=st.sampled_from([None, 0, 7]),
    seed=st.integers(0, 1000),
)
def test_a_constant_alpha_ignores_the_order_of_arrival(count, alpha, initial, seed):
    check_constant_alpha(":memory:", count, alpha, initial, seed)


@pytest.mark.parametrize("alpha", [0.1, 0.0005])
def test_a_constant_alpha_over_a_long_ledger(db, alpha):
    check_constant_alpha(db, 25_000, alpha, None, seed=1)


def test_a_weighted_mean_has_no_phantom_zero(sqlite_db):
    experiment = Experiment("x", ["a"], db=sqlite_db, estimator="constant-alpha", rewards="number")
    experiment.choose().record(100)
    assert experiment.stats()[0].estimate == pytest.approx(100)
    experiment.choose_many(5)
    assert experiment.stats()[0].estimate == pytest.approx(100)


@settings(max_examples=20)
@given(st.lists(st.tuples(st.floats(-500, 5000), st.floats(-9, 9)), min_size=1, max_size=250))
def test_a_half_life_weighs_by_the_clock(steps):
    clock = Clock()
    experiment = Experiment(
        "x", ["a"], db=":memory:", estimator="half-life:duration=2h", rewards="number", clock=clock
    )
    made = []
    for gap, reward in steps:
        clock.advance(gap)
        made.append((experiment.choose(), clock.now, reward))
    for decision, _, reward in reversed(made):
        decision.record(reward)
    _, times, rewards = zip(*made, strict=True)
    expected = np.average(rewards, weights=0.5 ** ((max(times) - np.array(times)) / 7200))
    assert experiment.stats()[0].estimate == pytest.approx(expected, abs=1e-9)


def test_an_optimistic_start_makes_greedy_try_every_arm(sqlite_db):
    experiment = Experiment(
        "x", [1, 2, 3], db=sqlite_db, policy="greedy", estimator="sample-average:initial=2"
    )
    assert [row.estimate for row in experiment.stats()] == [2, 2, 2]
    for _ in range(3):
        experiment.choose().record(1)
    assert [row.decisions for row in experiment.stats()] == [1, 1, 1]


def test_a_large_offset_costs_no_precision(sqlite_db):
    noise, widths = np.random.default_rng(0).normal(size=300), []
    for offset in (10, 1e9):
        experiment = Experiment(str(offset), ["a"], db=sqlite_db, rewards="number")
        for reward in offset + noise:
            experiment.choose().record(reward)
        low, high = experiment.stats()[0].interval
        widths.append(high - low)
    assert widths[1] == pytest.approx(widths[0], rel=1e-3)


def test_the_goal_min_prefers_the_lower_arm(sqlite_db):
    experiment = Experiment("x", [1, 4], db=sqlite_db, goal="min", default_reward=None, seed=1)
    rng = np.random.default_rng(0)
    for _ in range(600):
        decision = experiment.choose()
        decision.record(rng.random() < decision.arm / 10)
    low, high = experiment.stats()
    assert low.chance_of_best > 0.9 > 0.1 > high.chance_of_best
    assert low.interval[0] < low.estimate < low.interval[1] < 0.2


@pytest.mark.parametrize(("default", "mean"), [(0, 2.0), (-5, -2.0), (None, 10.0)])
def test_silence_takes_the_default_after_the_window(sqlite_db, clock, default, mean):
    experiment = Experiment(
        "x", ["a"], db=sqlite_db, rewards="number", default_reward=default, clock=clock
    )
    experiment.record_many([10, 10], decisions=experiment.choose_many(10)[:2])
    assert experiment.stats()[0].mean == pytest.approx(10)
    clock.advance(7 * 86_400)
    assert experiment.stats()[0].mean == pytest.approx(mean)


def test_pending_is_exact_as_the_window_moves(db, clock):
    experiment = Experiment("x", ["a", "b"], db=db, window=1000, clock=clock)
    rng, silent = np.random.default_rng(0), []
    for _ in range(40):
        clock.advance(rng.integers(-50, 200))
        decisions = experiment.choose_many(int(rng.integers(1, 90)))
        experiment.record_many([1] * len(decisions[::3]), decisions=decisions[::3])
        silent += [(d.arm, clock.now) for i, d in enumerate(decisions) if i % 3]
        for row in experiment.stats():
            assert row.pending == sum(a == row.arm and t > clock.now - 1000 for a, t in silent)


def test_a_zero_at_exposure_and_a_one_later_is_no_fall(sqlite_db, clock):
    experiment = Experiment("x", ["a", "b"], db=sqlite_db, policy="fixed", clock=clock, seed=1)
    rng, due = np.random.default_rng(0), []
    for step in range(200):
        made = experiment.choose_many(50)
        experiment.record_many([0] * 50, decisions=made)
        due += [(clock.now + rng.lognormal(8.5, 1), d) for d in made if rng.random() < 0.2]
        clock.advance(600)
        arrived, due = [c for c in due if c[0] <= clock.now], [c for c in due if c[0] > clock.now]
        times, decisions = [c[0] for c in arrived], [c[1] for c in arrived]
        experiment.record_many([1] * len(arrived), decisions=decisions, at=times)
        if step > 100:
            stats = experiment.stats()
            assert [row.estimate for row in stats] == pytest.approx([0.2, 0.2], abs=0.03)
            assert stats.changed_at is None
