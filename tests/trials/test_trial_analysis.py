"""The adjusted analysis, hazard ratios and spending functions, against independent sources."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from lifelines import CoxPHFitter, KaplanMeierFitter
from scipy import stats

from liveband import Experiment, Trial, files
from liveband.errors import InvalidInput, RewardConflict
from liveband.evidence.arrays import Sums
from liveband.inference.trial import hazards, spending
from liveband.inference.trial.analysis import Analysis
from liveband.report import report

DAY = 86_400
ARMS, SITES = ["usual", "low", "high"], ["x", "y"]


def run(clock, db, record, *, rewards="binary", **protocol):
    """Three waves of 200 patients in an adaptive trial, each a period of its own."""
    rules = Trial("20d", looks=[200, 400, 600], superiority=1, strata=SITES, **protocol)
    trial = Experiment(
        "t", ARMS, db=db, goal="min", rewards=rewards, trial=rules, clock=clock, seed=1
    )
    random, waves = np.random.default_rng(1), []
    for period in range(3):
        sites, start = random.choice(SITES, 200), clock.now
        patients = trial.choose_many(200, strata=sites)
        wave = pd.DataFrame({"arm": [patient.arm for patient in patients], "site": sites})
        wave["cell"] = wave.site + str(period)
        risk = 0.2 + 0.1 * period + 0.15 * (wave.site == "y") - 0.08 * (wave.arm == "high")
        clock.advance(21 * DAY)
        waves.append(wave.assign(**record(trial, patients, risk, start, random)))
    trial.unblind("End")
    return trial, pd.concat(waves)


def pair(everyone, arm):
    both = everyone[everyone.arm.isin(["usual", arm])]
    return both.assign(treated=(both.arm == arm).astype(float))


@pytest.mark.parametrize("rewards", ["binary", "number"])
def test_adjusted_differences_agree_with_statsmodels(clock, rewards):
    def record(trial, patients, risk, start, random):
        spread = [3 if patient.arm == "low" else 1 for patient in patients]
        y = random.binomial(1, risk) if rewards == "binary" else random.normal(5 * risk, spread)
        trial.record_many(y, decisions=patients)
        return {"y": y}

    trial, everyone = run(clock, ":memory:", record, rewards=rewards)
    assert len({look.chances for look in trial.verdict().looks}) == 3
    last = [entry for entry in trial.history() if entry.action == "look"][-1]
    logged = {row["arm"]: row for row in last.detail["arms"]}
    for found in trial.verdict().differences:
        model = smf.ols("y ~ treated + C(cell)", pair(everyone, found.arm))
        fits = model.fit(), model.fit(cov_type="HC1")
        assert found.difference == pytest.approx(fits[0].params["treated"], abs=1e-9)
        error = logged[found.arm]["difference_error"]
        assert error == pytest.approx(max(fit.bse["treated"] for fit in fits), rel=0.008)
        # A score interval for rates is lopsided, but keeps what the adjustment gained.
        reach = np.abs(np.subtract(found.interval, found.difference)) / stats.norm.ppf(0.975)
        assert reach == pytest.approx(error, rel=0.04 if rewards == "binary" else 1e-6)


@pytest.mark.parametrize(("adjust", "sign"), [("period", 1), ("period", -1), ("none", 1)])
def test_a_lifts_interval_agrees_with_the_bootstrap(adjust, sign):
    protocol, random = Trial(0, adjust=adjust), np.random.default_rng(7)
    options = {"rewards": "number", "policy": "fixed", "seed": 1}
    trial = Experiment("t", ["a", "b"], db=":memory:", trial=protocol, **options)
    patients = trial.choose_many(400)
    treated = np.array([patient.arm == "b" for patient in patients])
    y = random.normal(sign + 0.5 * treated, 2)
    trial.record_many(y, decisions=patients)
    trial.unblind("End")
    a, b = (random.choice(own, (10_000, 200)).mean(axis=1) for own in (y[~treated], y[treated]))
    (found,) = trial.verdict().differences
    assert found.lift == pytest.approx(found.difference / abs(y[~treated].mean()))
    expected = np.quantile((b - a) / abs(a), [0.025, 0.975])
    assert found.lift_interval == pytest.approx(expected, abs=0.05)


def times_to_event(trial, patients, risk, start, random):
    due, lost = random.exponential(10 / risk), random.uniform(1, 80, len(patients))
    days, event = np.minimum(np.minimum(due, lost), 20.5), due < np.minimum(lost, 20.5)
    trial.record_many(event, decisions=patients, at=start + DAY * days)
    return {"days": np.minimum(days, 20), "event": event & (days <= 20)}


def test_hazard_ratios_and_curves_agree_with_lifelines(clock, db):
    trial, everyone = run(clock, db, times_to_event, time_to_event=True)
    verdict = trial.verdict()
    for found in verdict.differences:
        columns = pair(everyone, found.arm)[["days", "event", "treated", "cell"]]
        fit = CoxPHFitter().fit(columns, "days", "event", strata="cell")
        assert found.hazard_ratio == pytest.approx(fit.hazard_ratios_["treated"], rel=1e-4)
        interval = np.exp(fit.confidence_intervals_.loc["treated"]).tolist()
        assert found.hazard_interval == pytest.approx(interval, rel=1e-4)
    for curve in verdict.survival:
        own = everyone[everyone.arm == curve.arm]
        expected = KaplanMeierFitter().fit(own.days, own.event).predict(np.divide(curve.times, DAY))
        assert curve.without_event == pytest.approx(expected.tolist())
        assert trial.stats()[curve.arm].estimate == pytest.approx(1 - expected.iloc[-1])
    page = report(trial)
    assert "Kaplan-Meier" in page and f"{verdict.differences[1].hazard_ratio:.3g}" in page


def test_tied_times_agree_with_statsmodels_and_an_arm_without_events_stays_finite():
    random = np.random.default_rng(2)
    data = pd.DataFrame({"arm": random.integers(2, size=300), "cell": random.integers(3, size=300)})
    data["time"], event = random.integers(0, 11, 300) / 10, random.random(300) < 0.4 + data.arm / 4
    columns = np.zeros(300, int), *(data[name].to_numpy() for name in ("cell", "arm", "time"))
    found = hazards.contrasts(hazards.Followed(*columns, event.to_numpy()), 1, 2)
    fit = smf.phreg("time ~ arm", data, status=event, strata=data.cell.to_numpy()).fit()
    assert found.difference[0, 1, 0] == pytest.approx(fit.params[0], abs=1e-6)
    assert found.error[0, 1, 0] == pytest.approx(fit.bse[0], rel=1e-6)
    found = hazards.contrasts(hazards.Followed(*columns, (event & data.arm).to_numpy()), 1, 2)
    assert 3 < found.difference[0, 1, 0] / found.error[0, 1, 0] < 5


def test_the_time_is_half_of_an_outcome(clock, sqlite_db, tmp_path):
    protocol, start = Trial("20d", time_to_event=True), clock.now
    trial = Experiment("t", ["a", "b"], db=sqlite_db, trial=protocol, clock=clock)
    patient = trial.choose("ann")
    clock.advance(30 * DAY)
    with pytest.raises(InvalidInput, match="at="):
        patient.record(1)
    for wrong in (start - DAY, clock.now + DAY):
        with pytest.raises(InvalidInput, match="correct the time"):
            patient.record(1, at=wrong)
    (path := tmp_path / "events.csv").write_text("unit,reward\nann,1\n")
    with pytest.raises(InvalidInput, match="line 2"):
        files.outcomes(trial, path)
    assert [patient.record(1, at=start + DAY).status for _ in "12"] == ["recorded", "duplicate"]
    with pytest.raises(RewardConflict):
        patient.record(1, at=start + 10 * DAY)
    patient.record(1, at=start + 10 * DAY, replace=True)
    trial.unblind("Audit")
    (curve,) = trial.verdict().survival
    assert (curve.without_event[49], curve.without_event[51]) == (1, 0)
    assert "was_at" in trial.history()[-2].detail


def test_a_censoring_without_a_time_is_as_of_now(clock, db):
    protocol, start = Trial("10d", time_to_event=True), clock.now
    trial = Experiment("t", ["a", "b"], db=db, policy="fixed", trial=protocol, clock=clock)
    own = [patient for patient in trial.choose_many(40) if patient.arm == "a"]
    clock.advance(DAY)
    trial.record_many([0] * len(own[6:]), decisions=own[6:])
    clock.advance(9 * DAY)
    trial.record_many([1] * 6, decisions=own[:6], at=[start + 5 * DAY] * 6)
    with pytest.raises(RewardConflict, match=r"another time.*replace=True"):
        own[6].record(0)
    assert {patient.record(0, replace=True).status for patient in own[6:]} == {"recorded"}
    clock.advance(DAY)
    assert own[6].record(0).status == "duplicate"  # all of follow-up was covered already
    trial.unblind("End")
    event = np.arange(len(own)) < 6
    expected = KaplanMeierFitter().fit(np.where(event, 5, 10), event).predict(10)
    assert trial.verdict().survival[0].without_event[-1] == pytest.approx(expected)


def test_within_one_period_the_chances_are_those_of_independent_arms():
    count, means = np.array([400.0, 40, 900, 150]), np.array([0.0, 0.1, 0.05, -0.05])
    analysis, every = Analysis(False, "max", adjusted=True), np.ones((1, 4), bool)
    sums = np.array([count, count * means, count - 1 + count * means**2])
    belief = analysis.belief(analysis.tally(Sums(*sums[:, None, None])))
    draws = np.random.default_rng(3).normal(means, count**-0.5, (200_000, 4))
    assert belief.best(every)[0] == pytest.approx(np.bincount(draws.argmax(1)) / 2e5, abs=0.005)
    within = belief.within(every, 0.25)[0]
    assert within == pytest.approx(np.mean(np.ptp(draws, axis=1) < 0.25), abs=0.005)
    assert belief.within_at_most(every, 0.25)[0] >= within


def test_priors_count_as_patients():
    count, events = np.array([[[100.0, 100]]]), np.array([[[30.0, 45]]])
    cells, every = Sums(count, events, events), np.ones((1, 2), bool)
    borrowing = Analysis(True, "max", priors=((0.4, 50), (0, 0)))
    random = np.random.default_rng(4)
    expected = np.mean(random.beta(46, 56, 200_000) > random.beta(30 + 20, 70 + 30, 200_000))
    found = borrowing.belief(borrowing.tally(cells)).beats_control(every)[0, 1]
    assert found == pytest.approx(expected, abs=0.003)
    for adjusted in (False, True):
        for binary in (False, True):
            sceptical = Analysis(binary, "max", adjusted, priors=((0.4, 50),) * 2)
            difference, _ = sceptical.against_control(sceptical.belief(sceptical.tally(cells)))
            assert difference[0, 1] == pytest.approx(15 / 150)


def test_the_published_obrien_fleming_boundaries_are_what_a_served_trial_logs(clock):
    protocol = Trial(0, looks={"every": 20, "last": 100}, spending="obrien-fleming")
    trial = Experiment("t", ["a", "b"], db=":memory:", policy="fixed", trial=protocol, clock=clock)
    trial.record_many([0] * 100, decisions=trial.choose_many(100))
    trial.unblind("End")
    found = stats.norm.ppf([look.threshold for look in trial.verdict().looks])
    assert found == pytest.approx([4.877, 3.357, 2.680, 2.290, 2.031], abs=0.001)


@pytest.mark.parametrize("shape", ["pocock", "obrien-fleming"])
def test_boundaries_spend_what_their_function_says(shape):
    sizes = np.array([150, 151, 600, 1000])
    steps = np.random.default_rng(5).normal(0, np.diff(sizes, prepend=0) ** 0.5, (400_000, 4))
    crossed = steps.cumsum(axis=1) / sizes**0.5 > spending.boundaries(shape, 0.05, tuple(sizes))
    share = sizes / 1000
    expected = 0.05 * np.log(1 + (np.e - 1) * share)
    if shape != "pocock":
        expected = 2 * stats.norm.sf(stats.norm.isf(0.025) / share**0.5)
    assert (crossed.cumsum(axis=1) > 0).mean(axis=0) == pytest.approx(expected, abs=0.001)


def test_conditional_power_is_how_often_the_rest_of_the_trial_would_succeed(clock):
    protocol = Trial(0, looks=[400, 1000], superiority=[1, 0.975], common_control=True)
    trial = Experiment("t", ["a", "b"], db=":memory:", policy="fixed", trial=protocol, clock=clock)
    arms = [[p for p in trial.choose_many(units=range(400)) if p.arm == arm] for arm in "ab"]
    for patients, events in zip(arms, (80, 94), strict=True):
        trial.record_many(np.arange(len(patients)) < events, decisions=patients)
    trial.unblind("Interim")
    seen = np.array([80, 94]) / [len(patients) for patients in arms]
    rates = (200 * seen + np.random.default_rng(6).binomial(300, seen, (20_000, 2))) / 500
    z = (rates[:, 1] - rates[:, 0]) / np.sqrt((rates * (1 - rates)).sum(axis=1) / 500)
    assert trial.verdict().looks[0].conditional_power[1] == pytest.approx(np.mean(z > 1.96), 0.04)
