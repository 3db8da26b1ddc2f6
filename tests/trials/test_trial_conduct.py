"""What befalls a running trial: backlogs, pauses, an early end, an upgrade, a power cut."""

import json
import logging
import sqlite3
from contextlib import closing

import numpy as np
import pytest
from click.testing import CliRunner
from support import ROOT

from liveband import Experiment, Trial
from liveband.cli import main
from liveband.errors import ConfigConflict
from liveband.experiment import ledger_of

DAY = 86_400


@pytest.fixture
def start(clock):
    def start(arms=("a", "b"), policy="fixed", db=":memory:", **protocol):
        options = {"goal": "min", "clock": clock, "seed": 1, "policy": policy}
        return Experiment("t", arms, db=db, trial=Trial("14d", **protocol), **options)

    return start


def wave(trial, clock, count, rates, withhold=lambda arm, died: False):
    """Exactly these shares die. Returns the survivors or deaths that are not recorded yet."""
    patients, withheld = trial.choose_many(count), []
    for arm, rate in rates.items():
        own = [patient for patient in patients if patient.arm == arm]
        deaths = np.diff(np.floor(rate * np.arange(len(own) + 1) + 1e-9))
        late = np.array([withhold(arm, died) for died in deaths], bool)
        trial.record_many(deaths[~late], decisions=np.compress(~late, own))
        withheld += np.compress(late, own).tolist()
    clock.advance(22 * DAY)
    return withheld


def looks(trial):
    return [entry for entry in trial.history() if entry.action == "look"]


def survivors_of_a(arm, died):
    return arm == "a" and not died


@pytest.mark.parametrize("adjust", ["period", "none"])
def test_a_look_waits_for_one_arms_backlog(start, clock, db, adjust):
    trial = start(db=db, looks=[300, 600], adjust=adjust)
    backlog = wave(trial, clock, 300, {"a": 0.3, "b": 0.3}, survivors_of_a)
    verdict = trial.verdict()
    assert (verdict.status, verdict.action, looks(trial)) == ("continue", "fix", [])
    assert "missing unevenly" in verdict.reason
    assert [problem.message for problem in trial.check()] == [verdict.reason]
    trial.choose("enrolment goes on")
    trial.record_many([0] * len(backlog), decisions=backlog)
    assert [(e.detail["outcomes"], e.detail["status"]) for e in looks(trial)] == [(300, "continue")]


def test_holding_a_waiting_look_takes_a_reason_and_is_logged(start, clock, sqlite_db):
    clock.now = 1e9
    trial = start(db=sqlite_db, looks=[300, 600])
    with pytest.raises(ConfigConflict, match="No look is waiting"):
        trial.hold_look("Curious")
    wave(trial, clock, 300, {"a": 0.3, "b": 0.3}, survivors_of_a)
    run = CliRunner().invoke
    assert "liveband hold-look --reason" in run(main, ["verdict", "t", "--db", sqlite_db]).output
    assert run(main, ["hold-look", "t", "--db", sqlite_db]).exit_code == 2
    assert run(main, ["hold-look", "t", "--reason", "Lost", "--db", sqlite_db]).exit_code == 0
    assert [(e.reason, e.detail["missing_unevenly"]) for e in looks(trial)] == [("Lost", True)]
    trial.unblind("End")
    verdict = trial.verdict()
    assert (verdict.winner, verdict.action) == ("b", "fix")
    assert "Look 1 was held while outcomes were missing unevenly." in verdict.notes


def test_a_paused_arm_cannot_win_and_keeps_its_own_controls(start, clock):
    trial = start(["a", "b", "c"], looks=[300, 600, 900], common_control=True)
    trial.unblind("Test")
    wave(trial, clock, 300, {"a": 0.2, "b": 0.2, "c": 0.15})
    before = trial.verdict().differences[1]
    trial.pause_arm("c", reason="Bleeding")
    for _ in range(2):
        wave(trial, clock, 300, {"a": 0.6, "b": 0.6})
    verdict = trial.verdict()
    assert verdict.status == "inconclusive"
    assert verdict.differences[1].interval == pytest.approx(before.interval)
    assert verdict.differences[1].lift == pytest.approx(-0.25, abs=0.03)


def test_a_clear_leader_wins_only_once_it_is_resumed(start, clock):
    trial = start(["a", "b", "c"], looks=[300, 400, 500])
    trial.unblind("Test")
    wave(trial, clock, 299, {"a": 0.5, "b": 0.5, "c": 0.1})
    trial.pause_arm("c", reason="Bleeding")
    wave(trial, clock, 1, {"a": 0, "b": 0})
    assert (len(looks(trial)), trial.verdict().status) == (1, "continue")
    assert trial.best() != "c" and trial.verdict().more_decisions == 100
    trial.resume_arm("c", reason="Cleared")
    wave(trial, clock, 100, {"a": 0.5, "b": 0.5, "c": 0.1})
    assert (trial.verdict().winner, trial.verdict().action) == ("c", "ship")
    trial.pause_arm("c", reason="Bleeding after all")
    assert trial.verdict().action == "stop" and trial.best() != "c"


