"""The simulator's speed on one core beside loops over river's policies, and its memory.

python benchmarks/simulation.py            about two minutes
python benchmarks/simulation.py --memory   also 10,000 runs of a million steps

River has no counterpart of Auto, so those rows stand beside its plain sample averages.
"""

import os

os.environ["OPENBLAS_NUM_THREADS"] = "1"

import random
import resource
import sys
import time

from river import bandit, proba, stats

from liveband.sim import World, named_world, simulate

REPEATS = 3
PLAIN = {"estimator": "sample-average"}


def best_rate(work):
    """Steps a second of processor time; `work` returns its number of steps."""
    rates = []
    for _ in range(REPEATS):
        start = time.process_time()
        steps = work()
        rates.append(steps / (time.process_time() - start))
    return max(rates)


def river_on_testbed(make_policy, runs=30):
    rng, arms = random.Random(1), list(range(10))
    for _ in range(runs):
        means, policy = [rng.gauss(0, 1) for _ in arms], make_policy()
        for _ in range(1000):
            arm = policy.pull(arms)
            policy.update(arm, rng.gauss(means[arm], 1))
    return runs * 1000


def normal_thompson():
    return bandit.ThompsonSampling(reward_obj=proba.Gaussian(), burn_in=2)


def river_thompson(world):
    rng, arms = random.Random(1), list(range(world.arms))
    policy = bandit.ThompsonSampling(reward_obj=proba.Beta(), seed=1)
    rows = world.means[0].tolist()
    for means in rows * (world.horizon // len(rows)):
        arm = policy.pull(arms)
        policy.update(arm, rng.random() < means[arm])
    return world.horizon


def compare(label, theirs, target, world, runs, **design):
    def work():
        return simulate(world, runs=runs, seed=1, workers=1, **design).pulls.sum()

    ours = best_rate(work)
    ratio = ours / theirs
    mark = "" if ratio >= target else "  BELOW TARGET"
    print(f"{label:44}{ours:>13,.0f}{theirs:>10,.0f}{ratio:>8.0f}x{target:>7}x{mark}", flush=True)


def speed():
    print(f"{'steps a second':44}{'liveband':>13}{'river':>10}{'ratio':>9}{'target':>8}")
    testbed = named_world("testbed")
    for label, make_policy, design in (
        ("ε=0.1", lambda: bandit.EpsilonGreedy(0.1), {"policy": "epsilon-greedy", **PLAIN}),
        ("ε=0.1, Auto", lambda: bandit.EpsilonGreedy(0.1), {"policy": "epsilon-greedy"}),
        (
            "ε=0.1, α=0.1",
            lambda: bandit.EpsilonGreedy(0.1, reward_obj=stats.EWMean(0.1)),
            {"policy": "epsilon-greedy", "estimator": "constant-alpha"},
        ),
        ("UCB", lambda: bandit.UCB(delta=2**0.5), {"policy": "ucb:c=2", **PLAIN}),
        ("Thompson", normal_thompson, PLAIN),
        ("Thompson, Auto (the default)", normal_thompson, {}),
    ):
        theirs = best_rate(lambda make_policy=make_policy: river_on_testbed(make_policy))
        compare(f"testbed, {label}", theirs, 20, testbed, 2000, **design)
    for name in ("steady-low", "tide", "fatigue"):
        world = named_world(name)
        theirs = best_rate(lambda world=world: river_thompson(world))
        compare(f"{name}, Thompson, sample average", theirs, 100, world, 500, **PLAIN)
        compare(f"{name}, Thompson, Auto (the default)", theirs, 100, world, 500)


def memory():
    start = time.process_time()
    world = World([0.04, 0.05, 0.045, 0.03], horizon=1_000_000)
    result = simulate(world, runs=10_000, seed=1, workers=1)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(
        f"{result.pulls.sum():,} steps with the defaults: {time.process_time() - start:.0f} s, "
        f"peak memory {peak:.0f} MB (target: under 1,024)"
    )


if __name__ == "__main__":
    if "--memory" in sys.argv:
        memory()
    speed()
