import logging
import os
import pickle
from datetime import timedelta

import pytest
import sqlalchemy as sa

import liveband
from liveband import ConfigConflict, Experiment, InvalidInput, UnknownExperiment
from liveband.estimators import ConstantAlpha
from liveband.policies import EpsilonGreedy


def served(experiment, count=200):
    return {experiment.choose().arm for _ in range(count)}


def test_omitted_settings_are_the_stored_ones(db):
    Experiment("x", ["a", "b"], db=db, policy=EpsilonGreedy(0.2), window="2d", rewards="number")
    settings = Experiment("x", db=db).settings
    assert (settings.policy, settings.window, settings.binary) == (
        EpsilonGreedy(0.2),
        172_800,
        False,
    )


def test_other_spellings_of_the_same_settings_match(db):
    Experiment("x", ["a"], db=db, estimator="constant-alpha:alpha=0.2,initial=2.0", window="48h")
    again = Experiment(
        "x", db=db, estimator=ConstantAlpha(0.2, 2), window=timedelta(days=2), floor=0.01, warmup=0
    )
    assert [entry.action for entry in again.history()] == ["create"]


def test_a_conflict_names_the_call_that_settles_it(db):
    experiment = Experiment("x", ["a", "b"], db=db)
    with pytest.raises(ConfigConflict, match=r"configure\(.*policy='greedy'\)"):
        Experiment("x", ["a", "b", "c"], db=db, policy="greedy")
    assert experiment.arms == ("a", "b")
    experiment.configure(policy="greedy")
    for old_or_new in ["balanced", "greedy"]:
        assert str(Experiment("x", db=db, policy=old_or_new).settings.policy) == "greedy"


def test_a_conflict_over_a_protocol_names_the_rule(sqlite_db):
    Experiment("x", ["a", "b"], db=sqlite_db, trial=liveband.Trial("14d", min_share=0.1))
    with pytest.raises(ConfigConflict, match=r"with trial\.min_share=0\.1\. .*reason="):
        Experiment("x", db=sqlite_db, trial=liveband.Trial("14d", min_share=0.2))


def test_old_code_never_meets_a_new_arm(db):
    old = Experiment("x", ["a", "b"], db=db, policy="fixed")
    old.choose()
    new = Experiment("x", ["a", "b", "c"], db=db)
    assert served(new) == served(Experiment("x", db=db)) == {"a", "b", "c"}
    assert served(old) == {d.arm for d in old.choose_many(200)} == {"a", "b"}
    assert old.choose().probability == 0.5
    unit = next(unit for unit in range(200) if new.choose(unit).arm == "c")
    assert (old.choose(unit).arm, old.choose(unit).id) == ("a", None)
    old.add_arm("d")
    assert served(old) == {"a", "b", "d"}


def test_a_retired_arm_is_not_revived(db):
    Experiment("x", ["a", "b"], db=db).retire_arm("b")
    assert served(Experiment("x", ["a", "b"], db=db), 50) == {"a"}


def test_integer_arms_stay_integers(db):
    Experiment("x", [10, 20], db=db)
    assert served(Experiment("x", db=db)) == {10, 20}
    assert Experiment("x", db=db).stats().of(20).arm == 20


def test_a_conflict_over_weights_names_the_new_arms(db):
    experiment = Experiment("x", ["a", "b"], db=db, policy="fixed:weights=1/3")
    new = {"arms": ["a", "b", "c"], "policy": "fixed:weights=1/1/2"}
    with pytest.raises(ConfigConflict, match=r"configure\(arms=\['a', 'b', 'c'\], policy="):
        Experiment("x", db=db, **new)
    with pytest.raises(InvalidInput, match="configure"):
        experiment.add_arm("c")
    experiment.configure(**new)
    assert Experiment("x", db=db, **new).stats().of("c").probability == 0.5


def test_an_unknown_name_creates_no_file():
    for declare in [lambda: Experiment("x"), lambda: Experiment("x", ["a"], create=False)]:
        with pytest.raises(UnknownExperiment):
            declare()
    assert liveband.experiments() == os.listdir() == []


def test_a_mistyped_name_gets_the_nearest(db):
    Experiment("checkout", ["a"], db=db)
    with pytest.raises(UnknownExperiment, match="Did you mean 'checkout'"):
        Experiment("chekout", db=db)


def test_creating_the_default_file_logs_its_path(caplog, tmp_path, monkeypatch):
    with caplog.at_level(logging.INFO):
        Experiment("x", ["a"])
    assert str(tmp_path / "liveband.db") in caplog.text
    monkeypatch.setenv("LIVEBAND_DB", "other.db")
    Experiment("y", ["a"])
    assert liveband.experiments("other.db") == ["y"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"arms": []}, "at least one"),
        ({"arms": "ab"}, "must be a list"),
        ({"arms": {"a", "b"}}, "control first"),
        ({"arms": [10, "10"]}, "twice"),
        ({"arms": [1.5]}, "string or an integer"),
        ({"arms": ["a\0"]}, "NUL"),
        ({"arms": range(10**12)}, "at most 2,000"),
        ({"name": "x" * 201}, "limit is 200"),
        ({"goal": "min"}, "default_reward"),
        ({"goal": "maximum"}, "Did you mean 'max'"),
        ({"window": "soon"}, "duration"),
        ({"window": -1}, "above 0"),
        ({"floor": float("nan")}, "floor"),
        ({"warmup": 1.5}, "whole number"),
        ({"default_reward": 0.5}, "0, 1 or None"),
        ({"policy": "tompson"}, "Did you mean 'thompson'"),
        ({"estimator": "constant-alpha:alfa=1"}, "Did you mean 'alpha'"),
        ({"estimator": "half-life"}, "duration="),
        ({"fallback": "c"}, "fallback"),
    ],
)
def test_bad_declarations_are_refused_before_any_file_is_made(arguments, cause):
    with pytest.raises(InvalidInput, match=cause):
        Experiment(**{"name": "x", "arms": ["a", "b"]} | arguments)
    assert os.listdir() == []


def test_an_engine_and_a_pickle_reach_the_same_experiment(db):
    engine = sa.create_engine(db if "://" in db else f"sqlite:///{db}")
    decision = Experiment("x", ["a", "b"], db=engine).choose("ann")
    copy = pickle.loads(pickle.dumps(decision))
    assert copy == decision
    assert copy.record(1).status == "recorded"
    assert sum(row.total for row in Experiment("x", db=db).stats()) == 1
    engine.dispose()


def test_it_works_again_after_dispose(db):
    with Experiment("x", ["a"], db=db) as experiment:
        decision = experiment.choose()
    assert decision.record(1).status == "recorded"


def test_a_spec_file(tmp_path, sqlite_db):
    spec = tmp_path / "mail.toml"
    spec.write_text('arms = ["a", "b"]\ngoal = "min"\ndefault_reward = "none"', "utf-8-sig")
    experiment = Experiment.from_file(spec, db=sqlite_db)
    assert (experiment.name, experiment.settings.default_reward) == ("mail", None)
    spec.write_text('arms = ["a", "b"]\npolcy = "greedy"')
    with pytest.raises(InvalidInput, match=r"mail\.toml.*'polcy'.*Did you mean 'policy'"):
        Experiment.from_file(spec, db=sqlite_db)
