import numpy as np
import pytest

from liveband import ConfigConflict, Experiment, InvalidInput


@pytest.fixture
def pair(db, clock):
    """Two connections to one experiment."""
    first = Experiment("x", ["a", "b", "c"], db=db, policy="fixed", clock=clock)
    return first, Experiment("x", db=db, clock=clock, timeout=7)


def unit_on(experiment, arm):
    return next(unit for unit in range(500) if experiment.choose(unit).arm == arm)


def test_changes_reach_a_serving_connection_at_once(pair):
    admin, worker = pair
    for change, arm, expected in [
        (admin.pause_arm, "b", "ac"),
        (admin.add_arm, "d", "acd"),
        (admin.resume_arm, "b", "abcd"),
        (admin.retire_arm, "a", "bcd"),
        (admin.rollout, "c", "c"),
    ]:
        worker.choose()
        change(arm, reason="because")
        assert {worker.choose().arm for _ in range(100)} == set(expected)
    log = [(entry.action, entry.detail["arm"], entry.reason) for entry in worker.history()[1:]]
    assert log[:2] == [("pause_arm", "b", "because"), ("add_arm", "d", "because")]
    assert len(log) == 5


def test_a_visitor_of_a_withdrawn_arm_moves_and_its_rewards_stay(pair, clock):
    admin, worker = pair
    unit = unit_on(worker, "b")
    old, then = worker.choose(unit), clock.now + 100
    clock.advance(1000)
    admin.pause_arm("b")
    new = worker.choose(unit)
    assert new.arm != "b" and new.id != old.id
    worker.record(1, unit=unit, at=then)
    worker.record(0, unit=unit)
    admin.resume_arm("b")
    assert worker.choose(unit) == old
    stats = admin.stats()
    assert (stats["b"].total, stats[new.arm].rewards, stats[new.arm].total) == (1, 1, 0)


def test_close_rollout_and_reopen(pair):
    admin, worker = pair
    unit = unit_on(worker, "b")
    enrolled = worker.choose(unit)
    count = sum(row.decisions for row in admin.stats())
    admin.close_enrolment()
    newcomers = [worker.choose(), worker.choose("new"), *worker.choose_many(2)]
    assert {(d.arm, d.id) for d in newcomers} == {("a", None)}
    assert worker.choose(unit) == enrolled
    assert enrolled.record(1).status == "recorded"
    admin.rollout("c")
    assert worker.choose(unit).arm == worker.choose_many(units=[unit])[0].arm == "c"
    assert [row.probability for row in worker.stats()] == [0, 0, 1]
    assert sum(row.decisions for row in admin.stats()) == count
    admin.reopen()
    assert worker.choose(unit) == enrolled
    assert worker.choose("new").id


def test_impossible_changes_are_refused(pair):
    admin, _ = pair
    admin.retire_arm("a")
    admin.pause_arm("b")
    admin.choose().record(1)
    for change in [
        lambda: admin.pause_arm("c"),
        lambda: admin.resume_arm("a"),
        lambda: admin.add_arm("a"),
        lambda: admin.rollout("b"),
        lambda: admin.configure(rewards="number"),
    ]:
        with pytest.raises(ConfigConflict):
            change()
    for change in [
        lambda: admin.pause_arm("z"),
        lambda: admin.configure(polcy="greedy"),
        lambda: admin.configure(goal="min"),
    ]:
        with pytest.raises(InvalidInput):
            change()
    admin.pause_arm("b")
    assert len(admin.history()) == 3


def test_changing_the_estimator_rebuilds_it(db):
    experiment = Experiment("x", ["a"], db=db, rewards="number", estimator="sample-average")
    experiment.record_many(range(3000), decisions=experiment.choose_many(3000))
    worker = Experiment("x", db=db, timeout=7)
    assert worker.stats()[0].estimate == pytest.approx(1499.5)
    experiment.configure(estimator="constant-alpha:alpha=0.5")
    assert worker.stats()[0].estimate == pytest.approx(2998)


def test_a_new_arm_is_tried_and_fades_if_poor(sqlite_db, clock):
    experiment = Experiment("x", [50, 60], policy="thompson", db=sqlite_db, seed=1, clock=clock)
    rng = np.random.default_rng(1)

    def play(batches):
        for _ in range(batches):
            made = experiment.choose_many(50)
            experiment.record_many([rng.random() < d.arm / 100 for d in made], decisions=made)

    play(200)
    before = [row.decisions for row in experiment.stats()]
    experiment.add_arm(10)
    assert [row.decisions for row in experiment.stats()] == [*before, 0]
    play(40)
    assert 3 <= experiment.stats()[2].decisions < 150
    assert experiment.stats()[2].probability < 0.05
