import asyncio
import collections
import re
import time

import numpy as np
import pytest
from scipy import stats

from liveband import Experiment, InvalidInput
from liveband.experiment import ledger_of

POLICIES = [
    "thompson",
    "top-two",
    "greedy",
    "epsilon-greedy:epsilon=0.5,decay=0.99,minimum=0.05",
    "softmax",
    "ucb",
    "ucb1-normal",
    "ucb1-tuned",
    "gradient",
    "fixed:weights=1/2/5",
]
RATES = {"a": 0.25, "b": 0.75, "c": 0.5}


def play(experiment, count, seed=0):
    rng, decisions = np.random.default_rng(seed), []
    for _ in range(count):
        decisions.append(decision := experiment.choose())
        decision.record(rng.random() < RATES[decision.arm])
    return decisions


def test_ties_are_split_evenly(sqlite_db):
    experiment = Experiment("x", RATES, db=sqlite_db, policy="greedy", seed=1)
    decisions = [experiment.choose() for _ in range(3000)]
    assert all(d.probability == pytest.approx(1 / 3) for d in decisions)
    assert all(900 < n < 1100 for n in collections.Counter(d.arm for d in decisions).values())


@pytest.mark.parametrize("policy", POLICIES)
def test_counts_agree_with_the_logged_chances(sqlite_db, clock, policy):
    experiment = Experiment("x", RATES, db=sqlite_db, policy=policy, seed=2, floor=0.2, clock=clock)
    decisions = play(experiment, 1000)
    for arm in RATES:
        # If its probability is the real one, 1[arm]/probability has the mean 1 at every step.
        weights = np.array([(d.arm == arm) / d.probability for d in decisions])
        assert abs(weights.mean() - 1) < 4 * stats.sem(weights)


@pytest.mark.parametrize("policy", POLICIES)
def test_a_restart_continues_where_it_was(db, policy):
    first = Experiment("x", RATES, db=db, policy=policy, estimator="constant-alpha")
    play(first, 150)
    before = [row.probability for row in first.stats()]
    # Another timeout means another connection, which shares nothing in memory.
    again = Experiment("x", db=db, timeout=7)
    assert [row.probability for row in again.stats()] == pytest.approx(before, abs=1e-9)


def test_a_constant_alpha_sees_each_reward_of_another_connection(db):
    chooser = Experiment("x", RATES, db=db, estimator="constant-alpha:alpha=0.1")
    recorder = Experiment("x", db=db, timeout=7)
    for step in range(150):
        expected = recorder.stats()
        decision = chooser.choose()
        assert decision.probability == pytest.approx(expected[decision.arm].probability, abs=1e-9)
        recorder.record(step % 2, decision=decision.id)


def test_an_allocation_is_reused_for_two_percent_of_the_evidence_or_a_second(db, clock):
    plain = {"policy": "thompson", "estimator": "sample-average"}
    experiment = Experiment("x", ["a", "b"], db=db, clock=clock, seed=1, **plain)
    experiment.record_many([0, 1] * 2500, decisions=experiment.choose_many(5000))

    def is_fresh():
        expected, decision = experiment.stats(), experiment.choose()
        decision.record(1)
        return decision.probability == expected[decision.arm].probability

    assert [step for step in range(150) if is_fresh()] == [0, 100]
    for seconds in (1, 5000, 1):
        clock.advance(seconds)
        assert is_fresh()


def test_a_unit_keeps_its_decision(db):
    one, other = Experiment("x", RATES, db=db), Experiment("x", db=db, timeout=7)
    first = one.choose(42)
    batch = other.choose_many(units=["42", "new", 42, "new"])
    assert first == other.choose("42") == batch[0] == batch[2]
    assert batch[1] == batch[3] == one.choose("new")
    assert sum(row.decisions for row in one.stats()) == 2


