"""The charts of a live experiment."""

import htpy as h
import numpy as np

from liveband.display.text import percent, signed
from liveband.inputs import durations
from liveband.report import arms, axes, charts, layout
from liveband.report.charts import Series
from liveband.report.events import Track
from liveband.report.timeline import Timeline
from liveband.results import Stats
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


def gain(stats: Stats, line: Timeline, track: Track, *, sound: bool) -> tuple[h.Node, h.Node]:
    """A figure for the top of the page, and the section. `sound`: the ledger fits its chances."""
    title, found = "Gain over an equal split", line.gain
    if not sound:
        return "-", layout.section(title, "Withheld: the decisions do not fit their chances.")
    if obstacle := _no_gain(stats, line):
        return "-", layout.section(title, obstacle)
    if found.always_equal:
        return "0", layout.section(title, "None: traffic has been split equally so far.")
    sign, radius = -1 if stats.goal == "min" else 1, found.radius
    total, gains = sign * found.total, sign * line.gains
    write = signed(radius, abs(total))
    more, less = ("more", "fewer") if stats.reward_kind == "binary" else ("more", "less")
    what = "events" if sign < 0 else "successes"
    what = what if stats.reward_kind == "binary" else "in total reward"
    sentence = (
        f"About {write(total)[1:]} {more if found.total >= 0 else less} {what} than an equal split "
        f"would have had. The gain's 95% interval is {write(total - radius)} to "
        f"{write(total + radius)}"
    )
    sentence += "." if abs(total) > radius else ", so it may be none."
    note = f"Estimated from the logged chances and the rewards so far of {found.decisions:,}"
    note += f" of {line.counts[-1]:,.0f}" * bool(found.decisions < line.counts[-1]) + " decisions."
    band = (np.append(0, gains - line.radii), np.append(0, gains + line.radii))
    series = [Series("", "s0", track.edges, np.append(0, gains), band)]
    chart = charts.lines(title, series, track.axis, axes.numbers(band))
    section = layout.section(title, note, h.p(".finding")[sentence], chart)
    return [write(total), " ", h.small[f"± {write(radius)[1:]}"]], section


def _no_gain(stats: Stats, line: Timeline) -> str | None:
    if len(stats) == 1:
        return "With one arm there is nothing to split."
    if line.unexplored > line.gain.decisions:
        return (
            "It cannot be estimated: the policy mostly gave some arms no chance, so the log does "
            "not show what they would have earned. A floor, such as floor=0.01, keeps it known."
        )
    if not (line.gain.informed or line.gain.always_equal):
        return "Too few outcomes with logged chances so far to estimate it."
    return None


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
