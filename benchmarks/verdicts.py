"""Error rates, power and speed of verdicts: python benchmarks/verdicts.py [PART ...]

The parts are errors, gaps, coverage, visitors, change, ratio and speed.
`ratio` needs the Upworthy counts.
"""

import argparse
import csv
import itertools
import sys
import tempfile
import time
import tracemalloc
from pathlib import Path

import numpy as np

from liveband import Experiment, policies
from liveband.estimators.base import moments
from liveband.evidence.arrays import Evidence
from liveband.experiment import ledger_of
from liveband.files import import_history
from liveband.inference.sequential.cap import Bounds
from liveband.inference.sequential.pairs import Pairs
from liveband.inference.sequential.ratio import ratio_test
from liveband.inference.sequential.tracker import Tracker
from liveband.policies import allocation
from liveband.sim import World, simulate
from liveband.store import schema, writer

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
from support import take_in

POLICIES = ("balanced", "thompson", "top-two", "epsilon-greedy:epsilon=0.1", "fixed")
STEADY_LOW = [0.04, 0.05, 0.045, 0.03]


def rising(low, high, horizon):
    return World(np.linspace([low] * 2, [high] * 2, horizon))


def errors(options):
    week = {"amplitude": 0.4, "period": 50_000}
    slow = {"horizon": "21d", "arrivals": "10/h", "delay": ["6h", "12h"], "reports": "conversions"}
    worlds = {
        "flat 5%": World([0.05] * 2, 200_000),
        "all rise from 3% to 9%": rising(0.03, 0.09, 200_000),
        "three arms, weekly cycle": World([0.05] * 3, 200_000, trend=week),
        "flat 0.5%": World([0.005] * 2, 1_000_000),
        "all rise from .2 to .5": rising(0.2, 0.5, 2_000),
        "skewed revenue": World([4.0] * 2, 50_000, order=80, tail=1.5),
        "equal, but one is slower": World([0.3] * 2, **slow),
    }
    print(f"False winners in {options.runs:,} runs, with constant peeking (target: at most 5%)")
    print(f"{'':26}" + "".join(f"{policy.split(':')[0]:>16}" for policy in POLICIES))
    for seed, (name, world) in enumerate(worlds.items()):
        shared = {"runs": options.runs, "seed": seed, "stop": "verdict", "min_duration": 0}
        found = [simulate(world, policy=policy, workers=1, **shared).winner for policy in POLICIES]
        print(f"{name:26}" + "".join(f"{(w >= 0).mean():16.1%}" for w in found), flush=True)


def names_a_winner(seed, rates, lost, settings):
    """Serve two equal arms, whose rate moves between `rates`. Lose a share of each's reports."""
    rng, now = np.random.default_rng(seed), [0.0]
    with Experiment(
        "gaps", [0, 1], db=":memory:", seed=seed, clock=lambda: now[0], **settings
    ) as experiment:
        for rate in np.linspace(*rates, 15):
            made = experiment.choose_many(200)
            told = [d.id for d in made if rng.random() >= lost[d.arm]]
            experiment.record_many((rng.random(len(told)) < rate) * 1, decisions=told)
            now[0] += 600
            if experiment.verdict().status == "winner":
                return True
    return False


def gaps(options):
    closed, runs = {"window": 60}, options.runs // 10
    dropped = closed | {"default_reward": None}
    cases = {
        "rising, one loses 50%, left out": ((0.2, 0.8), (0, 0.5), dropped),
        "rising, both lose 50%, left out": ((0.2, 0.8), (0.5, 0.5), dropped),
        "50%, one loses 50%": ((0.5, 0.5), (0, 0.5), closed),
        "85%, one loses 50%": ((0.85, 0.85), (0, 0.5), closed),
        "85%, they lose 5% and 20%": ((0.85, 0.85), (0.05, 0.2), closed),
        "rising, one loses 3%, windows open": ((0.2, 0.8), (0, 0.03), {}),
    }
    print(f"False winners in {runs:,} live runs that lose reports (target: at most 5%)")
    print(f"{'':36}{'balanced':>10}{'fixed':>10}")
    for name, (rates, lost, settings) in cases.items():
        found = [
            [names_a_winner(seed, rates, lost, settings | {"policy": p}) for seed in range(runs)]
            for p in ("balanced", "fixed")
        ]
        print(f"{name:36}" + "".join(f"{np.mean(named):10.1%}" for named in found), flush=True)


