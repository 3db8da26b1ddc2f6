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
from shop import SHOPS, Shop, Trade, random_shop

MIXTURES = "random mixtures"


def run(name, seed, days, policy):
    shop = random_shop(seed) if name == MIXTURES else SHOPS[name]
    trade = Trade(shop, seed)
    if policy:
        trade.experiment.configure(policy=policy)
    day, verdict = trade.until_shipped(days)
    ending = verdict.action if day is None else "right" if shop.is_best(verdict.winner) else "wrong"
    return ending, day, covers(shop, verdict)


def covers(shop, verdict):
    """Whether the last intervals hold the true differences, where those stay the same."""
    if shop.common is not Shop.common or shop.extra is not Shop.extra:
        return None
    truth = (shop.worth[1:] - shop.worth[0]) * (shop.order or 1)
    intervals = [row.interval or (-np.inf, np.inf) for row in verdict.differences]
    return all(low <= true <= high for true, (low, high) in zip(truth, intervals, strict=True))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help="words from the names of the shops to run")
    parser.add_argument("--runs", type=int, default=100)
    parser.add_argument("--days", type=int, default=21)
    parser.add_argument("--policy", help="instead of the default")
    parser.add_argument("--workers", type=int)
    options = parser.parse_args()
    print("| shop | wrong arm ships | best ships | by day 14 | first, median day | covers | else |")
    with ProcessPoolExecutor(options.workers) as pool:
        for name in [*SHOPS, MIXTURES]:
            if options.only and not any(word in name for word in options.only):
                continue
            runs = options.runs * (4 if name == MIXTURES else 1)
            jobs = [pool.submit(run, name, s, options.days, options.policy) for s in range(runs)]
            ends = [job.result() for job in jobs]
            counts = Counter(ending for ending, _, _ in ends)
            days = [day for ending, day, _ in ends if ending == "right"]
            wrong, right = (counts.pop(ending, 0) / runs for ending in ("wrong", "right"))
            timing = f"{min(days)}, {np.median(days):g}" if days else ""
            others = ", ".join(f"{action} {count / runs:.0%}" for action, count in counts.items())
            soon = sum(day <= 14 for day in days) / runs
            known = [covered for _, _, covered in ends if covered is not None]
            covered = f"{np.mean(known):.0%}" if known else ""
            cells = [name, f"{wrong:.1%}", f"{right:.0%}", f"{soon:.0%}", timing, covered, others]
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
