"""A winner is not shipped in silence to a segment that it fails, where no rival was tried."""

import numpy as np
import pytest
from visitors import personal


def serve(experiment, rates):
    """An equal split. `rates` has the visitors of each country, and the rates of 'a' and 'b'."""
    sign = 1 if experiment.settings.goal == "max" else -1
    rng = np.random.default_rng(0)
    countries = rng.permutation([name for name, (size, *_) in rates.items() for _ in range(size)])
    made = experiment.choose_many(contexts=[{"country": str(name)} for name in countries])
    # Each pair of country and arm earns exactly its rate, so that luck decides nothing.
    owed, earned = {}, []
    for name, each in zip(countries, made, strict=True):
        due = owed.get((name, each.arm), 0.0) + rates[name][1 + (each.arm == "b")]
        owed[name, each.arm] = due % 1
        earned.append(int(due) if sign > 0 else 1 - int(due))
    experiment.record_many(earned, decisions=made)


def split(weights, rates, **settings):
    experiment = personal(policy=f"fixed:weights={weights}", **settings)
    serve(experiment, rates)
    experiment.configure(policy="contextual")
    return experiment


@pytest.mark.parametrize("goal", ["max", "min"])
def test_it_waits_and_names_the_segment_until_enrolment_closes(goal):
    rates = {"big": (5000, 0.2, 0.5), "small": (100, 0.0, 0.05)}
    experiment = split("1/19", rates, goal=goal, default_reward=None)
    verdict = experiment.verdict()
    tries = experiment.stats(by="country")["small"].of("a").decisions
    assert (verdict.status, verdict.action) == ("winner", "wait")
    assert "country: small (2.0% of visitors)" in verdict.reason
    assert f"'a' has had too few tries ({tries})" in verdict.reason
    experiment.close_enrolment()
    verdict = experiment.verdict()
    assert verdict.action == "ship" and "country: small" in verdict.reason


@pytest.mark.parametrize(
    ("weights", "small"),
    [
        ("1/1", (100, 0.0, 0.05)),  # the rival was tried, and falls too
        ("1/19", (300, 0.2, 0.4)),  # the winner's worst beats the rival's usual
        ("1/19", (30, 0.0, 0.05)),  # too few visitors to matter
    ],
)
def test_it_ships_where_little_can_be_lost(weights, small):
    verdict = split(weights, {"big": (5000, 0.3, 0.6), "small": small}).verdict()
    assert verdict.action == "ship" and "no feature changes that" in verdict.reason


def test_a_key_that_moves_all_arms_alike_holds_nothing_up():
    poor = {f"poor{number}": (100, 0.0, 0.1) for number in range(10)}
    verdict = split("1/19", {"big": (5000, 0.3, 0.6)} | poor).verdict()
    assert verdict.action == "ship" and "country: poor" in verdict.reason
