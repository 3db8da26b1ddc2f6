"""What the run loop needs from whatever stands in for the ledger."""

from typing import NamedTuple, Protocol

import numpy as np

from liveband.evidence.arrays import Bools, Evidence, Floats, History, Ints, Sums
from liveband.inference.case import Case
from liveband.sim.world.truth import Span


class Known(NamedTuple):
    """What the experiment knows at one moment."""

    evidence: Evidence
    waiting: Floats  # (runs, arms)
    state: Floats | None  # (runs, state_size, arms)
    implicit: Bools | None  # (runs,)


class Drawn(NamedTuple):
    """Sums over one draw, with rewards measured from `Job.origin`."""

    pulls: Floats  # (runs, arms)
    gained: Floats  # (3, runs): reward, optimal choices and regret

    @classmethod
    def of(cls, earned: Sums, span: Span) -> "Drawn":
        pairs = (np.einsum("ra,ra->r", earned.weight, part) for part in (span.best, span.gap))
        return cls(earned.weight, np.array([earned.total.sum(axis=1), *pairs]))


class Feed(Protocol):
    """Draws decisions, and tells the estimator about them when their rewards are reported."""

    longest: int  # the most decisions that one draw may hold
    lockstep: bool  # whether all runs must share one clock

    def case(self, step: Ints) -> Case: ...
    def known(self, step: Ints) -> Known: ...
    def history(self) -> History: ...  # in buckets, for a verdict
    def draw(self, chances: Floats, span: Span, step: Ints, size: Ints) -> Drawn: ...
    def keep(self, rows: Bools) -> None: ...
