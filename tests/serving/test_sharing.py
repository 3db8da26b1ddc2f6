"""Callers that wait at the same time share a commit, and small batches use the standing lease."""

import asyncio
import collections
import multiprocessing
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy import stats

from liveband import Experiment, Metric, Trial, errors
from liveband.experiment import ledger_of
from liveband.operations import verify
from liveband.store import lookup

ARMS = ["a", "b", "c"]


def together(*calls):
    """Each call's result or error."""

    async def gather():
        return await asyncio.gather(*calls, return_exceptions=True)

    return asyncio.run(gather())


def logged(experiment, column):
    pages = ledger_of(experiment).pages()
    return [value for page in pages for value in page.stored(column)[0]]


def other_writer(db):
    """A connection of its own, as another process would have."""
    return ledger_of(Experiment("x", db=db, timeout=7)).database


def test_tasks_share_commits_and_each_is_answered_after_its_own(db):
    experiment = Experiment("x", ARMS, db=db, metrics={"spend": Metric("number")})
    elsewhere = Experiment("x", db=db, timeout=7)

    async def visit(number):
        unit = f"u{number % 50}"  # some come twice at once
        decision = await experiment.achoose(unit, context={"n": number % 50})
        assert elsewhere.choose(unit) == decision
        spent = experiment.arecord(number, unit=unit, metric="spend", key=number, at=time.time())
        return [each.status for each in await asyncio.gather(decision.arecord(1), spent)]

    own, spent = zip(*together(*map(visit, range(64))), strict=True)
    assert collections.Counter(own) == {"recorded": 50, "duplicate": 14}
    assert set(spent) == {"recorded"}
    assert sum(row.total for row in elsewhere.stats(metric="spend")) == sum(range(64))
    contexts = dict(zip(logged(elsewhere, "unit"), logged(elsewhere, "context"), strict=True))
    assert contexts == {f"u{n}": f'{{"n":{n}}}' for n in range(50)}
    assert len(set(logged(elsewhere, "time"))) < 15  # a commit has one time
    assert verify(db).ok


def test_threads_share_commits(db):
    experiment, start = Experiment("x", ARMS, db=db), threading.Barrier(32)

    def visits(thread):
        start.wait()
        made = {unit: experiment.choose(unit) for unit in range(20 * thread, 20 * thread + 20)}
        assert {decision.record(1).status for decision in made.values()} == {"recorded"}
        return made

    with ThreadPoolExecutor(32) as pool:
        made = dict(collections.ChainMap(*pool.map(visits, range(32))))
    assert experiment.choose_many(units=list(made)) == list(made.values())
    assert sum(row.total for row in experiment.stats()) == 640
    assert len(set(logged(experiment, "time"))) < 480


def test_a_bad_call_fails_alone_with_its_own_error(db):
    experiment = Experiment("x", ARMS, db=db, rewards="number")
    made, foreign = experiment.choose_many(21), Experiment("y", ARMS, db=db).choose()
    made[20].record(1)
    bad = [
        (lambda: experiment.choose(""), experiment.achoose("")),
        (lambda: experiment.choose("null"), experiment.achoose("null")),
        (lambda: experiment.choose("z", context=[1]), experiment.achoose("z", context=[1])),
        (lambda: experiment.choose("z", stratum=1), experiment.achoose("z", stratum=1)),
        (lambda: experiment.choose("z", colour=1), experiment.achoose("z", colour=1)),
        (lambda: made[0].record("7"), made[0].arecord("7")),
        (lambda: made[0].record(1, unit="z"), made[0].arecord(1, unit="z")),
        (lambda: made[0].record(1, metric="no"), made[0].arecord(1, metric="no")),
        (lambda: made[0].record(1, replace=[]), made[0].arecord(1, replace=[])),
        (lambda: made[20].record(0), made[20].arecord(0)),
        (lambda: experiment.record(1), experiment.arecord(1)),
        (lambda: experiment.record(1, decision=foreign), experiment.arecord(1, decision=foreign)),
    ]
    good = [*map(experiment.achoose, range(20)), *(each.arecord(1) for each in made[:20])]
    answers = together(*good[::2], *(call for _, call in bad), *good[1::2])
    for (alone, _), error in zip(bad, answers[20:-20], strict=True):
        with pytest.raises(type(error)) as expected:
            alone()
        assert str(error) == str(expected.value)
    assert not [each for each in answers[:20] + answers[-20:] if isinstance(each, Exception)]
    rows = experiment.stats()
    assert (sum(r.decisions for r in rows), sum(r.rewards for r in rows)) == (41, 21)


