"""The charts of a live experiment."""

import htpy as h
import numpy as np

from liveband.display.text import percent
from liveband.inputs import durations
from liveband.report import arms, axes, charts, layout
from liveband.report.charts import Series
from liveband.report.timeline import Timeline
from liveband.report.track import Track
from liveband.results import Gain, Stats
from liveband.serving.snapshot import Snapshot

# As a share of an interval. Rewards may have come between the two readings.
_CLOSE = 0.1


def estimates(stats: Stats, line: Timeline, track: Track) -> h.Node:
    title, drawn = "Estimates over time", arms.styles(stats)
    shown = line.estimates[:, list(drawn)]
    if np.isnan(shown).all():
        return layout.section(title, "No outcomes yet.")
    if not _end_at(stats, line):
        return None
    # An arm's first few rewards swing widely, and would flatten everything that follows.
    sizes = np.diff(line.stretches.counts, prepend=0)
    played = (line.stretches.traffic[:, list(drawn)] * sizes[:, None]).cumsum(axis=0)
    steady = played >= played[-1] / 10
    # So would a false alarm that lasts for one point. It is drawn at the edge.
    padded = np.pad(np.where(steady, shown, np.nan), ((1, 1), (0, 0)), mode="edge")
    smooth = np.median([padded[:-2], padded[1:-1], padded[2:]], axis=0)
    y = axes.numbers(np.vstack([smooth, shown[-1]]), percent=stats.reward_kind == "binary")
    visible = np.where(steady | ((y.low <= shown) & (shown <= y.high)), shown, np.nan)
    # A withdrawn arm's line ends with its traffic, or it would seem to go on doing as well.
    withdrawn = np.array([stats[place].status != "active" for place in drawn])
    visible[1:][withdrawn & (played[:-1] == played[-1])] = np.nan
    x, kept = track.points(line.stretches.last, line.stretches.counts)
    series = [
        Series(str(stats[place].arm), style, x, column[kept])
        for (place, style), column in zip(drawn.items(), visible.T, strict=True)
    ]
    note = (
        "How well each arm seemed to do at each point, "
        "counting every reward that has come in since."
    )
    if track.marks:
        note += " Numbers refer to the history; dark ones are detected changes."
    if len(drawn) < len(stats):
        note += f" Of {len(stats):,} arms, the control and the busiest are drawn."
    return layout.section(title, note, charts.lines(title, series, track.axis, y, track.marks))


def _end_at(stats: Stats, line: Timeline) -> bool:
    """They do not where `stats` goes beyond the estimator, as when arms had their own audiences."""
    return all(
        abs(last - arm.estimate) <= _CLOSE * (arm.interval[1] - arm.interval[0])
        for arm, last in zip(stats, line.estimates[-1].tolist(), strict=True)
        if arm.interval and arm.estimate is not None and arm.interval[0] < arm.interval[1]
    )


def traffic(stats: Stats, track: Track) -> h.Node:
    title, drawn = "Traffic over time", arms.styles(stats)
    # Each stretch is drawn level, from its start to its end.
    x, shares = track.edges.repeat(2)[1:-1], track.traffic.repeat(2, axis=0)
    series = charts.shares([row.arm for row in stats], drawn, x, shares)
    note = "Each arm's share of the decisions, stacked from the top in this order."
    return layout.section(title, note, charts.stack(title, series, track.axis, track.marks))


def gain(found: Gain, line: Timeline, track: Track) -> h.Node:
    title = "Gain over an equal split"
    if found.total is None or found.interval is None:
        return layout.section(title, str(found))
    if found.interval[1] == found.total:
        alone = "With one arm there is nothing to split."
        even = "None: traffic has been split equally so far."
        return layout.section(title, alone if line.estimates.shape[1] == 1 else even)
    x, kept = track.points(line.stretches.last, line.stretches.counts)
    gains, low, high = np.vstack([np.zeros(3), line.gains[kept]]).T
    series = [Series("", "s0", np.append(track.edges[0], x), gains, (low, high))]
    chart = charts.lines(title, series, track.axis, axes.numbers([low, high]))
    finding = h.p(".finding")[f"{found} {found.about_decisions()}"]
    note = "What steering the traffic earned during the experiment. It is not the winner's lift."
    return layout.section(title, note, finding, chart)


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
