"""What a verdict says to do in whole shops, served with default settings against a known truth."""

import dataclasses

import numpy as np
import pytest
from shop import DAY, SHOPS, Shop, Trade

from liveband.sim import World, simulate

CLEAR = Shop((0.05, 0.09), visitors=2_000)


def with_settings(shop, **settings):
    return dataclasses.replace(shop, settings=settings)


def test_a_clear_winner_is_proven_early_but_ships_after_a_week():
    trade = Trade(CLEAR, seed=1)
    verdicts = list(trade.days(9))
    proven, shipped = (
        [word in (each.status, each.action) for each in verdicts].index(True)
        for word in ("winner", "ship")
    )
    assert proven < 4 and shipped in (6, 7)
    waiting, last = verdicts[proven], verdicts[-1]
    assert (waiting.action, last.action, last.winner) == ("wait", "ship", 1)
    assert waiting.ready_at == pytest.approx(trade.start + 7 * DAY, abs=DAY)
    assert last.since == pytest.approx(trade.start + (proven + 0.5) * DAY, abs=DAY)
    assert [each.action == "ship" for each in verdicts] == [
        "roll it out" in each.reason for each in verdicts
    ]
    low, high = last.differences[0].lift_interval
    assert 0 < low < 0.8 < high and low < last.differences[0].lift < high


@pytest.mark.parametrize(
    ("settings", "day"), [({"min_duration": "3d"}, 4), ({"window": "12h"}, 5)], ids=str
)
def test_the_wait_is_the_one_given_or_seven_windows(settings, day):
    shop = with_settings(Shop((0.1, 0.3), visitors=1_000), policy="fixed", **settings)
    assert Trade(shop, seed=1).until_shipped(7)[0] in (day - 1, day)


def test_there_is_no_wait_once_enrolment_is_over():
    trade = Trade(CLEAR, seed=1)
    assert [*trade.days(3)][-1].action == "wait"
    trade.experiment.close_enrolment()
    assert trade.experiment.verdict().action == "ship"


@pytest.mark.parametrize(
    "name",
    [
        "the better arm converts over days",
        "equal, with a pause",
        "more orders, but more refunds",
        "fewer buyers, who order again",
        "better only at weekends",
        "a ramp, then a sale",
    ],
)
def test_an_arm_that_only_looks_better_does_not_ship(name):
    shop = SHOPS[name]
    day, verdict = Trade(shop, seed=2).until_shipped(10)
    assert day is None or shop.is_best(verdict.winner)


def test_a_window_that_hides_the_slower_arm_is_to_be_fixed():
    day, verdict = Trade(SHOPS["the same, with a window of a day"], seed=1).until_shipped(9)
    assert (day, verdict.action) == (None, "fix") and "configure(window=" in verdict.reason


def test_a_proven_lead_waits_while_it_fades():
    novelty = Shop((0.05, 0.045), extra=lambda day: (0, 0.06 * 0.5 ** (day / 3)))
    last = [*Trade(with_settings(novelty, policy="fixed"), seed=1).days(9)][-1]
    assert (last.winner, last.action) == (1, "wait") and "fading" in last.reason


def test_an_arm_that_is_better_only_on_weekdays_seldom_ships():
    """It is starved at weekends, so the measured lead makes light of them."""
    day = np.arange(21 * 5_000) / 5_000
    means = np.column_stack([np.full(len(day), 0.05), np.where(day % 7 < 5, 0.06, 0.01)])
    result = simulate(World(means, arrivals="5000/d"), stop="verdict", runs=60, seed=1, workers=1)
    assert np.mean(result.winner == 1) < 0.1


def test_a_better_arm_that_is_added_late_is_soon_proven():
    trade = Trade(Shop((0.05, 0.08, 0.12), visitors=2_000), seed=1)
    trade.experiment.pause_arm(2)
    trade.shop.changes[9] = lambda experiment: experiment.resume_arm(2)
    verdicts = list(trade.days(15))
    assert (verdicts[8].winner, verdicts[-1].winner) == (1, 2)
    assert all(0 < (each.differences[1].lift or 1.4) < 5 for each in verdicts[9:])


def test_a_rollout_leaves_the_verdict_as_it_stood():
    trade = Trade(dataclasses.replace(CLEAR, returning=True), seed=1)
    before = [*trade.days(5)][-1]
    trade.experiment.rollout(1)
    trade.experiment.record_many([1] * 2_000, units=range(2_000))
    trade.clock.advance(DAY)
    after = trade.experiment.verdict()
    assert (before.winner, after.winner, after.action) == (1, 1, "stop")
    assert after.differences[0].difference == pytest.approx(
        before.differences[0].difference, rel=0.15
    )


def test_silence_before_the_first_load_is_not_equivalence(start, clock):
    experiment = start()
    experiment.choose_many(30_000)
    clock.advance(DAY / 2)
    verdict = experiment.verdict(margin=0.05)
    assert (verdict.status, verdict.action) == ("continue", "wait")


