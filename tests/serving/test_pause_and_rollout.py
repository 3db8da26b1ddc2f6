"""What pauses, rollouts and old code do to rewards. See also test_who_sees_what.py."""

from pathlib import Path

import numpy as np
import pytest
from support import liveband

from liveband import Experiment, files

HOUR, DAY = 3600, 86_400


@pytest.fixture
def shop(db, clock):
    options = {"rewards": "number", "window": "7d", "policy": "fixed", "seed": 0}
    return Experiment("shop", ["a", "b"], db=db, clock=clock, **options)


def totals(experiment):
    return {row.arm: row.total for row in experiment.stats() if row.total}


def written(text):
    Path("rows.csv").write_text(text)
    return "rows.csv"


def test_after_a_rollout_only_the_past_can_change(shop, clock):
    ann = shop.choose("ann")
    ann.record(30, key="first")
    clock.advance(HOUR)
    shop.rollout("b")
    clock.advance(HOUR)
    for amount, options, status in [
        (99, {"key": "new"}, "unlogged"),
        (99, {}, "unlogged"),
        (98, {"key": "new", "replace": True}, "unlogged"),
        (-99, {"key": "refund of new"}, "unlogged"),
        (30, {"key": "first"}, "duplicate"),
        (20, {"key": "first", "replace": True}, "recorded"),
        (-5, {"key": "refund of first"}, "recorded"),
        (2, {"key": "queued", "at": clock.now - HOUR - 1}, "recorded"),
    ]:
        assert shop.record(amount, unit="ann", **options).status == status, options
    assert totals(shop) == {ann.arm: 17}


def test_a_rollout_leaves_lists_and_decisions_without_a_unit_alone(shop, clock):
    plain = shop.choose()
    files.assign(shop, written("unit\nann\n"), "out.csv")
    shop.rollout("b")
    clock.advance(HOUR)
    assert plain.record(1).status == shop.record(1, unit="ann").status == "recorded"
    shop.choose_many(3)
    files.outcomes(shop, written("unit,reward\nann,1\n"))
    assert shop.stats().known_through == clock.now


def test_a_file_may_list_a_refund_before_its_order(shop, clock):
    ann, before = shop.choose("ann"), clock.now + 1
    clock.advance(HOUR)
    shop.rollout("b")
    rows = f"ann,r,-4,{clock.now}\nann,new,50,{clock.now}\nann,o,10,{before}\n"
    loaded = files.outcomes(shop, written("unit,key,reward,time\n" + rows))
    assert (loaded.recorded, loaded.unlogged, totals(shop)) == (2, 1, {ann.arm: 6})


def test_rows_without_a_time_fall_in_the_rollout_unless_dated_before_it(shop, clock):
    ann = shop.choose("ann")
    clock.advance(DAY)
    shop.rollout("b")
    path = written("unit,reward\nann,5\n")
    loaded = files.outcomes(shop, path)
    assert (loaded.unlogged, loaded.through) == (1, None)
    assert "through=" in loaded.notes[0]
    clock.advance(DAY)
    shop.reopen()
    assert files.outcomes(shop, path).unlogged == 1
    files.outcomes(shop, path, through=clock.now - DAY - 1)
    assert totals(shop) == {ann.arm: 5}


def test_the_command_counts_unlogged_rows(sqlite_db):
    shop = Experiment("shop", ["a", "b"], db=sqlite_db)
    shop.choose("ann")
    shop.rollout("b")
    done = liveband("outcomes", "shop", written("unit\nann\n"), "--db", sqlite_db)
    assert "0 recorded" in done.stdout and "1 unlogged" in done.stdout


def test_the_figures_stand_as_they_were_at_the_rollout(sqlite_db, clock):
    rng, rates = np.random.default_rng(0), {"a": 0.05, "b": 0.1}
    shop = Experiment("x", ["a", "b"], db=sqlite_db, policy="fixed", window="1d", clock=clock)
    due = []
    for hour in range(72):
        if hour == 48:
            shop.rollout("b")
            before = shop.stats()
        clock.advance(HOUR / 2)
        units = range(hour * 100, hour * 100 + 100)
        made = zip(units, shop.choose_many(units=units), strict=True)
        due.append([unit for unit, seen in made if rng.random() < rates[seen.arm]])
        if hour >= 6:
            shop.record_many([1] * len(due[hour - 6]), units=due[hour - 6])
        clock.advance(HOUR / 2)
    clock.advance(30 * DAY)
    assert shop.stats().arms == before.arms
    assert all(row.pending for row in before)


def test_a_file_without_times_is_safe_to_repeat_after_a_resume(shop, clock):
    shop.pause_arm(paused := shop.choose("ann").arm)
    stand_in, path = shop.choose("ann"), written("unit,reward\nann,5\n")
    files.outcomes(shop, path)
    clock.advance(HOUR)
    shop.resume_arm(paused)
    assert files.outcomes(shop, path).duplicate == 1
    assert totals(shop) == {stand_in.arm: 5}


def test_a_list_keeps_the_arm_that_it_gave_during_a_pause(shop):
    shop.pause_arm(paused := shop.choose("ann").arm)
    files.assign(shop, written("unit\nann\n"), "out.csv")
    shop.resume_arm(paused)
    shop.record(1, unit="ann")
    assert list(totals(shop)) == [shop.choose("ann").arm] != [paused]


@pytest.mark.parametrize("how", ["unit", "id", "file"])
def test_a_refund_finds_its_order_across_a_pause(shop, clock, how):
    def send(amount, key):
        clock.advance(HOUR)
        if how == "file":
            files.outcomes(shop, written(f"unit,key,reward,time\nann,{key},{amount},{clock.now}\n"))
        else:
            target = {"unit": "ann"} if how == "unit" else {"decision": shop.choose("ann")}
            shop.record(amount, key=key, **target)

    own = shop.choose("ann")
    send(10, "order 1")
    clock.advance(HOUR)
    shop.pause_arm(own.arm)
    stand_in = shop.choose("ann")
    for amount, key in [(-4, "refund 1"), (-4, "refund 1"), (50, "order 2")]:
        send(amount, key)
    assert totals(shop) == {own.arm: 6, stand_in.arm: 50}
    shop.resume_arm(own.arm)
    send(-30, "refund 2")
    assert totals(shop) == {own.arm: 6, stand_in.arm: 20}


def test_old_code_loses_no_rewards_of_an_arm_that_it_does_not_know(db):
    old = Experiment("x", ["a", "b"], db=db, policy="fixed", seed=0)
    new = Experiment("x", ["a", "b", "c"], db=db, seed=0)
    new.choose_many(units=range(60))
    for unit in range(30):
        old.choose(unit).record(1)
    served = old.choose_many(units=range(30, 60))
    old.record_many([1] * 30, decisions=served)
    assert {seen.arm for seen in served} == {"a", "b"}
    assert all(row.total == row.decisions > 0 for row in new.stats())
