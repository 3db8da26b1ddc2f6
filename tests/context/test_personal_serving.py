"""`contextual` through a real Experiment: who gets what, and what the ledger says of it."""

import asyncio
import multiprocessing
from pathlib import Path

import numpy as np
import pytest
from visitors import ARMS, CROSSED, LAPTOP, PHONE, arrivals, logged, personal, serve, share_of

from liveband import Experiment, files, operations
from liveband.experiment import ledger_of
from liveband.serving import context_model, context_sample
from liveband.store import summaries


def is_personal(experiment):
    return share_of(experiment, "b", PHONE) > 0.9 and share_of(experiment, "a", LAPTOP) > 0.9


def start_afresh(experiment, *, keep_stored=True):
    """As a new process would."""
    ledger = ledger_of(experiment)
    if not keep_stored:
        with ledger.database.write() as session:
            summaries.drop(session, ledger.id)
    ledger.database.cache.clear()


def test_single_calls_learn_each_visitors_arm(db):
    experiment, rng = personal(db), np.random.default_rng(0)
    contexts, kinds = arrivals(400, rng)
    made = []
    for unit, (context, kind) in enumerate(zip(contexts, kinds, strict=True)):
        made.append(decision := experiment.choose(unit, context=context))
        decision.record(int(rng.random() < CROSSED[kind][ARMS.index(decision.arm)]))
    chances = logged(experiment)
    assert chances.sum(axis=1) == pytest.approx(1) and chances.min() >= 0.005
    drawn = chances[np.arange(400), [ARMS.index(each.arm) for each in made]]
    assert drawn.tolist() == [each.probability for each in made]
    assert drawn.tolist() == [row["probability"] for row in files.records(experiment)]
    assert experiment.choose(399, context={"device": "watch"}) == made[399]
    assert experiment.choose_many(units=[398, 399]) == made[398:]
    assert is_personal(experiment)
    assert operations.verify(db).ok


def test_arms_are_drawn_with_the_chances_that_are_logged():
    experiment = personal(floor=0.4)
    *_, arms = serve(experiment, CROSSED, 4000)
    singles = [ARMS.index(experiment.choose(context=PHONE).arm) for _ in range(1000)]
    chances = logged(experiment)[:, 1]
    assert chances.min() >= 0.2
    for own, drawn in ((chances[:4000], arms), (chances[4000:], np.array(singles))):
        for rows in (own > 0.5, own <= 0.5):
            error = np.sqrt(own[rows] @ (1 - own[rows]))
            assert abs((drawn - own)[rows].sum()) <= 3.5 * error
    assert not [problem for problem in experiment.check() if problem.kind == "ratio"]


def test_every_way_of_choosing_gives_a_visitor_the_same_chances(tmp_path, clock):
    experiment = personal(clock=clock)
    serve(experiment, CROSSED, 2000)
    start_afresh(experiment, keep_stored=False)  # so that no refit falls among the calls
    contexts = [PHONE | {"years": 30}, LAPTOP, {"device": "watch", "new": True}, None]

    async def together():
        return await asyncio.gather(*(experiment.achoose(context=each) for each in contexts))

    for context in contexts:
        experiment.choose(context=context)
    experiment.choose_many(contexts=contexts)
    experiment.choose_many(units=list("wxyz"), contexts=contexts)
    asyncio.run(together())
    single, anonymous, named, awaited = logged(experiment)[-16:].reshape(4, 4, 2)
    assert single[0, 1] > 0.9 > 0.1 > single[1, 1]
    assert anonymous == pytest.approx(single) and named == pytest.approx(single)
    assert np.sort(awaited, axis=0) == pytest.approx(np.sort(single, axis=0))


def test_the_order_of_rewards_and_a_lost_state_change_nothing(db, clock):
    rng, found = np.random.default_rng(0), []
    contexts, _ = arrivals(600, rng)
    rewards = rng.random(600).round(2)
    for name in ("in order", "shuffled", "rebuilt"):
        order = np.arange(600) if name == "in order" else rng.permutation(600)
        options = {"policy": "fixed:weights=1/0", "rewards": "number", "clock": clock}
        experiment = Experiment(name, ARMS, db=db, **options)
        made = experiment.choose_many(contexts=contexts[:300])
        experiment.configure(policy="fixed:weights=0/1")
        made += experiment.choose_many(contexts=contexts[300:])
        experiment.configure(policy="contextual")
        for part in np.split(order, 3):
            own = [made[row] for row in part]
            experiment.record_many(rewards[part] + (name != "in order"), decisions=own)
            experiment.stats()
            experiment.record_many(rewards[part], decisions=own, replace=True)
        if name == "rebuilt":
            start_afresh(experiment, keep_stored=False)
        found.append(share_of(experiment, "a", PHONE))
    assert 0.01 < found[0] < 0.99
    assert found == pytest.approx(found[:1] * 3, abs=1e-5)


