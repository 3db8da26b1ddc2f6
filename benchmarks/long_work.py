"""Serve with a fallback, from a thread and from another process, during the longest calls.

python benchmarks/long_work.py [--decisions 5000000] [--db postgresql://.../an_empty_database]
"""

import argparse
import logging
import multiprocessing
import tempfile
import threading
import time

import numpy as np

from liveband import Experiment

FORK = multiprocessing.get_context("fork")
BATCH = 1_000_000


def serve(db, stop, figures):
    """`figures` holds the count of calls, that of fallbacks, and the longest wait."""
    shop = Experiment("shop", db=db, fallback="a")
    while not stop.wait(0.02):
        started = time.monotonic()
        unlogged = shop.choose().id is None
        figures[0], figures[1] = figures[0] + 1, figures[1] + unlogged
        figures[2] = max(figures[2], time.monotonic() - started)


def watched(name, db, work):
    stop, figures = FORK.Event(), [FORK.RawArray("d", 3) for _ in range(2)]
    kinds = {"another process": FORK.Process, "a thread": threading.Thread}
    servers = [
        kind(target=serve, args=(db, stop, own))
        for kind, own in zip(kinds.values(), figures, strict=True)
    ]
    for server in servers:
        server.start()
    started = time.monotonic()
    try:
        work()
        print(f"{name}: {time.monotonic() - started:.1f} s")
        time.sleep(1)  # what the work leaves for others to catch up with counts too
    finally:
        stop.set()
    for server, kind, own in zip(servers, kinds, figures, strict=True):
        server.join()
        print(f"  {kind:16} {own[0]:6,.0f} calls, {own[1]:,.0f} fallbacks, longest {own[2]:.2f} s")


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--decisions", type=int, default=5 * BATCH)
    parser.add_argument("--db", help="an empty PostgreSQL database; by default, a new SQLite file")
    options = parser.parse_args()
    logging.disable()
    draw = np.random.default_rng(1)
    with tempfile.TemporaryDirectory() as folder:
        db = options.db or f"{folder}/long.db"
        shop = Experiment("shop", ["a", "b"], db=db, fallback="a")
        units, rewards = draw.permutation(BATCH).tolist(), (draw.random(BATCH) < 0.1).tolist()
        watched("choose_many, a million units", db, lambda: len(shop.choose_many(units=units)))
        watched("record_many, a million", db, lambda: len(shop.record_many(rewards, units=units)))
        for _ in range(options.decisions // BATCH - 1):
            shop.record_many(rewards[::10], decisions=shop.choose_many(BATCH)[::10])
        name = f"configure(window=), {options.decisions:,} decisions"
        watched(name, db, lambda: shop.configure(window="3d"))


if __name__ == "__main__":
    main()
