"""Every row of the table of `record`."""

import decimal
import math
from datetime import UTC, datetime

import numpy as np
import pytest

from liveband import Experiment, InvalidInput, InvalidReward, RewardConflict, UnknownDecision


@pytest.fixture
def binary(db, clock):
    return Experiment("binary", ["only"], db=db, clock=clock, window="1h")


@pytest.fixture
def number(db, clock):
    return Experiment("number", ["only"], db=db, clock=clock, window="1h", rewards="number")


def counts(experiment):
    (row,) = experiment.stats()
    return row.rewards, row.total


def test_the_same_reward_again_is_a_duplicate(number):
    decision = number.choose()
    assert [decision.record(2.5).status for _ in range(2)] == ["recorded", "duplicate"]
    assert counts(number) == (1, 2.5)


def test_a_late_reward_still_counts(binary, clock):
    decisions = binary.choose_many(10)
    assert binary.stats()[0].pending == 10
    clock.advance(7200)
    assert (binary.stats()[0].pending, binary.stats()[0].mean) == (0, 0)
    assert decisions[0].record(1).status == "late"
    assert binary.stats()[0].estimate == pytest.approx(0.1)


def test_the_time_of_the_event_decides_what_is_late(binary, clock):
    decision, then = binary.choose(), datetime.fromtimestamp(clock.now + 60, UTC)
    clock.advance(7200)
    assert decision.record(1, at=then).status == "recorded"


@pytest.mark.parametrize("order", [(0, 1), (1, 0), (0, 1, 0, 1)])
def test_zero_and_one_count_once_as_one(binary, order):
    decision = binary.choose()
    for reward in order:
        decision.record(reward)
    assert counts(binary) == (1, 1)


def test_two_keys_make_one_conversion(binary):
    decision = binary.choose()
    assert [decision.record(1, key=key).status for key in "ab"] == ["recorded"] * 2
    assert counts(binary) == (1, 1)


def test_a_different_number_conflicts(number):
    decision = number.choose()
    decision.record(5)
    with pytest.raises(RewardConflict, match=r"key=.*replace="):
        decision.record(6)
    assert counts(number) == (1, 5)


def test_two_purchases_and_one_sent_twice(number):
    decision = number.choose()
    sent = [decision.record(v, key=k).status for k, v in [("a", 10), ("b", 5), ("a", 10)]]
    assert sent == ["recorded", "recorded", "duplicate"]
    assert counts(number) == (1, 15)
    with pytest.raises(RewardConflict):
        decision.record(11, key="a")


def test_keys_after_the_window_count(number, clock):
    decision = number.choose()
    decision.record(10, key="a")
    clock.advance(7200)
    assert [decision.record(5, key="b").status for _ in range(2)] == ["late", "duplicate"]
    assert counts(number) == (1, 15)


def test_corrections(number, clock):
    decision = number.choose()
    decision.record(10, key="a")
    decision.record(5, key="b")
    clock.advance(7200)
    assert decision.record(4, key="a", replace=True).status == "recorded"
    assert counts(number) == (1, 9)
    assert [decision.record(0, replace=True).status for _ in range(2)] == ["recorded", "duplicate"]
    assert decision.record(5, key="b").status == "duplicate"
    assert counts(number) == (1, 0)


def test_a_retry_does_not_undo_a_correction(binary):
    decision = binary.choose()
    decision.record(1)
    decision.record(0, replace=True)
    assert decision.record(1).status == "duplicate"
    assert counts(binary) == (1, 0)


def test_a_corrected_typo_leaves_no_trace(db):
    values = np.random.default_rng(0).normal(5, 1, 40).tolist()
    rows = []
    for name, typo in [("clean", None), ("typo", 1e18)]:
        experiment = Experiment(name, ["only"], db=db, rewards="number")
        decisions = experiment.choose_many(40)
        experiment.record_many([*values[:-1], typo or values[-1]], decisions=decisions)
        experiment.stats()
        decisions[-1].record(values[-1], replace=True)
        rows.append(experiment.stats()[0])
    assert rows[1].total == pytest.approx(sum(values), rel=1e-12)
    assert rows[1].interval == pytest.approx(rows[0].interval, rel=1e-9)


