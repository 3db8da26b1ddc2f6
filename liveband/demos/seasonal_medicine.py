"""The seasonal medicine, served by several processes on one database."""

import math
import multiprocessing
import random
import signal
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial

from liveband.errors import ConfigConflict
from liveband.evidence.arrays import Arm
from liveband.experiment import Experiment, experiments

MEDICINES = ("winter-pill", "summer-pill", "placebo")
ESTIMATORS = {
    "sample-average": "sample-average",
    "constant-alpha": "constant-alpha:alpha=0.05",
    "auto": "auto",
}
SEASONS, WEEKS_PER_SEASON = 6, 26


@dataclass(frozen=True)
class Week:
    number: int
    rates: tuple[float, ...]
    estimates: dict[str, list[float | None]]  # for each estimator, one for each medicine
    cured: dict[str, float]  # for each estimator, the share of its patients so far
    best: Arm  # the pick of the default settings


def cure_rates(week: int) -> tuple[float, ...]:
    swing = 0.25 * math.cos(math.pi * week / WEEKS_PER_SEASON)
    return 0.5 + swing, 0.5 - swing, 0.5


def run(db: str, workers: int, patients: int) -> Iterator[Week]:
    """Treat `patients` a week in each worker, under each estimator. Yields each season's peak."""
    stored = experiments(db, archived=True)
    if taken := [name for name in stored if name.removeprefix("demo-") in ESTIMATORS]:
        raise ConfigConflict(f"The database already has {taken[0]!r}; give the demo a new one")
    # The textbook's policy for its two estimators, and the defaults for ours.
    clinics = {
        name: Experiment(
            f"demo-{name}",
            MEDICINES,
            db=db,
            estimator=estimator,
            policy=None if name == "auto" else "epsilon-greedy:epsilon=0.15",
        )
        for name, estimator in ESTIMATORS.items()
    }
    ignore_ctrl_c = (signal.SIGINT, signal.SIG_IGN)
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(workers, spawn, signal.signal, ignore_ctrl_c) as pool:
        for number in range((SEASONS - 1) * WEEKS_PER_SEASON + 1):
            rates = cure_rates(number)
            list(pool.map(partial(_treat, list(clinics.values()), rates), [patients] * workers))
            if number % WEEKS_PER_SEASON:
                continue
            stats = {name: clinic.stats() for name, clinic in clinics.items()}
            treated = (number + 1) * workers * patients
            yield Week(
                number,
                rates,
                {name: [row.estimate for row in rows] for name, rows in stats.items()},
                {name: sum(r.total or 0 for r in rows) / treated for name, rows in stats.items()},
                clinics["auto"].best(),
            )


def _treat(clinics: list[Experiment], rates: tuple[float, ...], patients: int) -> None:
    for _ in range(patients):
        for clinic in clinics:
            decision = clinic.choose()
            decision.record(random.random() < rates[MEDICINES.index(str(decision.arm))])
