import json
import math

import numpy as np
import pytest
from scipy import stats
from support import ROOT, liveband

from liveband import Experiment, Trial
from liveband.errors import InvalidInput
from liveband.sim.design import design
from liveband.sim.design.plot import save
from liveband.sim.design.results import FIXED, NULL, PLANNED, TREND
from liveband.sim.design.trial_blocks import Blocks

EXAMPLE = ROOT / "examples" / "trial.toml"


@pytest.fixture
def spec(tmp_path):
    def write(trial, world, top='policy = "fixed"', plan="", arms='["a", "b"]'):
        rules = "" if trial is None else f'[trial]\nfollow_up = "10d"\n{trial}'
        path = tmp_path / "spec.toml"
        path.write_text(f"arms = {arms}\n{top}\n{rules}\n[world]\n{world}\n[design]\n{plan}")
        return path

    return write


@pytest.fixture(scope="module")
def adaptr():
    return design(EXAMPLE, runs=4000)


# From the README of adaptr 1.4.0, each on 1,000 trials.
@pytest.mark.parametrize(
    ("scenario", "superior", "equivalent", "size", "deviation", "events"),
    [
        ("null", 0.048, 0.381, 1749.6, 373.7, 438.7),
        ("alternative", 0.731, 0.146, 1242.3, 531.2, 285),
    ],
)
def test_the_published_example(adaptr, scenario, superior, equivalent, size, deviation, events):
    row, errors = adaptr.under(scenario), 3 * math.sqrt(1 / 1000 + 1 / 4000)
    for found, published in ((row.winner, superior), (row.equivalent, equivalent)):
        assert found == pytest.approx(published, abs=errors * math.sqrt(found * (1 - found)))
    assert row.sample_size.mean == pytest.approx(size, abs=errors * deviation)
    assert row.sample_size.deviation == pytest.approx(deviation, rel=0.08)
    assert row.failures == pytest.approx(events, abs=errors * deviation / 4)
    assert row.stopped_by[0][0] == 400


def test_a_trend_that_inflates_the_error_comes_first(adaptr):
    assert adaptr.warnings[0].startswith("A time trend inflates")
    assert adaptr.under("null with a trend").winner > 0.11
    assert adaptr.under("null with a trend", "fixed equal").winner == pytest.approx(0.05, abs=0.013)


def test_adaptation_biases_estimates_and_a_fixed_trial_does_not(adaptr):
    assert all(bias.value > 5 * bias.error for bias in adaptr.under("null").bias[:3])
    assert all(abs(b.value) < 4 * b.error for b in adaptr.under("null", "fixed equal").bias)


def test_a_fixed_binary_trial_has_the_textbook_power_and_size(spec, design_only):
    design_only((PLANNED, NULL), (PLANNED, "alternative"), (PLANNED, TREND))
    path = spec("looks = [600]\nsuperiority = 0.975", "means = [0.2, 0.3]")
    pooled, apart = math.sqrt(2 * 0.25 * 0.75), math.sqrt(0.2 * 0.8 + 0.3 * 0.7)
    result = design(path, runs=10_000)
    assert result.type_i_error == pytest.approx(0.05, abs=0.007)
    power = stats.norm.cdf((0.1 * math.sqrt(300) - 1.96 * pooled) / apart)
    assert result.power == pytest.approx(power, abs=0.012)
    assert result.warnings == ()
    row = result.under("alternative")
    assert (row.share_on_best, row.failures, row.given_up) == pytest.approx((0.5, 450, 30), 1e-3)
    size = 2 * ((1.96 * pooled + stats.norm.ppf(0.9) * apart) / 0.1) ** 2
    assert design(path, power=0.9, runs=5000).trial["looks"] == [pytest.approx(size, rel=0.03)]


@pytest.mark.parametrize(("effect", "dropout"), [(0.5, 0), (0.02, 0.2)])
def test_a_fixed_numeric_trial_has_the_textbook_size(spec, design_only, effect, dropout):
    design_only()
    world = f"means = [1e9, {1e9 + 3 * effect}]\nnoise = 3\ndropout = {dropout}"
    path = spec("superiority = 0.975", world, 'policy = "fixed"\nrewards = "number"')
    size = (4 * (1.96 + stats.norm.ppf(0.8)) ** 2 / effect**2 + 2) / (1 - dropout)
    assert design(path, power=0.8, runs=5000).trial["looks"] == [pytest.approx(size, rel=0.035)]


