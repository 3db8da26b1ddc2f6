"""Time `liveband report` on a drifting experiment of a million decisions.

python benchmarks/report.py [--decisions N] [--arms K] [--keep FOLDER]
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from liveband import Experiment

DAY = 86_400
DAYS, BATCHES = 28, 672


def serve(db, decisions, arms):
    """Four weeks of a shop. Orders take hours, a banner wears out, and an arm joins late."""
    now = [time.time() - DAYS * DAY]
    names = ["current", "free-shipping", "countdown", *(f"banner-{n}" for n in range(4, arms))]
    shop = Experiment("checkout", names, db=db, window="2d", clock=lambda: now[0], seed=1)
    generator, orders = np.random.default_rng(1), []
    for batch in range(BATCHES):
        day = batch * DAYS / BATCHES
        if batch == BATCHES // 4:
            shop.add_arm("reviews", reason="Ready from the design team")
        rates = {"current": 0.04, "free-shipping": 0.056, "reviews": 0.044}
        rates["countdown"] = 0.075 if day < 13 else 0.03
        made = shop.choose_many(decisions * (batch + 1) // BATCHES - decisions * batch // BATCHES)
        bought = generator.random(len(made)) < [rates.get(d.arm, 0.035) for d in made]
        delays = generator.lognormal(np.log(2 * 3_600), 1.1, len(made))
        orders += [(now[0] + delays[i], made[i].id) for i in bought.nonzero()[0]]
        now[0] += DAYS * DAY / BATCHES
        due = [order for order in orders if order[0] <= now[0]]
        orders = [order for order in orders if order[0] > now[0]]
        shop.record_many([1] * len(due), decisions=[id for _, id in due], at=[t for t, _ in due])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--decisions", type=int, default=1_000_000)
    parser.add_argument("--arms", type=int, default=4)
    parser.add_argument("--keep", type=Path, help="a folder for the database and the page")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.keep or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        db, page = folder / "liveband.db", folder / "report.html"
        if not db.exists():
            serve(db, options.decisions, options.arms)
        command = [sys.executable, "-m", "liveband", "report", "checkout", "--db", db, "-o", page]
        started = time.perf_counter()
        _, status, usage = os.wait4(subprocess.Popen(command).pid, 0)
        elapsed = time.perf_counter() - started
        assert status == 0
        stats = Experiment("checkout", db=db).stats()
        print(f"{sum(arm.decisions for arm in stats):,} decisions, {len(stats)} arms")
        cpu = usage.ru_utime + usage.ru_stime
        print(f"time    {elapsed:.1f} s, {cpu:.1f} s of CPU (target: a few seconds a million)")
        print(f"size    {page.stat().st_size / 1e6:.2f} MB (target: under 2 MB)")
        print(f"memory  {usage.ru_maxrss / 1e3:.0f} MB")


if __name__ == "__main__":
    main()
