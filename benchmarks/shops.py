"""Whole shops with a known truth, each served through a real Experiment with default settings.

It counts how often an arm ships that is not the best, with a verdict asked for every day.
"""

import argparse
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
from shop import SHOPS, Trade, random_shop

MIXTURES = "random mixtures"


def run(name, seed, days, policy):
    shop = random_shop(seed) if name == MIXTURES else SHOPS[name]
    trade = Trade(shop, seed)
    if policy:
        trade.experiment.configure(policy=policy)
    day, verdict = trade.until_shipped(days)
    ending = verdict.action if day is None else "right" if shop.is_best(verdict.winner) else "wrong"
    return ending, day


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help="words from the names of the shops to run")
    parser.add_argument("--runs", type=int, default=100)
    parser.add_argument("--days", type=int, default=21)
    parser.add_argument("--policy", help="instead of the default")
    parser.add_argument("--workers", type=int)
    options = parser.parse_args()
    print("| shop | wrong arm ships | best ships | by day 14 | first, median day | else |")
    with ProcessPoolExecutor(options.workers) as pool:
        for name in [*SHOPS, MIXTURES]:
            if options.only and not any(word in name for word in options.only):
                continue
            runs = options.runs * (4 if name == MIXTURES else 1)
            jobs = [pool.submit(run, name, s, options.days, options.policy) for s in range(runs)]
            ends = [job.result() for job in jobs]
            counts = Counter(ending for ending, _ in ends)
            days = [day for ending, day in ends if ending == "right"]
            wrong, right = (counts.pop(ending, 0) / runs for ending in ("wrong", "right"))
            timing = f"{min(days)}, {np.median(days):g}" if days else ""
            others = ", ".join(f"{action} {count / runs:.0%}" for action, count in counts.items())
            soon = sum(day <= 14 for day in days) / runs
            print(
                f"| {name} | {wrong:.1%} | {right:.0%} | {soon:.0%} | {timing} | {others} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
