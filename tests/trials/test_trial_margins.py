"""Margins with rare events, against statsmodels' score test and exact error rates."""

import numpy as np
import pytest
from scipy import optimize, stats
from statsmodels.stats.proportion import confint_proportions_2indep

from liveband import Experiment, Trial
from liveband.evidence.arrays import Sums
from liveband.inference.trial.analysis import Analysis
from liveband.report import report

NO_WORSE = {"common_control": True, "noninferiority_margin": 0.05, "spending": "obrien-fleming"}


def ended(size, events, goal="min", **protocol):
    rules = Trial(0, looks=[size], **protocol)
    options = {"goal": goal, "policy": "fixed", "seed": 1}
    trial = Experiment("t", ["std", "new"], db=":memory:", trial=rules, **options)
    patients = trial.choose_many(size)
    for arm, count in zip(trial.arms, events, strict=True):
        own = [patient for patient in patients if patient.arm == arm]
        trial.record_many((np.arange(len(own)) < count) == (goal == "min"), decisions=own)
    trial.unblind("End")
    return trial


def belief(sizes, events):
    """One run for each pair of counts."""
    events = np.array(events, dtype=float).reshape(-1, 1, 2)
    analysis = Analysis(True, "min", adjusted=True)
    return analysis.belief(analysis.tally(Sums(sizes + 0 * events, events, events)))


@pytest.mark.parametrize("goal", ["min", "max"])
@pytest.mark.parametrize(("size", "events"), [(84, (0, 0)), (200, (0, 1)), (200, (2, 3))])
def test_few_events_do_not_prove_non_inferiority(size, events, goal):
    trial = ended(size, events, goal, **NO_WORSE)
    verdict, (std, new) = trial.verdict(), trial.stats()
    assert verdict.status == "inconclusive"
    counts = events[1], new.decisions, events[0], std.decisions
    worst = verdict.differences[0].interval[1 if goal == "min" else 0]
    assert abs(worst) == pytest.approx(confint_proportions_2indep(*counts)[1], abs=0.002)
    assert verdict.looks[0].differences == verdict.differences


@pytest.mark.parametrize("events", [(0, 0), (1, 0), (2, 3), (9, 1)])
def test_the_variance_is_that_at_the_likeliest_rates_on_the_margin(events):
    sizes, margin = np.array([300, 100]), np.array([0, 0.05])

    def misfit(rate):
        return -stats.binom.logpmf(events, sizes, rate + margin).sum()

    fit = optimize.minimize_scalar(misfit, bounds=(0, 0.95), options={"xatol": 1e-9})
    rates = fit.x + margin
    expected = np.sqrt((rates * (1 - rates) / sizes).sum())
    assert belief(sizes, events).error_at(-0.05)[0, 1, 0] == pytest.approx(expected, rel=0.002)


@pytest.mark.parametrize("sizes", [(42, 42), (100, 100), (200, 100), (100, 200), (300, 300)])
def test_the_exact_error_on_the_margin_is_near_the_nominal_one(sizes):
    events = np.indices(np.add(sizes, 1)).reshape(2, -1).T
    chance = belief(sizes, events).beats_control(np.ones(events.shape, bool), -0.05)[:, 1]
    for rate in (0.001, 0.01, 0.03, 0.1, 0.3):
        each = stats.binom.pmf(events[chance > 0.975], sizes, [rate, rate + 0.05])
        assert each.prod(axis=1).sum() < 0.028


def test_no_events_do_not_prove_equivalence_in_a_small_trial():
    for control in (False, True):
        rules = {"equivalence_margin": 0.05, "common_control": control}
        assert ended(84, (0, 0), **rules).verdict().status == "inconclusive"
        assert ended(400, (0, 0), **rules).verdict().status == "equivalent"


def test_a_non_inferior_arm_is_not_said_to_lead():
    trial = ended(4000, (400, 430), **NO_WORSE)
    assert trial.verdict().winner == "new" and trial.verdict().differences[0].difference > 0
    page = report(trial)
    assert "was found non-inferior" in page and "within the margin of 5 points" in page
    assert "Its lead" not in page and "The winner" not in page
    page = report(ended(84, (0, 0), **NO_WORSE))
    assert "within the margin of 5 points" in page and "The trial ended without a" in page
