"""The [design] table: which scenarios to simulate, and what to search for."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from liveband.config.settings import DAY, Settings
from liveband.errors import InvalidInput
from liveband.evidence.arrays import Floats
from liveband.inference.trial.rules import ALPHA, Rules
from liveband.inputs import checks, limits
from liveband.sim.design.results import NULL, TREND, WORLD
from liveband.sim.world.definition import World

MOST_RUNS = 1_000_000
MOST_ALTERNATIVES = 20
_LEAST_ALPHA, _MOST_ALPHA = 0.0001, 0.5
_TIMES = (np.arange(100)[:, None] + 0.5) / 100
# How the means move from the first patient to the last, over a range of 1.
SHAPES = {
    "steady": _TIMES - 0.5,
    "step": (_TIMES > 0.5) - 0.5,
    "season": -np.cos(2 * np.pi * _TIMES) / 2,
}
_KEYS = ("runs", "seed", "alpha", "calibrate", "power", "null", "alternatives", "trend", "shape")

# Called with the share of the work that is done.
Progress = Callable[[float], None]


@dataclass(frozen=True)
class Brief:
    scenarios: dict[str, Floats]  # true means (steps, arms): the null, alternatives, the trend
    runs: int
    seed: int
    alpha: float
    power: float | None
    per_day: float | None  # arrivals, if the world has a pace
    calibrate: bool

    @property
    def alternatives(self) -> list[str]:
        return [name for name in self.scenarios if name not in (NULL, TREND)]


def read_brief(table: Mapping[str, Any], settings: Settings, world: World, *, paced: bool) -> Brief:
    checks.known_keys(table, _KEYS, "[design]")
    calibrate = checks.flag("calibrate", table.get("calibrate", False))
    if calibrate and not settings.trial:
        raise InvalidInput("Only a [trial] has thresholds to calibrate; a verdict keeps its alpha")
    brief = Brief(
        scenarios=_scenarios(table, settings, world),
        runs=checks.whole(
            "runs", table.get("runs", 2000 if settings.trial else 200), 10, MOST_RUNS
        ),
        seed=checks.whole("seed", table.get("seed", 1)),
        alpha=checks.number(
            "alpha", table.get("alpha", _stated_alpha(settings)), _LEAST_ALPHA, _MOST_ALPHA
        ),
        power=checks.number("power", table["power"], 0.1, 0.995) if "power" in table else None,
        per_day=world.per_second * DAY if paced else None,
        calibrate=calibrate,
    )
    if brief.power and not brief.alternatives:
        raise InvalidInput("power needs arms that differ; give such means in [world]")
    if brief.calibrate and brief.runs * brief.alpha < 20:
        raise InvalidInput(
            f"{brief.runs:,} runs are too few to calibrate an error of {brief.alpha:g}; "
            f"set runs to at least {np.ceil(20 / brief.alpha):.0f}"
        )
    return brief


def _stated_alpha(settings: Settings) -> float:
    """The type I error that a protocol asks for by spending its one-sided alpha."""
    trial = settings.trial
    if not (trial and trial.spending):
        return ALPHA
    # A common control wins as often as its rival only if it has just one, at the same threshold.
    mirrored = len(settings.arms) == 2 and trial.inferiority is None
    sides = 2 if mirrored or not trial.common_control else 1
    return min(max(sides * trial.alpha, _LEAST_ALPHA), _MOST_ALPHA)


def _scenarios(table: Mapping[str, Any], settings: Settings, world: World) -> dict[str, Floats]:
    arms, means = world.arms, world.means[0]
    low, high = world.possible(np.array([[-limits.REWARD], [limits.REWARD]]))[:, 0].tolist()
    null = checks.number("null", table.get("null", float(means[:, 0].mean())), low, high)
    rules = Rules.of(settings) if settings.trial else None
    # Where no worse is good enough, equal arms are an alternative.
    equal_is_null = not (rules and rules.trial.noninferiority_margin)
    scenarios = {NULL: without_effect(np.array([[null]]), arms, rules)}
    if np.ptp(means, axis=1).any() or not equal_is_null:
        scenarios[WORLD] = means
    for name, given in _named(table.get("alternatives", {})).items():
        if not isinstance(given, Sequence) or len(given) != arms:
            raise InvalidInput(f"The alternative {name!r} must list a mean for each of {arms} arms")
        row = np.array([[checks.number(f"A mean of {name!r}", x, low, high) for x in given]])
        if name in (*scenarios, TREND):
            raise InvalidInput(f"Another scenario is named {name!r}; pick another name")
        if equal_is_null and not np.ptp(row):
            raise InvalidInput(f"The arms of the alternative {name!r} are equal; that is the null")
        scenarios[name] = row
    usual = usual_trend(null, high, world.noise)
    trend = table.get("trend", usual if settings.goal == "max" else -usual)
    reach = 2 * min(null - low, high - null)
    change = checks.number("trend (the change from first to last)", trend, -reach, reach)
    shape = SHAPES[checks.one_of("shape", table.get("shape", "steady"), SHAPES)]
    return scenarios | {TREND: without_effect(null + change * shape, arms, rules)}


def usual_trend(null: float, highest: float, noise: Floats | None) -> float:
    """The odds about double, or a normal outcome moves by half its deviation.

    Outcomes that improve flatter whichever arm leads early, since it gets the later patients.
    """
    return 0.7 * null * (1 - null / highest) if noise is None else 0.5 * float(noise[0])


def without_effect(control: Floats, arms: int, rules: Rules | None) -> Floats:
    """The means (steps, arms) at which a winner is an error, given the control's (steps, 1)."""
    rival = control
    if rules and (margin := rules.trial.noninferiority_margin):
        analysis = rules.analysis
        if analysis.timed:
            rival = 1 - (1 - control) ** ((1 + margin) ** -analysis.sign)
        else:
            rival = control - analysis.sign * margin
        rival = np.clip(rival, 0, 1) if analysis.binary else rival
    return np.hstack([control, np.repeat(rival, arms - 1, axis=1)])


def _named(alternatives: object) -> Mapping[str, Any]:
    if isinstance(alternatives, list | tuple):
        alternatives = {f"alternative {n}": means for n, means in enumerate(alternatives, 2)}
    if not isinstance(alternatives, Mapping) or len(alternatives) > MOST_ALTERNATIVES:
        raise InvalidInput(
            f"alternatives must name at most {MOST_ALTERNATIVES} lists of means, "
            "as in alternatives = { modest = [0.25, 0.22] }"
        )
    return {
        checks.text("A scenario's name", k, limits.NAME_LENGTH): v for k, v in alternatives.items()
    }
