"""The verdict, the differences behind it, and health."""

from collections.abc import Sequence

import htpy as h

from liveband.display.text import counted
from liveband.report import arms, axes, charts, layout
from liveband.results import Problem, Stats, Verdict
from liveband.trials.results import TrialVerdict

_MOST = 0.6  # of the traffic
_HEADLINES = {
    "continue": "There is no verdict yet.",
    "winner": "One arm has won.",  # in a blinded trial
    "equivalent": "The arms are equivalent.",
    "futile": "No arm is likely to beat the control by enough.",
    "ended": "The trial has ended.",
    "inconclusive": "The trial ended without a winner.",
}
# The tone of the banner, and what its headline starts with.
_ACTIONS = {
    "ship": ("good", "Ship it."),
    "wait": ("plain", "Wait."),
    "fix": ("warn", "Something needs fixing."),
    "stop": ("plain", "Stop."),
}


def banner(verdict: Verdict, stats: Stats, problems: Sequence[Problem]) -> h.Node:
    (tone, order), winner = _ACTIONS[verdict.action], verdict.winner
    proven: h.Node = _HEADLINES[verdict.status]
    if winner is not None:
        so_far = " so far" * (verdict.action in ("wait", "fix"))
        proven = [f"The winner{so_far} is “", h.bdi[winner], "”."]
        if isinstance(verdict, TrialVerdict) and verdict.non_inferior:
            proven = ["“", h.bdi[winner], "” was found non-inferior."]
    served, busiest = None, max(stats, key=lambda arm: arm.probability or 0)
    if len(stats) > 1 and (busiest.probability or 0) > _MOST and busiest.arm != winner:
        how = {"open": "most", "closed": "to all newcomers"}.get(stats.status, "to everyone")
        served = [" “", h.bdi[busiest.arm], f"” is now served {how}."]
        if winner is not None and stats.status == "rolled out":
            tone = "warn"
    alert = None
    if count := len(_faults(problems)):
        alert = h.a(href="#health")[f"See {counted(count, 'health problem')}."]
    headline, label = [order, " ", proven, served], f"Verdict: {verdict.action}"
    return layout.banner(tone, label, headline, verdict.reason, verdict.about_winner(), alert)


def notes(verdict: Verdict) -> h.Node:
    listing = h.ul[(h.li[note] for note in verdict.notes)]
    return layout.section("Notes on the verdict", "", listing) if verdict.notes else None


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
    listing = layout.cards(
        ["Arm", "", "Difference", *map(str.capitalize, header[2:])], rows, left=(0, 1)
    )
    return layout.section("Against the control", note, listing)


def health(problems: Sequence[Problem]) -> h.Node:
    note = "" if _faults(problems) else "No faults found in the data."
    messages = h.ul[(h.li[problem.message] for problem in problems)] if problems else None
    return h.div(id="health")[layout.section("Health", note, messages)]


def _faults(problems: Sequence[Problem]) -> list[Problem]:
    """A change in the arms is news, not a fault in the data."""
    return [problem for problem in problems if problem.kind != "change"]
