"""What the run loop needs from whatever stands in for the ledger."""

from typing import NamedTuple, Protocol

from liveband.evidence import Bools, Evidence, Floats, Ints, Sums
from liveband.sim.truth import Span


class Known(NamedTuple):
    """What the experiment knows at one moment."""

    evidence: Evidence
    waiting: Floats  # (runs, arms)
    state: Floats | None  # (runs, state_size, arms)
    implicit: Bools | None  # (runs,)


class Drawn(NamedTuple):
    """Sums (runs, arms) over one draw, with rewards measured from `Job.origin`."""

    earned: Sums
    judged: Sums  # what a verdict counts: reported within the window, and capped


class Feed(Protocol):
    """Draws decisions, and tells the estimator about them when their rewards are reported."""

    longest: int  # the most decisions that one draw may hold
    lockstep: bool  # whether all runs must share one clock

    def known(self, step: Ints) -> Known: ...
    def draw(self, chances: Floats, span: Span, step: Ints, size: Ints) -> Drawn: ...
    def keep(self, rows: Bools) -> None: ...
