"""Find outcomes that are missing unevenly between arms.

More silence in one arm need not be a fault: where failures go unreported, all or some of them, it
just marks the worse arm. But then every arm reports the same share of its failures. So unless
every decision is meant to be reported, that share must differ too.
"""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from liveband.evidence.arrays import Bools, Floats, Ints
from liveband.inference.sequential.boundary import boundary
from liveband.inference.sequential.columns import DECISIONS, REPORTED, REPORTED_DEFAULT
from liveband.inference.sequential.pairs import Pairs, PairSums

_ALPHA = 0.01
# An arm that is never silent shows the service's habit once it has reported this many failures.
_FAILURES = 5
# An interval that reaches this far says little about a share.
_VAGUE = 0.3
# This share of an always-valid interval is some one and a half standard errors.
_LEANING = 0.4
# Shares of an arm's visitors with a reading.
_NEARLY_ALL, _SIZEABLE = 0.8, 0.05


class Grade(IntEnum):
    NONE = 0
    # Where failures are rare, lost reports make a false winner sooner than they can be proven.
    UNPROVEN = 1  # delays a verdict, but raises no alarm
    AMBIGUOUS = 2  # the silence could be a true outcome
    CERTAIN = 3


class Losses(NamedTuple):
    """The clearest case in each run."""

    grade: Ints  # (runs,)
    arms: Ints  # (2, runs), the one that misses more comes first
    missing: Floats  # (2, runs), their shares of settled decisions without a report


def of_readings(found: Losses) -> Losses:
    """For a mean, which an arm may rightly have for fewer visitors, as with the size of an order.

    It is suspect where nearly everyone else has a reading, or where a rival has far fewer.
    """
    fewer, more = 1 - found.missing
    suspect = (more > _NEARLY_ALL) & (more - fewer > _SIZEABLE)
    suspect |= (fewer < more / 2) & (found.arms[0] != 0)
    proven = suspect & (found.grade > Grade.UNPROVEN.value)
    return found._replace(grade=proven * Grade.AMBIGUOUS.value)


def losses(
    pairs: Pairs, sums: PairSums, among: Bools, *, expects_all: bool, binary: bool
) -> Losses:
    """From the sums of one block. Arrays below are (2, pairs, runs): one side against the other."""
    level = _ALPHA / max(2 * (pairs.arms - 1), 1)
    weighted = np.array([sums.weighted[:, 0], sums.weighted_twice[:, 0]]).swapaxes(0, 1)
    settled, reported, failures = sums.plain[[DECISIONS, REPORTED, REPORTED_DEFAULT], 0][
        :, pairs.sides
    ]
    silent, earned = settled - reported, reported - failures

    gap, radius = _shortfall(weighted[REPORTED], weighted[DECISIONS], level)
    fuller = gap > radius
    if expects_all:
        grades = fuller * Grade.CERTAIN.value
    else:
        failed = weighted[DECISIONS] - weighted[REPORTED] + weighted[REPORTED_DEFAULT]
        failure_gap, failure_radius = _shortfall(weighted[REPORTED_DEFAULT], failed, level)
        other_silent, other_failures = silent[::-1], failures[::-1]
        never_silent = (other_silent == 0) & (other_failures >= _FAILURES)
        proven = fuller & ((failure_gap > failure_radius) | never_silent)
        # With few failures to go by, a service that reports many of them is taken to mean all.
        presumed = (
            (failure_radius > _VAGUE) & (failure_gap > 0) & (other_failures > other_silent / 2)
        )
        leaning = failure_gap > np.maximum(_LEANING * failure_radius, _VAGUE / 2)
        likely = (gap > _LEANING * radius) & (presumed | leaning)
        mostly_reported = (other_failures > 0) & (other_silent < settled[::-1] / 2)
        # An arm that reports only its conversions may have lost nothing.
        comparable = (failures > 0) | (earned == 0)
        # A number from nearly everyone looks like a measurement, and not like a purchase.
        measured = (other_failures == 0) & (other_silent + 1 < settled[::-1] / 100) & (not binary)
        grades = np.select(
            [
                proven & comparable & mostly_reported,
                proven | (fuller & measured),
                likely & mostly_reported,
            ],
            [Grade.CERTAIN.value, Grade.AMBIGUOUS.value, Grade.UNPROVEN.value],
        )
    # A handful that is lost in the noise of the arm's rewards biases nothing.
    grades *= (silent > np.sqrt(np.maximum(earned, 0)) / 4) & np.c_[among[pairs.sides].all(axis=0)]

    missing, runs = silent / np.maximum(settled, 1), np.arange(silent.shape[2])
    rank = (grades + (missing - missing[::-1]) / 2).reshape(-1, len(runs))
    side, pair = np.divmod(rank.argmax(axis=0), len(pairs))
    both = np.array([side, 1 - side])
    return Losses(grades[side, pair, runs], pairs.sides[both, pair], missing[both, pair, runs])


def _shortfall(hits: Floats, tries: Floats, level: float) -> tuple[Floats, Floats]:
    """How far each side's share of hits lies below the other's, and the radius of its interval.

    The inputs are summed with the weights, and with their squares: (2, 2, pairs, runs).
    """
    size = np.maximum(tries[0], 1e-9)
    share, pooled = hits[0] / size, hits[0].sum(axis=0) / size.sum(axis=0)
    # Each side's steps are scaled down to the size of the smaller one.
    smaller = size.min(axis=0)
    spread = (hits[1] * (1 - 2 * pooled) + tries[1] * pooled * pooled) * (smaller / size) ** 2
    radius = boundary(np.maximum(spread.sum(axis=0), 0.0), level) / smaller
    return share[::-1] - share, radius
