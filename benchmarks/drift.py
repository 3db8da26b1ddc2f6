"""Regret of `thompson` with Auto against plain Thompson sampling (no floor, no forgetting).

python benchmarks/drift.py [eight] [balanced] [together] [others] [live] [--runs=400]
"""

import sys
import tempfile
from typing import Any

import numpy as np

from liveband import Experiment
from liveband.sim import World, simulate
from liveband.sim.world.builtin import DRIFT_WORLDS, SHOP_WORLDS

RUNS = int(next((arg[7:] for arg in sys.argv if arg.startswith("--runs=")), 400))


def switching(horizon: int, means: list[float], *later: tuple[int, list[float]]) -> dict[str, Any]:
    switches = [{"at": at, "means": after} for at, after in later]
    return {"means": means, "horizon": horizon, "switch": switches}


TWENTY = np.linspace(0.05, 0.15, 20).tolist()
OTHERS: dict[str, dict[str, Any]] = {
    "steady-pair": {"means": [0.3, 0.33], "horizon": 60_000},
    "steady-high": {"means": [0.8, 0.9, 0.85], "horizon": 25_000},
    "steady-wide": {"means": [0.6, 0.2, 0.45, 0.35], "horizon": 8_000},
    "steady-rare": {"means": [0.008, 0.01, 0.006], "horizon": 500_000},
    "steady-twenty": {"means": TWENTY, "horizon": 100_000},
    "steady-normal": {"means": [50, 52, 49, 51, 47], "noise": 10, "horizon": 20_000},
    "steady-revenue": {"means": [3, 4, 3.5], "order": 80, "tail": 1.2, "horizon": 150_000},
    "early-switch": switching(30_000, [0.35, 0.2], (7_000, [0.2, 0.35])),
    "rotation": switching(
        90_000,
        [0.2, 0.1, 0.15, 0.12],
        (21_000, [0.12, 0.2, 0.1, 0.15]),
        (47_000, [0.15, 0.12, 0.2, 0.1]),
        (66_000, [0.1, 0.15, 0.12, 0.2]),
    ),
    "late-riser": switching(50_000, [0.25, 0.15, 0.2, 0.1], (27_000, [0.25, 0.15, 0.2, 0.4])),
    "collapse": switching(150_000, TWENTY, (60_000, [*TWENTY[:-3], 0.05, 0.05, 0.05])),
    "revenue-switch": switching(300_000, [5, 3.5, 4], (130_000, [3, 5, 4])) | {"order": 60},
    "slow-season": {
        "means": [0.12, 0.12, 0.13],
        "season": {"amplitude": [0.05, -0.05, 0], "period": 70_000},
        "horizon": 180_000,
    },
    "normal-season": {
        "means": [10, 10],
        "noise": 3,
        "season": {"amplitude": [1.5, -1], "period": 9_000},
        "horizon": 30_000,
    },
    "novelty": {
        "means": [0.2, 0.3, 0.25],
        "fade": {"extra": [0.35, 0, 0], "half_life": 4_000},
        "horizon": 40_000,
    },
    "walk": {"means": [0] * 6, "walk": 0.005, "noise": 1, "horizon": 30_000},
    "unequal-delays": SHOP_WORLDS["unequal-delays"],
    "sale-then-wear": switching(
        100_000, [0.1, 0.08], (20_000, [0.2, 0.16]), (30_000, [0.1, 0.08]), (60_000, [0.05, 0.08])
    ),
    "cycle-and-switch": switching(160_000, [0.06, 0.04, 0.05], (80_000, [0.04, 0.06, 0.05]))
    | {"trend": {"amplitude": 0.5, "period": 8_000}},
}


def daily(means: list[float], visitors: int, days: int) -> dict[str, Any]:
    trend = {"amplitude": 0.6, "period": visitors}
    return {"means": means, "trend": trend, "horizon": visitors * days}


