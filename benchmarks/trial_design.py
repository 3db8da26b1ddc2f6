"""Trials against published figures and the textbook, and served trials against simulated ones.

python benchmarks/trial_design.py
"""

import logging
import math
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
from scipy import stats

from liveband import Experiment, Trial
from liveband.config.settings import DAY, Settings
from liveband.config.spec import read_spec
from liveband.inference.trial.rules import Rules, Status
from liveband.sim.design import design
from liveband.sim.design.brief import SHAPES
from liveband.sim.design.trial_outcomes import Truth
from liveband.sim.design.trial_runs import TrialRuns, simulate_trials

EXAMPLE = Path(__file__).parent.parent / "examples" / "trial.toml"
ADJUST = ("period", "none")
MEANS = {"null": [0.25, 0.25, 0.25], "alternative": [0.25, 0.20, 0.30]}
# From the README of adaptr 1.4.0, on 1,000 trials each: superiority, equivalence, size, events.
PUBLISHED = {"null": (0.048, 0.381, 1749.6, 438.7), "alternative": (0.731, 0.146, 1242.3, 285.0)}


class Clock:
    now = 0.0

    def __call__(self) -> float:
        return self.now


def published_example() -> None:
    print("adaptr's example: 10,000 trials here, 1,000 published (which took 33 s)")
    rules = Rules.of(Settings.declare(read_spec(EXAMPLE).declared))
    for scenario, means in MEANS.items():
        truth = Truth(np.array([means]), None, np.zeros(3), per_day=10)
        started = time.process_time()
        runs = simulate_trials(rules, truth, 10_000, np.random.default_rng(1))
        print(f"  {scenario}: {(time.process_time() - started) / 10:.2f} s for 1,000 (target 1 s)")
        sizes = runs.patients.sum(axis=1)
        measured = {
            "superiority": runs.status == Status.WINNER,
            "equivalence": runs.status == Status.EQUIVALENT,
            "size": sizes,
            "events": runs.expected_total,
        }
        for (name, values), published in zip(measured.items(), PUBLISHED[scenario], strict=True):
            gap = (values.mean() - published) / (values.std() * math.sqrt(1 / 1000 + 1 / 10_000))
            print(f"    {name:12}{values.mean():9.4g}  published {published:<7g}{gap:+.1f} errors")
    started = time.process_time()
    result = design(EXAMPLE, calibrate=True, runs=4000)
    print(
        f"  calibrated to 5%: {result.changes}, confirmed at {result.type_i_error:.1%}; the whole "
        f"design took {time.process_time() - started:.1f} s (adaptr's calibration: 220 s)"
    )


def simulated(means: np.ndarray, protocol: dict[str, Any], **changes: Any) -> TrialRuns:
    """10,000 runs of five looks up to 1,500 patients, who come five a day."""
    arms = means.shape[1]
    trial = {"follow_up": "14d", "looks": {"every": 300, "last": 1500}} | protocol
    rules = Rules.of(Settings.declare({"arms": range(arms), "goal": "min", "trial": trial}))
    truth = Truth(means, None, np.zeros(arms), per_day=5, **changes)
    return simulate_trials(rules, truth, 10_000, np.random.default_rng(1))


def errors_under_drift() -> None:
    print("Type I error as mortality moves between 37.5% and 22.5%: default, and unadjusted")
    moving = {shape: 0.3 - 0.15 * steps for shape, steps in SHAPES.items()}
    cases: dict[str, tuple[np.ndarray, int, dict[str, Any]]] = {
        "no trend": (np.array([[0.3]]), 3, {}),
        **{shape: (means, 3, {}) for shape, means in moving.items()},
        "steady, an arm paused at 370": (moving["steady"], 3, {"pause": (2, 370)}),
        "rising, an arm paused at 370": (moving["steady"][::-1], 3, {"pause": (2, 370)}),
        "steady, an arm added at 700": (moving["steady"], 3, {"add": (2, 700)}),
        "steady, two arms": (moving["steady"], 2, {}),
        "steady, five arms": (moving["steady"], 5, {}),
    }
    for name, (means, arms, changes) in cases.items():
        both = [simulated(means.repeat(arms, 1), {"adjust": a}, **changes) for a in ADJUST]
        print(f"  {name:30}", *(f"{np.mean(runs.winner >= 0):6.1%}" for runs in both))


def cost_of_adjusting() -> None:
    print("Power without a trend: default, and unadjusted")
    alike = {"superiority": 0.99}
    cases: list[tuple[list[float], dict[str, Any]]] = [
        ([0.3, 0.27, 0.2], {}),
        ([0.3, 0.3, 0.22], {}),
        ([0.3, 0.23], {}),
        ([0.3, 0.27, 0.2], alike | {"soften": 0}),
        ([0.3, 0.27, 0.2], alike | {"soften": 0.5}),
        ([0.3, 0.27, 0.2], alike | {"soften": 1}),
    ]
    for means, protocol in cases:
        both = [simulated(np.array([means]), protocol | {"adjust": a}) for a in ADJUST]
        powers = (f"{np.mean(runs.winner == np.argmin(means)):6.1%}" for runs in both)
        print(f"  {means!s:18}{protocol!s:40}", *powers)