def test_calibration_finds_pococks_boundary_and_confirms_it(spec, design_only):
    design_only((PLANNED, NULL), (PLANNED, TREND))
    path = spec(
        "looks = { every = 1000, last = 5000 }",
        "means = [0, 0.1]\nnoise = 1",
        'policy = "fixed"\nrewards = "number"',
    )
    result = design(path, calibrate=True, runs=10_000)
    # Pocock (1977): five looks at a two-sided 5% need z = 2.413.
    assert stats.norm.ppf(result.trial["superiority"]) == pytest.approx(2.413, abs=0.03)
    assert result.type_i_error == pytest.approx(0.05, abs=0.007)
    assert result.changes == f"superiority = {result.trial['superiority']}"
    assert "changed protocol" in result.warnings[0]


def test_calibration_against_a_common_control_finds_dunnetts_boundary(spec, design_only):
    design_only()
    path = spec(
        "looks = [3000]\ncommon_control = true\ninferiority = 0",
        "means = [0, 0, 0.1]\nnoise = 1",
        'policy = "fixed"\nrewards = "number"',
        arms='["control", "a", "b"]',
    )
    found = design(path, calibrate=True, runs=10_000).trial["superiority"]
    # Dunnett (1955): two comparisons at a one-sided 5% need z = 1.916.
    assert stats.norm.ppf(found) == pytest.approx(1.916, abs=0.03)


def test_a_power_out_of_reach_is_reported(spec):
    path = spec("looks = [500, 1000]", "means = [0.2, 0.3, 0.3]", arms='["a", "twin", "twin 2"]')
    assert any("No size was found" in text for text in design(path, power=0.9, runs=200).warnings)


def test_a_served_trial_stops_where_the_designer_says(spec, clock):
    path = spec("looks = [100, 200, 400]", 'means = [0.05, 0.95]\narrivals = "3/d"')
    planned = design(path, runs=50).under("alternative")
    trial, start = Experiment.from_file(path, db=":memory:", clock=clock), clock.now
    while trial.verdict().status == "continue":
        patient = trial.choose()
        patient.record(patient.arm == "b")
        clock.advance(28_800)
    assert sum(row.decisions for row in trial.stats()) == pytest.approx(
        planned.sample_size.mean, abs=1
    )
    assert (clock.now - start) / 86_400 == pytest.approx(planned.days.mean, abs=0.5)


def test_a_marketer_gets_days_and_conversions(spec):
    world = 'means = [0.1, 0.2]\narrivals = "100/d"\nhorizon = "40d"'
    result = design(spec(None, world, 'policy = "top-two"'), runs=60)
    fixed = result.under("alternative", "fixed equal")
    assert fixed.power > 0.9 and result.type_i_error <= 0.1
    assert fixed.days.mean == pytest.approx(fixed.sample_size.mean / 100)
    assert fixed.given_up == pytest.approx(0.05 * fixed.sample_size.mean, rel=0.03)
    assert "days" in result.findings[1] and "conversions" in result.findings[1]


def test_a_protocol_without_looks_is_offered_some(spec):
    sized = design(spec("", "means = [0.2, 0.4]", top=""), runs=500)
    assert len(sized.trial["looks"]) == 5 and "looks = " in sized.changes
    assert sized.power == pytest.approx(0.8, abs=0.06)
    assert design(spec("", "means = [0.2, 0.4]\nhorizon = 150"), runs=50).changes == "looks = [150]"


def test_strata_that_differ_make_an_unadjusted_test_conservative(spec, design_only):
    """Blocks take the variance between strata out of the difference, but not out of its error."""
    design_only((PLANNED, NULL))
    world = "means = [0, 0]\nnoise = 1\nstrata = { x = {}, y = { shift = 2 } }"
    top = 'rewards = "number"\npolicy = "fixed"'
    for repeats, expected in (("[1, 2]", 2 * stats.norm.sf(1.2816 * 2**0.5)), ("[]", 0.2)):
        rules = f"looks = [1000]\nsuperiority = 0.9\nadjust = 'none'\nblock_repeats = {repeats}"
        result = design(spec(rules, world, top), runs=4000)
        assert result.type_i_error == pytest.approx(expected, abs=0.02)


