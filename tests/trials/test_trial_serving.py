import json
import multiprocessing
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from click.testing import CliRunner

from liveband import Experiment, Trial
from liveband.cli import main
from liveband.errors import (
    ConfigConflict,
    ExperimentClosed,
    InvalidInput,
    RewardConflict,
    UnknownDecision,
)
from liveband.experiment import ledger_of
from liveband.files import assign

DAY = 86_400


@pytest.fixture
def start(sqlite_db, clock):
    def start(arms=("a", "b"), policy=None, db=sqlite_db, settings=None, **protocol):
        options = {"goal": "min", "clock": clock, "seed": 1} | (settings or {})
        return Experiment(
            "t", arms, db=db, policy=policy, trial=Trial("14d", **protocol), **options
        )

    return start


def deaths(decisions, rates):
    """Exactly that share of each arm's patients, evenly spread."""
    seen, outcomes = Counter(), []
    for decision in decisions:
        seen[decision.arm] += 1
        rate, count = rates[decision.arm], seen[decision.arm]
        outcomes.append(int(rate * count + 1e-9) - int(rate * (count - 1) + 1e-9))
    return outcomes


def logged(trial, action):
    return [entry.detail for entry in trial.history() if entry.action == action]


def cli(db, *arguments):
    result = CliRunner().invoke(main, [*arguments, "--db", db])
    assert result.exit_code == 0, result.output
    return result.stdout


@pytest.mark.parametrize("looks", [(), (200, 1000)])
def test_an_early_death_does_not_sway_the_allocation(start, clock, looks):
    trial = start(looks=looks, superiority=1)
    patients = trial.choose_many(200)
    outcomes = deaths(patients, {"a": 0.5, "b": 0.1})
    clock.now += 2 * DAY
    for patient, died in zip(patients, outcomes, strict=True):
        if died:
            patient.record(1)
    clock.now += 12 * DAY - 1
    trial.unblind("test")
    assert trial.choose().probability == 0.5
    assert [(row.mean, row.probability) for row in trial.stats()] == [(None, 0.5)] * 2

    clock.now += 1
    assert trial.choose().probability == 0.5  # only the deaths have been reported
    statuses = {receipt.status for receipt in trial.record_many(outcomes, decisions=patients)}
    assert statuses == {"recorded", "duplicate"}
    assert trial.stats()["b"].probability == pytest.approx(0.995, abs=0.001)


def test_new_deaths_wait_for_their_survivors_however_many_patients_went_before(start, clock):
    trial = start()
    first = trial.choose_many(400)
    trial.record_many(deaths(first, {"a": 0.3, "b": 0.3}), decisions=first)
    clock.now += 14 * DAY
    trial.unblind("test")
    before = trial.stats()["a"].probability
    later = trial.choose_many(200)
    outcomes = deaths(later, {"a": 0.6, "b": 0.0})
    trial.record_many([1] * sum(outcomes), decisions=np.compress(outcomes, later))
    clock.now += 15 * DAY
    assert trial.stats()["a"].probability == pytest.approx(before, abs=0.15)
    trial.record_many(outcomes, decisions=later)
    assert trial.stats()["a"].probability < 0.02


def test_the_verdict_says_what_the_next_look_waits_for(start, clock):
    clock.now = 0.0
    trial = start(policy="fixed", looks=[20, 40])
    patients = trial.choose_many(20)
    assert "follow-up, until 1970-01-15" in trial.verdict().reason
    trial.record_many([0] * 19, decisions=patients[1:])
    clock.now += 14 * DAY
    assert (
        "lacks 1 of their outcomes, and waits for them until 1970-01-22" in trial.verdict().reason
    )
    clock.now += 7 * DAY
    trial.record_many([0] * 5, decisions=trial.choose_many(5))
    trial.close_enrolment(reason="Funding")
    assert "25 enrolled. Enrolment is closed" in trial.verdict().reason
    with pytest.raises(ConfigConflict, match="goal can no longer change"):
        trial.configure(goal="max", reason="Second thoughts")
    trial.configure(trial=Trial("14d", looks=[20, 25]), reason="Final analysis")
    clock.now += 14 * DAY
    assert trial.verdict().status == "inconclusive"


