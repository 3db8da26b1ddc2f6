import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest

from liveband import Experiment, InvalidInput, Metric
from liveband.operations.overview import overview

HOUR = 3600


def shop_on(db, clock, **settings):
    return Experiment("shop", ["a", "b"], db=db, clock=clock, policy="fixed", seed=1, **settings)


def convert(shop, made, rates, **options):
    rng = np.random.default_rng(0)
    buyers = [each for each in made if rng.random() < rates[each.arm == "b"]]
    shop.record_many([1] * len(buyers), decisions=buyers, **options)


def actions(shop):
    return [entry.action for entry in shop.history() if entry.action != "change_detected"][1:]


@pytest.mark.parametrize(
    "ends",
    [
        "6h",
        timedelta(hours=6),
        1_800_021_600,
        datetime(2027, 1, 15, 14, tzinfo=UTC),
        "2027-01-15T15:00+01:00",
    ],
    ids=str,
)
def test_it_ends_at_its_time(sqlite_db, clock, ends):
    shop = shop_on(sqlite_db, clock, ends=ends)
    clock.advance(6 * HOUR - 1)
    first = shop_on(sqlite_db, clock, ends=ends).choose("ann")
    clock.advance(1)
    assert first.id and shop.choose("bob").id is None and shop.choose("ann") == first
    assert actions(shop) == ["close"]


@pytest.mark.parametrize("read", ["stats", "verdict", "history", "list"])
def test_a_read_shows_the_end_although_nobody_has_come(sqlite_db, clock, read):
    clock.now = 1e9
    shop = shop_on(sqlite_db, clock, ends="6h")
    clock.advance(7 * HOUR)
    overview(sqlite_db) if read == "list" else getattr(shop, read)()
    clock.now = 1e9  # so that the next line cannot be what ends it
    assert shop.stats().status == "closed"


def test_a_batch_stops_at_the_number_of_decisions(db, clock):
    shop = shop_on(db, clock, ends=300)
    first = shop.choose_many(units=range(290))
    again = shop.choose_many(units=[*range(280, 310), 295, 305])
    assert again[:10] == first[280:]
    assert [each.id is not None for each in again] == [True] * 20 + [False] * 10 + [True, False]
    assert shop.stats().status == "closed"


def visit(shop, worker):
    made = [shop.choose(f"{worker}-{number}") for number in range(150)]
    for each in made[:40] if worker == "first" else ():
        each.record(each.arm == "b")
    return [(each.arm, each.id) for each in made]


def test_many_processes_make_just_that_many_and_one_logs_the_end(db):
    shop = Experiment("shop", ["a", "b"], db=db, ends=400, then="best", policy="fixed")
    visit(shop, "first")
    with ProcessPoolExecutor(4, multiprocessing.get_context("fork")) as pool:
        made = [each for own in pool.map(visit, [shop] * 4, "wxyz") for each in own]
    assert sum(row.decisions for row in shop.stats()) == 400
    assert {arm for arm, id in made if id is None} == {"b"}
    assert actions(shop) == ["close", "rollout"]


def test_the_best_is_rolled_out_at_once_without_proof(db, clock):
    shop = shop_on(db, clock, ends="6h", then="best")
    convert(shop, shop.choose_many(200), (0.1, 0.2))
    clock.advance(6 * HOUR)
    assert shop.choose("ann").arm == "b"
    assert shop.stats().status == "rolled out" and shop.verdict().status == "continue"


def test_the_best_of_a_burst_waits_for_its_outcomes(sqlite_db, clock):
    shop = shop_on(sqlite_db, clock, ends=400, then="best", window="1d")
    made = shop.choose_many(400)
    clock.advance(HOUR)
    convert(shop, made, (0.05, 0))
    assert shop.stats().status == "closed"
    clock.advance(12 * HOUR)
    convert(shop, made, (0, 0.15))
    clock.advance(12 * HOUR)
    assert shop.choose().arm == "b"


@pytest.mark.parametrize(
    ("rates", "last"), [((0.1, 0.3), "rollout"), ((0.2, 0.2), "no_rollout"), ((0, 0), "no_rollout")]
)
def test_a_winner_is_awaited_until_the_outcomes_are_in(db, clock, rates, last):
    shop = shop_on(db, clock, ends="6h", then="winner", window="1d")
    made = shop.choose_many(2000)
    clock.advance(7 * HOUR)
    assert shop.choose().arm == "a" and actions(shop) == ["close"]
    convert(shop, made, rates)
    clock.advance(18 * HOUR)
    assert shop.choose().arm == ("b" if last == "rollout" else "a")
    assert actions(shop) == ["close", last]


@pytest.mark.parametrize("then", ["best", "winner"])
@pytest.mark.parametrize(("slower", "served"), [(0, "b"), (10, "a")])
def test_no_arm_is_rolled_out_until_it_holds_every_guardrail(
    sqlite_db, clock, then, slower, served
):
    latency = Metric("mean", goal="min", guardrail=0.1, window="2d")
    shop = shop_on(
        sqlite_db, clock, ends="6h", then=then, window="1h", metrics={"latency": latency}
    )
    made = shop.choose_many(3000)
    convert(shop, made, (0.1, 0.3))
    clock.advance(7 * HOUR)
    assert shop.choose().arm == "a" and actions(shop) == ["close"]
    # Just at the limit, it can be proven neither to hold nor to breach it.
    noise = np.random.default_rng(1).normal(100, 10, len(made))
    readings = noise + [slower * (each.arm == "b") for each in made]
    shop.record_many(readings, decisions=made, metric="latency")
    clock.advance(48 * HOUR)
    assert shop.choose().arm == served
    assert actions(shop) == ["close", "rollout" if served == "b" else "no_rollout"]


@pytest.mark.parametrize("hour", [1, 7])
def test_closing_it_by_hand_calls_the_rollout_off(sqlite_db, clock, hour):
    shop = shop_on(sqlite_db, clock, ends="6h", then="winner", window="1d")
    convert(shop, shop.choose_many(2000), (0.1, 0.3))
    clock.advance(hour * HOUR)
    shop.close_enrolment()
    clock.advance(48 * HOUR)
    assert shop.verdict().action == "ship" and shop.stats().status == "closed"


def test_it_can_be_reopened_and_given_another_end(sqlite_db, clock):
    shop = shop_on(sqlite_db, clock, ends="6h", then="winner")
    clock.advance(7 * HOUR)
    shop.reopen()
    assert shop.choose().id
    shop.configure(ends="2h")
    clock.advance(HOUR)
    assert shop.choose().id
    clock.advance(HOUR)
    assert shop.choose().id is None
    shop.configure(ends=None)
    assert shop.settings.then == "close"


def test_an_end_that_has_passed_is_refused_unless_it_is_the_stored_one(db, clock):
    end = clock() + HOUR
    shop = shop_on(db, clock, ends=end)
    shop.choose_many(14)
    for past in (14, "3", clock(), "2026-01-16"):
        with pytest.raises(InvalidInput, match=r"already.*14d.*close"):
            shop.configure(ends=past, then="best")
    assert shop.stats().status == "open" and actions(shop) == []
    clock.advance(2 * HOUR)
    assert shop_on(db, clock, ends=end).stats().status == "closed"
    shop.reopen()
    shop.configure(ends=end)
    shop.configure(ends=15)
    assert [bool(made.id) for made in shop.choose_many(2)] == [True, False]