def test_an_added_arm_is_compared_with_the_patients_of_its_own_time(start, clock):
    trial = start(looks=[400, 1000])
    trial.unblind("Test")
    wave(trial, clock, 400, {"a": 0.6, "b": 0.6})
    trial.add_arm("c", reason="New drug")
    wave(trial, clock, 600, {"a": 0.2, "b": 0.2, "c": 0.2})
    assert trial.verdict().status == "inconclusive"
    assert trial.verdict().differences[1].difference == pytest.approx(0, abs=0.01)


@pytest.mark.parametrize(("later", "action"), [(0.2, "ship"), (0.9, "stop")])
def test_the_final_analysis_has_everyone_beside_the_look_that_stopped(start, clock, later, action):
    trial = start(looks=[200, 1000])
    trial.unblind("Test")
    first = trial.choose_many(200)
    clock.advance(10 * DAY)
    overrun = trial.choose_many(270)
    random = np.random.default_rng(0)
    trial.record_many(
        [random.random() < {"a": 0.5, "b": 0.2}[p.arm] for p in first], decisions=first
    )
    clock.advance(4 * DAY)
    stopped = trial.verdict()
    assert (stopped.winner, stopped.final, stopped.since) == ("b", None, clock.now)
    assert "The final analysis of 470 patients waits for follow-up" in stopped.notes[0]

    deaths = [random.random() < {"a": 0.5, "b": later}[p.arm] for p in overrun]
    trial.record_many(deaths[1:], decisions=overrun[1:])
    clock.advance(17 * DAY)
    assert trial.verdict().final.outcomes == 469
    overrun[0].record(deaths[0])
    final = trial.verdict()
    assert (final.winner, final.action, final.looks) == ("b", action, stopped.looks)
    assert (final.decisions, final.waiting, final.final.outcomes) == (470, 0, 470)
    a, b = trial.stats()
    assert final.differences[0].difference == pytest.approx(b.mean - a.mean)


def test_without_looks_shares_last_long_enough_to_compare_patients(clock):
    trial = Experiment("t", ["a", "b"], db=":memory:", trial=Trial(0), clock=clock, seed=2)
    trial.unblind("Test")
    random, shares = np.random.default_rng(0), []
    for _ in range(100):
        patient = trial.choose()
        patient.record(random.random() < 0.5)
        shares.append(
            round(patient.probability if patient.arm == "a" else 1 - patient.probability, 9)
        )
    lengths = np.diff(np.flatnonzero(np.diff(shares)), prepend=-1)
    assert len(lengths) == 4 and lengths.min() == 20
    low, high = trial.verdict().differences[0].interval
    assert high - low < 0.8


def test_a_released_trial_keeps_its_analysis_and_its_declaration(clock):
    with closing(sqlite3.connect("old.db")) as connection:
        connection.executescript((ROOT / "tests/formats/0001.sql").read_text(encoding="utf-8"))

    def declare(**more):
        protocol = Trial("14d", looks=[8, 40], strata=["north", "south"], **more)
        return Experiment("trial", ["placebo", "drug"], db="old.db", policy="fixed", trial=protocol)

    stored = declare().settings.trial
    assert (stored.adjust, stored.superiority, stored.soften) == ("none", 0.99, 1)
    assert declare(superiority=0.99, adjust="none").verdict().looks[0].patients == 8
    with pytest.raises(ConfigConflict, match=r"trial\.adjust='none'"):
        declare(adjust="period")
    declare().configure(trial=Trial("14d", looks=[8, 80]), reason="More patients")
    assert declare().settings.trial.adjust == "none"


def test_a_trials_commits_wait_for_the_disk(start, sqlite_db):
    def synchronous(experiment):
        with ledger_of(experiment).database.write() as session:
            return session.cursor.execute("PRAGMA synchronous").fetchone()[0]

    assert synchronous(start(db=sqlite_db)) == synchronous(Experiment("t", db=sqlite_db)) == 2
    assert synchronous(Experiment("shop", ["a", "b"], db=sqlite_db)) == 1


def test_creating_a_trial_states_its_error_rates(start, caplog, tmp_path):
    with caplog.at_level(logging.WARNING):
        start(looks=[500], superiority=0.99)
        assert not caplog.text
        trial = start(looks=[500], superiority=0.9)
    found = trial.history()[0].detail["simulated"]
    assert found["type_i_error"] == pytest.approx(0.2, abs=0.03)
    assert f"type I error is {found['type_i_error']:.1%}" in caplog.text

    command = ["create", "--file", str(ROOT / "examples/trial.toml"), "--db"]
    assert "with a time trend" in CliRunner().invoke(main, [*command, "1.db"]).stdout
    found = json.loads(CliRunner().invoke(main, [*command, "2.db", "--json"]).stdout)["simulated"]
    assert found["with_trend"] > 0.1 > found["type_i_error"]
