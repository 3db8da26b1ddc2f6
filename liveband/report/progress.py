"""How the lift has settled, and what a verdict still waits for."""

from collections.abc import Iterator
from typing import NamedTuple

import htpy as h
import numpy as np

from liveband.display.text import counted, day
from liveband.inputs import durations
from liveband.operations.headlines import health, named
from liveband.operations.listing import Listing, featured, leads_to
from liveband.report import arms, axes, charts, layout
from liveband.report.charts import Series
from liveband.report.track import Track
from liveband.results import Stats, Verdict
from liveband.serving.course import Course

# The first ranges are many times as wide as the last, and are cut off at this many times.
_WIDEST = 2.5


def narrowing(verdict: Verdict, stats: Stats, course: Course, track: Track) -> h.Node:
    if (row := featured(verdict)) is None or not leads_to(course, verdict, row):
        return None
    place = 1 + verdict.differences.index(row)
    x, kept = track.points(course.times, course.counts)
    # A lift has no range while the control's mean could be 0.
    ranged = np.isfinite(course.lifts[kept, 1, place])
    relative = bool(ranged[len(ranged) // 4 :].all())
    middle, low, high = (course.lifts if relative else course.differences)[kept, :, place].T
    if np.isfinite(low).sum() < 2 or np.isnan(low[-1]):
        return None
    reach = _WIDEST * (high[-1] - low[-1]) / 2
    later = middle[len(middle) // 4 :]
    ends = np.clip([low, high], middle[-1] - reach, middle[-1] + reach)
    y = axes.numbers([0, *later, *ends.ravel()], percent=relative or stats.reward_kind == "binary")
    style = f"{arms.styles(stats).get(place, charts.REST)}.alone"
    series = [Series("", style, x, np.where(np.isnan(low), np.nan, middle), (low, high))]
    title = f"{'Lift' if relative else 'Difference'} over time"
    note: list[h.Node] = [
        h.bdi[named(row.arm)],
        " against the control. The shaded range narrows as outcomes come in, and the difference "
        "is proven once it leaves out 0.",
    ]
    return layout.section(title, note, charts.lines(title, series, track.axis, y, track.marks))


class _Step(NamedTuple):
    title: str
    done: float  # from 0 to 1
    words: str
    failed: bool = False


def checklist(row: Listing, verdict: Verdict, course: Course, now: float) -> h.Node:
    if verdict.action == "stop" or not row.decisions:
        return None
    items = []
    for title, done, words, failed in _steps(row, verdict, course, now):
        tone, sign = ("bad", "✕") if failed else ("good", "✓") if done >= 1 else ("plain", "…")
        bar = None if done >= 1 or failed else h.progress(value=f"{done:.2f}", aria_label=title)
        items.append(
            h.li(f".{tone}")[h.span(".sign")[sign], h.div[h.b[title], h.p(".note")[words], bar]]
        )
    return layout.section("Progress to a verdict", "", h.ul(".steps")[items])


def _steps(row: Listing, verdict: Verdict, course: Course, now: float) -> Iterator[_Step]:
    counted_so_far, more = counted(verdict.decisions, "decision"), verdict.more_decisions
    if verdict.status == "personalise":
        yield _Step("A clear winner", 1, f"Personalising beat every arm, over {counted_so_far}.")
    elif verdict.winner is not None:
        yield _Step("A clear winner", 1, f"It beat every other arm, over {counted_so_far}.")
    elif more:
        by = "" if row.ready_at is None else f", by {day(row.ready_at)}"
        words = f"{counted_so_far} so far. Very roughly {more:,} more are needed{by}."
        yield _Step("A clear winner", verdict.decisions / (verdict.decisions + more), words)
    else:
        words = f"Not yet. {counted_so_far} count so far, and {verdict.waiting:,} await an outcome."
        yield _Step("A clear winner", 0, words)

    if needed := course.min_duration:
        left = course.time_left if verdict.decisions else needed
        words = f"The arms must be compared for {durations.roughly(needed)}"
        words += f": {durations.roughly(left)} to go." if left > 0 else ", and they have been."
        yield _Step("Long enough", 1 - left / needed, words)

    own = [each for each in verdict.guardrails if each.arm == (verdict.winner or row.compared)]
    if own and verdict.status != "personalise":
        held = sum(each.status == "held" for each in own)
        words = f"{named(own[0].arm)} is proven to hold {held} of {len(own)}."
        broken = any(each.status == "breached" for each in own)
        yield _Step("Guardrails hold", held / len(own), words, broken)

    failed = row.is_idle(now) or any(kind != "guardrail" for kind in row.problems)
    yield _Step("Healthy data", 1, f"{health(row, now)}." if failed else "No faults found.", failed)
