import json
import math
from datetime import timedelta

import pytest

from liveband.config.protocol import Trial
from liveband.config.settings import Settings
from liveband.errors import InvalidInput


def declare(trial=None, **settings):
    table = {"follow_up": "14d"} | (trial or {})
    return Settings.declare({"arms": ["a", "b", "c"], "trial": table} | settings)


def test_equal_protocols_have_one_form():
    one = Trial("2w", looks={"every": 100, "last": 250}, strata=[2, "1"], max_share=1)
    other = Trial(timedelta(days=14), looks=(100, 200, 250), strata=["1", "2"])
    assert one == other and hash(one) == hash(other)
    assert json.dumps(one.to_dict()) == json.dumps(other.to_dict())


def test_a_trial_invents_no_outcome_and_reads_its_stored_settings_back():
    settings = declare({"looks": [10, 20], "superiority": [0.999, 0.98]}, goal="min")
    assert settings.default_reward is None
    assert str(settings.estimator) == "sample-average"
    assert settings.window == 14 * 86_400
    assert Settings.declare(json.loads(json.dumps(settings.to_dict()))) == settings


@pytest.mark.parametrize(
    ("trial", "message"),
    [
        ({"folow_up": "1d"}, "Did you mean 'follow_up'"),
        ({"follow_up": None}, "follow_up"),
        ({"looks": [200, 100]}, "must rise"),
        ({"looks": 100}, "must be a list"),
        ({"looks": {"every": 2, "last": 10**8}}, "at most 200"),
        ({"superiority": math.nan}, "superiority"),
        ({"superiority": 0.05}, "above 0.5"),
        ({"looks": [100, 200], "superiority": [0.99]}, "1 thresholds for 2 looks"),
        ({"looks": [100], "inferiority": 0.4}, "3 equal arms"),
        ({"equivalence": 0.05}, "equivalence_margin"),
        ({"equivalence_margin": 5}, "write 0.05"),
        ({"futility_margin": 0.02}, "common_control"),
        ({"common_control": "yes"}, "true or false"),
        ({"min_share": 0.4}, "more than 1"),
        ({"max_share": 0.3}, "below an equal share"),
        ({"adjust": "time"}, "adjust cannot be"),
        ({"spending": "pocock", "superiority": 0.99}, "remove superiority"),
        ({"alpha": 0.01}, "function to spend"),
        ({"noninferiority_margin": 0.1}, "common_control"),
        ({"priors": {"z": {"mean": 0.3, "patients": 9}}}, "Unknown key 'z' in priors"),
        ({"priors": {"a": {"mean": 0.3}}}, "patients, in the prior of 'a'"),
        ({"priors": {"a": {"mean": 0.3, "patients": 9}}}, "'b' needs a prior too"),
        ({"priors": {"a": {"mean": 30, "patients": 9}}, "adjust": "none"}, "must be a rate"),
        ({"time_to_event": True, "follow_up": 0}, "follow_up above 0"),
        ({"block_repeats": [2]}, "one size"),
        ({"strata": "site"}, "must be a list"),
    ],
)
def test_a_bad_protocol_is_refused_with_its_cause(trial, message):
    with pytest.raises(InvalidInput, match=message):
        declare(trial)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"default_reward": 0}, "stays missing"),
        ({"estimator": "constant-alpha:alpha=0.1"}, "forgets nothing"),
        ({"window": "1d"}, "remove window"),
        ({"rewards": "number", "cap": 10}, "remove cap"),
        ({"policy": "greedy"}, "cannot use the policy"),
        ({"policy": "fixed", "floor": 0.1}, "adaptive"),
        ({"policy": "fixed:weights=1/0/1"}, "above 0"),
        ({"policy": "fixed:weights=1.414/1/1"}, "whole numbers"),
        ({"arms": ["alone"]}, "2 to 20 arms"),
    ],
)
def test_a_setting_that_contradicts_a_trial_is_refused(settings, message):
    with pytest.raises(InvalidInput, match=message):
        declare(**settings)


def test_a_trial_must_be_a_table():
    with pytest.raises(InvalidInput, match="must be a table"):
        Settings.declare({"arms": ["a", "b"], "trial": True})
