"""Verdicts when reports are lost, unevenly or now and then, or come in parts."""

import numpy as np
import pytest
from support import take_in

from liveband.files import assign
from liveband.inference.sequential.pairs import Pairs
from liveband.inference.sequential.tracker import Tracker

DAY = 86_400
CLEAR = {"a": 0.25, "b": 0.75}


def losing(share, rate):
    return lambda r: None if r.random() < share else int(r.random() < rate)


def kinds(experiment):
    return [problem.kind for problem in experiment.check()]


@pytest.mark.parametrize("kept", [(1, 0.5), (0.2, 1), (0.9, 0.7)])
def test_uneven_reporting_under_a_common_rise_names_few_false_winners(kept):
    rng, runs = np.random.default_rng(1), 400
    tracker, chances, named = (
        Tracker(runs, Pairs(2), leaves_out=True),
        np.full((runs, 2), 0.5),
        np.zeros(runs, bool),
    )
    for rate in np.linspace(0.2, 0.8, 80):
        served = rng.multinomial(50, chances)
        counts = rng.binomial(served, kept)
        totals = rng.binomial(counts, rate)
        take_in(tracker, chances, counts, totals, totals, served)
        found = tracker.against(np.zeros(runs, int))
        named |= (abs(found.difference) > found.radius)[:, 1]
    assert named.mean() <= 0.05


@pytest.mark.parametrize("lost", [(0, 0.8), (0.8, 0), (0.5, 0.5)])
def test_outcomes_missing_at_random_do_not_bias_the_difference(start, serve, lost):
    shop = start(default_reward=None, window=30)
    serve(shop, {"a": losing(lost[0], 0.3), "b": losing(lost[1], 0.6)}, 12_000)
    verdict = shop.verdict()
    low, high = verdict.differences[0].interval
    assert 0.2 < low < 0.3 < high < 0.4
    assert verdict.winner == ("b" if lost[0] == lost[1] else None)


@pytest.mark.parametrize(
    ("rate", "lost_in_a"), [(0.1, 0), (0.5, 0), (0.85, 0), (0.85, 0.1), (0.5, 0.3)]
)
def test_uneven_losses_withhold_the_verdict(start, serve, rate, lost_in_a):
    shop = start(window=30)
    serve(shop, {"a": losing(lost_in_a, rate), "b": losing(0.5, rate)}, 3000)
    verdict = shop.verdict(margin=0.9)
    assert verdict.status == "continue" and verdict.action == "fix"
    assert "Outcomes are missing" in verdict.reason
    assert kinds(shop) == ["missing_outcomes"]


def test_losses_make_no_winner_while_they_are_still_unproven(start, serve):
    for seed in range(5):
        shop = start(name=f"shop{seed}", window=30, seed=seed)
        for _ in range(10):
            serve(shop, {"a": losing(0.05, 0.85), "b": losing(0.2, 0.85)}, 150)
            assert shop.verdict().winner is None


@pytest.mark.parametrize("remedy", ["record", "retire"])
def test_the_remedies_for_uneven_losses_work(start, serve, clock, db, remedy):
    shop, began = start("abc", window=30, db=db), clock.now
    made = serve(shop, CLEAR | {"c": lambda _: None}, 1500)
    assert "Outcomes are missing" in shop.verdict().reason
    if remedy == "record":
        lost = [decision.id for decision in made if decision.arm == "c"]
        shop.record_many([i % 2 for i in range(len(lost))], decisions=lost, at=[began] * len(lost))
    else:
        shop.retire_arm("c")
    assert shop.verdict().winner == "b" and kinds(shop) == []


def some_zeros(rate):
    return lambda r: 1 if r.random() < rate else 0 if r.random() < 0.3 else None


def orders(rate):
    return lambda r: r.lognormal(3, 0.3) if r.random() < rate else None


@pytest.mark.parametrize(
    ("rewards", "a", "b"),
    [
        ("binary", some_zeros(0.1), some_zeros(0.3)),
        ("binary", some_zeros(0.5), some_zeros(0.9)),
        ("binary", losing(0.2, 0.1), losing(0.2, 0.8)),
        ("number", orders(0.5), orders(0.95)),
    ],
)
def test_silence_that_treats_the_arms_alike_is_no_fault(start, serve, rewards, a, b):
    shop = start(window=30, rewards=rewards)
    serve(shop, {"a": a, "b": b}, 6000)
    assert shop.verdict().winner == "b" and kinds(shop) == []


def test_silence_that_may_be_a_true_outcome_blocks_shipping_until_it_is_declared(start, serve):
    shop = start(window=30, rewards="number", min_duration=0)
    serve(shop, {"a": orders(0.5), "b": orders(1)}, 2000)
    verdict = shop.verdict()
    assert (verdict.winner, verdict.action, kinds(shop)) == ("b", "fix", ["missing_outcomes"])
    shop.configure(reports="conversions")
    assert (shop.verdict().action, kinds(shop)) == ("ship", [])


def test_a_few_lost_reports_do_not_hold_up_a_verdict(start, serve):
    shop = start()
    shop.choose_many(10)
    serve(shop, {arm: losing(0.002, rate) for arm, rate in CLEAR.items()}, 4000)
    assert (shop.verdict().winner, shop.verdict().decisions) == ("b", 4010)


def test_silence_that_may_be_one_arms_slow_conversions_makes_no_winner(start, serve):
    shop = start()
    serve(shop, {"a": 0.03, "b": lambda r: None if r.random() < 0.03 else 0}, 6000)
    assert (shop.verdict().winner, shop.verdict().waiting) == (None, 6000)


def test_a_key_on_every_report_needs_no_wait(start, db):
    shop, rng = start(db=db), np.random.default_rng(1)
    for index, decision in enumerate(shop.choose_many(200)):
        shop.record(int(rng.random() < CLEAR[decision.arm]), decision=decision.id, key=str(index))
    assert (shop.verdict().winner, shop.verdict().decisions) == ("b", 200)


def test_only_final_reports_skip_the_wait_for_a_given_window(start, serve, db):
    shop = start(db=db, window="7d")
    serve(shop, CLEAR, 500)
    verdict = shop.verdict()
    assert (verdict.status, verdict.waiting) == ("continue", 500)
    assert 'configure(reports="all")' in " ".join(verdict.notes)
    shop.configure(reports="all")
    assert (shop.verdict().winner, shop.verdict().window) == ("b", 7 * DAY)


def test_a_verdict_that_waits_for_a_file_says_so(start, clock, tmp_path):
    shop = start()
    (tmp_path / "units.csv").write_text("unit\n1\n2\n3\n")
    assign(shop, tmp_path / "units.csv", tmp_path / "arms.csv")
    clock.advance(2 * DAY)
    assert shop.verdict().waiting == 3 and "outcomes(through=)" in shop.verdict().reason