def test_a_look_waits_for_the_survivors_and_then_gives_up_on_the_missing(start, clock):
    trial = start(policy="fixed", looks=[100, 200], grace="7d")
    patients = trial.choose_many(100)
    trial.record_many([1] * 10, decisions=patients[:10])
    clock.now += 15 * DAY
    trial.record_many([0] * 85, decisions=patients[10:95])
    assert not logged(trial, "look")
    clock.now += 6 * DAY
    assert [(look["patients"], look["outcomes"]) for look in logged(trial, "look")] == [(100, 95)]


def test_a_backlog_of_outcomes_is_analysed_whole(start, clock):
    trial = start(policy="fixed", looks=[60])
    patients = trial.choose_many(60)
    trial.record_many([1] * 12, decisions=patients[:12])
    clock.now += 100 * DAY
    assert not logged(trial, "look")
    assert "only 12 of its 60" in trial.verdict().reason
    for patient in patients[12:]:
        patient.record(0)
    assert logged(trial, "look")[0]["outcomes"] == 60


def test_a_missing_outcome_stays_missing(start, clock):
    trial = start(policy="fixed")
    patients = trial.choose_many(40)
    trial.record_many([1] * 20, decisions=patients[:20])
    clock.now += 400 * DAY
    trial.unblind("test")
    assert [(row.mean, row.pending) for row in trial.stats()] == [(1, 0)] * 2
    assert trial.verdict().status == "continue"


def test_patients_of_a_dropped_arm_keep_it_and_count_for_it(start, clock, db):
    trial = start(["a", "b", "c"], "fixed", db, looks=[300, 400, 900])
    trial.unblind("test")
    units = [f"p{n}" for n in range(400)]
    patients = trial.choose_many(units=units)
    outcomes = deaths(patients, {"a": 0.2, "b": 0.2, "c": 0.6})
    trial.record_many(outcomes[:300], units=units[:300])
    clock.now += 14 * DAY
    later = trial.choose_many(100)
    assert {(patient.arm, patient.probability) for patient in later} == {("a", 0.5), ("b", 0.5)}

    elsewhere = Experiment("t", db=db, clock=clock)
    assert elsewhere.choose_many(units=units) == patients
    elsewhere.record_many(outcomes[300:], units=units[300:])
    own = [died for patient, died in zip(patients, outcomes, strict=True) if patient.arm == "c"]
    row = trial.stats()["c"]
    assert (row.status, row.rewards, row.total) == ("retired", len(own), sum(own))
    assert logged(trial, "look")[1]["arms"][2]["outcomes"] == len(own)


def test_a_patient_keeps_an_arm_that_was_withdrawn_by_hand(start):
    trial = start(["a", "b", "c"])
    before = trial.choose_many(units=range(30))
    trial.retire_arm("b", reason="Supply ran out")
    trial.close_enrolment(reason="Funding")
    assert [trial.choose(unit) for unit in range(30)] == before
    with pytest.raises(ExperimentClosed, match="closed"):
        trial.choose("new")


def test_the_stopping_rule_ends_enrolment_and_is_the_only_verdict(start, clock, db):
    trial = start(policy="fixed", db=db, looks=[200, 400])
    patients = trial.choose_many(200)
    trial.record_many(deaths(patients, {"a": 0.5, "b": 0.2}), decisions=patients)
    assert trial.verdict().status == "continue"
    clock.now += 14 * DAY
    with pytest.raises(ExperimentClosed, match="has ended"):
        trial.choose("new")
    blinded = trial.verdict()
    assert (blinded.status, blinded.winner, list(blinded.differences)) == ("winner", None, [])
    trial.unblind("The stopping rule was met")
    verdict = trial.verdict()
    assert verdict.winner == "b"
    assert 0.99 < trial.stats()["b"].chance_of_best < 1
    assert verdict.differences[0].interval == pytest.approx((-0.42, -0.17), abs=0.02)
    assert len(logged(trial, "look")) == 1
    with pytest.raises(ConfigConflict, match="has ended"):
        trial.configure(trial=Trial("14d", looks=[200, 800]), reason="Hoping for more")
    assert trial.verdict(alpha=1e-12, margin=0.9).winner == "b"


def test_a_full_trial_takes_nobody_and_can_end_without_a_winner(start, clock):
    trial = start(policy="fixed", looks=[40])
    patients = trial.choose_many(39)
    with pytest.raises(ExperimentClosed, match="room for 1 more"):
        trial.choose_many(2)
    patients.append(trial.choose())
    trial.record_many(deaths(patients, {"a": 0.3, "b": 0.3}), decisions=patients)
    clock.now += 14 * DAY
    assert trial.verdict().status == "inconclusive"


