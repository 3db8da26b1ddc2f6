"""Charts as inline SVG. Shapes stretch with the page, while text keeps its size."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import htpy as h
import numpy as np

from liveband.display.text import counted, distinct
from liveband.evidence.arrays import Floats
from liveband.report import axes
from liveband.report.axes import Axis

STYLES = ("s0", "s1", "s2", "s3", "s4", "s5")
REST = "rest"
_MOST_POINTS = 300


@dataclass(frozen=True)
class Series:
    label: str
    style: str
    x: Floats
    y: Floats  # NaN leaves a gap
    band: tuple[Floats, Floats] | None = None


@dataclass(frozen=True)
class Mark:
    x: float
    label: str
    text: str
    detected: bool = False


def lines(
    title: str, series: Sequence[Series], x: Axis, y: Axis, marks: Iterable[Mark] = ()
) -> h.Node:
    bands, strokes, dots = [], [], []
    for one in series:
        kept = np.unique(np.linspace(0, len(one.x) - 1, _MOST_POINTS).round().astype(int))
        across, up = x.place(one.x[kept]), y.place(one.y[kept])
        if one.band:
            low, high = (y.place(edge[kept]) for edge in one.band)
            bands.append(h.path(f".band.{one.style}", d=_outline(across, low, high)))
        hint = h.title[one.label]
        strokes.append(h.path(f".line.{one.style}", d=_path(across, up))[hint])
        if not np.isnan(up[-1]):
            at = {"cx": _percent(across[-1]), "cy": _percent(1 - up[-1])}
            dots.append(h.circle(f".dot.{one.style}", r="3.5", **at))
    legend = _legend(series, line=True) if any(one.label for one in series) else None
    return [legend, _figure(title, x, y, [*bands, *strokes], dots, marks)]


def stack(title: str, series: Sequence[Series], x: Axis, marks: Iterable[Mark] = ()) -> h.Node:
    """Shares that sum to 1, from the top down. Each is named where it is thickest."""
    areas, names, top = [], [], np.ones(len(series[0].x))
    for one, label in zip(series, distinct([one.label for one in series], 14), strict=True):
        across, bottom = x.place(one.x), np.maximum(top - one.y, 0)
        hint = h.title[one.label]
        areas.append(h.path(f".area.{one.style}", d=_outline(across, bottom, top))[hint])
        # The room that a label has is what the band keeps over the label's whole width.
        centres = np.linspace(0.15, 0.85, 29)
        spans = centres[:, None] + np.linspace(-0.1, 0.1, 21)
        floor = np.interp(spans, across, bottom).max(axis=1)
        ceiling = np.interp(spans, across, top).min(axis=1)
        room = ceiling - floor
        roomiest = np.flatnonzero(room >= room.max() - 0.03)
        if room[best := roomiest[len(roomiest) // 2]] > 0.09:
            at = {"x": _percent(centres[best]), "y": _percent(1 - (floor + ceiling)[best] / 2)}
            names.append(h.text(".inside", dy=4, text_anchor="middle", **at)[label])
        top = bottom
    y = Axis(0, 1, [(share, f"{share:.0%}") for share in (0, 0.25, 0.5, 0.75, 1)])
    return [_legend(series), _figure(title, x, y, areas, names, marks)]


def shares(
    names: Sequence[object], styles: Mapping[int, str], x: Floats, table: Floats
) -> list[Series]:
    """The columns of `table` (points, arms) that have a style, and one series for all others."""
    series = [Series(str(names[arm]), style, x, table[:, arm]) for arm, style in styles.items()]
    if others := len(names) - len(styles):
        rest = np.delete(table, list(styles), axis=1).sum(axis=1)
        series.append(Series(counted(others, "other arm"), REST, x, rest))
    return series


def interval(
    axis: Axis,
    value: float,
    ends: tuple[float, float],
    style: str,
    *,
    zero: bool = False,
    limit: float | None = None,
) -> h.Node:
    """One row of a forest plot."""
    low, high, centre, origin, edge = map(_percent, axis.place([*ends, value, 0, limit or 0]))
    return h.svg(f".range.{style}", height=16, aria_hidden="true")[
        h.line(".grid", x1=0, x2="100%", y1=8, y2=8),
        h.line(".zero", x1=origin, x2=origin, y1=-6, y2=22) if zero else None,
        None if limit is None else h.line(".limit", x1=edge, x2=edge, y1=-6, y2=22),
        h.line(".span", x1=low, x2=high, y1=8, y2=8),
        h.circle(".dot", cx=centre, cy=8, r="4.5"),
    ]


def spark(values: Sequence[float], tone: str) -> h.Node:
    """A small line, beside a level one at 0."""
    low, high = min(*values, 0), max(*values, 0)

    def up(value: float) -> str:
        return f"{26 - 24 * (value - low) / ((high - low) or 1):.1f}"

    points = " ".join(f"{80 * i / (len(values) - 1):.0f},{up(v)}" for i, v in enumerate(values))
    return h.svg(f".spark.{tone}", viewBox="0 0 80 28", role="img", aria_label="Lift over time")[
        h.path(".zero", d=f"M0 {up(0)}H80"), h.polyline(points=points)
    ]


def named(name: str | int, style: str) -> h.Node:
    return [_key(style), h.bdi[name]]


def counts(values: Floats, title: str) -> Axis:
    """From 0 to the largest of `values`."""
    return axes.numbers([0, max(values.max(), 1)], whole=True, title=title)


def _key(style: str, *, line: bool = False) -> h.Node:
    dot = h.circle(f".dot.{style}", cx=5, cy=6, r=5)
    shape = h.path(f".line.{style}", d="M0 6H28") if line else dot
    return h.svg(".key", width=28 if line else 10, height=12, aria_hidden="true")[shape]


def _legend(series: Sequence[Series], *, line: bool = False) -> h.Node:
    labels = zip(series, distinct([one.label for one in series], 60), strict=True)
    items = (h.li[_key(one.style, line=line), h.bdi[label]] for one, label in labels)
    return h.ul(".legend")[items]


def _figure(
    title: str, x: Axis, y: Axis, shapes: h.Node, labels: h.Node, marks: Iterable[Mark]
) -> h.Node:
    grid = []
    for value, label in y.ticks:
        up = _percent(1 - y.place(value))
        kind = "zero" if value == 0 else "grid"
        grid.append(h.line(f".{kind}", x1=0, x2="100%", y1=up, y2=up))
        grid.append(h.text(x=-7, y=up, dy=4, text_anchor="end")[label])
    for index, (value, label) in enumerate(x.ticks):
        minor = index % 2 == 1 and len(x.ticks) > 4
        across = _percent(x.place(value))
        grid.append(
            h.text(class_={"minor": minor}, x=across, y="100%", dy=22, text_anchor="middle")[label]
        )
    plot = h.svg(viewBox="0 0 1000 1000", preserveAspectRatio="none")[shapes]
    flags = (_flag(mark, _percent(x.place(mark.x))) for mark in marks)
    drawn = h.svg(width="100%", role="img", aria_label=title)[grid, plot, flags, labels]
    margin = max(len(label) for _, label in y.ticks) * 7 + 10
    caption = h.figcaption(".note")[x.title] if x.title else None
    return h.figure(style=f"padding-left:{max(margin, 40)}px")[drawn, caption]


def _flag(mark: Mark, across: str) -> h.Node:
    return h.g(".mark" + ".detected" * mark.detected)[
        h.title[mark.text],
        h.line(x1=across, x2=across, y1=-4, y2="100%"),
        h.circle(cx=across, cy=-12, r=8),
        h.text(x=across, y="-8.3", text_anchor="middle")[mark.label],
    ]


def _path(across: Floats, up: Floats) -> str:
    commands, pen = [], "M"
    for x, y in zip((across * 1000).tolist(), (1000 - up * 1000).tolist(), strict=True):
        if np.isnan(y):
            pen = "M"
        else:
            commands.append(f"{pen}{x:.0f} {y:.0f}")
            pen = "L"
    return "".join(commands)


def _outline(across: Floats, low: Floats, high: Floats) -> str:
    known = ~np.isnan(low + high)
    there_and_back = np.concatenate([across[known], across[known][::-1]])
    edge = _path(there_and_back, np.concatenate([high[known], low[known][::-1]]))
    return edge and edge + "Z"


def _percent(share: Floats | float) -> str:
    return f"{100 * float(share):.1f}%"
