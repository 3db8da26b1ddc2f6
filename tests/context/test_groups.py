"""The groups of `explain`, against each visitor's true best arm."""

import numpy as np
import pytest
from visitors import personal

COUNTRIES = [f"c{number:02d}" for number in range(30)]


def explained(contexts, rates):
    """After an equal split. `rates` has a row for each visitor, and a column for each arm."""
    experiment = personal(arms=list(range(rates.shape[1])), policy="fixed", rewards="number")
    made = experiment.choose_many(contexts=contexts)
    own = rates[np.arange(len(made)), [each.arm for each in made]]
    experiment.record_many(np.random.default_rng(1).normal(own, 0.3), decisions=made)
    return experiment.explain()


def members(group, contexts):
    """Read from the conditions as a person would."""
    inside = np.ones(len(contexts), bool)
    for key, text in group.conditions.items():
        listed = np.isin(
            [each[key] for each in contexts], text.removeprefix("all but ").split(", ")
        )
        inside &= listed != text.startswith("all but ")
    return inside


def test_a_second_feature_is_kept_where_exact_groups_would_be_too_many():
    country, plan = np.random.default_rng(0).integers([[30], [12]], size=(2, 12_000))
    contexts = [
        {"country": COUNTRIES[c], "plan": f"p{p}"} for c, p in zip(country, plan, strict=True)
    ]
    # The countries in which arm 1 wins differ a little from plan to plan.
    rates = np.c_[np.zeros(len(plan)), (country - 10.5 - plan / 2) / 10, np.where(plan > 7, 3, -3)]
    found = explained(contexts, rates)
    assert len(found.groups) <= 12 and sum(g.share for g in found.groups) == pytest.approx(1)
    for group in found.groups:
        assert np.mean(rates[members(group, contexts)].argmax(axis=1) == group.arm) > 0.8
        assert not group.mixed


def test_a_group_that_stays_mixed_says_for_how_many_its_arm_is_best():
    flags = np.random.default_rng(0).integers(2, size=(4000, 7))
    contexts = [{f"k{key}": "ny"[flag] for key, flag in enumerate(row)} for row in flags]
    rates = np.c_[np.zeros(len(flags)), flags.sum(axis=1) - 3.5]
    found = explained(contexts, rates)
    for group in found.groups:
        truth = np.mean(rates[members(group, contexts)].argmax(axis=1) == group.arm)
        assert group.suited == pytest.approx(truth, abs=0.02)
    mixed = sum(group.suited < 0.8 for group in found.groups)
    assert 0 < mixed == str(found).count("): mixed.") == str(found.table().rows).count("mixed")


def test_a_long_list_is_named_by_its_exceptions():
    country = np.random.default_rng(0).integers(30, size=3000)
    rates = np.c_[np.zeros(len(country)), np.where(country == 20, -1, 1)]
    found = explained([{"country": COUNTRIES[c]} for c in country], rates)
    assert [(group.who, group.arm) for group in found.groups] == [
        ("country: all but c20", 1),
        ("country: c20", 0),
    ]


@pytest.mark.parametrize("beside", [[{}], [{"device": "phone"}, {"device": "laptop"}]])
@pytest.mark.parametrize(("written", "ignored"), [(str, ("age",)), (float, ())])
def test_numbers_that_were_passed_as_text_are_named(beside, written, ignored):
    ages = np.random.default_rng(0).uniform(18, 80, 400).round(3)
    contexts = [{"age": written(age)} | beside[row % len(beside)] for row, age in enumerate(ages)]
    found = explained(contexts, np.c_[np.zeros(len(ages)), ages < 40])
    assert found.ignored == ignored
    assert ("Pass numbers as numbers" in str(found)) == bool(ignored)