def test_conflicts_and_strangers_are_errors_and_corrections_are_logged(start, clock, db):
    trial = start(db=db)
    patient = trial.choose("ann")
    clock.now += 20 * DAY
    assert trial.record(0, unit="ann").status == "recorded"
    assert trial.record(0, unit="ann").status == "duplicate"
    with pytest.raises(RewardConflict, match="replace=True"):
        trial.record(1, unit="ann")
    trial.choose("bob")
    with pytest.raises(UnknownDecision, match="'nobody'"):
        trial.record_many([1, 1], units=["bob", "nobody"])
    with pytest.raises(InvalidInput, match="no key"):
        trial.record(1, unit="ann", key="visit-2")
    for value in (1, 0):
        trial.record(value, unit="ann", replace=True)
    with pytest.raises(RewardConflict):
        trial.record(1, unit="ann")
    assert logged(trial, "correction") == [{"decision": patient.id}] * 2
    trial.unblind("Audit")
    assert [(c["was"], c["now"]) for c in logged(trial, "correction")] == [(0, 1), (1, 0)]
    assert [sum(row.rewards for row in trial.stats()), trial.stats()[patient.arm].total] == [1, 0]


def test_the_protocol_is_locked(start, sqlite_db):
    trial = start(looks=[100])
    for change in (
        lambda **why: trial.configure(trial=Trial("28d", looks=[200]), **why),
        lambda **why: trial.add_arm("c", **why),
        lambda **why: trial.pause_arm("a", **why),
        trial.close_enrolment,
    ):
        with pytest.raises(ConfigConflict, match="locked"):
            change()
        change(reason="Amendment")
    assert [entry.reason for entry in trial.history()[1:]] == ["Amendment"] * 4
    with pytest.raises(ConfigConflict, match="locked"):
        Experiment("t", ["a", "b", "sneaked in"], db=sqlite_db)
    with pytest.raises(ConfigConflict, match="keep their arm"):
        trial.rollout("b", reason="It looks good")


def test_a_process_cannot_leave_an_original_arm_out(start, sqlite_db, clock):
    old = start(["a", "b", "c"])
    with pytest.raises(ConfigConflict, match="also randomises to 'c'"):
        Experiment("t", ["a", "b"], db=sqlite_db).choose()
    Experiment("t", db=sqlite_db, clock=clock).add_arm("d", reason="Amendment")
    assert {patient.arm for patient in old.choose_many(100)} == {"a", "b", "c"}


def test_a_randomisation_cannot_be_backdated(start, tmp_path):
    trial, patients = start(), tmp_path / "patients.csv"
    patients.write_text("unit\nann\n")
    with pytest.raises(InvalidInput, match="in the past"):
        assign(trial, patients, tmp_path / "arms.csv", sent_at="2001-01-01")
    assert not any(row.decisions for row in trial.stats())


def test_blinded_output_is_the_same_whichever_arm_is_better(start, clock, tmp_path):
    shown = []
    for rates in ({"a": 0.7, "b": 0.2, "c": 0.2}, {"a": 0.2, "b": 0.2, "c": 0.7}):
        db = str(tmp_path / f"{len(shown)}.db")
        clock.now = 0.0
        trial = start(["a", "b", "c"], "fixed", db, looks=[150, 900])
        patients = trial.choose_many(150)
        trial.record_many(deaths(patients, rates), decisions=patients)
        clock.now += 14 * DAY
        shown.append([trial.stats(), trial.history(), trial.verdict(), trial.check()])
        chosen = json.loads(cli(db, "choose", "t", "--json"))
        assert chosen["probability"] is None
        assert "chance" not in cli(db, "history", "t", "--json")
        cli(db, "unblind", "t", "--reason", "Safety review")
        assert "chance_of_best" in cli(db, "history", "t", "--json")
        assert trial.history()[-1].reason == "Safety review"
    assert shown[0] == shown[1]


@pytest.mark.parametrize("days", [2, 15])
def test_blinded_counts_do_not_give_early_deaths_away(start, clock, days):
    trial = start()
    for patient in trial.choose_many(50)[1:]:
        if patient.arm == "a":
            patient.record(1)
    clock.now += days * DAY
    assert [(row.decisions, row.rewards, row.pending) for row in trial.stats()] == [(50, 0, 50)]