def ever_missed(policy, rates, lift, order, runs, horizon=50_000):
    """The share of runs in which any interval missed at any look. `lift` moves all arms."""
    rng, arms, policy = np.random.default_rng(1), len(rates), policies.parse(policy)
    # A paying customer spends `order` one time in ten, and otherwise a twentieth of it.
    large, small = (order, order / 20) if order else (1.0, 1.0)
    truth = (np.array(rates) - rates[0]) * (0.1 * large + 0.9 * small)
    tracker, seen = (
        Tracker(runs, Pairs(arms), bounds=Bounds(0, large, 0)),
        np.zeros((3, runs, arms)),
    )
    missed, step = np.zeros(runs, dtype=bool), 0
    while step < horizon:
        mean, variance = moments(*seen)
        situation = allocation.situation(
            Evidence(mean, seen[0], variance, seen[0].sum(axis=1)),
            decisions=seen[0],
            waiting=0 * seen[0],
            arms=tuple(range(arms)),
            offered=np.arange(arms),
            binary=not order,
            goal="max",
        )
        chances = allocation.allocate(policy, situation, floor=policy.default_floor, warmup=0)
        size = max(step // 50, 8)
        counts = rng.multinomial(size, chances / chances.sum(axis=1, keepdims=True))
        paid = rng.binomial(counts, np.array(rates) + lift * step / horizon)
        big = rng.binomial(paid, 0.1)
        sums = [counts, *(big * large**k + (paid - big) * small**k for k in (1, 2))]
        take_in(tracker, chances, counts, sums[1] / large, sums[2] / large**2)
        seen, step = seen + sums, step + size
        found = tracker.against(np.zeros(runs, int))
        missed |= (np.abs(found.difference - truth) > found.radius)[:, 1:].any(axis=1)
    return missed.mean()


def coverage(options):
    worlds = {
        "5% and 6%": ([0.05, 0.06], 0, None),
        "steady-low, all rising": (STEADY_LOW, 0.06, None),
        "medicines": ([0.25, 0.75, 0.5], 0, None),
        "0.5% and 0.7%": ([0.005, 0.007], 0, None),
        "skewed revenue": ([0.05, 0.06], 0, 500.0),
    }
    print("Runs in which every interval covered the truth at every look (target: at least 95%)")
    for name, world in worlds.items():
        covered = [1 - ever_missed(policy, *world, options.runs) for policy in POLICIES]
        print(f"{name:26}" + "".join(f"{share:16.1%}" for share in covered), flush=True)


def visitors(options):
    print("Until a verdict, as a share of an equal split's (target for balanced: 2x the visitors)")
    shared = {"runs": options.runs, "seed": 1, "workers": 1, "stop": "verdict"}
    for rates in ([0.05, 0.06], [0.25, 0.35], STEADY_LOW, [0.1, 0.1, 0.1, 0.12]):
        world = World(rates, 2_000_000)
        equal = simulate(world, policy="fixed", **shared)
        print(f"  {rates}: a median of {np.median(equal.stopped_at):,.0f} visitors")
        for policy in ("balanced", "top-two"):
            ours = simulate(world, policy=policy, **shared)
            print(
                f"    {policy}: {np.median(ours.stopped_at) / np.median(equal.stopped_at):.2f} of "
                f"the visitors, {ours.regret.mean() / equal.regret.mean():.2f} of the regret, "
                f"right in {ours.right.mean():.1%}",
                flush=True,
            )


def serve(experiment, rates, count, rng):
    made = experiment.choose_many(count)
    rewards = rng.random(count) < np.array(rates)[[decision.arm for decision in made]]
    experiment.record_many(rewards.astype(int).tolist(), decisions=[d.id for d in made])


def change(options):
    print("Decisions after two arms swap until the former winner is dropped, and the new one named")
    cases = [([0.7, 0.3], 5_000, 25), ([0.05, 0.03], 50_000, 500)]
    for (rates, before, step), policy in itertools.product(cases, ("fixed", "balanced")):
        dropped, named = [], []
        for seed in range(10):
            rng = np.random.default_rng(seed)
            experiment = Experiment("swap", [0, 1], policy=policy, db=":memory:", seed=seed)
            for _ in range(20):
                serve(experiment, rates, before // 20, rng)
            winners = [experiment.verdict().winner]
            while winners[-1] != 1:
                serve(experiment, rates[::-1], step, rng)
                winners.append(experiment.verdict().winner)
            dropped.append(step * max(i + 1 for i, arm in enumerate(winners) if arm == 0))
            named.append(step * (len(winners) - 1))
        print(
            f"  {rates} for {before:,}, {policy}: dropped after a median of "
            f"{np.median(dropped):,.0f} (at most {max(dropped):,}), "
            f"named after {np.median(named):,.0f}",
            flush=True,
        )


def ratio(options):
    with options.upworthy.open() as stream:
        tests = [
            list(rows)
            for _, rows in itertools.groupby(csv.DictReader(stream), key=lambda row: row["test"])
        ]
    faulty = np.array(["2013-06-25" <= rows[0]["created"] <= "2014-01-10" for rows in tests])
    flagged = np.zeros(len(tests), dtype=bool)
    for index, rows in enumerate(tests):
        counts = np.array([[float(row["impressions"]) for row in rows]])
        flagged[index] = ratio_test(counts, np.full(counts.shape, counts.mean())).suspect
    print(
        f"Upworthy: flagged {flagged[faulty].sum()} of {faulty.sum()} tests from the faulty period "
        f"(target: most) and {flagged[~faulty].sum()} of {(~faulty).sum():,} others (target: few)"
    )
    agreed, sample = 0, range(0, len(tests), 50)
    with tempfile.TemporaryDirectory() as folder:
        for index in sample:
            path, db = Path(folder, "counts.csv"), Path(folder, f"{index}.db")
            lines = [f"{row['arm']},{row['impressions']},{row['clicks']}" for row in tests[index]]
            path.write_text("\n".join(["arm,impressions,clicks", *lines]))
            import_history("test", path, split="equal", db=db)
            kinds = [problem.kind for problem in Experiment("test", db=db).check()]
            agreed += kinds == ["ratio"] * int(flagged[index])
    print(f"  import and check() give just that result for {agreed} of {len(sample)} sampled tests")


def fill(experiment, count, each, reports, rng):
    """Write a ledger directly, with a new allocation after `each` decisions."""
    service, batch = ledger_of(experiment), 50_000
    for first in range(0, count, batch):
        chances = rng.dirichlet([20] * 3, batch // each)
        arms = allocation.draw(chances.repeat(each, axis=0), rng.random(batch))
        rewards = 1.0 * (rng.random(batch) < 0.05 + 0.005 * arms)
        if not experiment.settings.binary:
            rewards = rng.normal(10 + 0.1 * arms)
        told = np.flatnonzero(rewards if reports == "conversions" else rng.random(batch) < reports)
        times = time.time() - 7 * 86_400 + (first + np.arange(batch)) / 1000
        with service.database.write() as session:

            def write(table, shared, **columns):
                lists = {
                    name: np.asarray(values, dtype=object).tolist()
                    for name, values in columns.items()
                }
                return np.array(writer.many(session, table, service.id, shared, lists))

            made = write(schema.allocations, {}, chances=[row.tobytes() for row in chances])
            ids = write(
                schema.decisions,
                {"token": 2**60},
                time=times,
                arm=arms,
                allocation=made.repeat(each),
            )
            write(
                schema.rewards,
                {"revision": 0},
                decision=ids[told],
                value=rewards[told],
                at=times[told],
            )
    service.summarise()


def speed(options):
    print(f"verdict() on {options.decisions:,} decisions (target: about a second for a million)")
    cases = {
        "only conversions reported": ("binary", 1000, "conversions"),
        "every outcome reported": ("binary", 1000, 1.0),
        "all but one in a thousand": ("binary", 1000, 0.999),
        "and an allocation for each decision": ("binary", 1, 1.0),
        "a different number for each decision": ("number", 1000, 1.0),
    }
    for name, (kind, each, reports) in cases.items():
        with tempfile.TemporaryDirectory() as folder:
            experiment = Experiment("big", [0, 1, 2], rewards=kind, db=Path(folder, "big.db"))
            fill(experiment, options.decisions, each, reports, np.random.default_rng(1))
            start = time.process_time()
            result = experiment.verdict()
            middle = time.process_time()
            experiment.verdict()
            end = time.process_time()
            tracemalloc.start()
            experiment.configure(default_reward=None)  # which needs new sums
            experiment.verdict()
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
            experiment.dispose()
        print(
            f"  {name}: {middle - start:.2f} s of CPU, {peak / 1e6:.0f} MB, {result.status} on "
            f"{result.decisions:,}; again {(end - middle) * 1000:.0f} ms",
            flush=True,
        )


if __name__ == "__main__":
    parts = {f.__name__: f for f in (errors, gaps, coverage, visitors, change, ratio, speed)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART")
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--decisions", type=int, default=1_000_000)
    data = Path(__file__).parents[2] / "shared" / "data"
    parser.add_argument("--upworthy", type=Path, default=data / "upworthy.csv")
    options = parser.parse_args()
    for part in options.parts or parts:
        parts[part](options)
