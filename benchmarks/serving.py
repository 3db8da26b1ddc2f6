"""choose+record beside the durable peers, each from an empty store, for the same few seconds."""

import argparse
import functools
import multiprocessing
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import peers

FORK = multiprocessing.get_context("fork")
POLICIES = ["top-two", "greedy", "epsilon-greedy", "softmax", "ucb", "ucb1-normal", "ucb1-tuned"]
POLICIES += ["gradient", "fixed"]


def measure(build, place, processes, seconds, clock=time.perf_counter):
    """Pairs a second, and the 99th percentile and the worst of a pair's time, in seconds."""
    start, results = FORK.Barrier(processes), FORK.SimpleQueue()

    def work():
        pair, stamps = build(place), []
        pair()
        start.wait()
        stamps.append(clock())
        while stamps[-1] < stamps[0] + seconds:
            pair()
            stamps.append(clock())
        results.put(stamps)

    # Set up once, in a process of its own: not every peer survives a race, or a fork.
    setup = FORK.Process(target=build, args=(place,))
    setup.start()
    setup.join()
    workers = [FORK.Process(target=work) for _ in range(processes)]
    for worker in workers:
        worker.start()
    stamps = [results.get() for _ in workers]
    for worker in workers:
        worker.join()
    times = np.concatenate([np.diff(own) for own in stamps])
    elapsed = max(own[-1] for own in stamps) - min(own[0] for own in stamps)
    return len(times) / elapsed, np.quantile(times, 0.99), times.max()


def on_disk(build, processes, seconds, clock=time.perf_counter):
    with tempfile.TemporaryDirectory() as folder:
        return measure(build, f"{folder}/store", processes, seconds, clock)


def with_a_million_waiting(place):
    from liveband import Experiment

    if not Path(place).exists():
        Experiment("bench", list(peers.RATES), db=place).choose_many(1_000_000)
    return peers.liveband(place)


def show(name, figures, best=None, target=None):
    rate, p99, worst = figures
    line = (
        f"  {name:30} {rate:8,.0f} pairs/s   p99 {p99 * 1e3:6.2f} ms   worst {worst * 1e3:5.0f} ms"
    )
    print(line + (f"   {rate / best:5.1f}x (target {target}x)" if best else ""), flush=True)


def sqlite(seconds, *, quick, cpu):
    ours = functools.partial
    contenders = {
        "liveband": (peers.liveband, 12),
        "liveband, a million waiting": (with_a_million_waiting, 8),
        "liveband, constant α 0.1": (ours(peers.liveband, estimator="constant-alpha:alpha=0.1"), 2),
    }
    policies = POLICIES[:1] if quick else POLICIES
    contenders |= {f"liveband, {p}": (ours(peers.liveband, policy=p), 1) for p in policies}
    # CPU time cannot show what a second core adds, nor a wait for the disk.
    for processes in (1,) if cpu else (1, 8):
        print(f"On disk, {processes} process{'es' * (processes > 1)}")
        clock = time.process_time if cpu else time.perf_counter
        timed, rates = ours(on_disk, processes=processes, seconds=seconds, clock=clock), []
        for name, build in peers.DURABLE.items():
            show(name, figures := timed(build))
            rates.append(figures[0])
        for name, (build, target) in contenders.items():
            show(name, timed(build), max(rates), target)
        if not cpu:
            show("liveband, sync=True", timed(ours(peers.liveband, sync=True)))


def postgres(seconds):
    sys.path.append(str(Path(__file__).parent.parent / "tests"))
    from support import PostgresServer, postgres_binaries

    with PostgresServer(postgres_binaries(), fsync=True) as server:
        for processes, target in ((1, 1), (8, 4)):
            print(f"PostgreSQL, {processes} process{'es' * (processes > 1)}")
            # A young experiment recomputes its allocation at nearly every call, so go on with it.
            places = server.new_database(), server.new_database()
            for phase in ("from empty", "continued"):
                theirs = measure(peers.orm, places[0], processes, seconds)
                show(f"SQLAlchemy ORM, {phase}", theirs)
                ours = measure(peers.liveband, places[1], processes, seconds)
                show(f"liveband, {phase}", ours, theirs[0], target)


def batches():
    from liveband import Experiment

    size, rounds, arms = 10_000, 20, list(peers.RATES)
    policy, started = peers.river_sampler(), time.perf_counter()
    for _ in range(size * rounds):
        arm = policy.pull(arms)
        policy.update(arm, peers.converts(arm))
    theirs = size * rounds / (time.perf_counter() - started)
    with tempfile.TemporaryDirectory() as folder:
        experiment, started = Experiment("bench", arms, db=f"{folder}/db"), time.perf_counter()
        for _ in range(rounds):
            made = experiment.choose_many(size)
            experiment.record_many([peers.converts(d.arm) for d in made], decisions=made)
        ours = size * rounds / (time.perf_counter() - started)
    print(f"Batches of {size:,}: {ours:,.0f} pairs/s; river in memory: {theirs:,.0f}", end="")
    print(f"   {ours / theirs:.2f}x (target 1x)")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=3)
    parser.add_argument("--only", choices=["sqlite", "postgres", "batches"])
    parser.add_argument("--quick", action="store_true", help="leave out most policies")
    parser.add_argument("--cpu", action="store_true", help="time SQLite by one process's CPU time")
    options = parser.parse_args()
    # Forked workers then start without importing.
    import diskcache, optuna, river.bandit, liveband.experiment  # noqa: E401, F401, I001

    if options.only in (None, "sqlite"):
        sqlite(options.seconds, quick=options.quick, cpu=options.cpu)
    if options.only in (None, "postgres"):
        postgres(options.seconds)
    if options.only in (None, "batches"):
        batches()
