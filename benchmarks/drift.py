"""Regret of the default settings against plain Thompson sampling (no floor, no forgetting).

python benchmarks/drift.py [tuned] [held-out] [live]
"""

import sys
import tempfile
from typing import Any

import numpy as np

from liveband import Experiment
from liveband.sim import World, simulate
from liveband.sim.world.builtin import DRIFT_WORLDS

RUNS = 400


def switching(horizon: int, means: list[float], *later: tuple[int, list[float]]) -> dict[str, Any]:
    switches = [{"at": at, "means": after} for at, after in later]
    return {"means": means, "horizon": horizon, "switch": switches}


TWENTY = np.linspace(0.05, 0.15, 20).tolist()
# No constant of Auto was fitted to these.
HELD_OUT: dict[str, dict[str, Any]] = {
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
    "weekly-tide": {
        "means": [0.2, 0.24, 0.17],
        "trend": {"amplitude": 0.25, "period": 8_000},
        "horizon": 60_000,
    },
    "growth": {"means": [0.03, 0.036, 0.025], "trend": {"growth": 1.5}, "horizon": 150_000},
    "novelty": {
        "means": [0.2, 0.3, 0.25],
        "fade": {"extra": [0.35, 0, 0], "half_life": 4_000},
        "horizon": 40_000,
    },
    "walk": {"means": [0] * 6, "walk": 0.005, "noise": 1, "horizon": 30_000},
}


def simulated(world: World, **settings: Any) -> np.ndarray:
    return simulate(world, runs=RUNS, seed=7, workers=1, **settings).regret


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
                "drift", range(world.arms), db=f"{folder}/x.db", clock=lambda: now[0], seed=run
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


def report(title: str, worlds: dict[str, dict[str, Any]], default: Any) -> None:
    print(f"\n{title}\n{'world':16}{'default':>20}{'plain':>20}{'ratio':>8}")
    steady, drifting = [], []
    for name, table in worlds.items():
        world = World(**table)
        pair = default(world), simulated(world, estimator="sample-average", floor=0)
        ratio = pair[0].mean() / pair[1].mean()
        (steady if name.startswith("steady") else drifting).append(ratio)
        cells = (f"{x.mean():.1f} ± {x.std(ddof=1) / len(x) ** 0.5:.1f}" for x in pair)
        print(f"{name:16}" + "".join(f"{cell:>20}" for cell in cells) + f"{ratio:8.2f}", flush=True)
    # Steady worlds count for a quarter, as they do among the eight.
    overall = np.exp(np.log(steady).mean() / 4 + np.log(drifting).mean() * 3 / 4)
    print(f"geometric mean {overall:.3f} (target: at most 0.45, aiming at 0.35)")
    print(f"worst steady world {max(steady):.2f} (target: at most 2.5)")


if __name__ == "__main__":
    parts = sys.argv[1:] or ["tuned", "held-out", "live"]
    if "tuned" in parts:
        report("The eight worlds, simulated", DRIFT_WORLDS, simulated)
    if "held-out" in parts:
        report("Held-out worlds, simulated", HELD_OUT, simulated)
    if "live" in parts:
        report("The eight worlds, served (plain Thompson simulated)", DRIFT_WORLDS, served)
