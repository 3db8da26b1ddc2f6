import json
from functools import partial

import pytest
from click.testing import CliRunner

import liveband
from liveband import ConfigConflict, Experiment, Trial
from liveband.cli import main
from liveband.integrations.prometheus import LivebandCollector


def test_an_archived_experiment_is_hidden_and_keeps_its_data(db):
    old, _ = (Experiment(name, ["a", "b"], db=db) for name in ("old", "new"))
    first = old.choose("ann")
    old.archive(reason="Done")
    assert liveband.experiments(db) == ["new"]
    assert liveband.experiments(db, archived=True) == ["new", "old"]
    # Code that still declares it neither fails nor brings it back.
    again = Experiment("old", ["a", "b"], db=db)
    assert again.archived and again.choose("ann") == first and again.choose("bob").id is None
    assert first.record(1).status == "recorded" and again.stats().of(first.arm).total == 1

    old.unarchive()
    assert liveband.experiments(db) == ["new", "old"] and old.stats().status == "closed"
    assert [entry.action for entry in old.history()] == ["create", "archive", "unarchive"]


def test_archiving_keeps_a_rollout_and_reopening_undoes_both(sqlite_db):
    shop = Experiment("shop", ["a", "b"], db=sqlite_db)
    shop.rollout("b")
    shop.archive()
    assert shop.choose("ann").arm == "b"
    shop.reopen()
    assert not shop.archived and shop.choose("ann").id


def test_metrics_leave_it_out(sqlite_db):
    both = [Experiment(name, ["a", "b"], db=sqlite_db) for name in ("old", "new")]
    both[0].archive()
    for collector in (LivebandCollector(db=sqlite_db), LivebandCollector(*both)):
        samples = [sample for family in collector.collect() for sample in family.samples]
        assert {one.labels["experiment"] for one in samples if "arm" in one.labels} == {"new"}


def test_a_trial_is_closed_first(sqlite_db):
    trial = Experiment("trial", ["a", "b"], db=sqlite_db, trial=Trial("14d"))
    with pytest.raises(ConfigConflict, match="Close a trial"):
        trial.archive()
    trial.close_enrolment(reason="No funds")
    trial.archive()
    assert liveband.experiments(sqlite_db) == []


def test_the_commands():
    Experiment("old", ["a", "b"])
    run = partial(CliRunner().invoke, main)
    run("archive old")
    assert "--archived" in run("list").stderr
    (row,) = json.loads(run("list --archived --json").stdout)["experiments"]
    assert row["status"] == "archived"


def nested(db):
    def split(name, arms, **within):
        return Experiment(name, arms, db=db, policy="fixed", within=within)

    holdout, page = split("holdout", ["held", "live"]), split("page", ["a", "b"], holdout="live")
    return holdout, page, split("banner", ["none", "sale"], page="b")


def test_a_holdout_is_rolled_out_before_it_is_archived(db):
    holdout, page, banner = nested(db)
    page.rollout("b")
    page.archive()
    for step in (holdout.reopen, partial(holdout.rollout, "held")):
        step()
        with pytest.raises(ConfigConflict, match=r'rollout\("live"\)'):
            holdout.archive()
    assert not holdout.archived
    holdout.rollout("live")
    holdout.archive()
    assert all(made.id for made in banner.choose_many(units=range(20))) and not banner.check()


def test_it_can_be_archived_after_those_within_it(sqlite_db):
    for experiment in reversed(nested(sqlite_db)):
        experiment.archive()
    assert liveband.experiments(sqlite_db) == []


def test_closing_a_holdout_is_a_fault_of_all_that_are_within_it(sqlite_db):
    holdout, page, banner = nested(sqlite_db)
    banner.choose_many(units=range(40))
    page.rollout("b")
    holdout.close_enrolment()
    for inner in (page, banner):
        verdict, (problem,) = inner.verdict(), inner.check()
        assert (verdict.action, problem.kind) == ("fix", "shut_out")
        assert verdict.reason == problem.message and "'holdout' is closed" in verdict.reason
    assert CliRunner().invoke(main, ["list", "--db", sqlite_db]).stdout.count("No newcomer") == 2
    holdout.rollout("live")
    assert [inner.verdict().action for inner in (page, banner)] == ["stop", "wait"]
    banner.configure(within={"page": "b", "holdout": ["held"]})
    assert "two arms of 'holdout'" in banner.verdict().reason