@pytest.mark.parametrize("unit", ["", " ", 1.0, True, b"a", "a\0", "\ud800", "x" * 513])
def test_bad_units(sqlite_db, unit):
    experiment = Experiment("x", RATES, db=sqlite_db)
    with pytest.raises(InvalidInput, match="unit"):
        experiment.choose(unit)
    with pytest.raises(InvalidInput, match="unit"):
        experiment.choose_many(units=["fine", unit])
    assert sum(row.decisions for row in experiment.stats()) == 0


def test_awkward_units_stay_text(db):
    experiment = Experiment("x", RATES, db=db)
    units = ["007", "7", "'; DROP TABLE x;--", '"\\', "%s", "😀" * 512, "nul", "{a,b}", "a\nb"]
    batch = experiment.choose_many(units=units)
    assert batch == [experiment.choose(unit) for unit in units]
    assert len({decision.id for decision in batch}) == len(units)


def test_ids_survive_a_url_and_a_spreadsheet(sqlite_db):
    ids = [d.id for d in Experiment("x", RATES, db=sqlite_db, seed=1).choose_many(1000)]
    assert all(re.fullmatch("d[0-9a-f]{28}", id) for id in ids)
    assert len({id[:12] for id in ids}) == 1000


def test_a_seed_replays_but_is_not_shared(tmp_path, clock):
    def arms(file, name="x"):
        experiment = Experiment(
            name, RATES, db=tmp_path / file, seed=5, clock=clock, policy="fixed"
        )
        return [experiment.choose().arm for _ in range(60)]

    first = arms("one.db")
    assert first == arms("two.db")
    assert first != arms("one.db")
    assert first != arms("three.db", name="y")


def test_the_warmup_ends_inside_a_batch(db):
    experiment = Experiment("x", ["a", "b"], db=db, policy="fixed:weights=9/1", warmup=30)
    singles = [experiment.choose() for _ in range(20)]
    chances = [d.probability for d in singles + experiment.choose_many(30)]
    assert set(chances[:30]) == {0.5}
    assert set(chances[30:]) <= {0.9, 0.1}


def test_ucb_does_not_pile_waiting_decisions_onto_one_arm(sqlite_db):
    experiment = Experiment("x", RATES, db=sqlite_db, policy="ucb", seed=1)
    play(experiment, 6)
    for waiting in [experiment.choose_many(60), [experiment.choose() for _ in range(300)]]:
        assert len({d.arm for d in waiting}) > 1


def test_the_floor_is_split_among_active_arms(sqlite_db):
    experiment = Experiment("x", [*RATES, "d"], db=sqlite_db, policy="greedy", floor=0.3, seed=1)
    experiment.pause_arm("d")
    play(experiment, 300)
    assert [row.probability for row in experiment.stats()] == pytest.approx([0.1, 0.8, 0.1, 0])


def test_async_calls_leave_the_loop_free(sqlite_db):
    experiment = Experiment("x", RATES, db=sqlite_db)
    other = ledger_of(Experiment("x", db=sqlite_db, timeout=7)).database

    async def main():
        with other.write():
            waiting = asyncio.ensure_future(experiment.achoose("ann"))
            await asyncio.sleep(0.05)
            assert not waiting.done()
        return await (await waiting).arecord(1)

    assert asyncio.run(main()).status == "recorded"


def test_the_fallback_is_served_until_the_database_is_back(tmp_path):
    path = tmp_path / "volume" / "x.db"
    experiment = Experiment("x", ["a", "b"], db=path, fallback="b")
    decision = experiment.choose()
    assert (decision.arm, decision.id, decision.record(1).status) == ("b", None, "unlogged")
    assert [d.id for d in experiment.choose_many(2)] == [None, None]
    assert experiment.record_many([1], decisions=[decision])[0].status == "unlogged"
    path.parent.mkdir()
    deadline = time.monotonic() + 30
    while experiment.choose().id is None:
        assert time.monotonic() < deadline
