"""check() raises each alarm when it should, and no other."""

import json

import numpy as np
import pytest
from support import liveband

from liveband import Trial
from liveband.files import import_history
from liveband.inference.sequential.ratio import ratio_test

HOUR, DAY = 3_600, 86_400
EVEN = {"a": 0.2, "b": 0.2}
SILENT = {"a": lambda _: None, "b": lambda _: None}


def kinds(experiment):
    return [problem.kind for problem in experiment.check()]


def lost_in_b(share):
    return {"a": 0.2, "b": lambda r: None if r.random() < share else int(r.random() < 0.2)}


@pytest.mark.parametrize("policy", ["thompson", "greedy", "fixed"])
@pytest.mark.parametrize("zeros", [True, False])
def test_a_sound_experiment_stays_quiet(start, serve, clock, policy, zeros):
    shop = start(policy=policy)
    for _ in range(10):
        assert kinds(shop) == []
        serve(shop, {"a": 0.1, "b": 0.3}, 300, zeros=zeros)
        clock.advance(6 * HOUR)


def test_an_empty_arm_is_no_ratio_alarm(start, serve, db):
    shop = start(db=db)
    serve(shop, EVEN, 2000)
    shop.add_arm("c")
    assert kinds(shop) == []


def test_most_upworthy_tests_with_faulty_assignment_are_flagged_and_few_others(shared_data):
    numbers, counts = np.loadtxt(
        shared_data / "upworthy.csv", delimiter=",", skiprows=1, usecols=(0, 3)
    ).T
    flagged = {True: [], False: []}
    for number in np.unique(numbers):
        impressions = counts[None, numbers == number]
        test = ratio_test(impressions, np.full(impressions.shape, impressions.mean()))
        flagged[348 <= number <= 1394].append(test.suspect)
    assert np.mean(flagged[True]) > 0.6 and np.mean(flagged[False]) < 0.01


@pytest.mark.parametrize("zeros", [True, False])
def test_rewards_that_stop_and_come_back(start, serve, clock, zeros):
    shop = start()
    serve(shop, EVEN, 2000, zeros=zeros)
    serve(shop, SILENT, 1000)
    assert "rewards_stopped" not in kinds(shop)
    clock.advance(HOUR)
    assert "rewards_stopped" in kinds(shop)
    serve(shop, EVEN, 500, zeros=zeros)
    assert "rewards_stopped" not in kinds(shop)


def test_slow_rewards_have_not_stopped(start, serve, clock):
    shop = start(window="7d")
    serve(shop, EVEN, 2000, delay={"a": DAY, "b": DAY})
    serve(shop, SILENT, 2000)
    clock.advance(DAY)
    assert kinds(shop) == []


def test_a_nightly_job_with_true_times_is_waited_for_until_it_fails(start, serve, clock):
    shop, found = start(), []
    for day in range(4):
        made = []
        for _ in range(6):
            made += [(decision.id, clock.now + 60) for decision in shop.choose_many(200)]
            clock.advance(4 * HOUR - 1)
            found.append(kinds(shop))
        if day < 2:
            ids, times = zip(*made[::5], strict=True)
            shop.record_many([1] * len(ids), decisions=ids, at=times)
    assert found[:18] == [[]] * 18 and found[-1] == ["rewards_stopped"]


@pytest.mark.parametrize("zeros", [True, False])
def test_a_stop_is_not_also_a_change(start, serve, clock, zeros):
    shop = start(window="1h")
    serve(shop, EVEN, 2000, batches=20, zeros=zeros)
    serve(shop, SILENT, 2000, batches=20)
    clock.advance(DAY)
    assert kinds(shop) == ["rewards_stopped"]


def test_a_few_rewards_that_are_all_late(start, clock):
    shop = start(window="1h")
    ids = [decision.id for decision in shop.choose_many(30)]
    clock.advance(3 * HOUR)
    shop.record_many([1] * 9 + [0] * 21, decisions=ids)
    assert kinds(shop) == ["short_window"]


@pytest.mark.parametrize(("window", "days"), [("1d", 1), ("auto", 1.25)])
def test_rewards_that_never_started(start, serve, clock, window, days):
    shop = start(window=window)
    serve(shop, SILENT, 300)
    assert kinds(shop) == []
    clock.advance(days * DAY)
    assert kinds(shop) == ["rewards_stopped"] and shop.verdict(margin=0.5).action == "fix"


def test_a_window_that_is_too_short(start, serve):
    shop = start(window="1h")
    serve(shop, EVEN, 1000, zeros=False, delay={"a": 60, "b": 5 * HOUR})
    assert kinds(shop) == ["short_window"] and 'window="1d"' in shop.check()[0].message
    shop.configure(window="1d")
    assert kinds(shop) == []


@pytest.mark.parametrize("default", [0, None])
def test_outcomes_missing_unevenly(start, serve, clock, default):
    shop = start(default_reward=default)
    serve(shop, lost_in_b(0.3), 1000)
    clock.advance(DAY)
    assert kinds(shop) == ["missing_outcomes"] and "0.0% for 'a'" in shop.check()[0].message


def test_a_blinded_trial_is_checked_without_naming_arms(start, clock):
    trial = start(trial=Trial(follow_up="14d"), policy="fixed")
    made = trial.choose_many(units=range(300))
    clock.advance(15 * DAY)
    told = [d.id for i, d in enumerate(made) if d.arm == "a" or i % 2]
    trial.record_many([i % 2 for i in range(len(told))], decisions=told)
    (problem,) = trial.check()
    assert problem.kind == "missing_outcomes" and not {*"'%"} & {*problem.message}


@pytest.mark.parametrize("estimator", ["auto", "sample-average"])
def test_a_change_is_news_for_a_month(start, serve, clock, estimator):
    shop = start(estimator=estimator)
    serve(shop, {"a": 0.7, "b": 0.3}, 2000)
    serve(shop, {"a": 0.3, "b": 0.7}, 1000)
    assert kinds(shop) == ["change"]
    clock.advance(31 * DAY)
    assert kinds(shop) == []


def test_the_command_exits_non_zero_on_a_problem(start, sqlite_db, tmp_path):
    shop = start()
    assert "no problems" in liveband("check", "shop", "--db", sqlite_db).stdout
    (tmp_path / "old.csv").write_text("arm,impressions,clicks\na,3000,150\nb,2000,100\n")
    import_history(shop, tmp_path / "old.csv", split="equal")
    done = liveband("check", "shop", "--db", sqlite_db, "--json", check=False)
    assert done.returncode == 1
    assert [problem["kind"] for problem in json.loads(done.stdout)["problems"]] == ["ratio"]
    assert "sample ratio mismatch" in shop.verdict().reason
