import asyncio
import logging
import threading

import psycopg
import pytest
from faults.servers import until
from openfeature.evaluation_context import EvaluationContext
from openfeature.exception import ErrorCode
from openfeature.flag_evaluation import Reason
from openfeature.track import TrackingEventDetails

from liveband import Experiment, InvalidInput, Trial
from liveband.integrations.openfeature import LivebandProvider

ANN = EvaluationContext("ann")


def total(experiment, field):
    return sum(getattr(row, field) for row in experiment.stats())


def test_a_flag_is_a_sticky_decision_and_an_event_its_reward(connect, db):
    checkout = Experiment("checkout", ["blue", "green"], db=db)
    client = connect(db=db, events={"purchase": "checkout"})
    details = client.get_string_details("checkout", "none", ANN)
    decision = checkout.choose("ann")
    assert (details.value, details.variant) == (decision.arm, decision.arm)
    assert details.reason == Reason.SPLIT
    assert details.flag_metadata == {"decision": decision.id, "probability": decision.probability}
    for _ in range(2):
        client.track("purchase", ANN, TrackingEventDetails(value=79.9))
    client.track("purchase", EvaluationContext("stranger"))
    assert (total(checkout, "decisions"), checkout.stats()[decision.arm].total) == (1, 1)


def test_the_bandit_learns_through_the_sdk(connect, sqlite_db):
    button = Experiment("button", ["off", "on"], db=sqlite_db, seed=1)
    client = connect(button)
    for user in map(EvaluationContext, map(str, range(150))):
        shown = client.get_boolean_value("button", False, user)
        client.track("button", user, TrackingEventDetails(value=float(shown)))
    assert button.stats()["on"].decisions > 120
    assert [row.mean for row in button.stats()] == [0, 1]


@pytest.mark.parametrize(
    ("kind", "arm", "values", "default", "expected"),
    [
        ("string", 10, None, "", "10"),
        ("integer", 10, None, 0, 10),
        ("float", 10, None, 0.0, 10.0),
        ("float", "0.25", None, 0.0, 0.25),
        ("boolean", "True", None, False, True),
        ("boolean", 0, None, True, False),
        ("boolean", "new", {"new": True}, False, True),
        ("object", "wide", {"wide": {"columns": 3}}, {}, {"columns": 3}),
    ],
)
def test_each_type_of_flag(connect, sqlite_db, kind, arm, values, default, expected):
    client = connect(Experiment("f", [arm], db=sqlite_db), values={"f": values or {}})
    waited = asyncio.run(getattr(client, f"get_{kind}_value_async")("f", default, ANN))
    for value in (getattr(client, f"get_{kind}_value")("f", default, ANN), waited):
        assert (value, type(value)) == (expected, type(expected))


def test_a_failed_evaluation_gives_the_default_and_logs_no_decision(connect, sqlite_db):
    mixed = Experiment("mixed", ["on", "blue"], db=sqlite_db)
    trial = Trial(follow_up="1d")
    study = Experiment("study", ["a", "b"], db=sqlite_db, trial=trial)
    client = connect(db=sqlite_db)
    too_long = EvaluationContext("x" * 999)
    for details, code in [
        (client.get_boolean_details("mixed", False, ANN), ErrorCode.TYPE_MISMATCH),
        (client.get_string_details("mixed", ""), ErrorCode.TARGETING_KEY_MISSING),
        (client.get_string_details("mixed", "", too_long), ErrorCode.INVALID_CONTEXT),
        (client.get_string_details("other", "", ANN), ErrorCode.FLAG_NOT_FOUND),
        (client.get_string_details("study", "", ANN), ErrorCode.GENERAL),
    ]:
        assert (bool(details.value), details.error_code) == (False, code)
    assert total(mixed, "decisions") == total(study, "decisions") == 0


def test_amounts_add_up_by_key_and_one_event_can_reward_two_flags(connect, sqlite_db):
    revenue = Experiment("revenue", ["a"], db=sqlite_db, rewards="number")
    sales = Experiment("sales", ["a"], db=sqlite_db)
    client = connect(revenue, sales, events={"order": ["revenue", "sales"]})
    for flag in ("revenue", "sales"):
        client.get_string_value(flag, "", ANN)
    for key, amount in [("a", 10), ("b", 5), ("a", 10)]:
        client.track("order", ANN, TrackingEventDetails(amount, {"key": key}))
    assert (total(revenue, "total"), total(sales, "total")) == (15, 1)


