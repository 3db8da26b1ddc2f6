"""Each metric keeps its own books on the experiment's decisions, beside their contexts."""

import enum
import json
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from operations.ledgers import sql

from liveband import (
    ConfigConflict,
    Experiment,
    InvalidInput,
    InvalidReward,
    Metric,
    RewardConflict,
    Trial,
    operations,
)
from liveband.experiment import ledger_of
from liveband.inputs import contexts

METRICS = {
    "revenue": Metric("number", window="14d"),
    "latency": Metric("mean", goal="min"),
    "refunded": Metric("binary", goal="min"),
    "basket": Metric("ratio", of="revenue", per="reward"),
}


@pytest.fixture
def shop(db):
    return Experiment("shop", ["blue", "green"], db=db, metrics=METRICS, seed=1)


def total(experiment, metric=None):
    return sum(row.total for row in experiment.stats(metric=metric))


def stored_contexts(experiment):
    return [each for page in ledger_of(experiment).pages() for each in page.contexts]


def test_each_kind_adds_up_by_its_own_rule_and_apart_from_the_others(shop):
    ann = shop.choose("ann")
    shop.record(1, unit="ann")
    statuses = [
        shop.record(79.5, unit="ann", metric="revenue", key="order-17").status,
        shop.record(79.5, unit="ann", metric="revenue", key="order-17").status,
        ann.record(20, metric="revenue", key="order-18").status,
        *(ann.record(reading, metric="latency").status for reading in (100, 100, 400)),
        *(ann.record(200, metric="latency", key="page-1").status for _ in range(2)),
    ]
    assert statuses == ["recorded", "duplicate", *["recorded"] * 5, "duplicate"]
    totals = [total(shop, name) for name in (None, "reward", "revenue", "latency", "refunded")]
    assert totals == pytest.approx([1, 1, 99.5, 200, 0])
    with pytest.raises(RewardConflict):
        ann.record(5, metric="revenue", key="order-17")
    with pytest.raises(InvalidReward):
        ann.record(2, metric="refunded")
    with pytest.raises(InvalidInput, match="Did you mean 'revenue'"):
        ann.record(2, metric="revenu")
    with pytest.raises(InvalidInput, match="record 'revenue' and 'reward' instead"):
        ann.record(2, metric="basket")


def test_a_batch_of_readings_equals_single_ones(shop):
    shop.choose_many(units=["a", "b"])
    shop.record_many([1, 3, 3, 10, 1], units=["a", "a", "a", "b", "a"], metric="latency")
    assert total(shop, "latency") == pytest.approx(2 + 10)


def test_a_metric_can_be_added_later_by_any_process(shop, db):
    made = shop.choose()
    Experiment("shop", db=db, metrics={"clicks": "number", "revenue": METRICS["revenue"]})
    made.record(3, metric="clicks")
    assert list(shop.settings.metrics) == [*METRICS, "clicks"]
    assert total(pickle.loads(pickle.dumps(shop)), "clicks") == 3
    with pytest.raises(ConfigConflict, match="configure"):
        Experiment("shop", db=db, metrics={"revenue": Metric("number")})
    with pytest.raises(ConfigConflict, match="kind"):
        shop.configure(metrics={"revenue": Metric("binary")})


@pytest.mark.parametrize(
    ("metrics", "message"),
    [
        ({"a": {"kind": "sum"}}, "kind cannot be"),
        ({"a": {"kind": "mean", "guardrail": 5, "goal": "min"}}, "0.05 for 5%"),
        ({"a": {"kind": "ratio", "of": "reward"}}, "needs two metrics"),
        ({"a": {"kind": "ratio", "of": "reward", "per": "b"}, "b": "mean"}, "'b' is not one"),
        ({"a": {"kind": "binary", "cap": 3}}, "takes no cap"),
        ({"Reward": "number"}, "named like 'reward'"),
        ({f"m{n}": "number" for n in range(31)}, "at most 30"),
    ],
)
def test_a_wrong_metric_is_refused(metrics, message):
    with pytest.raises(InvalidInput, match=message):
        Experiment("shop", ["a", "b"], db=":memory:", metrics=metrics)


def test_a_trial_takes_neither_metrics_nor_context():
    options = {"db": ":memory:", "policy": "fixed", "trial": Trial("1d", looks=[10])}
    with pytest.raises(InvalidInput, match="one outcome"):
        Experiment("first", ["a", "b"], metrics={"pain": "number"}, **options)
    with pytest.raises(InvalidInput, match="stratum"):
        Experiment("second", ["a", "b"], **options).choose("P1", context={"age": 50})


def test_a_unit_keeps_its_first_context_even_when_it_moves(shop):
    arm = shop.choose("ann", context={"visits": 1}).arm
    shop.choose("ann", context={"visits": 2})
    shop.choose_many(units=["bob", "ann", "bob"], contexts=[{"os": "mac"}, {"visits": 3}, {"a": 1}])
    shop.choose_many(contexts=[None, {"new": np.True_, "age": float("nan")}])
    shop.pause_arm(arm)
    shop.choose("ann", context={"visits": 4})
    first = {"visits": 1}
    assert stored_contexts(shop) == [first, {"os": "mac"}, {}, {"new": True}, first]


@pytest.mark.parametrize(
    "context",
    [
        ["DE"],
        {"tags": ["a"]},
        {1: "a"},
        {"x": float("inf")},
        {"x": 10**400},
        {"x": "a\0"},
        {"x": "a" * 10_000},
        {f"k{n}": "a" * 200 for n in range(50)},
        {f"k{n}": 1 for n in range(101)},
    ],
)
def test_a_wrong_context_is_refused_and_nothing_is_written(context):
    shop = Experiment("shop", ["a", "b"], db=":memory:")
    with pytest.raises(InvalidInput, match="context"):
        shop.choose(context=context)
    with pytest.raises(InvalidInput) as raised:
        shop.choose_many(contexts=[{}, context])
    assert raised.value.index == 1
    assert stored_contexts(shop) == []


values = st.booleans() | st.integers(-(2**70), 2**70) | st.floats(-1e99, 1e99)
words = st.text(st.characters(categories=["L", "N", "P", "S"]), min_size=1, max_size=20)


@given(st.dictionaries(words, values | words, min_size=1, max_size=5))
def test_a_context_is_stored_as_given(context):
    assert repr(json.loads(contexts.stored(context))) == repr(context)


def test_an_enum_is_stored_as_its_text():
    plan = enum.Enum("Plan", {"FREE": "free"}, type=str)
    assert contexts.stored({"plan": plan.FREE}) == '{"plan":"free"}'


def test_copy_forget_verify_and_delete_reach_every_metric(shop, db, tmp_path):
    shop.choose("ann@example.com", context={"city": "Ulm"})
    shop.record(30, unit="ann@example.com", metric="revenue", key="order of ann@example.com")
    operations.forget("shop", "ann@example.com", db=db)
    assert stored_contexts(shop) == [{}]
    assert "ann" not in str(sql(db, "SELECT key FROM liveband_rewards"))
    operations.copy(copy := tmp_path / "copy.db", db=db)
    assert total(Experiment("shop", db=copy), "revenue") == 30
    assert (operations.verify(copy).ok, operations.verify(db).rewards) == (True, 1)
    sql(copy, "UPDATE liveband_rewards SET decision = -1")
    assert not operations.verify(copy).ok
    operations.delete("shop", db=db)
    assert not sql(db, "SELECT 1 FROM liveband_rewards")
