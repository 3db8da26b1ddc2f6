"""Whole shops with a known truth, each served through a real Experiment with default settings.

It counts how often an arm ships that is not the best, with a verdict asked for every day.
With --holds, it goes on after an arm ships, and counts how often a winner is held back as fading or
as worse at some times.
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


def holds(name, seed, days):
    """For each day: 1 if the winner is held back, 0 if it ships, and else NaN."""
    return [
        1
        if "seems" in each.reason and each.winner is not None
        else 0
        if each.action == "ship"
        else np.nan
        for each in Trade(SHOPS[name], seed).days(days)
    ]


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
    parser.add_argument("--holds", action="store_true", help="only whole names will do")
    options = parser.parse_args()
    if options.holds:
        for name in options.only:
            found = np.array([holds(name, seed, options.days) for seed in range(options.runs)])
            counts = np.nansum(found, axis=0), (~np.isnan(found)).sum(axis=0)
            print(
                name,
                *(
                    f"day {day}: {held:.0f} of {all}"
                    for day, (held, all) in enumerate(zip(*counts, strict=True), 1)
                    if all
                ),
                sep="\n",
            )
        return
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
