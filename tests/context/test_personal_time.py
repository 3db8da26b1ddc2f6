"""Delay and change, where each arm has its own audience."""

import numpy as np
import pytest
from visitors import ARMS, CROSSED, LAPTOP, PHONE, arrivals, personal, serve, share_of

HOUR = 3600


def test_a_segments_slow_conversions_are_no_dislike(clock):
    """'b' is the better arm for everyone. On a laptop its conversions take a day on average."""
    experiment = personal(reports="conversions", window="14d", clock=clock, floor=0.6)
    rng, due = np.random.default_rng(0), []
    for _ in range(12):
        contexts, kinds = arrivals(600, rng)
        for decision, on_laptop in zip(
            experiment.choose_many(contexts=contexts), kinds, strict=True
        ):
            if rng.random() < (0.6 if decision.arm == "b" else 0.45):
                usual = 24 * HOUR if on_laptop and decision.arm == "b" else 60
                due.append((clock() + rng.exponential(usual), decision))
        clock.advance(5 * HOUR)
        times, made = zip(*(each for each in due if each[0] <= clock()), strict=True)
        experiment.record_many([1] * len(made), decisions=made, at=times)
        due = [each for each in due if each[0] > clock()]
    found = experiment.explain()
    assert [(group.who, group.arm) for group in found.groups] == [("everyone", "b")]
    assert not found.changed
    assert min(share_of(experiment, "b", each) for each in (PHONE, LAPTOP)) > 0.65
    assert experiment.stats()[ARMS.index("b")].estimate == pytest.approx(0.6, abs=0.05)


def changes(experiment):
    return [entry for entry in experiment.history() if entry.action == "change_detected"]


def test_a_swap_is_reported_once_with_its_time(clock):
    experiment = personal(clock=clock)
    serve(experiment, CROSSED[::-1], 2000, batch=500)
    assert not changes(experiment)
    clock.advance(HOUR)
    serve(experiment, CROSSED, 3000, batch=250, seed=1)
    (entry,) = changes(experiment)
    # The gaps show only once the rivals are tried again.
    assert 1900 < entry.detail["began_after"] < 2600
    assert entry.detail["began"] == pytest.approx(clock(), abs=HOUR)
    assert any("gaps between the arms changed" in str(each) for each in experiment.check())


def test_a_fall_in_all_arms_is_not_reported(clock):
    experiment = personal(clock=clock)
    serve(experiment, np.add(CROSSED, 0.3), 2000, batch=500)
    serve(experiment, np.add(CROSSED, 0.1), 2000, batch=500, seed=1)
    assert not changes(experiment)


def test_rewards_without_noise_show_no_change():
    """The model's steps cannot fit a line exactly, and each arm's audience moves along it."""
    experiment = personal(arms=[0, 1, 2], rewards="number")
    rng = np.random.default_rng(0)
    for _ in range(8):
        sizes = rng.normal(size=200)
        made = experiment.choose_many(contexts=[{"size": size} for size in sizes.tolist()])
        arms = np.array([each.arm for each in made])
        experiment.record_many(10 * (arms == 1) * (sizes > 0.3) + arms * sizes, decisions=made)
        assert not experiment.explain().changed
    assert not changes(experiment)
