"""Segments, and what context saves a verdict: python benchmarks/segments.py [PART ...]

The parts are errors, served, coverage, visitors, speed and mail.
`mail` needs Hillstrom's e-mail test.
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from liveband import Experiment
from liveband.files import import_history

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
import watched


def errors(options):
    print(f"Runs of {options.runs:,} in which any of 20 equal segments ever has a winner")
    for seed, (name, rates) in enumerate(
        {"2% to 6%": (0.02, 0.06), "20% to 50%": (0.2, 0.5)}.items()
    ):
        share = watched.false_segments(options.runs, 100_000, rates, seed)
        print(f"all rise from {name:12}{share:8.1%}", flush=True)


def names_a_segment(seed):
    """Serve equal arms under the default policy, while the rates of 20 segments rise."""
    rng, now = np.random.default_rng(seed), [0.0]
    with Experiment("equal", [0, 1], db=":memory:", seed=seed, clock=lambda: now[0]) as shop:
        for rate in np.linspace(0.2, 0.5, 10):
            places = rng.integers(20, size=600)
            made = shop.choose_many(contexts=[{"place": place} for place in places.tolist()])
            shop.record_many((rng.random(600) < rate * (0.5 + places / 20)) * 1, decisions=made)
            now[0] += 600
            if any(own.status == "winner" for own in shop.verdict(by="place").values()):
                return True
    return False


def served(options):
    runs = options.runs // 20
    print(f"Served runs in which any of 20 equal segments ever has a winner, of {runs:,}")
    print(sum(map(names_a_segment, range(runs))))


def coverage(options):
    runs = options.runs // 4
    print(f"Runs of {runs:,} in which an interval held at every look (target: at least 95%)")
    print(f"{'':44}{'difference':>12}{'lift':>8}")
    for name, world in watched.WORLDS.items():
        held = np.mean([watched.covered(world, 6_000, seed) for seed in range(runs)], axis=0)
        print(f"{name:44}{held[0]:12.1%}{held[1]:8.1%}", flush=True)


def visitors(options):
    runs = options.runs // 4
    print(f"Mean visitors to a verdict over {runs:,} runs, without the context and with it")
    cases = [
        *(("number", effect) for effect in (0.05, 0.1, 0.2)),
        *(("skewed", 0.1), ("binary", 0.05), ("binary", 0.1)),
        *(("useless number", 0.1), ("useless binary", 0.1)),
    ]
    for kind, effect in cases:
        plain, helped = np.mean([watched.needed(kind, effect, seed) for seed in range(runs)], 0)
        name = f"{kind}, {effect} deviations apart"
        print(f"{name:40}{plain:9,.0f}{helped:9,.0f}{helped / plain:7.2f}", flush=True)


def seconds(call):
    start = time.process_time()
    call()
    return time.process_time() - start


def five_features(rng, count):
    ages, spends = (
        rng.integers(18, 80, count).tolist(),
        rng.lognormal(3, 1, count).round(2).tolist(),
    )
    countries = rng.choice(["DE", "FR", "US", "JP", "BR", "IN"], count).tolist()
    return [
        {"age": age, "spend": spend, "country": country, "phone": age % 2 == 0, "id": f"{spend}{i}"}
        for i, (age, spend, country) in enumerate(zip(ages, spends, countries, strict=True))
    ]


def speed(options):
    rng, now = np.random.default_rng(0), [time.time()]

    def serve(shop, count):
        known = five_features(rng, count)
        made = shop.choose_many(contexts=known)
        rates = [c["age"] / 200 + 0.05 * d.arm for c, d in zip(known, made, strict=True)]
        shop.record_many((rng.random(count) < rates) * 1, decisions=made)
        now[0] += 60

    with tempfile.TemporaryDirectory() as folder:
        shop = Experiment("big", [0, 1], db=f"{folder}/a.db", policy="fixed", clock=lambda: now[0])
        calls = {
            "verdict()": shop.verdict,
            "verdict(by=)": lambda: shop.verdict(by="country"),
            "stats(by=)": lambda: shop.stats(by="country"),
            "context_keys()": shop.context_keys,
        }
        print("Five features. The first call in s, and in ms a call after 100 more decisions")
        for size in (10_000, options.decisions - 10_000):
            for _ in range(size // 10_000):
                serve(shop, 10_000)
            for name, call in calls.items():
                first = seconds(call)
                again = np.median([serve(shop, 100) or seconds(call) for _ in range(5)])
                count = sum(arm.decisions for arm in shop.stats())
                print(f"{count:12,} {name:16}{first:8.2f}{1000 * again:8.1f}", flush=True)

        shops = [Experiment(name, [0, 1], db=f"{folder}/{name}.db") for name in ("bare", "known")]
        spent = np.zeros(2)
        for _ in range(30):
            known = five_features(rng, 1_000)
            for side, shop in enumerate(shops):
                start = time.process_time()
                made = [shop.choose(context=each if side else None) for each in known]
                spent[side] += time.process_time() - start
                won = rng.random(1_000) < [each["age"] / 200 for each in known]
                shop.record_many(won * 1, decisions=made)
        print(f"With five features, choose keeps {spent[0] / spent[1]:.0%} of its speed")


def mail(options):
    with tempfile.TemporaryDirectory() as folder:
        db = f"{folder}/mail.db"
        import_history(
            "mail",
            options.hillstrom,
            db=db,
            arm_column="segment",
            control="No E-Mail",
            split="equal",
            reward_column="visit",
            context="recency,history,mens,womens,zip_code,newbie,channel",
        )
        for bought, verdict in Experiment("mail", db=db).verdict(by="womens").items():
            for row in verdict.differences:
                print(f"womens = {bought}:", *row.cells(100))


PARTS = {part.__name__: part for part in (errors, served, coverage, visitors, speed, mail)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=", ".join(PARTS))
    parser.add_argument("--runs", type=int, default=1_000)
    parser.add_argument("--decisions", type=int, default=1_000_000)
    parser.add_argument("--hillstrom", help="the path of hillstrom.csv")
    options = parser.parse_args()
    for name in options.parts or [name for name in PARTS if name != "mail" or options.hillstrom]:
        PARTS[name](options)
        print()