def test_a_cancelled_call_leaves_its_neighbours_alone(sqlite_db):
    experiment = Experiment("x", ARMS, db=sqlite_db)

    async def main():
        with other_writer(sqlite_db).write():
            begun = asyncio.ensure_future(experiment.achoose("begun"))
            await asyncio.sleep(0.1)
            queued = [asyncio.ensure_future(experiment.achoose(n)) for n in range(10)]
            await asyncio.sleep(0)
            for task in (begun, *queued[::2]):
                task.cancel()
        return await asyncio.gather(*queued[1::2])

    assert all(decision.id for decision in asyncio.run(main()))
    assert set(logged(experiment, "unit")) - {"begun"} == set("13579")


def test_several_loops_and_one_that_has_closed(sqlite_db):
    experiment = Experiment("x", ARMS, db=sqlite_db)

    async def give_up():
        await asyncio.wait_for(experiment.achoose("gone"), 0.05)

    with other_writer(sqlite_db).write(), pytest.raises(TimeoutError):
        asyncio.run(give_up())

    def loop(number):
        return together(*(experiment.achoose(f"{number}/{n}") for n in range(30)))

    with ThreadPoolExecutor(4) as pool:
        assert len({each.id for made in pool.map(loop, range(4)) for each in made}) == 120


def test_an_outage_is_waited_for_once(sqlite_db):
    experiment = Experiment("x", ARMS, db=sqlite_db, timeout=0.2, fallback="b")
    made, unlogged = experiment.choose_many(20), experiment.choose(force="a")
    calls = [each.arecord(1, replace=n % 2 > 0) for n, each in enumerate(made)]
    with other_writer(sqlite_db).write():
        started = time.monotonic()
        *answers, ignored = together(
            *calls, *map(experiment.achoose, range(20)), unlogged.arecord(1)
        )
        assert time.monotonic() - started < 3  # one after another, they would take 4 s and more
    assert {type(error) for error in answers[:20]} == {errors.StoreUnavailable}
    assert len(set(map(id, answers[:20]))) == 20
    assert all(each.is_fallback for each in answers[20:]) and experiment.fallbacks == 20
    assert ignored.status == "unlogged"


def test_shared_calls_do_not_wait_for_a_long_job_on_postgres(postgres_db):
    experiment = Experiment("x", ARMS, db=postgres_db, timeout=0.5)

    async def visit(unit):
        return (await (await experiment.achoose(unit)).arecord(1)).status

    with other_writer(postgres_db).write(ledger_of(experiment).id):
        assert together(*map(visit, range(30))) == ["recorded"] * 30


def test_a_thread_in_a_transaction_makes_its_own_calls(sqlite_db):
    experiment = Experiment("x", ARMS, db=sqlite_db, timeout=2)

    def undone(pool):
        with pytest.raises(ZeroDivisionError), ledger_of(experiment).database.write():
            others = [pool.submit(experiment.choose, unit) for unit in range(10)]
            time.sleep(0.1)
            assert experiment.choose("undone").id
            raise ZeroDivisionError
        return [each.result() for each in others]

    with ThreadPoolExecutor(11) as pool:
        pool.submit(undone, pool).result()
    assert sorted(logged(experiment, "unit")) == list("0123456789")


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_serves_its_own_calls_and_none_of_its_parents(postgres_db):
    experiment = Experiment("x", ARMS, db=postgres_db)

    def child():
        assert all(each.id for each in together(*(experiment.achoose(f"c{n}") for n in range(9))))

    async def main():
        with other_writer(postgres_db).write() as session:
            session.cursor.execute("LOCK liveband_decisions")
            waiting = [asyncio.ensure_future(experiment.achoose())]
            await asyncio.sleep(0.02)
            waiting += [asyncio.ensure_future(experiment.achoose()) for _ in range(5)]
            await asyncio.sleep(0)
            process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
            process.start()
        await asyncio.gather(*waiting)
        process.join(20)
        return process.exitcode

    assert asyncio.run(main()) == 0
    assert len(logged(experiment, "unit")) == 15


def test_threads_go_on_after_the_main_one_and_daemons_let_python_exit(sqlite_db):
    program = f"""
import threading, liveband
experiment = liveband.Experiment("x", ["a", "b"], db={sqlite_db!r}, policy="fixed")
def visits(thread):
    for number in range(30):
        experiment.choose(f"{{thread}}/{{number}}")
def for_ever():
    while True:
        experiment.choose()
for thread in range(8):
    threading.Thread(target=visits, args=[thread]).start()
    threading.Thread(target=for_ever, daemon=True).start()
"""
    subprocess.run([sys.executable, "-c", program], check=True, timeout=60)
    assert len(set(logged(Experiment("x", db=sqlite_db), "unit")) - {None}) == 240