def design_speed() -> None:
    print("Simulating 1,000 three-arm trials under the null")
    adaptr = read_spec(EXAMPLE).declared["trial"]
    for name, protocol in {
        "the default protocol": {},
        "adaptr's example, adjusted": adaptr | {"adjust": "period"},
        "times to an event": {"time_to_event": True},
    }.items():
        started = time.process_time()
        runs = simulated(np.full((1, 3), 0.3), protocol)
        seconds = (time.process_time() - started) / 10
        print(f"  {name}: {seconds:.2f} s, with a type I error of {np.mean(runs.winner >= 0):.1%}")


def textbook(folder: Path) -> None:
    print("A fixed two-arm trial at a two-sided 5%, beside the textbook")
    z = stats.norm.ppf(0.975)
    # The difference, and its deviation with one patient in each arm: if none, and if so.
    cases = {
        "rates of .2 and .3": ("binary", "[0.2, 0.3]", 0.1, math.sqrt(0.375), math.sqrt(0.37)),
        "a quarter of a deviation": ("number", "[0, 0.25]\nnoise = 1", 0.25, 2**0.5, 2**0.5),
    }
    for name, (rewards, means, gap, if_none, if_so) in cases.items():
        size = 2 * math.ceil(((z * if_none + stats.norm.ppf(0.8) * if_so) / gap) ** 2)
        spec = folder / "textbook.toml"
        spec.write_text(
            f'arms = ["a", "b"]\npolicy = "fixed"\nrewards = "{rewards}"\n[trial]\n'
            f'follow_up = "1d"\nlooks = [{size}]\nsuperiority = 0.975\n[world]\nmeans = {means}'
        )
        at_size, found = design(spec, runs=40_000), design(spec, runs=40_000, power=0.8)
        print(
            f"  {name}: error {at_size.type_i_error:.1%} (5%), power {at_size.power:.1%} (80%), "
            f"size {found.under('null').sample_size.mean:.0f} ({size})"
        )


def served_beside_simulated(folder: Path, trials: int = 300) -> None:
    print(f"{trials} served trials of the example's alternative, adjusted, beside the designer")
    spec = folder / "adjusted.toml"
    spec.write_text(EXAMPLE.read_text().replace('adjust = "none"', 'adjust = "period"', 1))
    random, rates = np.random.default_rng(1), dict(zip("ABC", MEANS["alternative"], strict=True))
    won, sizes = [], []
    for seed in range(trials):
        clock, enrolled = Clock(), 0
        trial = Experiment.from_file(spec, db=":memory:", name=f"{seed}", clock=clock, seed=seed)
        while trial.verdict().status == "continue":
            # A hundred patients enrol while the hundred before them finish follow-up.
            clock.now += 10 * DAY - 2
            if enrolled < 2000:
                patients = trial.choose_many(100)
                chances = [rates[str(patient.arm)] for patient in patients]
                trial.record_many(random.random(100) < chances, decisions=patients)
                enrolled += 100
            clock.now += 1
        won.append(trial.verdict().status == "winner")
        sizes.append(enrolled)
    planned = design(spec, runs=4000).under("alternative")
    for name, values, expected in (
        ("superiority", won, planned.winner),
        ("size", sizes, planned.sample_size.mean),
    ):
        print(f"  {name}: {np.mean(values):.4g} ± {stats.sem(values):.2g}, designed {expected:.4g}")


def serving_speed(folder: Path) -> None:
    print("Randomising a patient and recording the outcome, on SQLite")
    protocols = {
        "blocks, with looks": ("fixed", {"every": 10_000, "last": 500_000}),
        "adaptive, with looks": ("thompson", {"every": 10_000, "last": 500_000}),
        "adaptive at each patient": ("thompson", ()),
    }
    for name, (policy, looks) in protocols.items():
        clock, protocol = Clock(), Trial("14d", looks=looks, superiority=1)
        trial = Experiment(
            name,
            ["a", "b", "c"],
            db=folder / "trials.db",
            policy=policy,
            trial=protocol,
            clock=clock,
        )
        costs = []
        for batch in (20_000, 180_000):
            trial.record_many(np.arange(batch) % 2, decisions=trial.choose_many(batch))
            clock.now += 14 * DAY
            trial.stats()
            started = time.process_time()
            for unit in range(200):
                trial.choose(f"{batch}/{unit}").record(0)
            costs.append(5 * (time.process_time() - started))
        print(f"  {name}: {costs[0]:.2f} ms at 20,000 patients, {costs[1]:.2f} ms at 200,000")


if __name__ == "__main__":
    logging.getLogger("liveband.trials").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as scratch:
        published_example()
        errors_under_drift()
        cost_of_adjusting()
        design_speed()
        textbook(Path(scratch))
        served_beside_simulated(Path(scratch))
        serving_speed(Path(scratch))
