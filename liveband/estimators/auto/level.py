"""Follow the level that all arms share, and restate the gaps at its present value."""

from typing import NamedTuple

import numpy as np

from liveband.estimators.auto.cells import TINY, Cells, over_arms, over_buckets, since
from liveband.estimators.auto.comparison import Comparison
from liveband.estimators.auto.moves import Moves
from liveband.evidence.arrays import Floats

_STEP = 9.0  # the z² of a step. A false one costs only some precision of the level.
_FEW = 50.0  # but that is a great deal if only so few rewards follow it, so it must be clearer
# A level that drifts just too slowly to show a step lags by over two standard errors, so its
# squared error is this many times its variance.
_LAG = 6.0


class Present(NamedTuple):
    """The first four are (arms, runs). The others are as in `Moves`, at the present level."""

    mean: Floats
    variance: Floats
    weight: Floats  # see `Evidence.weight`
    present_weight: Floats
    weights: Floats
    excess: Floats


def steps(level: Cells) -> Floats:
    """The z² of the level's step at the start of each bucket, or 0; (buckets, runs).

    The clearest step is found first, and the search repeats on what follows it (binary
    segmentation).
    """
    buckets, _, count = level.weight.shape
    found, runs = np.zeros((buckets, count)), np.arange(count)
    tails = level.tails()
    while True:
        moves = Moves.of(tails)
        scores = (moves.excess * moves.excess / moves.noise)[:, 0]
        (stepped,) = (np.maximum.reduce(scores) > _STEP).nonzero()
        if not len(stepped):
            return found
        bucket, runs = scores.argmax(axis=0)[stepped], runs[stepped]
        found[bucket - len(scores), runs] = scores[bucket, stepped]
        # Without the buckets before the step, the sums since any of them are those since the step.
        later = np.maximum(np.arange(bucket.min(), len(scores))[:, None, None], bucket)
        tails = tails.picked(later * scores.shape[1] + stepped)


def present(cells: Cells, moves: Moves, fit: Comparison, steps: Floats) -> Present:
    sizes, totals = fit.level.weight[:, 0], fit.level.total[:, 0]
    ages = since(sizes)
    # Weights rise from 0 at the latest step, since the level may still be on the move.
    trusted = steps * ages > _STEP * (ages + _FEW)
    latest = np.minimum.reduce(np.where(trusted, ages, ages[0]))
    ramp = np.maximum(latest - ages + sizes / 2, 0.0)
    ramp /= over_buckets(ramp * sizes) + TINY
    stretch = over_buckets(ramp * sizes * fit.stretch)
    spread = over_buckets(ramp * sizes * fit.spread) + TINY
    shares = np.einsum("br,bar->ar", ramp, cells.weight)

    # An arm that never met another keeps a trace of weight, and with it an estimate.
    weights, excess = fit.overlap + 1e-9 * moves.weight, fit.residual
    overlap = weights[0] + TINY
    # Policies take the arms' errors to be independent. A comparison's error is split between its
    # two sides, which is exact for an equal split and for one leader among any number of rivals.
    own_part = 1 - np.minimum(overlap / over_arms(overlap), 0.5)
    # The fit was made before uneven buckets were discounted.
    correction = excess[0] * own_part / overlap
    correction -= over_arms(shares * correction)
    level_error = _LAG * over_buckets(ramp * ramp * sizes)
    return Present(
        mean=over_buckets(ramp * totals) + stretch * fit.gap + spread * correction,
        variance=fit.variance * spread,
        weight=weights[0] / (own_part * spread),
        present_weight=1 / (np.abs(1 - shares) * spread / overlap + level_error + TINY),
        weights=weights / spread,
        excess=excess - weights * correction,
    )
