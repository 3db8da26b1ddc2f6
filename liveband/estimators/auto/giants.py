"""Keep one giant reward from deciding an experiment.

A reward is a giant if it is more than twice the root sum of squares of all the others. Its cell
is then replaced by one reward that moves the arm's mean by two standard errors. A second reward
of that size makes a pattern, and both count in full.
"""

import numpy as np

from liveband.evidence.arrays import Floats, Sums

_DOMINANCE = 4.0
# Until this many other cells vary, a large reward may simply be the first order.
_ORDINARY_CELLS = 4


def tamed(sums: Sums) -> Sums:
    """The same sums, shape (runs, buckets, arms), without any run's giant."""
    deviations = _deviations(sums)[1]
    suspects = np.flatnonzero(deviations.max(axis=(1, 2)) > 0.5 * deviations.sum(axis=(1, 2)))
    if not len(suspects):
        return sums
    largest = deviations[suspects].reshape(len(suspects), -1).argmax(axis=1)
    bucket, arm = np.divmod(largest, deviations.shape[2])
    cell = (np.arange(len(suspects)), bucket, arm)
    rest = Sums(*(values[suspects] for values in sums))
    weight, total, squares = (values[cell] for values in rest)
    for values in rest:
        values[cell] = 0.0

    mean, deviations = _deviations(rest)
    others = deviations.sum(axis=(1, 2))
    variance = others / (rest.weight.sum(axis=(1, 2)) + 1e-30)
    varied = (deviations > rest.weight * (variance / 4)[:, None, None]).sum(axis=(1, 2))
    excess = total - weight * mean
    size = squares - mean * (total + excess)
    # The square of a sum is near the sum of squares only if one term makes up both.
    single = np.abs(excess * excess - size) < 0.5 * size
    giant = single & (size > _DOMINANCE * others) & (varied >= _ORDINARY_CELLS)
    giant &= variance > 1e-13 * mean * mean
    if not giant.any():
        return sums

    arm_weight = rest.weight.sum(axis=1)[cell[0], arm] + 1
    kept = mean + np.copysign(2 * np.sqrt(arm_weight * np.abs(variance)), excess)
    result = Sums(*(values.copy() for values in sums))
    for values, power in zip(result, range(3), strict=True):
        values[suspects[giant], bucket[giant], arm[giant]] = kept[giant] ** power
    return result


def _deviations(sums: Sums) -> tuple[Floats, Floats]:
    """The mean of all rewards (runs,), and each cell's sum of squares about it."""
    mean = sums.total.sum(axis=(1, 2)) / (sums.weight.sum(axis=(1, 2)) + 1e-30)
    centre = mean[:, None, None]
    deviations = sums.weight * (centre / 2)
    deviations -= sums.total
    deviations *= 2 * centre
    deviations += sums.squares
    return mean, deviations