def test_a_cap_that_hides_the_difference_is_to_be_raised(start, serve):
    def orders(plan):
        return lambda rng: (rng.random() < 0.2) * (500 if rng.random() < plan else 10)

    experiment = start(rewards="number", min_duration=0)
    serve(experiment, {"a": orders(0), "b": orders(0.01)}, 60_000, batches=10)
    verdict = experiment.verdict()
    assert verdict.action == "fix" and "configure(cap=" in verdict.reason
    experiment.configure(cap=1_000)
    low, high = experiment.verdict().differences[0].interval
    assert low < 0.2 * 0.01 * 490 < high


def test_best_is_not_fooled_by_a_ramp_before_a_sale():
    shop = dataclasses.replace(SHOPS["a ramp, then a sale"], rates=(0.05, 0.04))
    shop.changes = {5: lambda experiment: experiment.configure(policy="fixed")}
    trade = Trade(shop, seed=1)
    assert len([*trade.days(8)]) == 8
    control, ramped = trade.experiment.stats()
    assert ramped.total / ramped.decisions > control.total / control.decisions
    assert trade.experiment.best() == 0


@pytest.mark.parametrize("rates", [[0.05, 0.06], [0.05, 0.2], [0.1, 0.1, 0.1, 0.14]], ids=str)
def test_balanced_takes_at_most_twice_an_equal_splits_visitors_and_loses_less(rates):
    ours, equal = (
        simulate(World(rates, 300_000), stop="verdict", runs=200, seed=1, workers=1, **design)
        for design in ({"policy": "balanced"}, {"policy": "fixed", "estimator": "sample-average"})
    )
    assert np.median(ours.stopped_at) < 2 * np.median(equal.stopped_at)
    assert ours.right.all() and ours.regret.mean() < 0.85 * equal.regret.mean()


def test_a_simulated_arm_without_weight_is_neither_served_nor_compared():
    design = {"policy": "fixed:weights=1/1/0", "floor": 0.1, "warmup": 50, "stop": "verdict"}
    result = simulate(World([0.1, 0.3, 0.9], 20_000), runs=20, seed=1, workers=1, **design)
    assert not result.pulls[:, 2].any() and (result.winner == 1).all()


def test_a_simulated_arm_without_weight_has_no_part_in_the_floor_or_the_best():
    design = {"policy": "fixed:weights=9/1/0", "floor": 0.5}
    result = simulate(World([0.1, 0.3, 0.9], 2_000), runs=50, seed=1, workers=1, **design)
    assert result.pulls.mean(axis=0) / 2_000 == pytest.approx([0.7, 0.3, 0], abs=0.01)
    assert (result.best == 1).all()


def share_of(arm, decisions):
    return np.mean([decision.arm == arm for decision in decisions])


def test_balanced_holds_a_rival_until_it_is_beaten_and_again_after_a_change(start, serve):
    experiment, steady = start(policy="balanced", min_duration=0), {"a": 0.1, "b": 0.13}
    shares = []
    while experiment.verdict().winner is None:
        shares.append(share_of("a", serve(experiment, steady, 500)))
    assert min(shares) > 0.12
    serve(experiment, steady, 30_000, batches=30)
    assert share_of("a", serve(experiment, steady, 2_000)) < 0.08
    assert experiment.verdict().winner == "b"

    serve(experiment, {"a": 0.1, "b": 0.05}, 40_000, batches=40)
    assert experiment.verdict().winner == "a"


def test_a_winner_is_found_among_more_arms_than_have_sums_for_every_pair(start, serve):
    rates = {f"arm {place}": 0.1 + 0.3 * (place == 17) for place in range(24)}
    experiment = start(rates, policy="balanced", min_duration=0)
    serve(experiment, rates, 30_000, batches=30)
    verdict = experiment.verdict()
    assert (verdict.winner, verdict.action, experiment.best()) == ("arm 17", "ship", "arm 17")


@pytest.mark.parametrize(("min_duration", "action"), [("7d", "wait"), ("3d", "ship"), (0, "ship")])
def test_a_mere_hint_of_fading_holds_a_winner_only_at_first(start, clock, min_duration, action):
    """The lead is just proven, and falls about as much as chance has it do in one test in six."""
    experiment = start(policy="fixed", min_duration=min_duration)
    for rate in np.linspace(0.256, 0.226, 8):
        made = experiment.choose_many(800)
        rewards = np.zeros(len(made))
        for arm, share in (("a", 0.2), ("b", rate)):
            own = np.flatnonzero([decision.arm == arm for decision in made])
            rewards[own] = np.diff(np.floor(share * np.arange(len(own) + 1) + 0.5))
        experiment.record_many(rewards, decisions=made)
        clock.advance(DAY)
    verdict = experiment.verdict()
    assert (verdict.winner, verdict.action) == ("b", action)
