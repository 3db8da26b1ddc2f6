"""Replay an experiment's ledger once, and note how things stood at about a hundred points."""

from typing import NamedTuple

import numpy as np

from liveband.analysis.gain import GainTally
from liveband.analysis.stretches import pieces
from liveband.evidence.arrays import Floats
from liveband.inference.offpolicy.gain import EQUAL
from liveband.serving.course import Stretches
from liveband.serving.ledger import Ledger
from liveband.serving.snapshot import Snapshot


class Timeline(NamedTuple):
    """Each point ends a stretch of decisions. Arrays are (points,) or (points, arms)."""

    tally: GainTally
    stretches: Stretches
    estimates: Floats  # NaN until an arm has an outcome
    gains: Floats  # (points, 3): so far over an equal split, and the ends of its interval


def timeline(ledger: Ledger, snapshot: Snapshot) -> Timeline:
    """Needs at least one decision.

    Each reward goes in with its decision, so the last point has the estimates of `stats`.
    """
    summary, whole = snapshot.config.settings.new_summary(), snapshot.summary
    summary.origin, summary.last_event = whole.origin, whole.last_event.copy()
    summary.raised, summary.loads = whole.raised, whole.loads
    tally, traffic, points = GainTally(ledger, snapshot), np.zeros(summary.arms), []
    first, last = np.inf, -np.inf
    for piece in pieces(ledger, snapshot):
        first, last = min(first, piece.time.min()), max(last, piece.time.max())
        summary.add_outcomes(piece.id, piece.arm, piece.time, piece.reward, piece.at)
        tally.add(piece)
        traffic += np.bincount(piece.row) @ piece.chances
        traffic += np.bincount(piece.arm[~piece.allocated], minlength=summary.arms)
        if piece.ends_stretch:
            if summary.count == snapshot.count:  # only the whole dates each further reward
                summary.arrivals = whole.arrivals
            then = Snapshot(snapshot.config, summary, snapshot.marks, snapshot.now, snapshot.until)
            seen = then.history.sums.weight[0].sum(axis=0) > 0
            estimates = np.where(seen, then.evidence.mean[0], np.nan)
            shares, traffic = traffic / traffic.sum(), np.zeros(summary.arms)
            gained = tally.sums.over(EQUAL)
            points.append((first, last, float(then.count), shares, estimates, gained))
            first, last = np.inf, -np.inf
    *stretches, estimates, gains = map(np.array, zip(*points, strict=True))
    return Timeline(tally, Stretches(*stretches), estimates, gains)