@pytest.mark.parametrize("second", [1.8e18, 1.8e18 + 1e9])
def test_pasted_timestamps_can_be_corrected(number, second):
    decisions = number.choose_many(12)
    number.record_many([1.8e18, second], decisions=decisions[:2])
    number.stats()
    number.record_many([5] * 12, decisions=decisions, replace=True)
    assert (*counts(number), number.stats()[0].mean) == (12, 60, 5)


def test_strangers_and_unlogged_decisions_change_nothing(binary):
    binary.choose("ann")
    assert binary.record(1, unit="stranger").status == "unknown"
    assert binary.record(1, decision=None).status == "unlogged"
    assert binary.choose(force="only").record(1).status == "unlogged"
    assert (binary.stats()[0].decisions, *counts(binary)) == (1, 0, 0)


def test_a_sale_before_the_exposure_is_not_credited(binary, clock):
    binary.choose("ann")
    assert binary.record(1, unit="ann", at=clock.now - 3600).status == "unknown"


def test_ids_that_were_not_issued_here(binary, number):
    genuine = binary.choose().id
    forged = genuine[:5] + ("0" if genuine[5] != "0" else "1") + genuine[6:]
    for id in [number.choose().id, forged, genuine[:-1], "", "1", 1, "d" + "f" * 28]:
        with pytest.raises(UnknownDecision):
            binary.record(1, decision=id)
    assert binary.record(1, decision=f" {genuine.upper()} ").status == "recorded"


def test_there_is_no_implicit_last_choice(binary):
    binary.choose()
    with pytest.raises(InvalidInput, match="decision= or unit="):
        binary.record(1)


def test_invalid_rewards_write_nothing(binary, number):
    junk = [
        math.nan,
        math.inf,
        -math.inf,
        "1",
        b"1",
        None,
        [1],
        1j,
        10**400,
        decimal.Decimal("NaN"),
    ]
    for experiment, invalid in [(binary, [*junk, 0.5, 2, -1]), (number, junk)]:
        decision, other = experiment.choose_many(2)
        for reward in invalid:
            with pytest.raises(InvalidReward):
                decision.record(reward)
            with pytest.raises(InvalidReward) as refused:
                experiment.record_many([1, reward], decisions=[other, decision])
            assert refused.value.index == 1
        assert counts(experiment) == (0, 0)


def test_numpy_and_decimal_values(number):
    for reward in [np.float32(0.5), np.int64(2), np.True_, decimal.Decimal("1.25"), True]:
        number.choose(np.int64(number.stats()[0].decisions)).record(reward)
    assert counts(number) == (5, 5.75)


def test_a_batch_is_all_or_nothing(number):
    first, second = number.choose_many(2)
    with pytest.raises(UnknownDecision, match="item 2"):
        number.record_many([1, 2], decisions=[first, "nonsense"])
    with pytest.raises(RewardConflict):
        number.record_many([1, 2, 3], decisions=[first, second, first])
    with pytest.raises(InvalidInput, match="1 items where 2"):
        number.record_many([1, 2], decisions=[first])
    assert counts(number) == (0, 0)
    receipts = number.record_many(np.array([1, 1, 2, 3]), decisions=[first, first.id, second, None])
    assert [r.status for r in receipts] == ["recorded", "duplicate", "recorded", "unlogged"]
    assert counts(number) == (2, 3)
    assert number.record_many([], decisions=[]) == number.choose_many(0) == []


def test_a_batch_by_unit(number, clock):
    number.choose_many(units=[1, 2])
    receipts = number.record_many(
        [1, 2, 4, 8], units=["1", 1, 2, 3], keys=["a", "b", None, None], at=clock.now + 5
    )
    assert [r.status for r in receipts] == ["recorded"] * 3 + ["unknown"]
    assert counts(number) == (2, 7)
