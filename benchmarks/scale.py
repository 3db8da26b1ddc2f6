"""What a repeated read costs as the ledger grows, and a verdict among very many arms.

python benchmarks/scale.py [ledger] [arms] [--decisions 10000000] [--keep FOLDER]
"""

import argparse
import resource
import tempfile
import time
from pathlib import Path

import numpy as np

from liveband import Experiment

DAY, START = 86_400, 1.8e9
DAYS, BATCHES = 120, 480


def filled(db, decisions, window):
    """Steady traffic for 120 days. 5% and 6% convert, after about an hour."""
    rng, now = np.random.default_rng(1), [START]
    existed = Path(db).exists()
    shop = Experiment("shop", ["a", "b"], db=db, window=window, clock=lambda: now[0], seed=1)
    for batch in range(0 if existed else BATCHES):
        now[0] = START + batch * DAYS * DAY / BATCHES
        made = shop.choose_many(decisions // BATCHES)
        rates = np.array([0.05 + 0.01 * (each.arm == "b") for each in made])
        buyers = [made[index] for index in np.flatnonzero(rng.random(len(made)) < rates)]
        at = now[0] + np.minimum(rng.exponential(3600, len(buyers)), 6 * 3600 - 1)
        now[0] += 6 * 3600 - 1
        shop.record_many([1] * len(buyers), decisions=buyers, at=at)
    now[0] = START + DAYS * DAY
    return shop, now


def ledger(given):
    for window in ("1d", "90d"):
        costs = {}
        for size in (20_000, given.decisions):
            shop, now = filled(f"{given.keep}/{size}-{window}.db", size, window)
            for name in ("verdict", "check", "stats"):
                call, times = getattr(shop, name), []
                for _ in range(12):
                    now[0] += 1
                    shop.choose()
                    started = time.process_time()
                    call()
                    times.append(time.process_time() - started)
                costs.setdefault(name, []).append(1000 * np.median(times))
        for name, (small, large) in costs.items():
            print(
                f"window {window}, {name}: {small:.1f} ms, then {large:.1f} ({large / small:.1f}x)"
            )


def arms(given):
    rng, db = np.random.default_rng(1), Path(tempfile.mkdtemp(dir=given.keep)) / "arms.db"
    rates, started = rng.beta(2, 30, 2000), time.process_time()
    shop = Experiment("shop", range(2000), db=db, seed=1)
    for _ in range(10_000):
        decision = shop.choose()
        decision.record(int(rng.random() < rates[decision.arm]))
    served = time.process_time()
    shop.verdict()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(
        f"2,000 arms: served in {served - started:.1f} s, {db.stat().st_size / 1e6:.0f} MB stored"
    )
    print(f"its verdict: {time.process_time() - served:.1f} s, at a peak of {peak:.0f} MB")


if __name__ == "__main__":
    parts = {each.__name__: each for each in (arms, ledger)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--decisions", type=int, default=10_000_000)
    parser.add_argument("--keep", help="A folder whose ledgers are used again.")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        given.keep = given.keep or folder
        for part in given.parts:
            parts[part](given)
