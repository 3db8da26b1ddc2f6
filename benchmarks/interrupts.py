"""Raise exceptions from a signal handler at random moments, as Ctrl-C and time limits do.

    python benchmarks/interrupts.py [--signals 10000] [--db postgresql://.../an_empty_database]

Another thread and another process serve meanwhile. Each exception is kept, with its traceback,
while the checks that follow it run, as it would be by an error reporter or an interactive shell.
"""

import argparse
import collections
import itertools
import math
import multiprocessing
import random
import signal
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import liveband
from liveband import Experiment, StoreUnavailable, files, operations
from liveband.experiment import ledger_of

PACKAGE = str(Path(liveband.__file__).parent)
FORK = multiprocessing.get_context("fork")
# Long enough that only a leaked lock, and no busy machine, makes a call give up.
TIMEOUT = 5.0


class TimeLimit(Exception):
    pass


# A time limit's TimeoutError is an OSError too, and must not be taken for the disk's.
KINDS = (KeyboardInterrupt, TimeLimit, TimeoutError)


class Shop:
    """Makes calls, and remembers each one that returned."""

    def __init__(self, db):
        self.db, self.numbers = db, itertools.count()
        self.experiment = Experiment("shop", ["a", "b"], db=db, rewards="number", timeout=TIMEOUT)
        self.acknowledged = {}  # by decision: its arm, and its reward once that is recorded

    def chosen(self, made):
        for decision in made:
            self.acknowledged.setdefault(decision.id, (decision.arm, None))
        return made

    def pair(self, unit=None):
        (decision,) = self.chosen([self.experiment.choose(unit)])
        decision.record(1)
        self.acknowledged[decision.id] = decision.arm, 1
        return decision

    def correction(self):
        decision = self.pair(f"{id(self)}-{next(self.numbers)}")
        self.acknowledged[decision.id] = decision.arm, None
        decision.record(2, replace=True)
        self.acknowledged[decision.id] = decision.arm, 2

    def batch(self):
        made = self.chosen(self.experiment.choose_many(5))
        self.experiment.record_many([3] * len(made), decisions=made)
        self.acknowledged |= {decision.id: (decision.arm, 3) for decision in made}

    def lock(self):
        """Needs every lock that a writer can hold, and costs little."""
        ledger = ledger_of(self.experiment)
        with ledger.database.write(ledger.id):
            pass

    def reopen(self):
        self.experiment.dispose()
        Experiment("shop", db=self.db, timeout=TIMEOUT).stats()

    def calls(self):
        experiment = self.experiment
        small = Experiment("small", ["a", "b"], db=self.db, timeout=TIMEOUT)
        small.record_many([1, 0] * 10, decisions=small.choose_many(20))

        def configure():
            experiment.configure(warmup=next(self.numbers) % 7)

        def verdict():
            small.verdict()

        usual = [self.pair, self.correction, self.batch] * 6
        return [*usual, experiment.stats, experiment.history, configure, verdict, self.reopen]


def interrupted(call, seconds, kind):
    """Repeat `call` until the signal comes. Returns an exception, and whether it is the signal's
    own; None if the call went on."""
    raised = []

    def handler(_, frame):
        raised.append(kind(f"in {frame.f_code.co_qualname}, {frame.f_code.co_filename}"))
        raise raised[0]

    signal.signal(signal.SIGALRM, handler)
    try:
        signal.setitimer(signal.ITIMER_REAL, seconds)
        while not raised:
            call()
    except BaseException as error:
        signal.setitimer(signal.ITIMER_REAL, 0)
        return error, bool(raised) and error is raised[0]
    return raised[0], None


def neighbour(db, pipe):
    """Another process. It serves all the time, and on request shows that it is not locked out."""
    shop, refused = Shop(db), 0
    while True:
        asked = pipe.poll(0.03) and pipe.recv()
        try:
            shop.lock() if asked else shop.pair()
        except StoreUnavailable:
            refused += 1
        if asked:
            pipe.send((shop.acknowledged, refused) if asked == "stop" else None)
        if asked == "stop":
            return


def run(db, signals, draw, until=math.inf):
    shop, found = Shop(db), collections.Counter()
    pipe, theirs = FORK.Pipe()
    process = FORK.Process(target=neighbour, args=(db, theirs), daemon=True)
    process.start()
    others, stop = [Shop(db), Shop(db)], threading.Event()

    def attempt(call):
        try:
            call()
        except StoreUnavailable:
            found["calls that were locked out"] += 1

    def serve():
        while not stop.wait(0.03):
            attempt(others[0].pair)

    def duration(call):
        call()
        started = time.thread_time()
        call()
        return time.thread_time() - started

    # Python itself drops an exception in a finaliser, as do the likes of os.path.exists.
    dropped, hook = [], sys.unraisablehook
    sys.unraisablehook = lambda report: dropped.append(report.exc_value)
    timed = [(call, duration(call)) for call in shop.calls()]
    with ThreadPoolExecutor(2) as threads:
        serving = threads.submit(serve)
        try:
            while found["signals"] < signals and time.monotonic() < until:
                call, seconds = draw.choice(timed)
                error, intact = interrupted(
                    call, draw.uniform(1e-5, 2 * seconds), draw.choice(KINDS)
                )
                found["signals"] += 1
                if intact is None and (error in dropped or PACKAGE not in str(error)):
                    found["dropped"] += 1
                elif not intact:
                    found["exceptions that were swallowed or changed"] += 1
                    print(f"Interrupting {call.__name__} gave {error!r}", file=sys.stderr)
                # This thread stays idle until others have had the locks, so it can mend nothing.
                pipe.send("write")
                threads.submit(attempt, others[1].lock).result()
                pipe.recv()
                attempt(shop.pair)
                if found["calls that were locked out"]:
                    break
        finally:
            stop.set()
            sys.unraisablehook = hook
        serving.result()
    pipe.send("stop")
    acknowledged, refused = pipe.recv()
    process.join()
    for each in (shop, *others):
        acknowledged |= each.acknowledged
    ledger = {
        row["decision"]: (row["arm"], row["reward"]) for row in files.records(shop.experiment)
    }
    lost = sum(
        id not in ledger or ledger[id][0] != arm or reward not in (None, ledger[id][1])
        for id, (arm, reward) in acknowledged.items()
    )
    stats = shop.experiment.stats()
    counted = sum(row.decisions for row in stats), sum(row.total for row in stats)
    faults = {
        "lost": lost,
        "locked out": found["calls that were locked out"] + refused,
        "swallowed or changed": found["exceptions that were swallowed or changed"],
        "wrong totals": int(counted != (len(ledger), sum(r or 0 for _, r in ledger.values()))),
        "found by verify": len(operations.verify(db).faults),
    }
    return {
        "signals": found["signals"],
        "dropped by Python or a library": found["dropped"],
        "acknowledged decisions": len(acknowledged),
    }, faults


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--signals", type=int, default=10_000)
    parser.add_argument("--db", help="an empty PostgreSQL database; by default, a new SQLite file")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--minutes", type=float, default=math.inf, help="stop early after so long")
    options = parser.parse_args()
    started, draw = time.monotonic(), random.Random(options.seed)
    with tempfile.TemporaryDirectory() as folder:
        db = options.db or f"{folder}/interrupts.db"
        done, faults = run(db, options.signals, draw, started + 60 * options.minutes)
    print(", ".join(f"{name}: {count:,}" for name, count in (done | faults).items()))
    print(f"Faults: {sum(faults.values())} (target: 0), in {time.monotonic() - started:.0f} s")
    raise SystemExit(any(faults.values()))


if __name__ == "__main__":
    main()