def test_tracking_logs_its_failures_instead_of_raising(connect, sqlite_db, caplog):
    revenue = Experiment("revenue", ["a"], db=sqlite_db, rewards="number")
    client = connect(db=sqlite_db, events={"order": "misspelt"})
    client.get_string_value("revenue", "", ANN)
    with caplog.at_level(logging.WARNING):
        client.track("page-view", ANN)
        assert not caplog.records
        client.track("order", ANN)
        client.track("revenue", ANN)
        client.track("revenue", ANN, TrackingEventDetails(float("nan")))
        client.track("revenue", None, TrackingEventDetails(5))
    assert [record.levelname for record in caplog.records] == ["ERROR"] * 4
    assert total(revenue, "rewards") == 0


def test_an_unlogged_arm_says_why(connect, sqlite_db, tmp_path):
    shipped = Experiment("shipped", ["a", "b"], db=sqlite_db)
    shipped.rollout("b")
    down = Experiment("down", ["a", "b"], db=tmp_path / "absent" / "x.db", fallback="b")
    client = connect(shipped, down)
    for flag, reason in (("shipped", Reason.STATIC), ("down", Reason.DEFAULT)):
        details = client.get_string_details(flag, "", ANN)
        assert (details.value, details.reason, details.flag_metadata) == ("b", reason, {})
        client.track(flag, ANN)


def test_an_outage_at_the_first_evaluation_waives_no_check(connect, postgres_db):
    options = {"db": postgres_db, "timeout": 0.5}
    study = Experiment("study", ["a", "b"], trial=Trial(follow_up="1d"), **options)
    size = Experiment("size", ["1", "large"], fallback="1", **options)
    client = connect(study, size)
    with psycopg.connect(postgres_db) as admin:
        admin.execute("LOCK liveband_experiments")
        assert client.get_string_details("study", "", ANN).error_code == ErrorCode.GENERAL
        assert client.get_integer_details("size", 0, ANN).value == 1
    assert "is a trial" in client.get_string_details("study", "", ANN).error_message
    assert total(study, "decisions") == 0
    until(lambda: client.get_integer_details("size", 0, ANN).error_code == ErrorCode.TYPE_MISMATCH)
    for visitor in map(EvaluationContext, "vwxyz"):
        assert client.get_integer_details("size", 0, visitor).error_code == ErrorCode.TYPE_MISMATCH
    assert total(size, "decisions") == 1


def test_a_key_that_no_experiment_could_have(connect, sqlite_db):
    details = connect(db=sqlite_db).get_string_details("k" * 300, "", ANN)
    assert details.error_code == ErrorCode.FLAG_NOT_FOUND


def test_async_evaluation_leaves_the_event_loop(connect, sqlite_db, clock):
    threads = set()

    def noting_clock():
        threads.add(threading.current_thread())
        return clock()

    client = connect(Experiment("f", ["a"], db=sqlite_db, clock=noting_clock))
    threads.clear()
    assert asyncio.run(client.get_string_value_async("f", "", ANN)) == "a"
    assert threads and threading.current_thread() not in threads


def test_it_creates_no_database(connect, tmp_path):
    assert connect().get_string_value("f", "default", ANN) == "default"
    assert not list(tmp_path.iterdir())
    with pytest.raises(InvalidInput, match="db="):
        LivebandProvider("shop.db")


def test_values_without_keys_add_up(connect):
    shop = Experiment("shop", ["a", "b"], db=":memory:", rewards="number")
    client = connect(shop)
    client.get_string_value("shop", "a", ANN)
    for value, attributes in [(20, {}), (20, {}), (50, {"key": "null"}), *[(5, {"key": "o"})] * 2]:
        client.track("shop", ANN, TrackingEventDetails(value, attributes))
    assert total(shop, "total") == 95


def test_a_placeholder_is_no_targeting_key(connect):
    shop = Experiment("shop", ["a", "b"], db=":memory:")
    details = connect(shop).get_string_details("shop", "plain", EvaluationContext("undefined"))
    assert (details.value, details.error_code) == ("plain", ErrorCode.TARGETING_KEY_MISSING)
    assert total(shop, "decisions") == 0
