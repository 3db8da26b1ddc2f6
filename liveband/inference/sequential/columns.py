"""What a verdict sums over decisions. Rewards are in the units of `Bounds.scaled`."""

import numpy as np

from liveband.evidence.arrays import Floats
from liveband.inference.sequential.cap import Bounds

# The test itself needs only the first three.
COUNTED = 0  # 1, unless the decision is left out for want of an outcome
TOTAL, SQUARES = 1, 2  # its reward within the window, held to the bounds
DECISIONS = 3
REPORTED = 4
REPORTED_DEFAULT = 5  # it was reported, but earned what silence would have
LATE, LATE_SQUARES, IS_LATE = 6, 7, 8  # what came after the window
OVER_CAP, OVER_CAP_SQUARES, IS_CAPPED = 9, 10, 11  # what the bounds took off
COLUMNS = 12
# Where contexts predict rewards, these follow. All are 0 unless the decision is counted.
PREDICTED, PREDICTED_SQUARES, PRODUCTS = 12, 13, 14  # p, p², and p times the reward
LEAST_PREDICTED, MOST_PREDICTED = 15, 16  # what p could have been
USUAL, ERROR_CUBES = 17, 18  # the reward that p is measured from, and |reward − that − p|³

# A giant reward over a tiny range must still have a finite square.
_LARGEST = 1e100


def columns_of(timely: Floats, whole: Floats, default: float | None, bounds: Bounds) -> Floats:
    """Shape (COLUMNS, decisions), from their rewards within the window and in all, or NaN."""
    reported = ~np.isnan(whole)
    if default is not None:
        timely, whole = (np.where(np.isnan(x), default, x) for x in (timely, whole))
    counted = ~np.isnan(timely)
    timely = np.where(counted, timely, bounds.start)
    held = timely.clip(bounds.low, bounds.high)

    def scaled(amount: Floats) -> Floats:
        limit = _LARGEST * bounds.width
        return np.asarray(amount.clip(-limit, limit) / bounds.width)

    value = bounds.scaled(held)
    late, over = scaled(np.where(reported, whole - timely, 0.0)), scaled(timely - held)
    return np.array(
        [
            *(counted, value, value * value, np.ones(len(value))),
            *(reported, reported & (whole == default)),
            *(late, late * late, (late != 0) | (reported & ~counted)),
            *(over, over * over, over != 0),
        ]
    )
