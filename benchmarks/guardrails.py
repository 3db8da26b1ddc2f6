"""Error rates of guardrails and ratios, under constant peeking and drift.

python benchmarks/guardrails.py [simulated] [ratios] [live] [--runs 1000]
"""

import argparse

import numpy as np

from liveband import Experiment, Metric
from liveband.inference.sequential import quotients
from liveband.inference.sequential.blocks import Blocks
from liveband.inference.sequential.pairs import Pairs, weigh
from liveband.inference.sequential.tracker import Tracker
from liveband.sim import World, simulate

DRIFT = {"trend": {"amplitude": 0.3, "period": 9_000}}
GUARDS = {
    "latency": Metric("mean", goal="min", guardrail=0.05),
    "refunded": Metric("binary", goal="min", guardrail=0.2),
    "revenue": Metric("number", guardrail=0.1),
}


def guarded(runs, slower=0.0, refunds=0.0, poorer=0.0, policy="balanced", stop="verdict"):
    """Two rivals convert better than the control, and both are worse by these shares."""
    metrics = {
        "latency": {"means": 200 * np.array([1, 1 + slower, 1 + slower]), "noise": 80} | DRIFT,
        "refunded": {"means": 0.1 * np.array([1, 1 + refunds, 1 + refunds])} | DRIFT,
        "revenue": {"means": 10 * np.array([1, 1 - poorer, 1 - poorer]), "order": 40} | DRIFT,
    }
    world = World([0.10, 0.15, 0.12], horizon=200_000, metrics=metrics, **DRIFT)
    return simulate(world, policy=policy, metrics=GUARDS, stop=stop, runs=runs, seed=1, workers=1)


def simulated(runs):
    for policy in ("balanced", "fixed"):
        for beyond in ({"slower": 0.0501}, {"refunds": 0.201}, {"poorer": 0.101}):
            shipped = guarded(runs, policy=policy, **beyond).summary()["harmful_winner"]
            print(f"{policy}, just beyond {beyond}: ships in {shipped.value:.1%}")
        limits = {"slower": 0.0499, "refunds": 0.199, "poorer": 0.099}
        paused = guarded(runs, policy=policy, stop=None, **limits).summary()["harmless_paused"]
        print(f"{policy}, just within all three: paused in {paused.value:.1%}")
        equal = guarded(runs, policy=policy)
        print(
            f"{policy}, no harm: ships in {equal.right.mean():.1%} after a median of "
            f"{np.median(equal.stopped_at):,.0f}; paused in {equal.paused.any(axis=1).mean():.1%}"
        )


def ratio_is_ever_missed(rng, looks=40, size=300):
    """Revenue for each order, while orders and the split drift. Whether an interval ever misses.

    It gives that for the difference and for the lift, whose truths are 5 and a tenth.
    """
    pairs, missed = Pairs(2), np.zeros(2, dtype=bool)
    blocks = Blocks(pairs, 1)
    for look in range(looks):
        share = 0.5 + 0.4 * np.sin(look / 5)
        arm = (rng.random(size) < share) * 1
        orders = rng.poisson(np.take([0.1, 0.2], arm) * (1 + 0.5 * np.sin(look / 5)))
        revenue = orders * np.take([50, 55], arm) * rng.lognormal(-0.32, 0.8, size)
        values = quotients.columns_of(revenue, orders * 1.0, (400.0, 3.0))
        table = np.array([np.bincount(arm, column, 2) for column in values])[:, None, :, None]
        blocks.grow(look + 1)
        chances = np.array([[[1 - share], [share]]])
        blocks.add(look, weigh(pairs, chances, np.array([[size]]), table))
        sums, bounds = quotients.linearised(blocks.sums, pairs, (400.0, 3.0))
        tracker = Tracker(1, pairs, bounds=bounds)
        tracker.add(sums)
        found, (_, low, high) = tracker.against(np.zeros(1, int)), tracker.lifts()
        missed[0] |= abs(found.difference[0, 1] - 5) > found.radius[0, 1]
        missed[1] |= low[0, 1] > 0.1 or high[0, 1] < 0.1
    return missed


def ratios(runs):
    rng = np.random.default_rng(1)
    covered = 1 - np.mean([ratio_is_ever_missed(rng) for _ in range(runs)], axis=0)
    print("A ratio's intervals always cover: difference {:.1%}, lift {:.1%}".format(*covered))


def visitors_until_paused(seed):
    """Of an arm that is 30% slower, through a real experiment with the default settings."""
    rng, now, seen = np.random.default_rng(seed), [1.8e9], 0
    options = {"db": ":memory:", "clock": lambda: now[0], "seed": seed}
    metrics = {"latency": GUARDS["latency"]}
    shop = Experiment(f"shop{seed}", ["old", "new"], metrics=metrics, **options)
    while shop.arm_statuses["new"] == "active" and seen < 20_000:
        made = shop.choose_many(50)
        slow = np.array([each.arm == "new" for each in made])
        shop.record_many((rng.random(50) < 0.1 + 0.02 * slow) * 1, decisions=made)
        latency = rng.lognormal(5, 0.6, 50) * (1 + 0.3 * slow)
        shop.record_many(latency, decisions=made, metric="latency")
        now[0], seen = now[0] + 60, seen + slow.sum()
    return seen


def live(runs):
    seen = [visitors_until_paused(seed) for seed in range(runs // 20)]
    print(
        f"30% slower: paused after a median of {np.median(seen):.0f} visitors, at most {max(seen)}"
    )


if __name__ == "__main__":
    parts = {each.__name__: each for each in (simulated, ratios, live)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--runs", type=int, default=1000)
    given = parser.parse_args()
    for part in given.parts:
        parts[part](given.runs)
