"""Verdicts through a real Experiment."""

import json
import tracemalloc

import numpy as np
import pytest
from support import liveband

from liveband.errors import InvalidInput
from liveband.files import import_history
from liveband.store import reader

HOUR, DAY = 3_600, 86_400


def covers(verdict, truth, row=0):
    low, high = verdict.differences[row].interval
    return low <= truth <= high


def test_prompt_reports_give_a_winner_without_waiting(start, serve, db, clock):
    shop, began = start([10, 20], db=db), clock.now
    assert shop.verdict().status == "continue" and shop.verdict().differences[0].interval is None
    serve(shop, {10: 0.1, 20: 0.2}, 3000, batches=3)
    verdict = shop.verdict()
    assert (verdict.status, verdict.winner, verdict.control) == ("winner", 20, 10)
    assert covers(verdict, 0.1) and verdict.differences[0].interval[0] > 0
    assert (verdict.decisions, verdict.window, verdict.cap) == (3000, 0, None)
    assert verdict.period == (began, began + 120)
    assert "reported at once" in " ".join(verdict.notes)
    assert shop.verdict(alpha=1e-30).status == "continue"


def test_lower_is_better_keeps_the_sign_of_the_difference(start, serve):
    shop = start(goal="min", default_reward=None)
    serve(shop, {"a": 0.3, "b": 0.1}, 2000)
    assert shop.verdict().winner == "b" and covers(shop.verdict(), -0.2)


@pytest.mark.parametrize(("level", "scale"), [(0, 1), (1e9, 1), (0, 1e-150), (-5e90, 1e90)])
def test_numbers_at_any_scale(start, serve, level, scale):
    shop = start(rewards="number")
    normal = {
        "a": lambda r: r.normal(level, scale),
        "b": lambda r: r.normal(level + scale / 2, scale),
    }
    serve(shop, normal, 2000)
    verdict = shop.verdict()
    assert verdict.winner == "b" and covers(verdict, scale / 2)
    serve(shop, normal, 500)
    assert shop.verdict().cap == verdict.cap < level + 10 * scale


def test_no_verdict_until_the_cap_is_fixed(start, serve):
    shop = start(rewards="number")
    serve(shop, {"a": lambda r: 0, "b": lambda r: 0}, 50)
    assert shop.verdict(margin=5).differences[0].interval is None
    serve(shop, {"a": lambda r: 0, "b": lambda r: 9}, 150)
    assert shop.verdict().cap is None and "configure(cap=" in shop.verdict().reason
    shop.configure(cap=10)
    assert (shop.verdict().winner, shop.verdict().cap) == ("b", 10)


def test_equivalence_needs_a_margin_and_enough_data(start, serve):
    shop = start("abc")
    serve(shop, dict.fromkeys("abc", 0.3), 9000)
    assert shop.verdict(margin=0.1).status == "equivalent"
    assert shop.verdict(margin=0.01).status == shop.verdict().status == "continue"


def test_a_beaten_arm_stands_in_the_way_of_equivalence_until_retired(start, serve):
    shop = start("abc")
    serve(shop, {"a": 0.1, "b": 0.4, "c": 0.4}, 9000)
    assert shop.verdict(margin=0.1).status == "continue"
    assert "Retire the beaten 'a'" in shop.verdict(margin=0.1).reason
    shop.retire_arm("a")
    assert shop.verdict(margin=0.1).status == "equivalent"


