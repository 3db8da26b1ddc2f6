"""Compare each pair of arms within cells: patients of one period and one stratum.

All patients of a cell had the same chances, so nothing that moves with time or differs between
strata can pass for an effect. A pair's difference is the mean of its cells' differences, each
weighted by n₁n₂ / (n₁ + n₂). That is Mantel and Haenszel's risk difference, and least squares with
a term for each cell. Its variance is the larger of the classical one, which is right when the arms
are alike, and the robust HC1, which is right when their spreads differ. Rates also
carry what a score test needs.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from liveband.config.protocol import SUPERIORITY
from liveband.evidence.arrays import Floats, Sums
from liveband.inference.trial.contrasts import Contrasts
from liveband.inference.trial.posterior import FEWEST_OUTCOMES
from liveband.inference.trial.rates import Rates


class _Tally(NamedTuple):
    """Sums over the cells that hold both arms, shape (runs, arms, arms).

    In a cell, the first arm has n outcomes with the scatter S, the second has the share q of the
    pair's outcomes, and their means differ by d.
    """

    cells: Floats
    outcomes: Floats  # n
    weight: Floats  # nq
    level: Floats  # nq times the first arm's mean
    gap: Floats  # nq·d
    residual: Floats  # S + nq²·d²
    own: Floats  # nq²
    # The robust variance is a quadratic in the overall difference, with these coefficients.
    constant: Floats  # q²S + nq⁴·d²
    linear: Floats  # nq⁴·d
    quadratic: Floats  # nq⁴


def tally(cells: Sums) -> Floats:
    """From sums of the shape (runs, cells, arms). The tallies of different cells add up."""
    # NumPy is slow along short axes, so the runs go last meanwhile.
    count, total, squares = (np.ascontiguousarray(values.T) for values in cells)
    mean = total / np.maximum(count, 1)
    scatter = np.maximum(squares - total * mean, 0)
    by_arm = []
    for arm in range(len(count)):
        n, spread = count[arm], scatter[arm]
        both = np.minimum(n * count, 1)
        q = both * count / np.maximum(n + count, 1)
        d, own = mean[arm] - mean, n * q * q
        fourth = own * q * q
        terms = _Tally(
            cells=both,
            outcomes=both * n,
            weight=n * q,
            level=n * q * mean[arm],
            gap=n * q * d,
            residual=both * spread + own * d * d,
            own=own,
            constant=q * q * spread + fourth * d * d,
            linear=fourth * d,
            quadratic=fourth,
        )
        by_arm.append([term.sum(axis=1) for term in terms])
    return np.array(by_arm, dtype=float).transpose(1, 3, 0, 2)


def information(tallied: Floats) -> Floats:
    """Each pair's information, in units of one outcome's."""
    return np.maximum(_Tally(*tallied).weight, 1e-9)


def contrasts(tallied: Floats, *, binary: bool) -> Contrasts:
    sums = _Tally(*tallied)
    weight = information(tallied)
    difference = sums.gap / weight
    outcomes = _both_ways(sums.outcomes)
    freedom = np.maximum(outcomes - sums.cells - 1, 1)
    residual = np.maximum(_both_ways(sums.residual) - weight * difference**2, 0)
    # A few equal outcomes must not look certain, so each arm gets one more success and failure.
    spread = (residual + 1) / (freedom + 4) if binary else residual / freedom
    robust = sums.constant - 2 * sums.linear * difference + sums.quadratic * difference**2
    robust = _both_ways(robust) * outcomes / freedom / weight**2
    variance = np.maximum(spread / weight, robust)
    if not binary:  # widened until its tail is that of Student's t, near the usual thresholds
        distinct, which = np.unique(freedom, return_inverse=True)  # the quantile is slow
        widening = (special.stdtrit(distinct, SUPERIORITY) / special.ndtri(SUPERIORITY)) ** 2
        variance *= widening[which]
    enough = sums.outcomes >= FEWEST_OUTCOMES
    known = enough & enough.swapaxes(1, 2) & ~np.eye(enough.shape[1], dtype=bool)
    patients = weight**2 / np.maximum(sums.own, 1e-18)
    rates = Rates(sums.level / weight, patients, robust) if binary else None
    return Contrasts(difference, np.sqrt(variance) + 1e-150, sums.own / weight, known, rates)


def _both_ways(values: Floats) -> Floats:
    return values + values.swapaxes(1, 2)
