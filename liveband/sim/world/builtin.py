"""Worlds by name, each a spec with the designs that make its point."""

import math
from typing import Any

from liveband.inputs import checks
from liveband.sim.world.definition import World

Table = dict[str, Any]


def _design(name: str, policy: str, estimator: str = "sample-average", **more: Any) -> Table:
    return {"name": name, "policy": policy, "estimator": estimator, **more}


def _forgetful(name: str, policy: str, alpha: float, initial: float | None = None) -> Table:
    return _design(name, policy, f"constant-alpha:alpha={alpha},initial={initial}")


_DEFAULT = _design("default", "balanced", "auto")
_PLAIN = _design("plain Thompson", "thompson", floor=0)
_GREEDY = _design("greedy", "greedy")
_EPSILON = _design("ε=0.1", "epsilon-greedy")
_CONSTANT = _forgetful("ε=0.1, α=0.1", "epsilon-greedy", 0.1)
_EQUAL = _design("equal split", "fixed")

# Sutton and Barto (2018), Reinforcement Learning, 2nd ed.: the designs in each figure.
BOOK_FIGURES: dict[str, list[Table]] = {
    "2.2": [_GREEDY, _design("ε=0.01", "epsilon-greedy:epsilon=0.01"), _EPSILON],
    "2.3": [
        _forgetful("greedy, Q₁=5, α=0.1", "greedy", 0.1, 5),
        _forgetful("ε=0.1, Q₁=0, α=0.1", "epsilon-greedy", 0.1, 0),
    ],
    "2.4": [_design("UCB, c=2", "ucb:c=2"), _EPSILON],
    "2.5": [
        _design(
            f"gradient, α={alpha}, {'' if baseline else 'no '}baseline, means +4",
            f"gradient:alpha={alpha},baseline={baseline}",
            world={"means": [4] * 10},
        )
        for baseline in (True, False)
        for alpha in (0.1, 0.4)
    ],
}


def _powers_of_two(lowest: int, highest: int) -> list[float]:
    return [2.0**power for power in range(lowest, highest + 1)]


# Figure 2.6: for each method, the design at each value of its parameter.
BOOK_STUDY: dict[str, dict[float, Table]] = {
    "ε-greedy (ε)": {
        x: _design(f"ε={x:g}", f"epsilon-greedy:epsilon={x}") for x in _powers_of_two(-7, -2)
    },
    "gradient (α)": {
        x: _design(f"gradient, α={x:g}", f"gradient:alpha={x}") for x in _powers_of_two(-5, 2)
    },
    "UCB (c)": {x: _design(f"UCB, c={x:g}", f"ucb:c={x}") for x in _powers_of_two(-4, 2)},
    "optimistic greedy, α=0.1 (Q₁)": {
        x: _forgetful(f"greedy, Q₁={x:g}, α=0.1", "greedy", 0.1, x) for x in _powers_of_two(-2, 2)
    },
}
_BOOK = [*BOOK_FIGURES.values(), *(study.values() for study in BOOK_STUDY.values())]

_LOW = [0.04, 0.05, 0.045, 0.03]
_SEASONAL = {
    "means": [0.5] * 3,
    "season": {"amplitude": [0.25, -0.25, 0], "period": 5_000},
    "horizon": 20_000,
}
_MEDICINES = ["first", "second", "third"]


def _switching(before: list[float], after: list[float], at: int, horizon: int) -> Table:
    return {"means": before, "switch": {"at": at, "means": after}, "horizon": horizon}


# The eight on which regret is scored as one figure.
DRIFT_WORLDS: dict[str, Table] = {
    "steady": {"means": [0.25, 0.75, 0.5], "horizon": 10_000},
    "steady-low": {"means": _LOW, "horizon": 200_000},
    "switch": _switching([0.7, 0.5, 0.3], [0.3, 0.5, 0.7], 5_000, 10_000),
    "switch-low": _switching([0.05, 0.04, 0.03], [0.03, 0.04, 0.05], 200_000, 400_000),
    "seasonal": _SEASONAL,
    "riser": _switching([0.5, 0.3, 0.4], [0.5, 0.7, 0.4], 6_000, 20_000),
    "tide": {"means": _LOW, "trend": {"amplitude": 0.4, "period": 50_000}, "horizon": 200_000},
    "fatigue": {
        "means": [0.03, 0.045, 0.035],
        "fade": {"extra": [0.05, 0, 0], "half_life": 200_000 * math.log(2) / 6},
        "horizon": 200_000,
    },
}

# The best arm never changes in these, though it may seem to.
SHOP_WORLDS: dict[str, Table] = {
    "daily-cycle": {
        "means": _LOW,
        "trend": {"amplitude": 0.6, "period": "1d"},
        "arrivals": "300/h",
        "horizon": "14d",
    },
    "fading-headlines": {
        "means": [0] * 5,
        "fade": {"extra": [0.03, 0.035, 0.06, 0.04, 0.045], "half_life": "2h"},
        "arrivals": "1800/h",
        "horizon": "6h",
    },
    "unequal-delays": {
        "means": [0.05, 0.07],
        "delay": ["30m", "30h"],
        "delay_spread": 0.6,
        "reports": "conversions",
        "arrivals": "1600/d",
        "horizon": "30d",
    },
}

SPECS: dict[str, Table] = {
    "testbed": {
        "world": {"means": [0] * 10, "spread": 1, "noise": 1, "horizon": 1_000},
        "rivals": list({design["name"]: design for group in _BOOK for design in group}.values()),
        "simulation": {"runs": 2_000},
    },
    "medicines": {
        "arms": _MEDICINES,
        "world": {"means": [0.25, 0.75, 0.5], "horizon": 1_000},
        "rivals": [
            _GREEDY,
            _forgetful("greedy, Q₁=2, α=0.5", "greedy", 0.5, 2),
            _EPSILON,
            _DEFAULT,
        ],
    },
    "headache": {
        "arms": ["first", "second"],
        "world": {"means": [0.9, 0.5], "horizon": 100},
        "rivals": [_EQUAL, _GREEDY, _EPSILON, _DEFAULT],
    },
    "seasonal-medicine": {
        "arms": _MEDICINES,
        "world": _SEASONAL,
        "rivals": [_design("ε=0.1, sample average", "epsilon-greedy"), _CONSTANT, _DEFAULT],
        "simulation": {"runs": 200},
    },
    "random-walk": {
        "world": {"means": [0] * 10, "walk": 0.01, "noise": 1, "horizon": 10_000},
        "rivals": [_design("ε=0.1, sample average", "epsilon-greedy"), _CONSTANT],
    },
} | {
    name: {"world": world, "rivals": [_DEFAULT, _PLAIN, _EQUAL], "simulation": {"runs": 200}}
    for name, world in (DRIFT_WORLDS | SHOP_WORLDS).items()
}
NAMES = tuple(SPECS)


def world_table(name: object) -> Table:
    return dict(SPECS[checks.one_of("The world", name, NAMES)]["world"])


def named_world(name: str, **changes: Any) -> World:
    """A built-in world, with any of its arguments changed.

    >>> named_world("medicines", horizon=50)
    <World: 3 arms, 50 decisions, binary rewards>
    """
    return World(**(world_table(name) | changes))