def test_the_guess_at_further_traffic_is_about_right(start, serve):
    shop = start()
    turns = {
        arm: iter(np.arange(10**5) * rate % 100 < rate) for arm, rate in {"a": 50, "b": 53}.items()
    }
    steady = {arm: lambda _, turn=turn: int(next(turn)) for arm, turn in turns.items()}
    serve(shop, steady, 4000)
    more = shop.verdict().more_decisions
    serve(shop, steady, more // 4)
    assert shop.verdict().status == "continue"
    serve(shop, steady, 2 * more)
    assert shop.verdict().winner == "b"


def test_an_arm_added_in_better_times_is_compared_only_with_those_times(start, serve, db):
    shop = start(db=db)
    serve(shop, {"a": 0.1, "b": 0.3}, 2000)
    assert shop.verdict().winner == "b"
    shop.add_arm("c")
    assert shop.verdict().status == "continue" and "'c'" in shop.verdict().reason
    serve(shop, {"a": 0.5, "b": 0.7, "c": 0.5}, 3000)
    assert shop.verdict().winner == "b" and covers(shop.verdict(), 0.0, row=1)
    shop.pause_arm("b")
    verdict = shop.verdict()
    assert verdict.winner is None and verdict.differences[0].status == "paused"


@pytest.mark.parametrize("zeros", [False, True])
def test_an_arm_that_only_converts_sooner_does_not_win(start, serve, clock, zeros):
    shop = start(window="2d")
    made = serve(shop, {"a": 0.3, "b": lambda _: None}, 4000, zeros=zeros)
    assert shop.verdict().status == "continue" and shop.verdict().waiting > 3900
    clock.advance(DAY)
    slow = [decision.id for decision in made if decision.arm == "b"]
    shop.record_many([int(i % 10 < 3) for i in range(len(slow))], decisions=slow)
    assert shop.verdict().status == "continue"
    clock.advance(DAY)
    verdict = shop.verdict(margin=0.1)
    assert (verdict.status, verdict.decisions, verdict.waiting) == ("equivalent", 4000, 0)


def test_zeros_that_conversions_overwrite_are_not_settled(start, serve, clock, db):
    shop = start(db=db)
    made = serve(shop, {"a": 0, "b": 0}, 2000)
    assert shop.verdict(margin=0.1).decisions == 0
    early = [decision.id for decision in made if decision.arm == "a"][::3]
    shop.record_many([1] * len(early), decisions=early)
    assert shop.verdict().decisions == 0
    clock.advance(7 * DAY)
    assert shop.verdict().winner == "a"


@pytest.mark.parametrize("default", [0, None])
def test_late_rewards_that_would_change_the_leader_withhold_it(start, serve, default):
    shop = start(window="1h", default_reward=default)
    serve(shop, {"a": 0.3, "b": 0.1}, 2000)
    serve(shop, {"a": 0.0, "b": 1.0}, 1000, delay={"a": 2 * HOUR, "b": 2 * HOUR})
    assert shop.verdict().status == "continue" and shop.verdict().action == "fix"
    assert "window of 1 hour is too short" in shop.verdict().reason


def test_capped_rewards_that_would_change_the_leader_withhold_it(start, serve):
    shop = start(rewards="number", cap=20)
    made = serve(shop, {"a": lambda r: r.normal(5), "b": lambda r: r.normal(8)}, 1000)
    assert shop.verdict().winner == "b"
    shop.record(1e5, decision=next(d.id for d in made if d.arm == "a"), replace=True)
    assert shop.verdict().winner is None and "cap of 20 hides" in shop.verdict().reason


@pytest.mark.parametrize("policy", ["fixed", "top-two", "thompson"])
@pytest.mark.parametrize("estimator", ["auto", "sample-average"])
def test_a_former_winner_is_dropped(start, serve, policy, estimator):
    shop = start(policy=policy, estimator=estimator, warmup=1000)
    serve(shop, {"a": 0.7, "b": 0.3}, 6000, batches=6)
    assert shop.verdict().winner == "a"
    serve(shop, {"a": 0.3, "b": 0.7}, 2000, batches=10)
    assert shop.verdict().winner != "a"


def test_a_starved_former_leader_is_not_named_as_the_candidate(start, serve):
    shop = start(policy="thompson", warmup=6000)
    serve(shop, {"a": 0.7, "b": 0.6}, 6000)
    serve(shop, {"a": 0.2, "b": 0.6}, 1000, batches=40)
    assert "'b' seems to be ahead since a" in shop.verdict().reason


def test_the_new_winner_is_named_for_the_period_since_the_change(start, serve, clock):
    shop = start()
    serve(shop, {"a": 0.7, "b": 0.3}, 6000)
    changed = clock.now
    serve(shop, {"a": 0.3, "b": 0.7}, 2000)
    verdict = shop.verdict()
    assert verdict.winner == "b" and "changed places" in " ".join(verdict.notes)
    assert verdict.period[0] >= changed and covers(verdict, 0.4)


@pytest.mark.parametrize("policy", ["greedy", "ucb"])
def test_a_policy_without_chance_is_told_what_to_change(start, serve, policy):
    shop = start(policy=policy)
    serve(shop, {"a": 0.5, "b": 0.4}, 100, batches=50)
    assert "No verdict is possible" in shop.verdict().reason and "floor=" in shop.verdict().reason


def test_imports_count_only_with_a_split(start, tmp_path, clock):
    path = tmp_path / "old.csv"
    path.write_text("arm,impressions,clicks\na,3000,150\nb,3000,300\n")
    plain, split, sorted_by_arm = (start(name=name) for name in ("plain", "split", "sorted"))
    import_history(plain, path)
    import_history(split, path, split="equal")
    path.write_text("arm,reward\n" + "a,0\n" * 3000 + "b,1\n" * 3000)
    import_history(sorted_by_arm, path, split="equal")
    assert plain.verdict().decisions == 0 and "6,000 imported" in " ".join(plain.verdict().notes)
    assert split.verdict().winner == "b"
    assert split.verdict().differences[0].difference == pytest.approx(0.05, abs=0.002)
    assert sorted_by_arm.verdict().winner == "b"


def test_memory_does_not_grow_with_the_ledger(start, serve, monkeypatch):
    monkeypatch.setattr(reader, "_MOST_DECISIONS", 2048)
    shop, peaks = start(), []
    for count in 5_000, 45_000:
        serve(shop, {"a": 0.1, "b": 0.1}, count)
        shop.verdict()
        tracemalloc.start()
        shop.verdict()
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.5 * peaks[0]


@pytest.mark.parametrize("value", [0, -1, 2, float("nan"), "0.05", True])
@pytest.mark.parametrize("argument", ["alpha", "margin"])
def test_bad_arguments_are_refused(start, argument, value):
    with pytest.raises(InvalidInput, match=argument):
        start().verdict(**{argument: value})


def test_the_command_prints_a_table_or_json(start, serve, sqlite_db):
    shop = start(["a", "[red]b\x1b"])
    serve(shop, {"a": 0.1, "[red]b\x1b": 0.4}, 1000)
    shown = liveband("verdict", "shop", "--db", sqlite_db).stdout
    assert "winner [red]b\\x1b" in shown and "95% interval" in shown and "\x1b" not in shown
    document = json.loads(liveband("verdict", "shop", "--db", sqlite_db, "--json").stdout)
    assert document == json.loads(json.dumps(shop.verdict().to_dict()))
