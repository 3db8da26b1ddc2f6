"""`explain`, and the figures of arms that each serve their own audience."""

import json

import numpy as np
import pytest
from click.testing import CliRunner
from visitors import ALIKE, CROSSED, KEEN, PHONE, arrivals, personal, serve, share_of

from liveband import InvalidInput, Metric
from liveband.cli import main


@pytest.mark.parametrize("policy", ["contextual", "fixed"])
def test_it_names_the_feature_that_matters_and_each_groups_arm(policy):
    experiment = personal(policy=policy)
    serve(experiment, CROSSED, 3000, batch=500)
    found = experiment.explain()
    (feature,) = found.features
    assert feature.key == "device" and feature.gain == pytest.approx(0.2, abs=0.06)
    arms = {group.conditions["device"]: group.arm for group in found.groups}
    assert arms == {"phone": "b", "laptop": "a"}
    for group in found.groups:
        assert group.share == pytest.approx(0.5, abs=0.04) and group.chance > 0.99
        assert group.lead == pytest.approx(0.4, abs=0.1)
    text = str(found)
    assert "The best arm depends on 'device'." in text and "years" not in text
    assert ('configure(policy="contextual")' in text) == (policy == "fixed") != found.served
    assert json.loads(json.dumps(found.to_dict()))["features"][0]["key"] == "device"


def test_a_feature_that_moves_all_arms_alike_is_not_named():
    experiment = personal()
    serve(experiment, ALIKE, 3000, batch=500)
    found = experiment.explain()
    assert not found.features and "device" not in str(found)
    assert [(group.conditions, group.arm) for group in found.groups] == [({}, "b")]


def test_with_nothing_to_go_on_it_says_so():
    experiment = personal()
    assert "nothing to explain" in str(experiment.explain())
    experiment.record_many([0, 1] * 50, decisions=experiment.choose_many(100))
    assert "nothing to explain" in str(experiment.explain())


def test_it_recommends_only_active_arms():
    experiment = personal()
    serve(experiment, CROSSED, 1000, batch=500)
    experiment.pause_arm("b")
    found = experiment.explain()
    assert not found.features and "everyone: 'a', the only active arm" in str(found)


def test_it_explains_a_metric_where_lower_is_better():
    metrics = {"wait": Metric("mean", goal="min"), "n": Metric("number")}
    experiment = personal(metrics=metrics | {"each": Metric("ratio", of="n", per="reward")})
    contexts, on_laptop = arrivals(400, rng := np.random.default_rng(0))
    made = experiment.choose_many(contexts=contexts)
    slow = np.array([each.arm == "b" for each in made]) == on_laptop
    experiment.record_many(rng.normal(200 + 50 * slow, 10), decisions=made, metric="wait")
    groups = experiment.explain(metric="wait").groups
    assert {group.who: group.arm for group in groups} == {
        "device: phone": "b",
        "device: laptop": "a",
    }
    assert [group.lead for group in groups] == pytest.approx([50, 50], abs=8)
    with pytest.raises(InvalidInput, match="one of its parts"):
        experiment.explain(metric="each")


def test_the_command_prints_a_table_or_json(sqlite_db):
    serve(personal(sqlite_db), CROSSED, 1000, batch=500)
    asked = ["explain", "page", "--db", sqlite_db]
    shown = CliRunner().invoke(main, asked).output
    assert "device: phone" in shown and "how sure" in shown
    found = json.loads(CliRunner().invoke(main, [*asked, "--json"]).output)
    assert {group["arm"] for group in found["groups"]} == {"a", "b"}


def test_an_arm_gets_no_credit_for_its_audience(db):
    experiment = personal(db, floor=0.1, metrics={"copy": Metric("binary", reports="all")})
    made, means, arms = serve(experiment, KEEN, 6000, batch=500)
    own = np.random.default_rng(1).random(6000) < means[np.arange(6000), arms]
    experiment.record_many(own.astype(int), decisions=made, metric="copy")
    for stats in (experiment.stats(), experiment.stats(metric="copy")):
        a, b = stats
        assert a.total / a.rewards > b.total / b.rewards + 0.1
        for row, truth in zip(stats, means.mean(axis=0), strict=True):
            assert row.interval[0] < truth < row.interval[1]
            assert row.mean == row.estimate == pytest.approx(truth, abs=0.04)
        assert [row.probability for row in stats] == pytest.approx([0.5, 0.5], abs=0.05)
    assert experiment.best() == "b"
    assert not experiment.check() and len(experiment.history()) == 1


def test_another_policy_is_not_misled_by_the_audiences_of_the_past():
    experiment = personal()
    serve(experiment, ((0.0, 0.3), (0.7, 0.6)), 6000, batch=500)
    experiment.configure(policy="thompson")
    assert experiment.best() == "b" and share_of(experiment, "b", PHONE) == pytest.approx(0.5)
    serve(experiment, ((0.0, 0.3), (0.7, 0.6)), 1500, batch=100)
    assert share_of(experiment, "b", PHONE) > 0.9
