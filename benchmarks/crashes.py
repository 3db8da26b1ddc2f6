"""Kill processes at random moments, and check that no acknowledged call is lost.

    python benchmarks/crashes.py [--kills 10000] [--db postgresql://.../an_empty_database]

Victims are forked from this process once it has run each job, so that the kills land in the work
and not in imports. Only a process that was still running counts as killed.
"""

import argparse
import collections
import json
import os
import random
import signal
import tempfile
import time
import traceback
from pathlib import Path

from liveband import Experiment, experiments, files, operations

ARMS = ["a", "b", "c"]
ROWS = 25_000
KILLS_PER_LEDGER = 500  # checking one takes longer as it grows


def spawn(job):
    if pid := os.fork():
        return pid
    try:
        job()
        os._exit(0)
    except BaseException:
        traceback.print_exc()
        os._exit(1)


def kill(pid):
    """Whether it was still running."""
    os.kill(pid, signal.SIGKILL)
    code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    assert code in (0, -signal.SIGKILL), "a worker failed by itself"
    return code != 0


def interrupt(job, seconds):
    pid = spawn(job)
    time.sleep(seconds)
    return kill(pid)


def duration(job):
    started = time.monotonic()
    assert os.waitpid(spawn(job), 0)[1] == 0
    return time.monotonic() - started


def check_sound(db):
    faults = operations.verify(db).faults
    assert not faults, faults


def serve(db, journal, calls):
    """Writes down each reward before it is sent, and each call once it has returned."""
    experiment, draw = Experiment("shop", db=db), random.Random()
    descriptor = os.open(journal, os.O_WRONLY | os.O_APPEND | os.O_CREAT)

    def note(*entry):
        os.write(descriptor, f"\n{json.dumps(entry)}\n".encode())

    for _ in range(calls):
        if (roll := draw.random()) < 0.05:
            made = experiment.choose_many(20)
        else:
            made = [experiment.choose(f"{draw.getrandbits(64)}" if roll < 0.4 else None)]
        arms, value = {decision.id: decision.arm for decision in made}, draw.randrange(1, 100)
        note("chosen", arms, value)
        if len(made) > 1:
            experiment.record_many([value] * len(made), decisions=made)
        else:
            made[0].record(value)
        note("recorded", arms, value)


def serving(db, folder, kills, draw):
    """Three workers at once; one is killed and replaced, again and again."""
    found = collections.Counter()
    for done in range(0, kills, KILLS_PER_LEDGER):
        found.update(serve_one_ledger(db, folder, min(kills - done, KILLS_PER_LEDGER), draw))
    return found


def serve_one_ledger(db, folder, kills, draw):
    journal = folder / "journal"
    journal.unlink(missing_ok=True)
    experiment = Experiment("shop", ARMS, db=db, rewards="number")
    serve(db, journal, 200)
    workers = [spawn(lambda: serve(db, journal, 10**9)) for _ in range(3)]
    try:
        for _ in range(kills):
            # The survivors must get on, whatever the last victim held.
            size, deadline = journal.stat().st_size, time.monotonic() + 60
            while journal.stat().st_size == size:
                assert time.monotonic() < deadline, "no worker gets anything done"
                time.sleep(0.001)
            time.sleep(draw.uniform(0, 0.01))
            place = draw.randrange(len(workers))
            assert kill(workers.pop(place))
            workers.append(spawn(lambda: serve(db, journal, 10**9)))
    finally:
        for pid in workers:
            kill(pid)
    time.sleep(0.2)  # a server finishes the statements that it was sent
    ledger = {row["decision"]: (row["arm"], row["reward"]) for row in files.records(experiment)}
    lost = acknowledged = 0
    for line in journal.read_text().splitlines():
        if line.endswith("]"):  # a kill can cut a line short
            call, arms, value = json.loads(line)
            found = {id: ledger.get(id) for id in arms}
            whole = found == {id: (arm, value) for id, arm in arms.items()}
            unrewarded = found == {id: (arm, None) for id, arm in arms.items()}
            lost += not (whole or (unrewarded and call == "chosen"))
            acknowledged += 1
    stats = experiment.stats()
    assert sum(row.decisions for row in stats) == len(ledger)
    assert sum(row.total for row in stats) == sum(reward or 0 for _, reward in ledger.values())
    check_sound(db)
    operations.delete("shop", db=db)
    return {"kills": kills, "acknowledged calls": acknowledged, "lost or torn": lost}


