"""How often evaluate's 95% intervals hold the truth, on logs of an uneven split.

python benchmarks/files_evaluate.py [LOGS]
"""

import sys
import tempfile
from pathlib import Path

import numpy as np

from liveband import Experiment, files
from liveband.sim import World, simulate

MEANS, CHANCES, ROWS = np.array([0.2, 0.35, 0.3]), np.array([0.6, 0.2, 0.2]), 1_500


def logged(path: Path, seed: int) -> Experiment:
    rng = np.random.default_rng(seed)
    arms = rng.choice(3, ROWS, p=CHANCES)
    rewards = (rng.random(ROWS) < MEANS[arms]).astype(int)
    lines = (f"{a},{CHANCES[a]},{r}\n" for a, r in zip(arms, rewards, strict=True))
    path.write_text("arm,probability,reward\n" + "".join(lines))
    experiment = Experiment("log", [0, 1, 2], db=":memory:", estimator="sample-average")
    files.import_history(experiment, path)
    return experiment


def main() -> None:
    logs = int(sys.argv[1]) if len(sys.argv) > 1 else 200
    steps = int(ROWS * CHANCES.min())
    truths = dict.fromkeys(("ips", "snips", "doubly_robust"), MEANS.mean())
    for policy in ("greedy", "thompson"):
        world = World(MEANS, horizon=steps)
        result = simulate(world, policy=policy, estimator="sample-average", runs=4000, seed=1)
        truths[policy] = result.reward.mean() / steps
    covered = dict.fromkeys(truths, 0)
    with tempfile.TemporaryDirectory() as folder:
        for seed in range(logs):
            experiment = logged(Path(folder) / "log.csv", seed)
            fixed = files.evaluate(experiment, "fixed")
            for name, truth in truths.items():
                estimate = getattr(fixed, name, None) or files.evaluate(experiment, name).replay
                covered[name] += estimate.interval[0] <= truth <= estimate.interval[1]
    for name, count in covered.items():
        print(f"{name:14}{count / logs:7.1%} of {logs} logs (target 95%)")


if __name__ == "__main__":
    main()
