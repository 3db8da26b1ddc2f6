"""How results differ between visitors: the segments, and what personalising has learnt."""

import htpy as h

from liveband.analysis.explanation import Explanation
from liveband.display.text import counted, percent, short
from liveband.errors import InvalidInput
from liveband.evidence.arrays import Arm
from liveband.experiment import Experiment
from liveband.operations.headlines import named
from liveband.operations.listing import compared
from liveband.report import charts, comparison, layout
from liveband.report.comparison import Line
from liveband.results import Verdict

# Each key has sums of its own, which must be brought up to date for every page.
_MOST_KEYS = 4
_SHOWN = 6


def segments(experiment: Experiment, verdict: Verdict) -> h.Node:
    """The arm at the top of the page, against the control, in each segment."""
    featured, keys = compared(verdict), experiment.context_keys()
    if featured is None or not keys:
        return None
    keys.sort(key=lambda key: not verdict.worse_in or key != verdict.worse_in.key)
    parts = [_by_key(experiment, verdict, featured.arm, key) for key in keys[:_MOST_KEYS]]
    if others := keys[_MOST_KEYS:]:
        listed = short(", ".join(others), 300)
        parts.append(h.p(".note.finding")["To see ", h.bdi[listed], ", run: liveband verdict --by"])
    note: list[h.Node] = [
        h.bdi[named(featured.arm)],
        " against the control, for each kind of visitor. "
        "Small groups have wide ranges, so believe only what is marked better or worse.",
    ]
    return layout.section("Segments", note, parts)


def _by_key(experiment: Experiment, whole: Verdict, arm: Arm, key: str) -> h.Node:
    try:
        found = experiment.verdict(whole.alpha or 0.05, whole.margin, by=key)
    except InvalidInput as error:  # too many arms and segments
        return [h.h3[h.bdi[key]], h.p(".note")[str(error)]]
    lines = []
    for value, own in found.items():
        about: list[h.Node] = [counted(own.decisions, "decision")]
        if own.winner is not None:
            about += [" · won by ", h.bdi[named(short(own.winner, 30))]]
        label: h.Node = [h.bdi[found.name_of(value)], " ", h.small[about]]
        lines += [(own, Line(label, row)) for row in own.differences if row.arm == arm]
    if len(lines) > _SHOWN:  # what disagrees with the whole must not be folded away
        lines.sort(key=lambda pair: (pair[0].winner in (None, arm), -pair[0].decisions))
    table = comparison.table(whole, [line for _, line in lines], shown=_SHOWN, first="Segment")
    return [h.h3[h.bdi[key]], table]


def personalising(explanation: Explanation, styles: dict[Arm, str]) -> h.Node:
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
    return layout.section(
        "What personalising has learnt",
        "A model's view, which steers the traffic. Only the verdict proves anything.",
        h.p(".finding")[explanation.summary()],
        layout.cards(header, rows, left=(0, 1), shown=8) if rows else None,
    )