LOW = [0.04, 0.05, 0.045, 0.03]
TOGETHER: dict[str, dict[str, Any]] = {
    "daily-cycle": SHOP_WORLDS["daily-cycle"],
    "1,000 a day": daily(LOW, 1_000, 14),
    "3,000 a day": daily([0.05, 0.06], 3_000, 14),
    "15,000 a day": daily([0.055, 0.045, 0.05], 15_000, 10),
    "60,000 a day": daily([0.05, 0.06], 60_000, 7),
    "fading-headlines": SHOP_WORLDS["fading-headlines"],
    "sale": switching(100_000, LOW, (40_000, [2 * rate for rate in LOW]), (55_000, LOW)),
    "outage": switching(
        80_000, [0.1, 0.12, 0.09], (30_000, [0.02, 0.024, 0.018]), (36_000, [0.1, 0.12, 0.09])
    ),
    "revenue slump": switching(150_000, [4, 5, 3.5], (70_000, [2.4, 3, 2.1])) | {"order": 70},
    "added season": {
        "means": [20, 21, 19.5],
        "noise": 6,
        "season": {"amplitude": 5, "period": 6_000},
        "horizon": 24_000,
    },
    "weekly-tide": {
        "means": [0.2, 0.24, 0.17],
        "trend": {"amplitude": 0.25, "period": 8_000},
        "horizon": 60_000,
    },
    "growth": {"means": [0.03, 0.036, 0.025], "trend": {"growth": 1.5}, "horizon": 150_000},
}


def simulated(
    world: World, runs: int = RUNS, policy: str = "thompson", **settings: Any
) -> np.ndarray:
    return simulate(world, policy=policy, runs=runs, seed=7, workers=1, **settings).regret


def balanced(world: World) -> np.ndarray:
    return simulated(world, policy="balanced")


def served(world: World) -> np.ndarray:
    """Through a real Experiment: one decision a second, in 1,000 batches."""
    means = np.broadcast_to(world.means[0], (world.horizon, world.arms))
    regrets = np.zeros(4 if world.horizon > 50_000 else 12)
    now = [0.0]
    for run in range(len(regrets)):
        rng = np.random.default_rng(run)
        with (
            tempfile.TemporaryDirectory() as folder,
            Experiment(
                "drift",
                range(world.arms),
                policy="thompson",
                db=f"{folder}/x.db",
                clock=lambda: now[0],
                seed=run,
            ) as experiment,
        ):
            for batch in np.array_split(means, 1_000):
                decisions = experiment.choose_many(len(batch))
                chosen = batch[np.arange(len(batch)), [decision.arm for decision in decisions]]
                won = rng.random(len(batch)) < chosen
                experiment.record_many(won.tolist(), decisions=decisions)
                regrets[run] += (batch.max(axis=1) - chosen).sum()
                now[0] += len(batch)
    return regrets


def report(title: str, worlds: dict[str, dict[str, Any]], auto: Any, target: str) -> None:
    print(f"\n{title}\n{'world':20}{'Auto':>20}{'plain':>20}{'ratio':>8}")
    ratios = []
    for name, table in worlds.items():
        world = World(**table)
        # Plain Thompson is cheap to run, and its regret has a long tail.
        pair = auto(world), simulated(world, max(RUNS, 400), estimator="sample-average", floor=0)
        ratios.append(pair[0].mean() / pair[1].mean())
        cells = "".join(f"{x.mean():11.1f} ± {x.std(ddof=1) / len(x) ** 0.5:6.1f}" for x in pair)
        print(f"{name:20}{cells}{ratios[-1]:8.2f}", flush=True)
    print(f"geometric mean {np.exp(np.log(ratios).mean()):.3f}, worst {max(ratios):.2f} {target}")


if __name__ == "__main__":
    parts = {
        "eight": ("The eight worlds", DRIFT_WORLDS, simulated, "(target: a mean of 0.33)"),
        "balanced": ("The same under balanced", DRIFT_WORLDS, balanced, "(target: a mean of 0.55)"),
        "together": ("All arms move together", TOGETHER, simulated, "(target: 1.5 at worst)"),
        "others": ("Other worlds", OTHERS, simulated, ""),
        "live": ("The eight worlds, served (plain Thompson simulated)", DRIFT_WORLDS, served, ""),
    }
    for part in [arg for arg in sys.argv if arg in parts] or parts:
        report(*parts[part])
