"""The table of arms, and which of them the charts draw."""

import htpy as h

from liveband.display.text import percent, percents
from liveband.evidence.arrays import Arm
from liveband.report import axes, charts, layout
from liveband.results import ArmStats, Stats

_UNSORTED = 15


def styles(stats: Stats) -> dict[int, str]:
    """By place: the control, the arms with the most traffic now, and those that had the most."""
    busiest, present = (
        sorted(range(len(stats)), key=key)
        for key in (lambda p: -stats[p].decisions, lambda p: -(stats[p].probability or 0))
    )
    chosen = list(dict.fromkeys([0, *present[:3], *busiest]))[: len(charts.STYLES)]
    return dict(zip(sorted(chosen), charts.STYLES, strict=False))


def styles_by_arm(stats: Stats) -> dict[Arm, str]:
    return {stats[place].arm: style for place, style in styles(stats).items()}


def order(stats: Stats) -> list[int]:
    """The places of the arms, as tables list them. Among many, the busiest come first."""
    drawn, places = styles(stats), list(range(len(stats)))
    if len(stats) > _UNSORTED:
        places.sort(key=lambda p: (p > 0, p not in drawn, -(stats[p].probability or 0)))
    return places


def arms_section(stats: Stats) -> h.Node:
    show, drawn, places = stats.reward_format(), styles(stats), order(stats)
    traffic = percents([arm.probability for arm in stats])
    # Among many arms, one that has barely been tried would squeeze the others into dots.
    axis = axes.numbers([end for p in places[:_UNSORTED] for end in stats[p].interval or ()])

    def row(place: int, arm: ArmStats) -> list[h.Node]:
        style = drawn.get(place, charts.REST)
        notes = ["control"] * (place == 0) + [arm.status] * (arm.status != "active")
        name = [charts.named(arm.arm, style), " ", h.small[", ".join(notes)]]
        estimate, plot = [h.b[show(arm.estimate)]], None
        if arm.interval and arm.estimate is not None:
            estimate.append(h.small[" to ".join(map(show, arm.interval))])
            plot = charts.interval(axis, arm.estimate, arm.interval, style)
        shares = [percent(arm.chance_of_best, 0), traffic[place]]
        counts = [f"{arm.decisions:,}", f"{arm.pending:,}"]
        return [name, plot, estimate, *shares, *counts]

    header = ["Arm", "", "Estimate", "Chance of best", "Traffic now", "Decisions", "Pending"]
    note = (
        "How each arm does now, with a 95% range. These figures steer traffic, and prove nothing."
    )
    if stats.goal == "min":
        note = f"Lower is better. {note}"
    rows = [row(place, stats[place]) for place in places]
    return layout.section("Arms", note, layout.cards(header, rows, left=(0, 1)))
