"""Regret of `contextual` beside Vowpal Wabbit's SquareCB, and beside `thompson`.

python benchmarks/context.py [WORLD ...] [--worlds FILE] [--runs 4] [--rivals contextual,vw]

FILE defines more worlds in a mapping OPEN, as context_worlds.py does. The rival `live` is
`contextual` through a real Experiment.
"""

import argparse
import runpy
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from liveband import Experiment
from liveband.sim import World, simulate

# A live experiment is served in batches of this size, to keep the benchmark to minutes.
BATCH = 25


def rewards(means, rng, order=None, tail=1.0):
    """What each visitor would give each arm."""
    if order is None:
        return (rng.random(means.shape) < means).astype(float)
    amounts = order * rng.lognormal(-(tail**2) / 2, tail, means.shape)
    return amounts * (rng.random(means.shape) < means / order)


def regret(means, arms):
    return (means.max(axis=1) - means[np.arange(len(means)), arms]).sum()


def simulated(policy):
    def run(columns, means, more, seed):
        world = World(means, contexts=columns, **more)
        return simulate(world, policy=policy, runs=1, seed=seed).regret[0]

    return run


@contextmanager
def served(columns, means, more, seed, batch=BATCH):
    """An experiment that has served these visitors, and the arm that each got."""
    earned = rewards(means, np.random.default_rng(seed), **more)
    rows = zip(*(column.tolist() for column in columns.values()), strict=True)
    contexts = [{k: v for k, v in zip(columns, row, strict=True) if v == v} for row in rows]
    arms = []
    with tempfile.TemporaryDirectory() as folder:
        experiment = Experiment(
            "benchmark",
            list(range(means.shape[1])),
            policy="contextual",
            rewards="number" if more else "binary",
            db=f"{folder}/context.db",
        )
        for start in range(0, len(means), batch):
            decisions = list(experiment.choose_many(contexts=contexts[start : start + batch]))
            arms += [decision.arm for decision in decisions]
            gains = earned[np.arange(start, len(arms)), arms[start:]]
            experiment.record_many(gains.tolist(), decisions=[each.id for each in decisions])
        yield experiment, arms


def live(columns, means, more, seed):
    with served(columns, means, more, seed) as (_, arms):
        return regret(means, arms)


def vowpal_wabbit(columns, means, more, seed):
    """With every pair of a feature and an arm, and numbers both standardised and in five bands."""
    import vowpalwabbit

    rng = np.random.default_rng(seed)
    earned = rewards(means, rng, **more)
    earned /= more.get("order", 1)  # its exploration expects costs of about 1
    words = []
    for key, column in columns.items():
        if column.dtype.kind != "f":
            words.append([f"{key}={str(value).replace(' ', '_')}" for value in column])
            continue
        scores = (column - np.nanmean(column)) / np.nanstd(column)
        bands = np.nanquantile(column, [0.2, 0.4, 0.6, 0.8]).searchsorted(column)
        pairs = zip(scores, bands, strict=True)
        words.append([f"{key}:{z:.4f} {key}={b}" if z == z else f"{key}=none" for z, b in pairs])
    learner = vowpalwabbit.Workspace("--cb_explore_adf -q UA --squarecb --quiet")
    offers, arms = [f"|A arm={arm}" for arm in range(means.shape[1])], []
    for gains, luck, *visitor in zip(earned, rng.random(len(means)), *words, strict=True):
        lines = ["shared |U " + " ".join(visitor), *offers]
        chances = learner.predict(lines)
        edges = np.cumsum(chances)
        arms.append(arm := int(edges.searchsorted(luck * edges[-1], "right")))
        # With a cost of −reward an untried arm would look the worst, and it would often stay stuck.
        lines[arm + 1] = f"0:{1 - gains[arm]}:{chances[arm]} {offers[arm]}"
        learner.learn(lines)
    learner.finish()
    return regret(means, arms)


RIVALS = {
    "contextual": simulated("contextual"),
    "live": live,
    "vw": vowpal_wabbit,
    "thompson": simulated("thompson"),
}


def measure(make, rival, runs):
    """Mean regret, and seconds of CPU a run. Every rival meets the same visitors."""
    started, regrets = time.process_time(), []
    for seed in range(runs):
        columns, means, *more = make(np.random.default_rng([seed, 1]))
        regrets.append(RIVALS[rival](columns, means, more[0] if more else {}, seed))
    return np.mean(regrets), (time.process_time() - started) / runs


def false_names(make, runs):
    """In how many live runs, of the first 10,000 visitors, `explain` names a feature."""
    named = 0
    for seed in range(runs):
        columns, means = make(np.random.default_rng([seed, 2]))
        first = {key: column[:10_000] for key, column in columns.items()}
        with served(first, means[:10_000], {}, seed, batch=1000) as (experiment, _):
            named += bool(experiment.explain().features)
    return named


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="worlds, or the groups open, tuned and aside")
    parser.add_argument("--worlds")
    parser.add_argument("--runs", type=int, default=4)
    parser.add_argument("--rivals", default="contextual,vw")
    parser.add_argument("--explain", action="store_true", help="count runs that name a feature")
    asked = parser.parse_args()
    own = runpy.run_path(str(Path(__file__).with_name("context_worlds.py")))
    groups = {"open": runpy.run_path(asked.worlds)["OPEN"]} if asked.worlds else {}
    groups |= {"tuned": own["TUNED"], "aside": own["ASIDE"]}
    if asked.explain:
        every = {name: make for worlds in groups.values() for name, make in worlds.items()}
        for name in asked.names:
            print(f"{name}: a feature is named in {false_names(every[name], asked.runs)} runs")
        return
    rivals = asked.rivals.split(",")
    print(f"{'':16}" + "".join(f"{rival:>20}" for rival in rivals))
    for group, worlds in groups.items():
        regrets = []
        for name, make in worlds.items():
            if not asked.names or {name, group} & set(asked.names):
                row = [measure(make, rival, asked.runs) for rival in rivals]
                print(f"{name:16}" + "".join(f"{r:12.0f} {s:5.1f} s" for r, s in row), flush=True)
                regrets.append([mean for mean, _ in row])
        if regrets:
            overall = np.exp(np.log(regrets).mean(axis=0))
            print(
                f"{group + ', geometric':16}" + "".join(f"{mean:12.0f}{'':8}" for mean in overall)
            )


if __name__ == "__main__":
    main()