def test_blocks_balance_each_stratum_and_vary_in_size(start):
    trial = start(policy="fixed:weights=2/1", block_repeats=[1, 3], strata=["x", "y"])
    trial.unblind("test")
    strata = np.random.default_rng(0).choice(["x", "y"], 12_000)
    patients = trial.choose_many(12_000, strata=strata)
    assert {(p.arm, round(3 * p.probability, 9)) for p in patients} == {("a", 2), ("b", 1)}
    for name in "xy":
        steps = np.array([1 if p.arm == "a" else -2 for p in patients])[strata == name]
        imbalance = steps.cumsum()
        assert abs(imbalance).max() == 6
        assert 0.5 < np.mean(imbalance[2::3] == 0) < 0.9
        # The logged chance holds at each place of a block.
        assert [np.mean(steps[place::3] == 1) for place in range(3)] == pytest.approx(
            [2 / 3] * 3, abs=0.035
        )
    for stratum, message in ((None, "needs a stratum"), ("z", "no stratum 'z'")):
        with pytest.raises(InvalidInput, match=message):
            trial.choose("ann", stratum=stratum)


def test_adaptive_chances_are_the_real_ones(start, clock):
    trial = start(["a", "b", "c"], looks=[90, 30_000], min_share=0.15, superiority=1)
    trial.unblind("test")
    patients = trial.choose_many(90)
    trial.record_many(deaths(patients, {"a": 0.2, "b": 0.25, "c": 0.6}), decisions=patients)
    clock.now += 14 * DAY
    later = Counter((patient.arm, patient.probability) for patient in trial.choose_many(20_000))
    assert len(later) == 3 and min(chance for _, chance in later) == 0.15
    for (_, chance), count in later.items():
        assert count / 20_000 == pytest.approx(chance, abs=0.012)


def test_numeric_outcomes_far_from_zero(start, clock):
    trial = start(policy="fixed", settings={"rewards": "number"}, looks=[200])
    patients = trial.choose_many(200)
    noise = np.random.default_rng(3).normal(1e9, 1, 200)
    trial.record_many(noise - [patient.arm == "b" for patient in patients], decisions=patients)
    clock.now += 14 * DAY
    trial.unblind("End")
    assert trial.verdict().winner == "b"
    low, high = trial.stats()["a"].interval
    assert low < 1e9 < high and high - low == pytest.approx(0.4, abs=0.06)


def test_looks_do_not_depend_on_restarts_or_readers(start, clock, tmp_path):
    logs = []
    for disturbed in (False, True):
        clock.now = 0.0
        trial = start(["a", "b", "c"], db=str(tmp_path / f"{disturbed}.db"), looks=[60, 120, 180])
        random, waves = np.random.default_rng(0), []
        for week in range(12):
            if week >= 2 and waves[week - 2]:
                seen = waves[week - 2][1:]  # one of each wave is lost
                trial.record_many(random.binomial(1, 0.3, len(seen)), decisions=seen)
            waves.append(trial.choose_many(20 * (week < 9)))
            clock.now += 3 * DAY
            if disturbed:
                ledger_of(trial).database.cache.clear()
                trial.verdict()
            clock.now += 4 * DAY
        trial.unblind("End")
        logs.append(logged(trial, "look"))
    assert len(logs[0]) == 3 and logs[0] == logs[1]


def enrol_at_two_sites(db):
    trial = Experiment("t", db=db)

    def enrol(unit):
        patient = trial.choose(unit, stratum=unit % 2)
        patient.record(unit % 4 // 2)
        return patient.arm, patient.id

    with ThreadPoolExecutor(2) as threads:
        return list(threads.map(enrol, range(120)))


def test_racing_processes_randomise_each_patient_once(db):
    protocol = Trial(0, looks=[30, 60, 90, 120], superiority=1, block_repeats=[1, 2])
    trial = Experiment("t", ["a", "b"], db=db, policy="fixed", trial=protocol)
    with multiprocessing.get_context("fork").Pool(4) as pool:
        first, *others = pool.map(enrol_at_two_sites, [db] * 4)
    assert others == [first] * 3
    assert [look["patients"] for look in logged(trial, "look")] == [30, 60, 90, 120]
    for site in (first[::2], first[1::2]):
        assert abs(sum(1 if arm == "a" else -1 for arm, _ in site)) <= 2
