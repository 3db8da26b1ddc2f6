"""How results differ between visitors: the segments, and what personalising has learnt."""

import htpy as h

from liveband.analysis.explanation import Explanation
from liveband.display.text import counted, percent, short
from liveband.errors import InvalidInput
from liveband.evidence.arrays import Arm
from liveband.experiment import Experiment
from liveband.operations.headlines import named
from liveband.operations.listing import compared, gains
from liveband.report import charts, comparison, layout
from liveband.report.comparison import Line
from liveband.results import Difference, Verdict

# Each key has sums of its own, which must be brought up to date for every page.
_MOST_KEYS = 4
_SHOWN = 6


def segments(experiment: Experiment, verdict: Verdict) -> h.Node:
    """The arm at the top of the page, against the control, in each segment."""
    featured, keys = compared(verdict), experiment.context_keys()
    if featured is None or not keys:
        return None
    keys.sort(key=lambda key: not verdict.worse_in or key != verdict.worse_in.key)
    found = [_by_key(experiment, verdict, featured, key) for key in keys[:_MOST_KEYS]]
    parts = [part for _, part in sorted(found, key=lambda each: not each[0])]
    if others := keys[_MOST_KEYS:]:
        listed = short(", ".join(others), 300)
        parts.append(
            h.p(".note.finding")["To see ", h.bdi[listed], ", ask for the verdict by each."]
        )
    note: list[h.Node] = [
        h.bdi[named(featured.arm)],
        " against the control, for each kind of visitor. "
        "Small groups have wide ranges, so believe only what is marked better or worse.",
    ]
    return layout.section("Segments", note, parts)


def _by_key(
    experiment: Experiment, whole: Verdict, featured: Difference, key: str
) -> tuple[bool, h.Node]:
    """Whether any segment disagrees with the whole, and the table. If none does, it is folded."""
    heading = h.h3[h.bdi[key]]
    try:
        found = experiment.verdict(whole.alpha or 0.05, whole.margin, by=key)
    except InvalidInput as error:  # too many arms and segments
        return False, [heading, h.p(".note")[str(error)]]
    usual, lines = {0, _side(featured, whole.goal)}, []
    for value, own in found.items():
        about: list[h.Node] = [counted(own.decisions, "decision")]
        if own.winner is not None:
            about += [" · won by ", h.bdi[named(short(own.winner, 30))]]
        label: h.Node = [h.bdi[found.name_of(value)], " ", h.small[about]]
        for row in own.differences:
            if row.arm == featured.arm:
                agrees = own.winner in (None, whole.winner) and _side(row, whole.goal) in usual
                lines.append((agrees, -own.decisions, Line(label, row)))
    if len(lines) > _SHOWN:
        lines.sort(key=lambda each: each[:2])
    table = comparison.table(whole, [line for *_, line in lines], shown=_SHOWN, first="Segment")
    if all(agrees for agrees, *_ in lines):
        return False, layout.folded(f"By {key}: nothing stands out", heading, table)
    return True, [heading, table]


def _side(row: Difference, goal: str) -> int:
    """1 if the arm is proven better than the control, -1 if worse, and otherwise 0."""
    least, most = gains(row, goal)
    return (least > 0) - (most < 0)


def personalising(explanation: Explanation, verdict: Verdict, styles: dict[Arm, str]) -> h.Node:
    rows: list[list[h.Node]] = [
        [
            h.bdi[group.who],
            charts.named(group.arm, styles.get(group.arm, charts.REST)),
            percent(group.share, 0),
            lead,
            sure,
        ]
        for group, (*_, lead, sure) in zip(
            explanation.groups, explanation.table().rows, strict=True
        )
    ]
    points = " in points" * (explanation.reward_kind == "binary")
    header = ["Visitors", "Best arm", "Share of visitors", f"Lead{points}", "How sure"]
    tested: h.Node = None
    if gain := verdict.personalising:
        label: h.Node = ["Against the best single arm, ", h.bdi[named(gain.arm)]]
        tested = comparison.table(verdict, [Line(label, gain)], shown=1, first="Personalising")
    return layout.section(
        "What personalising has learnt",
        "The groups are a model's view, which steers the traffic. Only the lift is tested.",
        h.p(".finding")[explanation.summary()],
        layout.cards(header, rows, left=(0, 1), shown=8) if rows else None,
        tested,
    )
