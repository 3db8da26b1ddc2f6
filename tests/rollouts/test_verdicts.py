"""Shops with a known truth, in which a careless feature would mislead the verdict."""

import dataclasses

import numpy as np
import pytest
from shop import DAY, SHOPS, Trade

from liveband import Experiment
from liveband.files import outcomes


def test_an_arm_that_causes_logins_neither_wins_nor_loses_by_them():
    shop = dataclasses.replace(SHOPS["one arm causes logins: equal"], settings={"policy": "fixed"})
    *_, verdict = Trade(shop, seed=0).days(3)
    low, high = verdict.differences[0].interval
    assert low < 0 < high and verdict.decisions > 2000


@pytest.mark.parametrize("how", ["by unit", "by decision", "from a file"])
def test_purchases_that_only_a_login_shows_make_no_winner(db, clock, tmp_path, how):
    """Both arms sell to 40% of their visitors, who buy on another device."""
    shop, buyers = _with_logins(db, clock, {"a": 0.4, "b": 0.4})
    accounts = [f"account-{unit}" for unit, linked in buyers if linked]
    if how == "by unit":
        shop.record_many([1] * len(accounts), units=accounts)
    elif how == "by decision":
        shop.record_many([1] * len(accounts), decisions=shop.choose_many(units=accounts))
    else:
        (path := tmp_path / "orders.csv").write_text("\n".join(["unit", *accounts]))
        outcomes(shop, path, reward=1)
    shop.close_enrolment()
    clock.advance(2 * DAY)
    if how == "from a file":
        outcomes(shop, path, reward=1, through=clock.now)
    verdict = shop.verdict()
    (row,) = verdict.differences
    assert (verdict.action, verdict.winner) == ("fix", None) and row.difference > 0.15
    assert "ids were linked for" in verdict.reason and "accounts as units" in verdict.reason
    assert row.interval[0] < 0


@pytest.mark.parametrize("by_account", [False, True])
def test_an_arm_that_causes_logins_and_sells_more_ships(sqlite_db, clock, by_account):
    """Where only buyers log in, it takes rewards by the first id to show that."""
    shop, buyers = _with_logins(sqlite_db, clock, {"a": 0.2, "b": 0.6}, at_checkout=not by_account)
    units = [f"account-{unit}" if linked and by_account else unit for unit, linked in buyers]
    shop.record_many([1] * len(units), units=units)
    shop.close_enrolment()
    clock.advance(2 * DAY)
    assert (shop.verdict().action, shop.verdict().winner) == ("ship", "b")


def _with_logins(db, clock, rates, *, at_checkout=False):
    """The shop, and each buyer with whether they logged in."""
    shop = Experiment("shop", ["a", "b"], db=db, clock=clock, seed=1, policy="fixed", window="1d")
    rng, buyers = np.random.default_rng(1), []
    for unit, decision in enumerate(shop.choose_many(units=range(400))):
        buys = rng.random() < rates[decision.arm]
        if linked := buys if at_checkout else rng.random() < {"a": 0.2, "b": 0.8}[decision.arm]:
            shop.link(unit, f"account-{unit}")
        buyers += [(str(unit), linked)] * buys
    clock.advance(60)
    return shop, buyers


def test_rewards_that_links_move_between_arms_make_no_winner():
    settings = {"policy": "fixed", "window": "1d", "min_duration": 0}
    joined = SHOPS["logins join two decisions: equal"]
    shop = dataclasses.replace(joined, rates=(0.5, 0.5), known=0.6, settings=settings)
    *_, verdict = Trade(shop, seed=0).days(5)
    (row,) = verdict.differences
    assert row.difference < -0.1 and "logins moved" in verdict.reason
    assert verdict.status == "continue"
    assert row.interval[0] < 0 < row.interval[1] and row.lift_interval[1] > 0


UPSETS = {
    "a pause": lambda page, shop: page.pause_arm("button"),
    "a rollout": lambda page, shop: page.rollout("banner"),
    "a change further out": lambda page, shop: page.configure(within={"holdout": "held"}),
    "another within": lambda page, shop: shop.configure(within={"holdout": "held"}),
}


@pytest.mark.parametrize("upset", UPSETS)
def test_visitors_who_lose_their_place_do_not_water_the_difference_down(sqlite_db, clock, upset):
    options = {"db": sqlite_db, "clock": clock, "seed": 1, "window": "2d"}
    Experiment("holdout", ["held", "live"], policy="fixed:weights=0/1", **options)
    page = Experiment("page", ["button", "banner"], policy="fixed:weights=9/1", **options)
    shop = Experiment("shop", ["a", "b"], policy="fixed", within={"page": "button"}, **options)
    rng = np.random.default_rng(0)
    for group in range(2):
        units = [f"{group}-{number}" for number in range(1500)]
        shop.choose_many(units=units)
        clock.advance(DAY / 2)
        if group:
            UPSETS[upset](page, shop)
        clock.advance(DAY / 2)
        # They buy on their second visit, by what they see then.
        seen = shop.choose_many(units=units)
        shop.record_many([rng.random() < (0.2, 0.6)[d.arm == "b"] for d in seen], units=units)
        clock.advance(2 * DAY)
    assert shop.verdict().differences[0].difference == pytest.approx(0.4, abs=0.07)
    assert [problem.kind for problem in shop.check()] == ["shut_out"]


@pytest.mark.parametrize("upset", [*UPSETS, "no exposure"])
def test_it_does_not_say_to_wait_for_traffic_that_cannot_come(sqlite_db, clock, upset):
    options = {"db": sqlite_db, "clock": clock, "seed": 1, "window": "1d"}
    Experiment("holdout", ["held", "live"], policy="fixed:weights=0/1", **options)
    page = Experiment("page", ["button", "banner"], **options)
    shop = Experiment("shop", ["a", "b"], within={"page": "button"}, **options)
    shop.record_many([1] * 10, decisions=shop.choose_many(units=range(10)))
    clock.advance(2 * DAY)
    assert shop.verdict().action == "wait"
    UPSETS.get(upset, lambda page, shop: shop.configure(exposure=0))(page, shop)
    verdict = shop.verdict()
    assert verdict.action == "fix" and verdict.reason.startswith("No newcomer")
