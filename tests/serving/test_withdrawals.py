"""When each arm was withdrawn, and what a weight of 0 means."""

import pytest

from liveband import ConfigConflict, Experiment, files
from liveband.experiment import ledger_of


@pytest.fixture
def shop(db, clock):
    clock.now = 0
    return Experiment("shop", ["a", "b", "c"], db=db, policy="fixed", clock=clock, seed=0)


def withdrawals(experiment):
    return ledger_of(experiment).reload().config.lineup.withdrawals


def test_every_change_is_dated_once(shop, clock):
    for change in [
        lambda: shop.pause_arm("b"),
        lambda: shop.configure(policy="fixed:weights=1/0/0"),
        lambda: shop.resume_arm("b"),  # its weight is still 0
        lambda: shop.configure(policy="thompson"),
        lambda: shop.rollout("a"),
        lambda: shop.rollout("b"),
        lambda: shop.pause_arm("c"),
        lambda: shop.retire_arm("c"),
        shop.reopen,
        shop.close_enrolment,
        lambda: shop.configure(arms=["d"], policy="fixed:weights=1/1/1/0"),  # it has no visitors
    ]:
        clock.advance(1)
        change()
    assert withdrawals(shop) == ((1, 1, 4), (2, 2, 4), (None, 5, 9), (2, 7, None))


def test_a_clock_that_is_behind_ends_nothing_before_it_began(shop, clock):
    shop.pause_arm("b")
    clock.advance(-5)
    shop.resume_arm("b")
    assert withdrawals(shop) == ((1, 0, 0),)


def test_withdrawals_travel_with_an_export(shop, clock):
    shop.choose_many(units=range(10))
    for change in (shop.pause_arm, shop.resume_arm, shop.retire_arm):
        clock.advance(1)
        change("b")
    files.export(shop, "shop.csv")
    files.import_history("copy", "shop.csv", db="copy.db")
    assert withdrawals(Experiment("copy", db="copy.db")) == ((1, 1, 2), (1, 3, None))


def test_a_weight_of_0_is_served_to_nobody(shop):
    assert "b" in {made.arm for made in shop.choose_many(units=range(30))}
    shop.configure(policy="fixed:weights=a:1/b:0/c:1", floor=0.9, warmup=1000)
    served = [*shop.choose_many(units=range(15, 90)), *map(shop.choose, [*range(15), None])]
    assert {made.arm for made in served} == {"a", "c"}
    assert shop.stats().of("b").probability == 0
    shop.configure(policy="fixed")
    assert "b" in {made.arm for made in shop.choose_many(50)}


def test_weights_cannot_withdraw_the_last_arm_or_the_rolled_out_one(shop):
    shop.pause_arm("c")
    with pytest.raises(ConfigConflict, match="no arm to serve"):
        shop.configure(policy="fixed:weights=0/0/1")
    shop.configure(policy="fixed:weights=1/0/1")
    with pytest.raises(ConfigConflict, match="'a' is the last active arm"):
        shop.pause_arm("a")
    shop.rollout("b")
    assert shop.choose("ann").arm == "b"
    shop.configure(policy="fixed")
    with pytest.raises(ConfigConflict, match="'b' is rolled out"):
        shop.configure(policy="fixed:weights=1/0/1")


def test_another_policy_is_evaluated_without_todays_weights(shop):
    made = shop.choose_many(900)
    shop.record_many([int(each.arm == "b") for each in made], decisions=made)
    shop.configure(policy="fixed:weights=1/0/0")
    assert files.evaluate(shop, "fixed").snips.value == pytest.approx(1 / 3, abs=0.05)
