"""The simulator's speed on one core beside loops over river's policies, and its memory.

python benchmarks/simulation.py            about three minutes; --rounds 1 takes one
python benchmarks/simulation.py --memory   instead, 10,000 runs of a million steps

River has no counterpart of Auto or `balanced`, so the defaults stand beside its plain Thompson
sampling.
"""

import os

os.environ["OPENBLAS_NUM_THREADS"] = "1"

import argparse
import functools
import random
import resource
import time

import numpy as np
from river import bandit, proba, stats

from liveband.sim import World, named_world, simulate

PLAIN = {"estimator": "sample-average"}
PLAIN_THOMPSON = {"policy": "thompson", **PLAIN}
# River takes as long for every step, so a part of a long run shows its speed.
RIVER_STEPS = 30_000


def rate(work):
    """Steps a second of processor time; `work` returns its number of steps."""
    start = time.process_time()
    steps = work()
    return steps / (time.process_time() - start)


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
    for means in np.resize(world.means[0], (RIVER_STEPS, world.arms)).tolist():
        arm = policy.pull(arms)
        policy.update(arm, rng.random() < means[arm])
    return RIVER_STEPS


def compare(label, river, target, world, runs, design, rounds):
    """The two take turns, so that both meet the same load on the machine."""

    def liveband():
        return simulate(world, runs=runs, seed=1, workers=1, **design).pulls.sum()

    theirs, ours = [rate(river)], []
    for _ in range(rounds):
        ours.append(rate(liveband))
        theirs.append(rate(river))
    ratio = max(ours) / max(theirs)
    mark = "" if ratio >= target else "  BELOW TARGET"
    figures = f"{max(ours):>13,.0f}{max(theirs):>10,.0f}{ratio:>8.0f}x{target:>7}x"
    print(f"{label:44}{figures}{mark}", flush=True)


def speed(rounds):
    print(f"{'steps a second':44}{'liveband':>13}{'river':>10}{'ratio':>9}{'target':>8}")
    testbed = named_world("testbed")
    for label, make_policy, design in (
        ("ε=0.1", lambda: bandit.EpsilonGreedy(0.1), {"policy": "epsilon-greedy", **PLAIN}),
        (
            "ε=0.1, α=0.1",
            lambda: bandit.EpsilonGreedy(0.1, reward_obj=stats.EWMean(0.1)),
            {"policy": "epsilon-greedy", "estimator": "constant-alpha"},
        ),
        ("UCB", lambda: bandit.UCB(delta=2**0.5), {"policy": "ucb:c=2", **PLAIN}),
        ("Thompson, sample average", normal_thompson, PLAIN_THOMPSON),
        ("Thompson, Auto", normal_thompson, {"policy": "thompson"}),
        ("the defaults", normal_thompson, {}),
    ):
        river = functools.partial(river_on_testbed, make_policy)
        compare(f"testbed, {label}", river, 20, testbed, 2000, design, rounds)
    for name in ("steady-low", "tide", "fatigue"):
        world = named_world(name)
        river = functools.partial(river_thompson, world)
        for label, design in (("Thompson, sample average", PLAIN_THOMPSON), ("the defaults", {})):
            compare(f"{name}, {label}", river, 100, world, 500, design, rounds)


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
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--memory", action="store_true")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    if options.memory:
        memory()
    else:
        speed(options.rounds)
