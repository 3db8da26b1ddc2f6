"""Time serving and inspecting through the library and the CLI, on small and large inputs."""

import argparse
import compileall
import functools
import itertools
import multiprocessing
import os
import random
import resource
import statistics
import subprocess
import sys
import tempfile
import time
import uuid
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import liveband
from liveband import Experiment

ARMS = ["a", "b", "c"]
COMMAND = str(Path(sys.executable).with_name("liveband"))
clock = time.perf_counter


def cpu_time():
    """Of this process and the commands that it has run."""
    return time.process_time() + sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def median_seconds(work, repeats):
    times = []
    for _ in range(repeats):
        started = clock()
        work()
        times.append(clock() - started)
    return statistics.median(times)


def show_rate(name, pair):
    started, count = clock(), 0
    while (elapsed := clock() - started) < options.seconds:
        pair()
        count += 1
    print(f"  {name:44} {count / elapsed:9,.0f} /s", flush=True)


def converts():
    return random.random() < 0.1


def play(experiment):
    experiment.choose().record(converts())


def fill(experiment, count):
    for done in range(0, count, 100_000):
        made = experiment.choose_many(min(count - done, 100_000))
        experiment.record_many([converts() for _ in made], decisions=made)


def serving(folder):
    print("choose+record, one process")

    def new(name, arms=ARMS, **settings):
        return Experiment(name, arms, db=f"{folder}/{name}.db", **settings)

    def sticky(experiment):
        experiment.choose(unit := str(uuid.uuid4()))
        experiment.record(converts(), unit=unit)

    def only_conversions(experiment):
        decision = experiment.choose()
        if converts():
            decision.record(1)

    def revenue(experiment, **options):
        experiment.choose().record(converts() * random.lognormvariate(4, 1), **options)

    for name, pair, experiment in [
        ("2 arms", play, new("two", range(2))),
        ("500 arms", play, new("many", range(500))),
        ("sticky units", sticky, new("sticky")),
        ("only conversions reported", only_conversions, new("conversions")),
        ("numeric rewards", revenue, new("revenue", rewards="number")),
        ("keyed rewards", functools.partial(revenue, key="order"), new("keys", rewards="number")),
        ("a half-life", play, new("half-life", estimator="half-life:duration=1h")),
    ]:
        show_rate(name, functools.partial(pair, experiment))
    late = new("late", window=0.001)
    waiting = late.choose_many(300_000)
    random.shuffle(waiting)
    show_rate("late rewards", lambda: (late.choose(), waiting.pop().record(converts())))
    show_rate("a new Experiment for each request", lambda: play(new("request")))
    crowd = [Experiment(f"e{i}", ARMS, db=f"{folder}/crowd.db") for i in range(1000)]
    turns = itertools.cycle(crowd)
    show_rate("1,000 new experiments in a file, in turn", lambda: play(next(turns)))
    show_rate("one of 1,000 experiments in a file", lambda: play(crowd[500]))
    returning = new("sticky")
    show_rate("choose alone, for a returning unit", lambda: returning.choose("ann"))
    seconds = median_seconds(functools.partial(cli, "list", "--db", f"{folder}/crowd.db"), 1)
    print(f"  liveband list, 1,000 experiments: {seconds:.2f} s")


def cli(*arguments):
    subprocess.run([COMMAND, *arguments], capture_output=True)


def history(folder):
    for size in (size for size in (10_000, 1_000_000, 10_000_000) if size <= options.largest):
        db = f"{folder}/{size}.db"
        with Experiment("x", ARMS, db=db) as experiment:
            fill(experiment, size)
        print(f"{size:,} decisions: {os.path.getsize(db) / size:.0f} bytes a pair (target 100)")

        def cold_stats(db=db):
            with Experiment("x", db=db) as opened:
                opened.stats()

        print(f"  open and stats()  {median_seconds(cold_stats, 21) * 1e3:8.2f} ms")
        for method in ("history", "verdict", "check"):
            seconds = median_seconds(getattr(experiment, method), 1 if size > 1e6 else 3)
            print(f"  {method + '()':17} {seconds * 1e3:8.2f} ms")
        for command in (["stats", "x"], ["history", "x"], ["choose", "x"], ["db", "verify"]):
            seconds = median_seconds(functools.partial(cli, *command, "--db", db), 1)
            print(f"  liveband {' '.join(command):10} {seconds:6.2f} s")
        show_rate("choose+record", functools.partial(play, experiment))


def start_up(folder):
    # An install does this, but an editable one may not have.
    compileall.compile_dir(Path(liveband.__file__).parent, quiet=1)
    db = f"{folder}/start.db"
    fill(Experiment("x", ARMS, db=db), 1000)
    for arguments, imports, target in [
        (["--help"], "click", 3),
        (["stats", "x", "--db", db], "numpy, sqlalchemy, scipy.special", 1.5),
    ]:
        bare = functools.partial(subprocess.run, [sys.executable, "-c", f"import {imports}"])
        ours, theirs = (
            median_seconds(functools.partial(cli, *arguments), 11),
            median_seconds(bare, 11),
        )
        print(f"liveband {arguments[0]}: {ours * 1e3:.0f} ms, {ours / theirs:.2f} times", end=" ")
        print(f"importing {imports} (target at most {target})")


def worker_memory(db):
    experiment, peaks = Experiment("x", ARMS, db=db), []
    for _ in range(10):
        for _ in range(50_000):
            play(experiment)
        peaks.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024)
    print(f"A worker's peak MB after each 100,000 calls: {peaks}")


def memory(folder):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
        fresh.submit(worker_memory, f"{folder}/memory.db").result()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--largest", type=int, default=10_000_000, help="decisions")
    parser.add_argument("--cpu", action="store_true", help="go by CPU time, on a busy machine")
    parser.add_argument("--seconds", type=float, default=2, help="for each rate")
    parser.add_argument("--only", choices=["start", "memory", "serving", "history"], nargs="+")
    options = parser.parse_args()
    clock = cpu_time if options.cpu else clock
    with tempfile.TemporaryDirectory() as folder:
        parts = {"start": start_up, "memory": memory, "serving": serving, "history": history}
        for name in options.only or parts:
            parts[name](folder)