def test_simulated_blocks_leave_the_imbalance_that_served_ones_do():
    protocol, sites = Trial(0, block_repeats=[1, 4]), 4000
    options = {"policy": "fixed:weights=2/1", "trial": protocol, "seed": 1}
    trial = Experiment("t", ["a", "b"], db=":memory:", **options)
    blocks, random = Blocks(1, sites, 2, protocol.block_repeats), np.random.default_rng(0)
    served, simulated = np.zeros((2, sites))
    for wave in (5, 2, 21):
        patients = trial.choose_many(wave * sites, strata=np.tile(np.arange(sites), wave))
        served += np.reshape([patient.arm == "b" for patient in patients], (wave, sites)).sum(0)
        arrived = np.full((1, sites), wave)
        counts = blocks.deal(np.array([0]), arrived, np.array([[2 / 3, 1 / 3]]), random)
        assert (counts.sum(axis=2) == wave).all()
        simulated += counts[0, :, 1]
        assert simulated.mean() == pytest.approx(served.mean(), abs=0.08)
        assert simulated.std() == pytest.approx(served.std(), rel=0.08)


@pytest.mark.parametrize(
    ("trial", "world", "plan", "message"),
    [
        ("", "means = [0.2, 0.2]", "", "no size"),
        ("looks = [99]", "means = [0.2, 0.3]\nstrata = 3", "", "must describe"),
        ('strata = ["x"]', "means = [0.2, 0.3]\nstrata = { y = {} }", "", "those of"),
        ("", "means = [0.2, 0.3]\nstrata = { x = {}, y = { shift = 0.5 } }", "", "outside 0 to 1"),
        ("looks = [99]", "", "", "needs means"),
        ("looks = [99]", "means = [0.2, 0.3, 0.4]", "", "one mean for each arm"),
        ("looks = [99]", 'means = [0.2, 0.3]\ndelay = "1d"', "", "Unknown key 'delay'"),
        ("looks = [99]", "means = [0.2, 0.3]\ndropout = 0.6", "", "at most 0.45"),
        ("looks = [99]", "means = [0.2, 0.2]", "power = 0.8", "arms that differ"),
        ("looks = [99]", "means = [0.2, 0.3]", "pwer = 0.8", "Did you mean 'power'"),
        ("looks = [99]", "means = [0.2, 0.3]", "trend = 0.5", "trend"),
        ("looks = [99]", "means = [0.2, 0.3]", "runs = 10_000_000", "runs"),
        ("looks = [99]", "means = [0.2, 0.3]", "alternatives = [[0.2, nan]]", "finite"),
        ("looks = [99]", "means = [0.2, 0.3]", "calibrate = true\nruns = 50", "at least 400"),
        (None, "means = [0.2, 0.3]\nhorizon = 99", "calibrate = true", "thresholds"),
    ],
)
def test_a_bad_plan_is_refused(spec, trial, world, plan, message):
    with pytest.raises(InvalidInput, match=message):
        design(spec(trial, world, plan=plan))


def test_names_stay_text_in_a_plot(spec, tmp_path):
    path = spec("looks = [99]", "means = [0.2, 0.3]", plan="alternatives = { '$\\oops$' = [0, 1] }")
    save(design(path, runs=20), tmp_path / "plot.svg")
    assert ">$\\oops$, planned<" in (tmp_path / "plot.svg").read_text(encoding="utf-8")


def test_the_command_gives_json_a_plot_and_a_page(tmp_path):
    plot, page = tmp_path / "design.svg", tmp_path / "design.html"
    done = liveband("design", EXAMPLE, "--runs", 500, "--json", "--plot", plot, "--report", page)
    document = json.loads(done.stdout)
    assert document == json.loads(json.dumps(design(EXAMPLE, runs=500).to_dict()))
    assert np.sum(document["performance"][0]["wins"]) == pytest.approx(document["type_i_error"])
    assert "<svg" in plot.read_text() and "A time trend inflates" in page.read_text()


@pytest.mark.parametrize(
    ("sides", "wanted"),
    [
        ("common_control = true\nnoninferiority_margin = 0.07\ninferiority = 0", 0.025),
        ("common_control = true\nalpha = 0.02", 0.04),
        ("alpha = 0.05", 0.1),
    ],
)
def test_a_protocol_is_calibrated_to_the_alpha_that_it_spends(spec, design_only, sides, wanted):
    design_only((PLANNED, NULL), (FIXED, NULL))
    path = spec(f'looks = [600, 1200]\nspending = "obrien-fleming"\n{sides}', "means = [0.2, 0.2]")
    result, error = design(path, calibrate=True, runs=4000), math.sqrt(wanted / 4000)
    assert result.alpha == wanted
    for each in (result.under("null"), result.under("null", "fixed equal")):
        assert each.winner == pytest.approx(wanted, abs=3.5 * error)
