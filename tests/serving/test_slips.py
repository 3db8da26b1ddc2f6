"""Everyday slips, which must not quietly change an experiment or its figures."""

import contextlib
import uuid

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats

from liveband import ConfigConflict, Experiment, InvalidInput, Trial
from liveband.policies.posterior import beta_quantile

MISSING = ["undefined", "null", "None", "NaN", "(not set)", " NULL ", "<NA>", uuid.UUID(int=0)]


def test_releasing_a_handle_does_not_end_the_experiment(sqlite_db):
    with pytest.raises(AttributeError), contextlib.closing(Experiment("x", ["a"], db=sqlite_db)):
        pass
    other = Experiment("x", db=sqlite_db)
    assert other.choose().id is not None
    other.close_enrolment()
    assert other.choose().id is None


@pytest.mark.parametrize(
    ("stored", "declared"),
    [
        ("green", "Green"),
        ("green", "green "),
        ("green", "gr\u200been"),
        ("caf\u00e9", "cafe\u0301"),
        ("dark-green", "dark_green"),
        ("variant 2", "Variant2"),
    ],
)
def test_a_misspelt_arm_is_not_added(sqlite_db, stored, declared):
    shop = Experiment("x", ["blue", stored], db=sqlite_db)
    for slip in (
        lambda: Experiment("x", ["blue", "red", declared], db=sqlite_db),
        lambda: shop.add_arm(declared),
        lambda: shop.configure(arms=[declared]),
    ):
        with pytest.raises(ConfigConflict, match="name both"):
            slip()
    assert shop.arms == ("blue", stored)
    assert Experiment("x", ["blue", declared, stored], db=sqlite_db).arms[1:] == (stored, declared)


def test_arms_that_differ_in_meaning_are_added(sqlite_db):
    Experiment("x", ["10", "1.5", "1-2", "Buy"], db=sqlite_db)
    new = ["-10", "15", "12", "Buy!", "RED", "red"]
    assert Experiment("x", new, db=sqlite_db).arms[4:] == tuple(new)


@pytest.mark.parametrize("missing", MISSING)
def test_a_missing_id_is_refused(missing):
    shop = Experiment("x", ["a", "b"], db=":memory:", rewards="number")
    with pytest.raises(InvalidInput, match="missing id"):
        shop.choose(missing)
    with pytest.raises(InvalidInput, match="missing id") as refusal:
        shop.choose_many(units=["ann", missing])
    assert refusal.value.index == 1
    assert sum(arm.decisions for arm in shop.stats()) == 0
    assert shop.record(1, unit=missing).status == "unknown"
    decision = shop.choose("nancy")
    with pytest.raises(InvalidInput, match="missing id"):
        decision.record(5, key=missing)
    with pytest.raises(InvalidInput, match="missing id"):
        shop.record_many([5], decisions=[decision], keys=[missing])


def test_a_missing_id_gets_the_fallback(caplog):
    shop = Experiment("missing ids", ["a", "b"], db=":memory:", fallback="b")
    made = [shop.choose("null"), *shop.choose_many(units=["ann", "null", "bob"])]
    assert [(d.arm, d.id) for d in made[::2]] == [("b", None)] * 2
    assert made[1::2] == [shop.choose("ann"), shop.choose("bob")]
    assert sum(arm.decisions for arm in shop.stats()) == 2
    assert caplog.text.count("missing id,") == 1


@settings(derandomize=True, max_examples=60, deadline=None)
@given(
    rewards=st.lists(st.sampled_from([0] * 6 + [1]), min_size=1, max_size=60),
    flip=st.booleans(),
    design=st.sampled_from(
        [
            {},
            {"goal": "min", "default_reward": None},
            {"estimator": "constant-alpha:alpha=0.5"},
            {"estimator": "constant-alpha:alpha=0.1,initial=1"},
            {"trial": Trial(follow_up="1d"), "policy": "fixed"},
        ]
    ),
)
def test_an_estimate_lies_in_its_interval(rewards, flip, design):
    now = [1e9]
    study = Experiment("x", ["a", "b"], db=":memory:", clock=lambda: now[0], seed=1, **design)
    made = study.choose_many(units=range(len(rewards)))
    study.record_many([reward ^ flip for reward in rewards], decisions=made)
    now[0] += 2 * 86_400
    if "trial" in design:
        study.unblind("To look")
    bounded = [arm for arm in study.stats() if arm.interval]
    assert bounded
    assert all(arm.interval[0] <= arm.estimate <= arm.interval[1] for arm in bounded)


@pytest.mark.parametrize("chance", [0.025, 0.975])
def test_beta_quantiles_are_right_where_a_shape_is_a_thousand(chance):
    other = np.append(np.geomspace(1e3, 1e8, 4000).round(), [34_234, 69_521, 140_095])
    thousand = np.full(len(other), 1000.0)
    for a, b in ((thousand, other), (other, thousand)):
        assert special.betainc(a, b, beta_quantile(a, b, chance)) == pytest.approx(chance, abs=2e-6)


def test_the_interval_of_999_successes():
    shop = Experiment("x", ["a"], db=":memory:", estimator="sample-average")
    shop.record_many([1] * 999 + [0] * 34_233, decisions=shop.choose_many(35_232))
    wilson = stats.binomtest(999, 35_232).proportion_ci(method="wilson")
    assert shop.stats()[0].interval == pytest.approx(tuple(wilson), abs=1e-5)
