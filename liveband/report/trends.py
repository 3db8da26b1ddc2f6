"""The charts of a live experiment."""

import htpy as h
import numpy as np

from liveband.display.text import percent, signed
from liveband.inputs import durations
from liveband.report import arms, axes, charts, layout
from liveband.report.charts import Series
from liveband.report.events import Track
from liveband.report.timeline import Timeline
from liveband.results import Gain, Stats
from liveband.serving.snapshot import Snapshot


def estimates(stats: Stats, line: Timeline, track: Track) -> h.Node:
    title, drawn = "Estimates over time", arms.styles(stats)
    shown = line.estimates[:, list(drawn)]
    if np.isnan(shown).all():
        return layout.section(title, "No outcomes yet.")
    # An arm's first few rewards swing widely, and would flatten everything that follows.
    played = (line.traffic * np.diff(line.counts, prepend=0)[:, None]).cumsum(axis=0)[
        :, list(drawn)
    ]
    steady = played >= played[-1] / 10
    # So would a false alarm that lasts for one point. It is drawn at the edge.
    padded = np.pad(np.where(steady, shown, np.nan), ((1, 1), (0, 0)), mode="edge")
    smooth = np.median([padded[:-2], padded[1:-1], padded[2:]], axis=0)
    y = axes.numbers(np.vstack([smooth, shown[-1]]), percent=stats.reward_kind == "binary")
    visible = np.where(steady | ((y.low <= shown) & (shown <= y.high)), shown, np.nan)
    series = [
        Series(str(stats[place].arm), style, track.x, column)
        for (place, style), column in zip(drawn.items(), visible.T, strict=True)
    ]
    note = (
        f"What the estimator ({stats.estimator}) makes of the decisions up to each point, "
        "with every reward that they have earned since."
    )
    if track.marks:
        note += " Numbers refer to the history; dark ones are detected changes."
    if len(drawn) < len(stats):
        note += f" Of {len(stats):,} arms, the control and the busiest are drawn."
    return layout.section(title, note, charts.lines(title, series, track.axis, y, track.marks))


def traffic(stats: Stats, line: Timeline, track: Track) -> h.Node:
    title, drawn = "Traffic over time", arms.styles(stats)
    # Each stretch is drawn level, from its start to its end.
    x, shares = track.edges.repeat(2)[1:-1], line.traffic.repeat(2, axis=0)
    series = charts.shares([row.arm for row in stats], drawn, x, shares)
    note = "The chance with which each arm was served, stacked from the top in this order."
    return layout.section(title, note, charts.stack(title, series, track.axis, track.marks))


def gain(found: Gain, line: Timeline, track: Track) -> tuple[h.Node, h.Node]:
    """A figure for the top of the page, and the section."""
    title = "Gain over an equal split"
    if found.total is None or found.interval is None:
        return "-", layout.section(title, str(found))
    if not (radius := found.interval[1] - found.total):
        alone = "With one arm there is nothing to split."
        even = "None: traffic has been split equally so far."
        return "0", layout.section(title, alone if line.traffic.shape[1] == 1 else even)
    write = signed(radius, abs(found.total))
    gains, low, high = np.vstack([np.zeros(3), line.gains]).T
    series = [Series("", "s0", track.edges, gains, (low, high))]
    chart = charts.lines(title, series, track.axis, axes.numbers([low, high]))
    finding = h.p(".finding")[f"{found} {found.about_decisions()}"]
    note = "Estimated from the logged chances, allowing for rewards that are still on their way."
    section = layout.section(title, note, finding, chart)
    return [write(found.total), " ", h.small[f"± {write(radius)[1:]}"]], section


def delay(snapshot: Snapshot) -> h.Node:
    title, window = "How long rewards take", snapshot.config.settings.window
    edges, arrived = snapshot.delay_curve()
    if not arrived.any():
        return layout.section(title, "No rewards with a known time yet.")
    first, half, most, last = np.interp([1e-3, 0.5, 0.9, 1 - 1e-9], arrived, edges).tolist()
    if last <= min(window, 1):
        return layout.section(title, "Every reward has come within a second of its decision.")
    sentence = "Nine in ten arrive within a second."
    if most > 1:
        sentence = (
            f"Half arrive within about {durations.roughly(max(half, 0.1))}, and nine in ten within "
            f"{durations.roughly(most)}."
        )
    within = float(np.interp(np.log(window), np.log(edges), arrived))
    sentence += f" The window of {durations.roughly(window)} holds {percent(within, 0)}."
    x = axes.delays(min(first, window / 30) / 1.5, max(last, window) * 1.5)
    inside = (x.low <= np.log(edges)) & (np.log(edges) <= x.high)
    series = [Series("", "s0", np.log(edges[inside]), arrived[inside])]
    mark = charts.Mark(float(np.log(window)), "W", "The end of the window")
    chart = charts.lines(title, series, x, axes.numbers([0, 1], percent=True), [mark])
    note = "Delays longer than the experiment's age cannot have shown yet. W ends the window."
    return layout.section(title, note, h.p(".finding")[sentence], chart)
