"""A small web shop's fortnight, played on a clock of its own that ends now."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from liveband.config.metrics import Metric
from liveband.errors import ConfigConflict
from liveband.experiment import Experiment, experiments
from liveband.results import Decision

DAYS, STEPS_A_DAY = 14, 4
STEPS = DAYS * STEPS_A_DAY
_STEP = 86_400 / STEPS_A_DAY
_DEVICES = {"phone": 0.55, "desktop": 0.3, "tablet": 0.15}
_COUNTRIES = {"DE": 0.5, "FR": 0.3, "NL": 0.2}
# Orders come within so many seconds of the visit.
_SLOWEST_ORDER = 3_600
_LOAD_MS = {"three-steps": 820, "one-page": 800, "with-video": 1_150}


@dataclass(frozen=True)
class Test:
    """One experiment, and the truth that it does not know."""

    name: str
    rates: dict[str, float]  # each arm's conversion rate, the control first
    visitors: int  # a day
    exceptions: dict[tuple[str, str], float] = field(default_factory=dict)  # by arm and device
    starts: int = 0  # on which day
    tracking_breaks: int = DAYS
    settings: dict[str, Any] = field(default_factory=dict)


TESTS = (
    # The video sells best but slows the page, and the one page does not fit a tablet.
    Test(
        "checkout",
        {"three-steps": 0.10, "one-page": 0.15, "with-video": 0.17},
        6_000,
        {("one-page", "tablet"): 0.04},
        settings={
            "metrics": {
                "revenue": Metric("number"),
                "load time": Metric("mean", goal="min", guardrail=0.1, reports="all"),
            }
        },
    ),
    Test("newsletter-box", {"footer": 0.06, "pop-up": 0.07}, 1_200, tracking_breaks=10),
    Test("free-shipping", {"from-50": 0.08, "from-30": 0.13}, 3_000, starts=10),
    Test("search-ranking", {"by-relevance": 0.20, "by-sales": 0.21}, 1_000, starts=5),
    Test(
        "home-banner",
        {"new-in": 0.09, "get-the-app": 0.02},
        2_000,
        {("get-the-app", "phone"): 0.15},
        settings={"policy": "contextual", "floor": 0.2},
    ),
)


def run(db: str, seed: int) -> Iterator[int]:
    """Yields after each step."""
    if taken := {test.name for test in TESTS} & {*experiments(db, archived=True)}:
        raise ConfigConflict(f"The database already has {min(taken)!r}; give the demo a new one")
    now, random = time.time() - STEPS * _STEP, np.random.default_rng(seed)
    running: dict[str, Experiment] = {}
    for step in range(STEPS):
        day, began = step // STEPS_A_DAY, now
        for test in TESTS:
            if day < test.starts:
                continue
            now = began
            if test.name not in running:
                running[test.name] = _declare(test, db, lambda: now, seed)  # noqa: B023
            made, devices = _visits(running[test.name], test, random)
            now = began + _SLOWEST_ORDER
            if day < test.tracking_breaks:
                _report(running[test.name], test, made, devices, began, random)
        now = began + _STEP
        yield step + 1


def _declare(test: Test, db: str, clock: Callable[[], float], seed: int) -> Experiment:
    arms = list(test.rates)
    return Experiment(test.name, arms, db=db, window="1d", clock=clock, seed=seed, **test.settings)


def _visits(
    experiment: Experiment, test: Test, random: np.random.Generator
) -> tuple[list[Decision], list[str]]:
    count = test.visitors // STEPS_A_DAY
    devices, countries = (
        random.choice(list(shares), count, p=list(shares.values())).tolist()
        for shares in (_DEVICES, _COUNTRIES)
    )
    contexts = [{"device": d, "country": c} for d, c in zip(devices, countries, strict=True)]
    return experiment.choose_many(contexts=contexts), devices


def _report(
    experiment: Experiment,
    test: Test,
    made: list[Decision],
    devices: list[str],
    when: float,
    random: np.random.Generator,
) -> None:
    """Only orders are reported: a visit that stays silent did not buy."""
    arms = [str(decision.arm) for decision in made]
    rates = [
        test.exceptions.get(pair, test.rates[pair[0]]) for pair in zip(arms, devices, strict=True)
    ]
    orders = [made[index] for index in np.flatnonzero(random.random(len(made)) < rates)]
    times = when + _SLOWEST_ORDER * random.beta(1, 5, len(orders))
    experiment.record_many([1] * len(orders), decisions=orders, at=times)
    if "metrics" in test.settings:
        baskets = random.lognormal(np.log(45), 0.4, len(orders)).round(2)
        experiment.record_many(baskets, decisions=orders, at=times, metric="revenue")
        loads = np.array([_LOAD_MS[arm] for arm in arms]) * random.lognormal(0, 0.25, len(made))
        experiment.record_many(loads.round(), decisions=made, at=when + 1, metric="load time")
