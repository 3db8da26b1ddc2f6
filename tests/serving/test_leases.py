"""Callers that come one after another see everything. In a crowd, one allocates for all."""

from types import SimpleNamespace

import pytest

from liveband import Experiment, Metric
from liveband.serving import allocation_cache, periodic, verdict_cache
from liveband.serving.snapshot import Snapshot

ARMS = ["a", "b"]


@pytest.fixture(autouse=True)
def as_if_real(clock, monkeypatch):
    """A replay is never crowded, so the test's clock passes for the real one."""
    for module in (allocation_cache, periodic):
        monkeypatch.setattr(module, "time", SimpleNamespace(time=clock))


@pytest.fixture
def workers(db, clock):
    """Another timeout gives other connections and caches, as another process would have."""
    settings = {"db": db, "clock": clock, "policy": "softmax"}
    return [Experiment("x", ARMS, timeout=5 + n, **settings) for n in range(3)]


@pytest.fixture
def waiting(workers):
    """Decisions without a reward yet. Each reward that they get moves the chances."""
    return workers[0].choose_many(600)


def reward(waiting, count):
    for _ in range(count):
        (decision := waiting.pop()).record(decision.arm == "b" and len(waiting) % 7 > 0)


def is_current(worker):
    exact = {arm.arm: arm.probability for arm in worker.stats().arms}
    decision = worker.choose()
    return decision.probability == pytest.approx(exact[decision.arm], abs=1e-9)


@pytest.fixture
def allocations(monkeypatch):
    """One item for each that is worked out for a visitor."""
    issue, made = allocation_cache._issue, []
    monkeypatch.setattr(allocation_cache, "_issue", lambda *a: made.append(1) or issue(*a))
    return made


@pytest.fixture
def crowd(workers, waiting, allocations, monkeypatch):
    """A reward arrives while the first worker is allocating."""
    allocate = Snapshot.allocate
    reward(waiting, 10)
    with monkeypatch.context() as meanwhile:
        meanwhile.setattr(Snapshot, "allocate", lambda *a: reward(waiting, 1) or allocate(*a))
        workers[0].choose()
    allocations.clear()
    return workers


def test_callers_who_take_turns_see_each_reward(workers, waiting):
    for turn in range(12):
        reward(waiting, 1)
        assert is_current(workers[turn % 3])


def test_in_a_crowd_the_author_allocates_early_and_the_others_serve_on(crowd, waiting, allocations):
    reward(waiting, 70)
    crowd[1].choose(), crowd[2].choose()
    assert not allocations
    assert is_current(crowd[0]) and len(allocations) == 1
    reward(waiting, 70)
    crowd[1].choose(), crowd[2].choose()
    assert len(allocations) == 1


def test_a_crowded_allocation_ends_with_its_rows_if_its_author_is_gone(crowd, waiting):
    crowd[1].choose()
    reward(waiting, 127)
    assert is_current(crowd[1])


def test_a_crowded_allocation_misses_more_for_a_quarter_of_a_second_only(crowd, waiting, clock):
    reward(waiting, 5)
    clock.now += 0.24
    assert not is_current(crowd[1])
    clock.now += 0.02
    assert is_current(crowd[1])


def test_a_crowd_is_soon_forgotten(crowd, waiting, clock):
    clock.now += 1.1
    for _ in range(3):
        reward(waiting, 1)
        assert is_current(crowd[0])


def test_others_go_on_while_one_process_reads_the_verdict(db, clock, monkeypatch):
    first, second = (Experiment("x", ARMS, db=db, clock=clock, timeout=5 + n) for n in range(2))
    measure, measured = verdict_cache.measure, []

    def with_a_visitor_meanwhile(*arguments):
        measured.append(1)
        if len(measured) == 1:
            second.choose()
        return measure(*arguments)

    for _ in range(2):
        first.record_many([1] * 200, decisions=first.choose_many(200))
        first.choose()
    clock.now += 2
    monkeypatch.setattr(verdict_cache, "measure", with_a_visitor_meanwhile)
    first.record_many([1] * 200, decisions=first.choose_many(200))
    assert len(measured) == 1


def test_readings_of_a_metric_end_no_lease(sqlite_db, clock, monkeypatch):
    experiment = Experiment("x", ARMS, db=sqlite_db, clock=clock, metrics={"ms": Metric("mean")})
    decision = experiment.choose()
    for reading in range(5):
        decision.record(reading, metric="ms")
    monkeypatch.delattr(allocation_cache, "renew")
    assert experiment.choose().id
