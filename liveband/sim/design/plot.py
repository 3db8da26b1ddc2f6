"""Draw a design: how each scenario ends, and how soon."""

from pathlib import Path

from liveband.errors import MissingExtra
from liveband.inputs import checks
from liveband.sim.design.results import PLANNED, Design

try:
    from matplotlib import rc_context
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from matplotlib.ticker import PercentFormatter, StrMethodFormatter
except ImportError as error:
    raise MissingExtra.naming("plot", "Plotting a design") from error

_ENDINGS = {
    "right winner": "#0072b2",
    "false winner": "#d55e00",
    "equivalent": "#009e73",
    "futile": "#cc79a7",
    "no verdict": "#dddddd",
}


def check_format(path: Path) -> None:
    checks.one_of("The plot's suffix", path.suffix.lower(), (".png", ".svg", ".pdf"))


def figure(design: Design) -> Figure:
    # Users' names must not be read as formulas.
    with rc_context(
        {"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False}
    ):
        drawn = Figure(figsize=(12, 2.4 + 0.38 * len(design.performance)), layout="constrained")
        endings, timing = drawn.subplots(1, 2)
        drawn.suptitle(_short(design.name), fontweight="bold")
        _endings(endings, design)
        _timing(timing, design)
    return drawn


def _endings(axes: Axes, design: Design) -> None:
    rows = design.performance
    shares = [
        (r.power or 0, r.winner - (r.power or 0), r.equivalent, r.futile, r.inconclusive)
        for r in rows
    ]
    places = [index + 0.5 * (index // 2) for index in range(len(rows))]
    for index, (ending, colour) in enumerate(_ENDINGS.items()):
        widths = [row[index] for row in shares]
        if any(widths):
            starts = [sum(row[:index]) for row in shares]
            bars = axes.barh(places, widths, left=starts, color=colour, label=ending)
            labels = [f"{width:.0%}" if width >= 0.04 else "" for width in widths]
            ink = "black" if ending == "no verdict" else "white"
            axes.bar_label(bars, labels, label_type="center", color=ink, fontsize=8)
    axes.set_yticks(places, [f"{_short(row.scenario)}, {row.design}" for row in rows])
    axes.invert_yaxis()
    axes.set(xlim=(0, 1), title="How it ends")
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.1), ncols=5, frameon=False)


def _timing(axes: Axes, design: Design) -> None:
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
            label=f" {_short(row.scenario)}" if planned else None,
        )
    axes.set(
        title="Concluded so far (dotted: fixed equal)",
        xlabel=unit,
        xlim=(0, None),
        ylim=(0, 1.02),
    )
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,.10g}"))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.legend(loc="upper left", frameon=False)


def _short(name: str) -> str:
    shown = "".join(c if c.isprintable() else "?" for c in name)
    return shown if len(shown) <= 30 else shown[:29] + "…"
