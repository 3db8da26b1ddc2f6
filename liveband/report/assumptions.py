"""What a simulation or a design assumed, so that its page stands alone."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import htpy as h
import numpy as np

from liveband.config.protocol import Trial
from liveband.display.text import settings_line
from liveband.inputs import durations
from liveband.report import axes, charts, layout
from liveband.sim.design.results import NULL, TREND, Design
from liveband.sim.results import Comparison, Simulation
from liveband.sim.world.outline import Outline

_SCENARIOS = {
    NULL: "The arms are equal, so any winner is a false one.",
    TREND: "The arms are equal, and all drift together over time.",
}


def of_simulation(comparison: Comparison) -> h.Node:
    """Designs can be tried in different worlds. Each world is shown once."""
    worlds: dict[str, list[Simulation]] = {}
    for result in comparison:
        key = result.world.means.tobytes().hex() + " ".join(_conditions(result.world))
        worlds.setdefault(key + result.settings.goal, []).append(result)
    parts = [_world(results, named=len(worlds) > 1) for results in worlds.values()]
    rows = [[result.name, _rules(result.settings.to_dict())] for result in comparison]
    designs = layout.cards(["Design", "Settings"], rows, left=(0, 1))
    return layout.section("What was simulated", "", parts, h.div(".log")[designs])


def _world(results: Sequence[Simulation], *, named: bool) -> h.Node:
    world, settings, horizon = results[0].world, results[0].settings, results[0].horizon
    moves = bool(np.ptp(world.means, axis=0).max() > 1e-9 * np.abs(world.means).max())
    rows: list[list[h.Node]] = [
        [h.bdi[str(arm)], _mean(mean, settings.binary)]
        for arm, mean in zip(settings.arms, world.overall.tolist(), strict=True)
    ]
    chart = None
    if moves:
        x = (np.arange(len(world.means)) + 0.5) * horizon / len(world.means)
        lines = zip(settings.arms, charts.STYLES, world.means.T, strict=False)
        series = [charts.Series(str(arm), style, x, means) for arm, style, means in lines]
        y = axes.numbers([one.y for one in series], percent=settings.binary)
        chart = h.div[
            charts.lines("True means", series, charts.counts(np.append(x, horizon), "decisions"), y)
        ]
    title = "True mean" + ", on average" * (moves or world.differs_by_run or bool(world.contexts))
    return [
        h.h3["For ", ", ".join(result.name for result in results)] if named else None,
        h.p(".finding")[" ".join([_direction(settings.goal), *_conditions(world)])],
        h.div(".pair")[h.div(".narrow")[layout.cards(["Arm", title], rows)], chart],
    ]


def _conditions(world: Outline) -> Iterator[str]:
    if world.differs_by_run:
        yield "Each run has true means of its own."
    if world.contexts:
        yield f"The means depend on each visitor's {', '.join(world.contexts)}."
    if world.per_second:
        yield f"There are {86_400 * world.per_second:,.6g} decisions a day."
    if world.delay is not None:
        ends = dict.fromkeys(map(durations.roughly, (world.delay.min(), world.delay.max())))
        yield f"A reward typically takes {' to '.join(ends)}."
    if world.dropout.any():
        yield f"Up to {100 * world.dropout.max():.3g}% of outcomes are never reported."
    if world.only_conversions:
        yield "Only conversions are reported."


def of_design(design: Design) -> h.Node:
    arms = [", " * bool(place) + f"“{arm}”" for place, arm in enumerate(design.arms)]
    rows: list[list[h.Node]] = [["Arms, the control first", [h.bdi[arm] for arm in arms]]]
    rows += [
        ["Direction", _direction(design.settings["goal"])],
        ["Settings", _rules(design.settings)],
    ]
    # Rules that keep their default are left out, except the times and the error that is spent.
    usual = Trial("1d").to_dict() | dict.fromkeys(("follow_up", "grace"))
    for key, value in (design.trial or {}).items():
        if value != usual[key] or (key == "alpha" and (design.trial or {})["spending"]):
            rows.append(
                [key, settings_line({key: value}).removeprefix(f"{key}=").replace("/", ", ")]
            )
    listing = h.div(".log")[layout.cards(["", ""], rows, left=(0, 1), shown=len(rows))]
    return layout.section("The protocol" if design.trial else "The plan", "", listing)


def of_scenario(design: Design, scenario: str) -> str:
    means = zip(design.arms, design.under(scenario).means, strict=True)
    listed = ", ".join(f"{arm} {_mean(mean, design.binary)}" for arm, mean in means)
    equal = len(set(design.under(scenario).means)) == 1  # not so for non-inferiority
    return f"{_SCENARIOS.get(scenario, '') * equal} True means: {listed}.".lstrip()


def _mean(value: float, binary: bool) -> str:
    return f"{100 * value:.4g}%" if binary else f"{value:,.4g}"


def _direction(goal: str) -> str:
    return "Lower is better." if goal == "min" else "Higher is better."


def _rules(settings: Mapping[str, Any]) -> str:
    shown = ("policy", "estimator", "window", "min_duration", "floor", "warmup", "cap", "metrics")
    return settings_line({key: settings[key] for key in shown if settings.get(key)})
