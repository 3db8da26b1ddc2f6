"""What personalising would have earned on an old log."""

import csv
import json

import numpy as np
import pytest
from click.testing import CliRunner
from visitors import ARMS, CROSSED, personal, serve

from liveband import Experiment, files
from liveband.cli import main
from liveband.inference.offpolicy.personalised import Personalised


def test_it_finds_the_gain_in_a_log_that_favoured_one_arm(sqlite_db):
    """The log gives only the drawn arm's probability, which depends on the visitor."""
    rng = np.random.default_rng(0)
    with open("old.csv", "w", newline="") as file:
        rows = csv.writer(file)
        rows.writerow(["arm", "reward", "probability", "device"])
        for kind in rng.integers(2, size=6000).tolist():
            chances = ((0.8, 0.2), (0.5, 0.5))[kind]
            arm = int(rng.random() < chances[1])
            reward = int(rng.random() < CROSSED[kind][arm])
            rows.writerow([ARMS[arm], reward, chances[arm], ("phone", "laptop")[kind]])
    files.import_history("old", "old.csv", db=sqlite_db, context=["device"])
    found = files.evaluate(Experiment("old", db=sqlite_db), "contextual")
    # Each visitor's best arm earns 0.5, and either arm alone 0.3. Learning costs a little.
    assert found.trusted and found.logged_mean == pytest.approx(0.24, abs=0.02)
    assert found.doubly_robust.interval[0] < 0.495 < found.doubly_robust.interval[1]
    assert 0.15 < found.gain.interval[0] < 0.195 < found.gain.interval[1] < 0.25

    asked = ["evaluate", "old", "--policy", "contextual", "--db", sqlite_db]
    assert "Its gain over the best single arm" in CliRunner().invoke(main, asked).output
    document = json.loads(CliRunner().invoke(main, [*asked, "--json"]).output)
    assert document["gain"]["value"] == found.gain.value


def test_no_outcome_bears_on_its_own_score():
    """Among many features, a model that saw the outcomes would find luck to profit from."""
    rng, estimates = np.random.default_rng(0), []
    for _ in range(12):
        sums = Personalised(2, np.arange(2), binary=False, goal="max", floor=0.01)
        contexts = [dict(zip("abcdef", row, strict=True)) for row in rng.random((200, 6)).tolist()]
        sums.learn(rng.integers(2, size=200), np.full(200, 0.5), rng.normal(size=200), contexts)
        estimates.append(sums.estimates(0.05, trusted=True)[2])
    assert sum(each.interval[0] < 0 < each.interval[1] for each in estimates) >= 10

    # Directly: the last stretch's weights are the same whatever it earned.
    arms, rewards, weights = rng.integers(2, size=200), rng.normal(size=200), []
    for sign in (1, -1):
        sums = Personalised(2, np.arange(2), binary=False, goal="max", floor=0.01)
        last = sign * 10 * arms[150:]
        sums.learn(arms, np.full(200, 0.5), np.append(rewards[:150], last), contexts)
        weights.append(sums.mean_weight)
    assert weights[0] == weights[1] != 1


def test_with_a_lower_goal_the_gain_is_what_was_saved():
    experiment = personal(
        policy="fixed", goal="min", default_reward=None, estimator="sample-average"
    )
    serve(experiment, CROSSED, 3000, batch=3000)
    found = files.evaluate(experiment, "contextual")
    assert found.doubly_robust.value == pytest.approx(0.11, abs=0.03)
    assert found.gain.value == pytest.approx(0.19, abs=0.04)


def test_a_log_without_contexts_is_refused():
    experiment = personal(policy="fixed")
    experiment.record_many([0, 1] * 200, decisions=experiment.choose_many(400))
    found = files.evaluate(experiment, "contextual")
    assert not found.trusted and "no contexts" in found.reason
    assert found.gain is found.doubly_robust.value is None
