"""Real processes and threads on one database."""

import collections
import multiprocessing
import os
import random
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from liveband import Experiment

FORK = multiprocessing.get_context("fork")
ARMS = ["a", "b", "c"]


def together(count, work):
    """Fork workers that start at the same moment, and return their results."""
    start, results = FORK.Barrier(count), FORK.SimpleQueue()

    def run(index):
        start.wait()
        try:
            results.put(work(index))
        except Exception as error:
            results.put(AssertionError(repr(error)))

    workers = [FORK.Process(target=run, args=(index,)) for index in range(count)]
    for worker in workers:
        worker.start()
    gathered = [results.get() for _ in workers]
    for worker in workers:
        worker.join()
    assert not [result for result in gathered if isinstance(result, Exception)]
    return gathered


def totals(experiment, field):
    return {row.arm: getattr(row, field) for row in experiment.stats()}


@pytest.mark.long
def test_32_processes_lose_and_double_nothing(db):
    experiment = Experiment("x", ARMS, db=db, timeout=60)

    def work(index):
        seen = collections.Counter()
        for _ in range(200):
            decision, reward = experiment.choose(), random.random() < 0.3
            assert decision.record(reward).status == "recorded"
            seen.update({("decisions", decision.arm): 1, ("total", decision.arm): reward})
        return seen

    seen = sum(together(32, work), collections.Counter())
    assert sum(totals(experiment, "rewards").values()) == 6400
    for field in ("decisions", "total"):
        assert totals(experiment, field) == {arm: seen[field, arm] for arm in ARMS}


def test_16_processes_declare_on_a_missing_database(db):
    together(16, lambda _: Experiment("x", ARMS, db=db, timeout=60).choose().record(1).status)
    experiment = Experiment("x", db=db)
    assert [entry.action for entry in experiment.history()] == ["create"]
    assert sum(totals(experiment, "total").values()) == 16


def test_racing_retries_count_once(db):
    experiment = Experiment("x", ARMS, db=db, rewards="number", timeout=60)
    decisions = experiment.choose_many(30)

    def work(index):
        statuses = [decision.record(1).status for decision in decisions[:10]]
        statuses += [d.record(1, key=key).status for d in decisions[10:20] for key in ("a", index)]
        return statuses + [
            r.status for r in experiment.record_many([1] * 10, decisions=decisions[20:])
        ]

    statuses = collections.Counter(status for some in together(8, work) for status in some)
    assert statuses["recorded"] == sum(totals(experiment, "total").values()) == 10 + 90 + 10


def test_racing_processes_agree_on_each_unit(db):
    experiment = Experiment("x", ARMS, db=db, timeout=60)

    def work(index):
        if index % 4:
            return [experiment.choose(unit).id for unit in range(100)]
        return [
            d.id
            for low in range(0, 100, 5)
            for d in experiment.choose_many(units=range(low, low + 5))
        ]

    first, *others = together(8, work)
    assert all(ids == first for ids in others)
    assert sum(totals(experiment, "decisions").values()) == 100


@pytest.mark.parametrize("seed", [None, 1])
def test_forked_workers_do_not_repeat_each_other(db, seed):
    experiment = Experiment("x", ARMS, db=db, policy="fixed", seed=seed)
    experiment.choose()
    sequences = together(4, lambda _: "".join(experiment.choose().arm for _ in range(200)))
    assert len(set(sequences)) == 4


def test_a_child_keeps_its_writes_when_the_parent_disconnects(db):
    experiment = Experiment("x", ARMS, db=db)
    experiment.choose().record(1)
    step = FORK.Barrier(2)

    def child():
        experiment.choose().record(1)
        step.wait(), step.wait()
        for _ in range(100):
            experiment.choose().record(1)

    worker = FORK.Process(target=child)
    worker.start()
    step.wait(60)
    experiment.dispose()
    step.wait(60)
    worker.join()
    assert sum(totals(experiment, "total").values()) == 102


@pytest.mark.filterwarnings("ignore:.*multi-threaded.*:DeprecationWarning")
def test_threads_share_one_experiment_while_it_forks(db):
    experiment = Experiment("x", ARMS, db=db, estimator="constant-alpha", timeout=60)
    started = threading.Event()

    def work(index):
        for step in range(60):
            experiment.choose(f"{index}-{step}" if step % 2 else None).record(1)
            started.set()

    with ThreadPoolExecutor(6) as pool:
        running = pool.map(work, range(6))
        started.wait()
        together(3, lambda _: work(os.getpid()))
        list(running)
    assert sum(totals(experiment, "total").values()) == 9 * 60


def test_a_reader_does_not_block_serving(sqlite_db):
    experiment = Experiment("x", ARMS, db=sqlite_db, timeout=5)
    reader = sqlite3.connect(sqlite_db, isolation_level=None)
    reader.execute("BEGIN")
    assert reader.execute("SELECT count(*) FROM liveband_decisions").fetchone() == (0,)
    assert {experiment.choose().record(1).status for _ in range(200)} == {"recorded"}
    reader.close()
