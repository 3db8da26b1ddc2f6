"""The horizontal axis that an experiment's charts share, with its events marked."""

from collections.abc import Sequence

import numpy as np

from liveband.display.text import day, short
from liveband.evidence.arrays import Floats, Ints
from liveband.report import axes, charts
from liveband.report.charts import Mark
from liveband.report.events import Event
from liveband.serving.course import Stretches

# As shares of a chart's width: a mark on a phone, and what the eye takes for one place.
_CROWDED, _SAME_PLACE = 0.05, 0.002
# Dates show nothing if most decisions were made at once, or all within a few seconds.
_MOST_AT_ONCE, _SHORTEST = 2 / 3, 10.0


class Track:
    """It runs on time where it can, and otherwise on the count of decisions.

    `traffic` (steps, arms) holds between each two of `edges`.
    """

    def __init__(self, stretches: Stretches, events: Sequence[Event], now: float) -> None:
        # One decision from a host whose clock runs ahead must not stretch the axis.
        self._end = max(min(stretches.last.max(), now), stretches.first.max())
        starts, counts = np.maximum.accumulate(stretches.first), np.append(0, stretches.counts)
        self._times, self._counts, sizes = np.append(starts, self._end), counts, np.diff(counts)
        span = self._end - starts[0]
        (steps,) = (np.diff(starts, prepend=-np.inf) > _SAME_PLACE * span).nonzero()
        at_once = np.add.reduceat(sizes, steps).max()
        self.dated = span >= _SHORTEST and at_once <= _MOST_AT_ONCE * counts[-1]
        if self.dated:
            self.edges = np.append(starts[steps], self._end)
            if self._end - starts[steps[-1]] <= _SAME_PLACE * span:  # a batch needs a width
                self.edges[-1] += np.median(np.diff(self.edges[:-1]))
            # An event after the last decision belongs on the chart, unless it would dwarf it.
            near = [e.time for e in events if e.number and e.time <= self._end + span]
            self.axis = axes.times(starts[0], max([self.edges[-1], *near]))
        else:
            steps, self.edges = np.arange(len(sizes)), counts
            days = " to ".join(dict.fromkeys(map(day, (starts[0], self._end))))
            self.axis = charts.counts(counts, f"decisions, made {days}")
        served = np.add.reduceat(stretches.traffic * sizes[:, None], steps)
        self.traffic: Floats = served / served.sum(axis=1, keepdims=True)
        self.marks: list[Mark] = []
        for event in events:
            if event.number and (x := self._place(event)) is not None:
                self._mark(event, x)

    def points(self, times: Floats, counts: Floats) -> tuple[Floats, Ints]:
        """Where some points lie, and which they are: of several in one place, only the last."""
        x = counts
        if self.dated:
            # No point lies beyond the stretch that follows it, whatever one wrong clock says.
            later = np.minimum(self._counts.searchsorted(counts) + 1, len(self._times) - 1)
            x = np.maximum.accumulate(np.minimum(times, self._times[later]))
        apart = np.diff(x, append=np.inf) > _SAME_PLACE * (self.axis.high - self.axis.low)
        return x[apart], np.flatnonzero(apart)

    def _place(self, event: Event) -> float | None:
        """None if it lies outside the axis."""
        if self.dated:
            return event.time if self.axis.low <= event.time <= self.axis.high else None
        if event.after is not None:
            return float(event.after)
        inside = self._times[0] <= event.time <= self._end
        return float(np.interp(event.time, self._times, self._counts)) if inside else None

    def _mark(self, event: Event, x: float) -> None:
        detected, text = event.after is not None, f"{event.number}. {event.text}"
        if self.marks and abs(x - self.marks[-1].x) < _CROWDED * (self.axis.high - self.axis.low):
            last = self.marks.pop()
            label, both = last.label.rstrip("+") + "+", short(f"{last.text}; {text}", 300)
            self.marks.append(Mark(last.x, label, both, last.detected or detected))
        else:
            self.marks.append(Mark(x, str(event.number), text, detected))
