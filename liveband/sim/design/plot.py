"""Draw a design: how each scenario ends, and how soon."""

from typing import TYPE_CHECKING

from liveband.display.text import short
from liveband.sim.design.results import PLANNED, Design
from liveband.sim.plots import COLOURS, drawing, percent_axis

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_ENDINGS = ("right winner", "false winner", "equivalent", "futile", "no verdict")


def save(design: Design, path: str) -> None:
    with drawing(design.name, path) as figure:
        figure.set_size_inches(12, 2.4 + 0.38 * len(design.performance))
        endings, timing = figure.subplots(1, 2)
        _endings(endings, design)
        _timing(timing, design)


def _endings(axes: "Axes", design: Design) -> None:
    rows = design.performance
    shares = [
        (r.power or 0, r.winner - (r.power or 0), r.equivalent, r.futile, r.inconclusive)
        for r in rows
    ]
    places = [index + 0.5 * (index // 2) for index in range(len(rows))]
    for index, ending in enumerate(_ENDINGS):
        widths = [row[index] for row in shares]
        if any(widths):
            starts = [sum(row[:index]) for row in shares]
            pale = ending == "no verdict"
            colour, ink = ("#dddddd", "black") if pale else (COLOURS[index], "white")
            bars = axes.barh(places, widths, left=starts, color=colour, label=ending)
            labels = [f"{width:.0%}" if width >= 0.04 else "" for width in widths]
            axes.bar_label(bars, labels, label_type="center", color=ink, fontsize=8)
    axes.set_yticks(places, [f"{short(row.scenario, 30)}, {row.design}" for row in rows])
    axes.invert_yaxis()
    axes.set(xlim=(0, 1), title="How it ends")
    axes.xaxis.set_major_formatter("{x:.0%}")
    axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.1), ncols=5)


def _timing(axes: "Axes", design: Design) -> None:
    first = design.performance[0]
    unit, scale = "patients randomised" if design.trial else "visitors", 1.0
    if first.days and not design.trial:
        unit, scale = "days", first.days.mean / first.sample_size.mean
    for index, row in enumerate(design.performance):
        sizes, shares = zip((0, 0.0), *row.stopped_by, strict=True)
        planned = row.design == PLANNED
        axes.step(
            [size * scale for size in sizes],
            shares,
            "-" if planned else ":",
            where="post",
            color=f"C{index // 2}",
            label=f" {short(row.scenario, 30)}" if planned else None,
        )
    axes.set(title="Concluded so far (dotted: fixed equal)", xlabel=unit, xlim=(0, None))
    axes.xaxis.set_major_formatter("{x:,.10g}")
    percent_axis(axes)
    axes.legend(loc="upper left")
