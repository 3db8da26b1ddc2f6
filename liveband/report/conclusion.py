"""The verdict, the differences behind it, and health."""

from collections.abc import Sequence

import htpy as h

from liveband.display.text import counted
from liveband.report import arms, axes, charts, layout
from liveband.results import Problem, Stats, Verdict

_HEADLINES = {
    "continue": "There is no verdict yet.",
    "winner": "One arm has won.",
    "equivalent": "The arms are equivalent.",
    "futile": "No arm is likely to beat the control by enough.",
    "ended": "The trial has ended.",
    "inconclusive": "The trial ended without a winner.",
}


def _headline(verdict: Verdict) -> h.Node:
    if verdict.winner is None:
        return _HEADLINES[verdict.status]
    return ["The winner is “", h.bdi[verdict.winner], "”."]


def banner(verdict: Verdict, stats: Stats, problems: Sequence[Problem]) -> h.Node:
    alert = None
    if count := len(_faults(problems)):
        alert = h.a(href="#health")[f"See {counted(count, 'health problem')}."]
    tone = "warn" if alert else "good" if verdict.status == "winner" else "plain"
    label = f"Verdict: {verdict.status}"
    sentence, busiest = _headline(verdict), max(stats, key=lambda arm: arm.probability or 0)
    if len(stats) > 1 and (busiest.probability or 0) > 0.6 and verdict.status == "continue":
        how = "most" if stats.status == "open" else "to all newcomers"
        sentence = [sentence, " “", h.bdi[busiest.arm], f"” is now served {how}."]
    return layout.banner(tone, label, sentence, verdict.reason, alert)


def against_control(verdict: Verdict, stats: Stats) -> h.Node:
    if not any(row.interval for row in verdict.differences):
        return None
    header, cells, *_ = verdict.table()
    found = {
        str(row.arm): (text, row) for text, row in zip(cells, verdict.differences, strict=True)
    }
    places = [place for place in arms.order(stats) if str(stats[place].arm) in found]
    axis = axes.numbers([0, *(end for row in verdict.differences for end in row.interval or ())])
    styles, rows = arms.styles(stats), []
    for place in places:
        (name, *figures), row = found[str(stats[place].arm)]
        style, plot = styles.get(place, charts.REST), None
        if row.difference is not None and row.interval:
            plot = charts.interval(axis, row.difference, row.interval, style, zero=True)
        rows.append([charts.named(name, style), plot, *figures])
    note = [
        "Each arm minus the control, ",
        h.bdi[verdict.control],
        ", in percentage points" * (verdict.reward_kind == "binary"),
        ", over the period that the verdict measured. The upright line is no difference.",
    ]
    listing = layout.cards(["Arm", "", "Difference", header[2]], rows, left=(0, 1))
    return layout.section("Against the control", note, listing)


def health(problems: Sequence[Problem]) -> h.Node:
    note = "" if _faults(problems) else "No faults found in the data."
    messages = h.ul[(h.li[problem.message] for problem in problems)] if problems else None
    return h.div(id="health")[layout.section("Health", note, messages)]


def _faults(problems: Sequence[Problem]) -> list[Problem]:
    """A change in the arms is news, not a fault in the data."""
    return [problem for problem in problems if problem.kind != "change"]
