"""What delay costs Thompson sampling with Auto when a service reports only conversions.

300 visitors an hour for 28 days, a window of 7 days, and log-normal delays.

python benchmarks/delay.py [simulated] [live] [unequal]
"""

import sys
import tempfile
from collections.abc import Callable
from typing import Any

import numpy as np

from liveband import Experiment
from liveband.sim import World, simulate

HOUR, PER_HOUR = 3600.0, 300
DESIGN: dict[str, Any] = {"policy": "thompson", "window": "7d"}
HORIZON = 28 * 24 * PER_HOUR
RUNS, LIVE_RUNS, LIVE_BATCH = 400, 24, 150
SWITCH = {"at": HORIZON // 2, "means": [0.03, 0.04, 0.05]}
# With the most regret that a delay of 24 hours may bring, as a multiple of that with none.
WORLDS: dict[str, tuple[dict[str, Any], float]] = {
    "steady-low": ({"means": [0.04, 0.05, 0.045, 0.03]}, 1.5),
    "switch": ({"means": [0.05, 0.04, 0.03], "switch": SWITCH}, 2.0),
}


def simulated(table: dict[str, Any], hours: float) -> np.ndarray:
    slow = {"delay": hours * HOUR, "reports": "conversions"} if hours else {}
    world = World(horizon=HORIZON, arrivals=f"{PER_HOUR}/h", **table, **slow)
    return simulate(world, **DESIGN, runs=RUNS, seed=7, workers=1).regret


def served(table: dict[str, Any], hours: float) -> np.ndarray:
    world = World(horizon=HORIZON, **table)
    means = np.broadcast_to(world.means[0], (HORIZON, world.arms))
    return np.array([serve_once(means, hours, seed) for seed in range(LIVE_RUNS)])


def serve_once(means: np.ndarray, hours: float, seed: int) -> float:
    """Through a real Experiment. Each conversion is recorded just before the next batch."""
    rng, now, regret = np.random.default_rng(seed), 0.0, 0.0
    ids, due = np.zeros(0, dtype=object), np.zeros(0)
    with tempfile.TemporaryDirectory() as folder:
        settings = {"db": f"{folder}/x.db", "clock": lambda: now, "seed": seed}
        with Experiment("delay", range(means.shape[1]), **settings, **DESIGN) as experiment:
            for batch in np.split(means, HORIZON // LIVE_BATCH):
                decisions = experiment.choose_many(len(batch))
                chosen = batch[np.arange(len(batch)), [decision.arm for decision in decisions]]
                regret += (batch.max(axis=1) - chosen).sum()
                won = np.flatnonzero(rng.random(len(batch)) < chosen)
                ids = np.append(ids, [decisions[i].id for i in won])
                due = np.append(due, now + hours * HOUR * rng.lognormal(size=len(won)))
                now += LIVE_BATCH / PER_HOUR * HOUR
                if (came := due <= now).any():
                    at = due[came].tolist()
                    experiment.record_many([1] * len(at), decisions=ids[came].tolist(), at=at)
                    ids, due = ids[~came], due[~came]
    return regret


def report(title: str, run: Callable[..., np.ndarray], delays: tuple[int, ...]) -> None:
    print(f"\n{title}")
    for name, (table, limit) in WORLDS.items():
        means = []
        for hours in delays:
            regret = run(table, hours)
            means.append(regret.mean())
            error = regret.std(ddof=1) / len(regret) ** 0.5
            print(f"{name:12}{hours:3} h  regret {means[-1]:6.1f} ± {error:.1f}", flush=True)
        print(f"{name:12}ratio {means[-1] / means[0]:.2f} (target: at most {limit})")


def unequal() -> None:
    """The better arm is also the slower one."""
    print("\nThe share of an arm that converts 6% after a median of 2 days, against 5% after 1 h")
    slow = {"delay": [HOUR, 48 * HOUR], "reports": "conversions"}
    world = World([0.05, 0.06], HORIZON, arrivals=f"{PER_HOUR}/h", **slow)
    result = simulate(world, **DESIGN, runs=RUNS // 4, seed=7, workers=1)
    for week, shares in enumerate(np.array_split(result.optimal_share, 4), 1):
        print(f"week {week}  {shares.mean():.0%}")


if __name__ == "__main__":
    parts = sys.argv[1:] or ["simulated", "live", "unequal"]
    if "simulated" in parts:
        report("Simulated", simulated, (0, 6, 24))
    if "live" in parts:
        report("Served", served, (0, 24))
    if "unequal" in parts:
        unequal()
