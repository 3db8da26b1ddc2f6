"""Arms against the control: for the reward, and for each metric and guardrail."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import htpy as h

from liveband.config.metrics import Metric
from liveband.evidence.arrays import Arm
from liveband.operations.listing import compared, gains
from liveband.report import arms, axes, charts, layout
from liveband.results import Difference, Guardrail, Stats, Verdict
from liveband.trials.results import TrialVerdict

_GUARDS = {
    "held": ("good", "Holds"),
    "open": ("quiet", "Not clear yet"),
    "breached": ("bad", "Broken"),
}
# An arm that has barely been tried would squeeze the others into dots. Its bar runs off the edge.
_WIDEST = 3
_SHOWN = 5


class Line(NamedTuple):
    label: h.Node
    row: Difference
    guardrail: Guardrail | None = None


def against_control(
    verdict: Verdict, stats: Stats, metrics: Sequence[tuple[Metric, Verdict]] = ()
) -> h.Node:
    verdicts = [verdict, *(own for _, own in metrics)]
    if not (_timed(verdict) or any(row.interval for own in verdicts for row in own.differences)):
        return None
    order = _order(verdict, stats)
    parts = [
        h.h3["The reward ", _about(verdict.goal, "decides the winner")] if metrics else None,
        table(verdict, _lines(verdict, order, ()), shown=_SHOWN),
    ]
    for metric, own in metrics:
        guardrails = [each for each in verdict.guardrails if each.metric == own.metric]
        limit = metric.guardrail
        role = "" if limit is None else f"guardrail: at most {100 * limit:g}% worse"
        # Of many arms, only the first and those that do harm stay out of the fold.
        lines = _lines(own, order, guardrails)
        harmful = [line for line in lines[1:] if _finding(line, own.goal)[0] == "bad"]
        lines[1:] = harmful + [line for line in lines[1:] if _finding(line, own.goal)[0] != "bad"]
        parts.append(h.h3[h.bdi[own.metric], " ", _about(metric.goal, role)])
        parts.append(table(own, lines, shown=1 + len(harmful)))
    note = [
        "Each bar is the likely range against ",
        h.bdi[f"“{verdict.control}”"],
        ". While it crosses the upright line, the difference may be chance.",
        " A dashed line is a guardrail's limit." * bool(verdict.guardrails),
    ]
    return layout.section("Against the control", note, parts)


def table(verdict: Verdict, lines: Sequence[Line], *, shown: int, first: str = "Arm") -> h.Node:
    """`verdict` says what the rows measure."""
    if _timed(verdict):
        ratios = [[line.label, layout.with_range(*line.row.cells(1)[1:])] for line in lines]
        return layout.cards([first, "Hazard ratio"], ratios)
    if not any(line.row.interval for line in lines):
        return h.p(".note")["Nothing to compare yet."]
    # A guardrail's limit is a lift. Otherwise differences draw better: a lift's range is lopsided.
    relative = any(line.guardrail and line.row.lift_interval for line in lines)
    binary, rows = verdict.reward_kind == "binary", []
    trial = isinstance(verdict, TrialVerdict)
    axis = _axis(lines, verdict.goal, relative)
    for line in lines:
        value, ends = _drawn(line.row, relative)
        # Only a trial's protocol finds anything: these intervals do not allow for its looks.
        tone, finding = ("quiet", "") if trial else _finding(line, verdict.goal)
        plot = None
        if value is not None and ends:
            limit = _limit(line, verdict.goal) if relative else None
            plot = charts.interval(axis, value, ends, tone, zero=True, limit=limit)
        lift = layout.with_range(*line.row.lift_cells())
        difference = layout.with_range(*line.row.cells(100 if binary else 1)[1:])
        rows.append([line.label, plot, lift, difference, finding and layout.pill(tone, finding)])
    header = [first, "", "Lift", "In points" if binary else "Difference", "Finding" * (not trial)]
    return h.div(".compared")[layout.cards(header, rows, left=(0, 1), shown=shown)]


def _timed(verdict: Verdict) -> bool:
    return isinstance(verdict, TrialVerdict) and verdict.time_to_event and bool(verdict.differences)


def _about(goal: str, role: str) -> h.Node:
    return h.small[" · ".join(filter(None, [role, "lower is better" * (goal == "min")]))]


def _order(verdict: Verdict, stats: Stats) -> dict[Arm, str]:
    """Each arm's style. First comes the arm at the top of the page, and then the best."""
    styles, featured = arms.styles(stats), compared(verdict)
    least = {row.arm: gains(row, verdict.goal)[0] for row in verdict.differences}

    def rank(place: int) -> tuple[bool, float]:
        arm = stats[place].arm
        return not featured or arm != featured.arm, -least.get(arm, 0.0)

    places = sorted(range(len(stats)), key=rank)
    return {stats[place].arm: styles.get(place, charts.REST) for place in places}


def _lines(
    verdict: Verdict, order: Mapping[Arm, str], guardrails: Sequence[Guardrail]
) -> list[Line]:
    rows = {row.arm: row for row in verdict.differences}
    guards = {guardrail.arm: guardrail for guardrail in guardrails}
    return [
        Line(charts.named(rows[arm].cells(1)[0], style), rows[arm], guards.get(arm))
        for arm, style in order.items()
        if arm in rows
    ]


def _drawn(row: Difference, relative: bool) -> tuple[float | None, tuple[float, float] | None]:
    return (row.lift, row.lift_interval) if relative else (row.difference, row.interval)


def _limit(line: Line, goal: str) -> float | None:
    return line.guardrail.limit * (1 if goal == "min" else -1) if line.guardrail else None


def _axis(lines: Sequence[Line], goal: str, relative: bool) -> axes.Axis:
    """With 0 in the middle, so that the rows of all tables line up."""
    drawn = [(value, ends) for value, ends in (_drawn(x.row, relative) for x in lines) if ends]
    reaches = sorted(max(map(abs, ends)) for _, ends in drawn)
    limits = [abs(_limit(line, goal) or 0) for line in lines if relative]
    centres = [abs(value or 0) for value, _ in drawn]
    reach = max(min(reaches[-1], _WIDEST * reaches[len(reaches) // 2]), *centres, *limits) or 1.0
    return axes.Axis(-1.05 * reach, 1.05 * reach, [])


def _finding(line: Line, goal: str) -> tuple[str, str]:
    """A tone, and the words for it."""
    if line.guardrail:
        return _GUARDS[line.guardrail.status]
    least, most = gains(line.row, goal)
    if least > 0:
        return "good", "Better"
    return ("bad", "Worse") if most < 0 else ("quiet", "Not clear")
