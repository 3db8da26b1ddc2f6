"""Quick, seeded versions of the error rates in benchmarks/trial_design.py."""

import math

import pytest
from scipy import stats

from liveband.errors import InvalidInput
from liveband.sim.design import design, trial
from liveband.sim.design.results import NULL, PLANNED, TREND

THREE, FIVE_LOOKS = '["usual", "low", "high"]', "looks = { every = 300, last = 1500 }"


@pytest.fixture
def simulate(tmp_path, monkeypatch):
    # Calibrating the fixed trial beside the protocol is most of a design's cost.
    monkeypatch.setattr(trial._Bench, "calibrated", lambda self, rules: rules)

    def simulate(rules, world, plan="", arms=THREE, top="", runs=1000):
        path = tmp_path / "spec.toml"
        path.write_text(
            f'arms = {arms}\ngoal = "min"\n{top}\n[trial]\nfollow_up = "14d"\n{rules}\n'
            f'[world]\narrivals = "5/d"\n{world}\n[design]\n{plan}'
        )
        return design(path, runs=runs)

    return simulate


@pytest.mark.parametrize(
    ("shape", "change"),
    [
        ("steady", ""),
        ("step", ""),
        ("season", ""),
        ("steady", 'pause = { arm = "high", at = 370 }'),
        ("step", 'add = { arm = "high", at = 700 }'),
    ],
)
def test_the_default_protocol_keeps_its_error_where_the_unadjusted_one_does_not(
    simulate, design_only, shape, change
):
    design_only((PLANNED, TREND))
    world, plan = f"means = [0.3, 0.3, 0.3]\n{change}", f'shape = "{shape}"\ntrend = -0.2'
    assert simulate(FIVE_LOOKS, world, plan).under("null with a trend").winner <= 0.05
    unadjusted = simulate(f'{FIVE_LOOKS}\nadjust = "none"', world, plan, runs=400)
    assert unadjusted.under("null with a trend").winner > 0.1


@pytest.mark.parametrize(
    ("arms", "rules"),
    [(2, "looks = { every = 100, last = 2000 }"), (4, f"{FIVE_LOOKS}\ncommon_control = true")],
)
def test_default_thresholds_allow_for_the_looks_and_the_rivals(simulate, design_only, arms, rules):
    design_only((PLANNED, NULL))
    options = {"arms": list(range(arms)), "top": 'policy = "fixed"', "runs": 1500}
    world = f"means = {[0.3] * arms}"
    assert simulate(rules, world, **options).type_i_error < 0.06
    assert simulate(f"{rules}\nsuperiority = 0.99", world, **options).type_i_error > 0.07


def test_the_default_protocol_loses_little_power_to_the_unadjusted_one(simulate, design_only):
    design_only((PLANNED, "alternative"))
    world = "means = [0.3, 0.27, 0.2]"
    unadjusted = simulate(f'{FIVE_LOOKS}\nadjust = "none"', world)
    assert simulate(FIVE_LOOKS, world).power > unadjusted.power - 0.05


def test_a_paused_arm_never_wins_however_good(simulate):
    world = 'means = [0.3, 0.3, 0.05]\npause = { arm = "high", at = 200 }'
    assert simulate(FIVE_LOOKS, world, runs=200).under("alternative").wins[2] == 0


def test_non_inferiority_has_the_textbook_error_and_power(simulate, design_only):
    design_only((PLANNED, NULL), (PLANNED, "alternative"))
    rules = "looks = [800]\ncommon_control = true\nnoninferiority_margin = 0.08\ninferiority = 0"
    options = {"arms": ["old", "new"], "top": 'policy = "fixed"', "runs": 4000}
    result = simulate(f"{rules}\nsuperiority = 0.975", "means = [0.2, 0.2]", **options)
    assert result.under("null").means == pytest.approx((0.2, 0.28))
    assert result.type_i_error == pytest.approx(0.025, abs=0.007)
    power = stats.norm.cdf(0.08 / math.sqrt(2 * 0.16 / 400) - 1.96)
    assert result.power == pytest.approx(power, abs=0.025)


def test_times_to_an_event_have_schoenfelds_power(simulate, design_only):
    design_only((PLANNED, NULL), (PLANNED, "alternative"))
    rules, rival = "looks = [400]\ntime_to_event = true\nsuperiority = 0.975", 1 - 0.5**0.65
    options = {"arms": ["old", "new"], "top": 'policy = "fixed"'}
    result = simulate(rules, f"means = [0.5, {rival}]\ndropout = 0.3", **options)
    # A drop-out, censored at a uniform time, has the event with the chance 1 − p / hazard.
    events = sum(200 * (0.7 * p + 0.3 * (1 + p / math.log(1 - p))) for p in (0.5, rival))
    power = stats.norm.cdf(-math.log(0.65) * math.sqrt(events) / 2 - 1.96)
    assert result.power == pytest.approx(power, abs=0.045)
    assert result.type_i_error == pytest.approx(0.05, abs=0.02)
    assert result.under("alternative").bias[0].value == pytest.approx(0, abs=0.02)


def test_the_designer_warns_that_uneven_dropout_will_hold_up_looks(simulate):
    world = "means = [0.3, 0.3, 0.3]\ndropout = [0.2, 0.02, 0.02]"
    assert any("a look waits" in text for text in simulate(FIVE_LOOKS, world, runs=100).warnings)
    even = simulate("looks = [600]", "means = [0.3, 0.3, 0.3]\ndropout = 0.1", runs=2000)
    assert even.under("null").waited == pytest.approx(0.008, abs=0.006)


@pytest.mark.parametrize(
    ("change", "message"),
    [('add = { arm = "usual", at = 9 }', "first arm"), ('pause = { arm = "hihg" }', "'high'")],
)
def test_a_bad_change_of_arms_is_refused(simulate, change, message):
    with pytest.raises(InvalidInput, match=message):
        simulate(FIVE_LOOKS, f"means = [0.3, 0.3, 0.3]\n{change}")
