"""The verdict, the differences behind it, and health."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from liveband.report import axes, charts, layout
from liveband.report.markup import Html, join, tag

if TYPE_CHECKING:
    from liveband.analysis.results import Difference, Problem, Verdict

_HEADLINES = {
    "continue": "There is no verdict yet.",
    "winner": "One arm has won.",
    "equivalent": "The arms are equivalent.",
    "futile": "No arm is likely to beat the control by enough.",
    "inconclusive": "The trial ended without a winner.",
}


def headline(verdict: "Verdict") -> Html:
    if verdict.winner is None:
        return join(_HEADLINES[verdict.status])
    return join("The winner is “", tag("bdi", verdict.winner), "”.")


def banner(verdict: "Verdict", problems: Sequence["Problem"]) -> Html:
    alert = None
    if count := len(_faults(problems)):
        alert = tag("a", f"See {count} health problem{'s' * (count > 1)}.", href="#health")
    tone = "warn" if alert else "good" if verdict.status == "winner" else "plain"
    label = f"Verdict: {verdict.status}"
    return layout.banner(tone, label, headline(verdict), verdict.reason, alert)


def differences(verdict: "Verdict") -> tuple[list[str], list[list[str]]]:
    """The header and the rows of a table."""
    binary = verdict.reward_kind == "binary"

    def cells(row: "Difference") -> list[str]:
        if row.difference is None or row.interval is None:
            return [str(row.arm), "-", "-"]
        middle, low, high = (x * (100 if binary else 1) for x in (row.difference, *row.interval))
        write = axes.signed(high - low, abs(middle))
        return [str(row.arm), write(middle), f"{write(low)} to {write(high)}"]

    interval = f"{(1 - verdict.alpha) * 100:.6g}% interval" if verdict.alpha else "Interval"
    header = ["Arm", "Difference" + " (points)" * binary, interval]
    return header, [cells(row) for row in verdict.differences]


def against_control(verdict: "Verdict", styles: dict[int, str]) -> Html | None:
    if not any(row.interval for row in verdict.differences):
        return None
    by_place = dict(enumerate(verdict.differences, 1))
    ends = [end for place in styles if place in by_place for end in by_place[place].interval or ()]
    axis = axes.numbers([0, *ends])
    header, cells = differences(verdict)
    rows = []
    for place in sorted(by_place, key=lambda place: place not in styles):
        row, style, plot = by_place[place], styles.get(place, charts.REST), None
        if row.difference is not None and row.interval:
            plot = charts.interval(axis, row.difference, row.interval, style, zero=True)
        rows.append([charts.named(row.arm, style), plot, *cells[place - 1][1:]])
    note = join(
        "Each arm minus the control, ",
        tag("bdi", verdict.control),
        ", over the period that the verdict measured. The upright line is no difference.",
    )
    listing = layout.cards([header[0], "", *header[1:]], rows, left=(0, 1))
    return layout.section("Against the control", note, listing)


def health(problems: Sequence["Problem"]) -> Html:
    note = "" if _faults(problems) else "No problems found."
    messages = tag("ul", (tag("li", problem.message) for problem in problems)) if problems else None
    return tag("div", layout.section("Health", note, messages), id="health")


def _faults(problems: Sequence["Problem"]) -> list["Problem"]:
    """A change in the arms is news, not a fault in the data."""
    return [problem for problem in problems if problem.kind != "change"]