def test_a_new_process_adopts_the_model_and_reads_no_history(db, clock, monkeypatch):
    experiment = personal(db, clock=clock)
    serve(experiment, CROSSED, 3000, batch=1000)
    before = share_of(experiment, "b", PHONE)
    start_afresh(experiment)
    monkeypatch.setattr(context_sample, "sample_at", None)
    assert share_of(personal(db, clock=clock), "b", PHONE) == before > 0.9


def test_a_long_rebuild_is_spread_over_visitors(sqlite_db, monkeypatch):
    experiment = personal(sqlite_db)
    serve(experiment, CROSSED, 2000, batch=1000)
    start_afresh(experiment, keep_stored=False)
    monkeypatch.setattr(context_model, "_ROWS_PER_CALL", 1000)
    assert share_of(experiment, "b", PHONE) == share_of(experiment, "b", LAPTOP)
    experiment.choose_many(100)
    assert is_personal(experiment)


def work(db, seed):
    experiment, rng = personal(db, seed=None), np.random.default_rng(seed)
    for context, kind in zip(*arrivals(250, rng), strict=True):
        decision = experiment.choose(context=context)
        decision.record(int(rng.random() < CROSSED[kind][ARMS.index(decision.arm)]))


def test_processes_learn_together(db):
    experiment, forking = personal(db), multiprocessing.get_context("fork")
    workers = [forking.Process(target=work, args=(db, seed)) for seed in range(4)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    assert [worker.exitcode for worker in workers] == [0] * 4
    assert sum(row.rewards for row in experiment.stats()) == 1000
    assert is_personal(experiment) and operations.verify(db).ok


def test_lower_can_be_better_and_rewards_can_be_numbers():
    experiment = personal(rewards="number", goal="min", default_reward=None)
    rng = np.random.default_rng(0)
    for _ in range(8):
        contexts, kinds = arrivals(50, rng)
        made = experiment.choose_many(contexts=contexts)
        slow = np.array([ARMS.index(each.arm) for each in made]) == kinds
        experiment.record_many(1e6 + rng.normal(200 + 50 * slow, 30), decisions=made)
    assert is_personal(experiment)


def test_slow_conversions_do_not_lose_to_quick_ones(clock):
    """On a phone 'b' converts twice as often as 'a', but ten hours later."""
    experiment = personal(reports="conversions", window="1d", clock=clock)
    rng, due = np.random.default_rng(0), {}
    for hour in range(40):
        contexts, kinds = arrivals(100, rng)
        for decision, kind in zip(experiment.choose_many(contexts=contexts), kinds, strict=True):
            arm = ARMS.index(decision.arm)
            if rng.random() < ((0.2, 0.4), (0.4, 0.1))[kind][arm]:
                due.setdefault(hour + 10 * arm, []).append(decision)
        clock.advance(3600)
        arrived = due.pop(hour, [])
        experiment.record_many([1] * len(arrived), decisions=arrived)
    assert is_personal(experiment)


def test_it_follows_a_swap():
    experiment = personal()
    serve(experiment, CROSSED[::-1], 3000)
    serve(experiment, CROSSED, 1600, seed=1)
    assert is_personal(experiment)


def test_a_warm_up_is_an_equal_split():
    experiment = personal(warmup=1000)
    serve(experiment, CROSSED, 1200)
    chances = logged(experiment)
    assert (chances[:1000] == 0.5).all() and chances[1000:].max(axis=1).min() > 0.9


def test_arms_come_and_go_and_old_code_keeps_to_those_it_knows(db):
    old = personal(db)
    serve(old, CROSSED, 1000)
    new = personal(db)
    new.add_arm("c")
    assert share_of(new, "c", PHONE) > 0.01 and share_of(old, "b", PHONE) > 0.9
    assert logged(old)[-1, 2] == 0
    serve(new, ((0.1, 0.5, 0.0), (0.5, 0.1, 0.9)), 1000)
    assert share_of(new, "c", LAPTOP) > 0.9 and is_personal(old)
    new.pause_arm("c")
    assert share_of(new, "c", LAPTOP) == 0 and is_personal(new)
    new.rollout("a")
    assert new.choose(context=PHONE).arm == "a"


def test_switching_learns_from_the_stored_contexts_at_once(db):
    running = personal(db, policy="fixed")
    serve(running, CROSSED, 1000, batch=1000)
    assert share_of(running, "b", PHONE) == 0.5
    Experiment("page", db=db).configure(policy="contextual")
    assert is_personal(running)
    Experiment("page", db=db).configure(policy="fixed")
    assert share_of(running, "b", PHONE) == 0.5


def test_forgetting_erases_the_context_everywhere_and_keeps_the_chances(sqlite_db):
    experiment = personal(sqlite_db)
    serve(experiment, CROSSED, 1000)
    ann = experiment.choose("ann", context=PHONE | {"illness": "narcolepsy"})
    serve(experiment, CROSSED, 3000, batch=1000)
    before = logged(experiment)

    def copies():
        paths = Path(sqlite_db).parent.glob("test.db*")
        return sum(path.read_bytes().count(b"narcolepsy") for path in paths if "-" not in path.name)

    ledger_of(experiment).database.wipe()
    assert copies() > 1
    operations.forget("page", "ann", db=sqlite_db)
    assert (logged(experiment) == before).all() and before[1000].max() > 0.9
    assert [*files.records(experiment)][1000]["probability"] == ann.probability
    serve(experiment, CROSSED, 3000, batch=1000)
    ledger_of(experiment).database.wipe()
    assert copies() == 0 and is_personal(experiment)


def test_chances_survive_an_export_and_a_copy(db, tmp_path):
    experiment, name = personal(db), "out.csv" if "://" in db else "out.jsonl"
    serve(experiment, CROSSED, 600)
    files.export(experiment, name)
    files.import_history(twin := Experiment("twin", ARMS, db=db), name)
    operations.copy(target := str(tmp_path / "copy.db"), db=db)
    for other in (twin, Experiment("page", db=target)):
        assert (logged(other) == logged(experiment)).all()
        for ours, theirs in zip(*(ledger_of(e).pages() for e in (experiment, other)), strict=True):
            assert ours.stored("chances") == theirs.stored("chances")


def test_verify_finds_damaged_chances(db):
    experiment = personal(db)
    serve(experiment, CROSSED, 400)
    with ledger_of(experiment).database.write() as session:
        session.cursor.execute("UPDATE liveband_decisions SET chances = substr(chances, 1, 8)")
    (fault,) = operations.verify(db).faults
    assert "decisions whose chances do not sum to 1: 200" in fault.message


@pytest.mark.parametrize("damage", ["reward", "context"])
def test_verify_repairs_a_sample_that_disagrees_with_the_ledger(sqlite_db, damage):
    experiment = personal(sqlite_db)
    serve(experiment, CROSSED, 3000, batch=1500)
    assert operations.verify(sqlite_db).ok
    ledger = ledger_of(experiment)
    with ledger.database.write() as session:
        sample, marks, _ = context_sample.stored(session, ledger.id, context_sample.ANY_MARKS)
        sample.score(sample.ids[:1], np.array([7.0])) if damage == "reward" else sample.forget([1])
        summaries.replace(
            session, ledger.id, context_sample.SAMPLE_RECIPE, marks, sample.to_bytes()
        )
    (fault,) = operations.verify(sqlite_db, repair=True).faults
    assert damage in fault.message and fault.repaired
    assert is_personal(experiment) and operations.verify(sqlite_db).ok


def test_a_list_is_assigned_by_its_columns():
    experiment = personal()
    serve(experiment, CROSSED, 1000)
    rows = [f"{unit},{('phone', 'laptop')[unit % 2]}" for unit in range(100)]
    Path("list.csv").write_text("\n".join(["unit,device", *rows]))
    for name in ("first.csv", "again.csv"):
        files.assign(experiment, "list.csv", name, context=["device"])
    assert Path("first.csv").read_text() == Path("again.csv").read_text()
    served = [experiment.assignment(unit).arm for unit in range(100)]
    assert np.mean(np.array(served) == ["b", "a"] * 50) > 0.9


def test_a_quiet_site_learns_from_silence_and_otherwise_fits_nothing(clock, monkeypatch):
    experiment = personal(reports="auto", window="1h", clock=clock)
    made, means, arms = serve(experiment, CROSSED, 2000, batch=2000, record=False)
    clock.advance(60)
    bought = np.random.default_rng(1).random(2000) < means[np.arange(2000), arms]
    experiment.record_many([1] * bought.sum(), decisions=[made[row] for row in bought.nonzero()[0]])
    clock.advance(86_400)
    assert is_personal(experiment)
    monkeypatch.setattr(context_model, "fitted", None)
    for _ in range(10):
        clock.advance(3600)
        experiment.choose(context=PHONE).record(0)