def test_patients_who_are_asked_for_at_once_are_no_look_at_a_trial(sqlite_db):
    trial = Experiment("x", ["placebo", "drug"], db=sqlite_db, trial=Trial("14d"))
    first = together(*map(trial.achoose, range(10)))
    assert together(*map(trial.achoose, range(10))) == first
    assert "show_arms" not in [entry.action for entry in trial.history()]


def test_small_batches_log_the_chances_that_they_draw_with(db):
    experiment = Experiment("x", ARMS, db=db, policy="epsilon-greedy:epsilon=0.6", seed=1)
    made = experiment.choose_many(3000)
    experiment.record_many([each.arm == "b" for each in made], decisions=made)
    made = [each for _ in range(100) for each in experiment.choose_many(10)]
    chances = {"a": 0.2, "b": 0.6, "c": 0.2}
    stored = np.concatenate([page.probability for page in ledger_of(experiment).pages()])[3000:]
    assert [each.probability for each in made] == stored.tolist()
    assert stored == pytest.approx([chances[each.arm] for each in made])
    counts = [sum(each.arm == arm for each in made) for arm in ARMS]
    assert stats.chisquare(counts, [200, 600, 200]).pvalue > 0.001
    assert len(set(logged(experiment, "allocation"))) == 2


def test_a_small_batch_notices_what_another_process_has_done(db, clock):
    experiment = Experiment("x", ARMS, db=db, policy="greedy", floor=0, clock=clock)
    elsewhere = Experiment("x", db=db, timeout=7, clock=clock)
    made = experiment.choose_many(600)
    experiment.choose_many(2)
    elsewhere.record_many([each.arm == "b" for each in made], decisions=made)
    assert {each.arm for each in experiment.choose_many(5)} == {"b"}
    elsewhere.pause_arm("b")
    assert "b" not in {each.arm for each in experiment.choose_many(units=range(5))}
    elsewhere.rollout("c")
    assert {(each.arm, each.id) for each in experiment.choose_many(units=range(9))} == {("c", None)}


def test_the_warm_up_ends_within_a_small_batch(sqlite_db, clock):
    experiment = Experiment("x", ARMS, db=sqlite_db, policy="greedy", warmup=65, clock=clock)
    made = experiment.choose_many(60)
    experiment.record_many([each.arm == "b" for each in made], decisions=made)
    equal = [each.probability == 1 / 3 for each in experiment.choose_many(10)]
    assert equal == [True] * 5 + [False] * 5


@pytest.mark.parametrize("metric", [None, "spend", "latency"])
def test_one_statement_records_what_the_general_rules_do(db, clock, metric, monkeypatch):
    """For single rewards and small batches, with repeats, keys, late ones and strangers."""
    metrics = {"spend": Metric("number"), "latency": Metric("mean")}
    both = [
        Experiment(name, ARMS, db=db, clock=clock, window=100, metrics=metrics) for name in "xy"
    ]
    made = [[*each.choose_many(units=range(40)), None] for each in both]
    monkeypatch.setattr(ledger_of(both[1], metric), "has_shortcut", False)
    random, seen = np.random.default_rng(1), collections.Counter()

    def record(experiment, decisions, who, by_unit, amounts, **options):
        whose = {"units": who} if by_unit else {"decisions": [decisions[one] for one in who]}
        try:
            if len(who) > 1:
                made = experiment.record_many(amounts, **whose, **options, metric=metric)
                return [each.status for each in made]
            ((name, (one,)),), (at,), (key,) = whose.items(), options["at"], options["keys"]
            own = {name[:-1]: one, "at": at, "key": key, "replace": options["replace"]}
            return [experiment.record(amounts[0], **own, metric=metric).status]
        except errors.RewardConflict:
            return ["conflict"]

    for _ in range(60):
        clock.advance(1)
        size = random.integers(1, 4)
        keys = [[None], ["k", "l"], [None, "k"]][random.integers(3)]
        call = random.integers(41, size=size).tolist(), random.random() < 0.5
        amounts = random.integers(2, size=size).tolist()
        options = {
            "at": random.choice(
                [None, clock.now, clock.now + 100], size, p=[0.5, 0.4, 0.1]
            ).tolist(),
            "keys": random.choice(keys, size).tolist(),
            "replace": random.random() < 0.2,
        }
        quick, general = (
            record(*own, *call, amounts, **options) for own in zip(both, made, strict=True)
        )
        assert quick == general
        seen.update(quick)
    assert seen["recorded"] > 40 and seen["duplicate"] and seen["late"]

    def ledger(experiment):
        with (own := ledger_of(experiment, metric)).database.read() as session:
            ids = logged(experiment, "id")
            entries = lookup.entries(session, own.id, ids)
        return [entries.get(id) for id in ids]

    assert ledger(both[0]) == ledger(both[1])