def loading(db, folder, kills, draw, rows=ROWS):
    """Each load is killed a few times, then run to its end, and must have the exact counts."""
    units = [f"user{number}@example.com" for number in range(rows)]
    (folder / "list.csv").write_text("\n".join(["unit", *units]))
    sales = (f"{unit},{key},{key}" for unit in units[::2] for key in (2, 3))
    (folder / "sales.csv").write_text("\n".join(["unit,reward,key", *sales]))
    past = (f"{ARMS[number % 3]},{number % 2}" for number in range(rows))
    (folder / "past.csv").write_text("\n".join(["arm,reward", *past]))

    def mail():
        return Experiment("mail", ARMS, db=db, rewards="number")

    # Each job, with the decisions, rewards and total that there must be after it.
    jobs = [
        (lambda: files.assign(mail(), folder / "list.csv", folder / "out.csv"), (1, 0, 0)),
        (lambda: files.outcomes(mail(), folder / "sales.csv"), (1, 0.5, 2.5)),
        (lambda: files.import_history(mail(), folder / "past.csv"), (2, 1.5, 3)),
    ]
    seconds, killed, wrong = [], 0, 0
    for job, _ in jobs:
        started = time.monotonic()
        job()
        seconds.append(time.monotonic() - started)
    while killed < kills:
        operations.delete("mail", db=db)
        for (job, shares), longest in zip(jobs, seconds, strict=True):
            for _ in range(min(kills // 3, 5)):
                killed += killed < kills and interrupt(job, draw.uniform(0, longest))
            job()
            sums = [(row.decisions, row.rewards, row.total) for row in mail().stats()]
            wrong += list(map(sum, zip(*sums, strict=True))) != [rows * share for share in shares]
        check_sound(db)
    operations.delete("mail", db=db)
    return {"kills": killed, "loads with wrong counts": wrong}


def migration(db, folder, kills, draw):
    """The first run on a missing file, or in an empty schema."""

    def empty(number):
        if "://" not in db:
            return str(folder / f"new{number}.db")
        import psycopg

        with psycopg.connect(db, autocommit=True) as connection:
            connection.execute(f"CREATE SCHEMA new{number}")
        return f"{db}?options=-c search_path=new{number}"

    def state_of(place):
        if "://" not in place and not os.path.exists(place):
            return "no file"
        if experiments(place):
            return "an experiment"
        return "the tables" if operations.upgrade(place).before else "no tables"

    def first_run(place):
        Experiment("shop", ARMS, db=place).choose()

    timed = [duration(lambda place=place: first_run(place)) for place in map(empty, range(3))]
    longest, left, number = 1.3 * max(timed), collections.Counter(), len(timed)
    while left.total() < kills:
        place = empty(number := number + 1)
        if interrupt(lambda place=place: first_run(place), draw.uniform(0, longest)):
            left[state_of(place)] += 1
            with Experiment("shop", ARMS, db=place) as experiment:
                assert experiment.choose().record(1).status == "recorded"
                assert [entry.action for entry in experiment.history()] == ["create"]
                check_sound(place)
    return {"kills": left.total(), **{f"left {state}": count for state, count in left.items()}}


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--kills", type=int, default=10_000)
    parser.add_argument("--db", help="an empty PostgreSQL database; by default, a new SQLite file")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    draw, failures = random.Random(options.seed), 0
    with tempfile.TemporaryDirectory() as folder:
        db = options.db or f"{folder}/crashes.db"
        for job, share in ((serving, 0.95), (loading, 0.02), (migration, 0.03)):
            started = time.monotonic()
            found = job(db, Path(folder), max(round(options.kills * share), 3), draw)
            failures += found.get("lost or torn", 0) + found.get("loads with wrong counts", 0)
            figures = ", ".join(f"{name}: {value:,}" for name, value in found.items())
            print(f"{job.__name__:10} {figures} ({time.monotonic() - started:.0f} s)", flush=True)
    print(f"Calls lost and loads miscounted: {failures} (target: 0). Every db verify was clean.")
    raise SystemExit(bool(failures))


if __name__ == "__main__":
    main()
