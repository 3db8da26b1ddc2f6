"""When a lease ends, one process works out the next allocation for all."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from liveband import Experiment, Metric
from liveband.serving import allocation_cache, leases

ARMS = ["a", "b"]


@pytest.fixture
def workers(db, clock):
    """Another timeout gives other connections and caches, as another process would have."""
    workers = [Experiment("x", ARMS, db=db, clock=clock, timeout=5 + n) for n in range(4)]
    made = workers[0].choose_many(1000)
    workers[0].record_many(
        [n % 10 < 4 + 2 * (d.arm == "b") for n, d in enumerate(made)], decisions=made
    )
    return workers


def end_the_lease(workers):
    """Let each worker see it, and then send more rewards than it may miss."""
    made = workers[0].choose_many(100)
    workers[0].choose()
    assert len({worker.choose().id for worker in workers}) == len(workers)
    workers[0].record_many([each.arm == "b" for each in made], decisions=made)


@pytest.mark.parametrize("policy", ["softmax", "greedy"])  # whose chances move, and stay
def test_one_process_allocates_and_the_others_wait_for_it(workers, monkeypatch, policy):
    workers[0].configure(policy=policy)
    end_the_lease(workers)
    allocate, allocated, start = allocation_cache._allocate, [], threading.Barrier(3)

    def slowly(*arguments):
        allocated.append(time.sleep(0.05))
        return allocate(*arguments)

    def choose(worker):
        start.wait()
        return worker.choose()

    monkeypatch.setattr(leases, "PAUSES", [0.01] * 1000)
    monkeypatch.setattr(allocation_cache, "_allocate", slowly)
    with ThreadPoolExecutor(3) as pool:
        made = list(pool.map(choose, workers[1:]))
    assert len(allocated) == 1
    chances = workers[0].stats()
    for decision in made:
        assert decision.probability == pytest.approx(chances.of(decision.arm).probability, abs=0.02)


@pytest.mark.parametrize("policy", ["softmax", "greedy"])  # whose chances move, and stay
def test_a_claim_that_is_not_kept_delays_one_call(workers, monkeypatch, policy):
    workers[0].configure(policy=policy)
    end_the_lease(workers)
    with monkeypatch.context() as dying, pytest.raises(ZeroDivisionError):
        dying.setattr(allocation_cache, "_allocate", lambda *_: 1 / 0)
        workers[1].choose()
    pauses = []
    monkeypatch.setattr(time, "sleep", pauses.append)
    assert workers[2].choose().id and workers[3].choose().id and workers[1].choose().id
    assert tuple(pauses) == leases.PAUSES


def test_readings_of_a_metric_end_no_lease(sqlite_db, clock, monkeypatch):
    experiment = Experiment("x", ARMS, db=sqlite_db, clock=clock, metrics={"ms": Metric("mean")})
    decision = experiment.choose()
    for reading in range(5):
        decision.record(reading, metric="ms")
    monkeypatch.delattr(allocation_cache, "renew")
    assert experiment.choose().id
