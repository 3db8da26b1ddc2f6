"""What a unit is served, its assignment and its rewards agree, also once it has left."""

from pathlib import Path

import numpy as np
import pytest

from liveband import Experiment, Metric, files

DAY = 86_400


def layered(db, clock, **settings):
    options = {"db": db, "clock": clock, "policy": "fixed", "seed": 1, "window": "1d"}
    holdout = Experiment("holdout", ["held", "live"], **options)
    page = Experiment("page", ["button", "banner"], within={"holdout": "live"}, **options)
    button, banner = (
        Experiment(name, ["a", "b"], within={"page": name}, **options, **settings)
        for name in page.arms
    )
    return holdout, page, button, banner


@pytest.mark.parametrize("move", ["a link here", "a link next door", "a pause", "a rollout"])
def test_those_who_leave_have_no_assignment_and_earn_nothing(db, clock, move):
    holdout, page, button, banner = layered(
        db, clock, rewards="number", metrics={"clicks": Metric("number")}
    )
    phones, accounts = ([f"{kind}-{n}" for n in range(60)] for kind in ("phone", "account"))
    button.choose_many(units=phones)
    clock.advance(600)
    inside = [unit for unit in accounts if button.choose(unit).id]
    clock.advance(600)
    if move == "a pause":
        page.pause_arm("button")
    elif move == "a rollout":
        holdout.rollout("held")
    else:
        for ids in zip(phones, accounts, strict=True):
            (button if move == "a link here" else banner).link(*ids)
    clock.advance(600)
    left = []
    for unit in inside:
        assigned, status = button.assignment(unit), button.record(5, unit=unit, key="now").status
        assert button.record(1, unit=unit, metric="clicks").status == status
        served = button.choose(unit)
        assert (assigned, status) == ((served, "recorded") if served.id else (None, "unlogged"))
        left += [] if served.id else [unit]
    assert len(left) > 3
    assert button.record(7, unit=left[0], key="old", at=clock() - 900).status == "recorded"
    assert button.record(-7, unit=left[0], key="refund").status == "recorded"
    Path("sales.csv").write_text(
        f"unit,reward,time\n{left[1]},3,{clock()}\n{left[2]},4,{clock() - 900}"
    )
    loaded = files.outcomes(button, "sales.csv")
    assert (loaded.unlogged, loaded.recorded) == (1, 1)
    assert sum(row.total for row in button.stats()) == 5 * (len(inside) - len(left)) + 4


def test_those_who_come_in_when_a_holdout_ends_are_credited(sqlite_db, clock):
    holdout, _, button, _ = layered(sqlite_db, clock)
    button.choose_many(units=range(40))
    holdout.rollout("live")
    for unit, served in enumerate(button.choose_many(units=range(40))):
        assert button.assignment(unit) == (served if served.id else None)
        assert button.record(1, unit=unit).status == ("recorded" if served.id else "unlogged")


@pytest.mark.parametrize(("rewards", "size"), [("binary", 1), ("number", 30)])
def test_an_arm_whose_visitors_log_in_and_leave_does_not_lose_by_it(
    sqlite_db, clock, rewards, size
):
    _, _, button, banner = layered(sqlite_db, clock, rewards=rewards, min_duration=0)
    rng, accounts = np.random.default_rng(0), [f"account-{n}" for n in range(4000)]
    button.choose_many(units=accounts)
    clock.advance(2 * DAY)
    # Equal arms, but b makes the known customers log in, and most of them are on another arm.
    cookies = [f"cookie-{n}" for n in range(4000)]
    made = button.choose_many(units=cookies)
    clock.advance(600)
    for cookie, account, decision in zip(cookies, accounts, made, strict=True):
        if decision.arm == "b" and button.assignment(account) is None:
            banner.link(cookie, account)
    buyers = [cookie for cookie in cookies if rng.random() < 0.5]
    button.record_many([size] * len(buyers), units=buyers)
    clock.advance(2 * DAY)
    verdict = button.verdict()
    (row,) = verdict.differences
    assert row.difference < -0.1 * size and row.interval[0] < 0 < row.interval[1]
    assert verdict.status == "continue" and "logins moved or cut off" in verdict.reason
