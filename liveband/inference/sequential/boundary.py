"""How far a martingale can stray, however often one looks.

If no step X is below −1, then exp(λ·(S − ΣE[X]) − ψ(λ)·V) is a supermartingale for each λ in
(0, 1), where S = ΣX, V = ΣX² and ψ(λ) = −λ − ln(1 − λ). So is any fixed average over λ, and by
Ville's inequality it ever reaches 1/α with a chance of at most α. No normal approximation enters,
so the bound holds from the first step, for rare events and for skewed rewards.

This is the empirical-Bernstein bound of Howard, Ramdas, McAuliffe and Sekhon (2021),
"Time-uniform, nonparametric, nonasymptotic confidence sequences".
"""

import functools

import numpy as np

from liveband.evidence.arrays import Floats

_BETS: Floats = 0.97 / 1.15 ** np.arange(130)
_PENALTIES: Floats = -_BETS - np.log1p(-_BETS)
# The best λ for a rare event is about half the relative lift. Most weight goes to lifts of 5% to
# 100%, and the tails are heavy so that no other size of effect pays much.
_WEIGHTS: Floats = np.cosh(np.log(_BETS / 0.12) / 1.5) ** -2
_LOG_VARIANCES: Floats = np.linspace(0, 36, 361)


def boundary(variance: Floats, alpha: float) -> Floats:
    """The height that S − ΣE[X] ever passes with a chance of at most `alpha`, given V."""
    return np.exp(np.interp(np.log1p(variance), _LOG_VARIANCES, _log_heights(alpha)))


@functools.lru_cache(maxsize=16)
def _log_heights(alpha: float) -> Floats:
    offsets = np.log(_WEIGHTS / _WEIGHTS.sum()) + np.log(alpha)
    offsets = offsets - np.expm1(_LOG_VARIANCES)[:, None] * _PENALTIES
    # Where one term alone reaches 1/α lies above the root. The logarithm of the sum is convex,
    # so Newton's method descends from there without crossing it.
    heights = (-offsets / _BETS).min(axis=1)
    for _ in range(6):
        terms = np.exp(offsets + heights[:, None] * _BETS)
        total = terms.sum(axis=1)
        heights -= np.log(total) * total / (terms * _BETS).sum(axis=1)
    # The margin covers the error of interpolating.
    return np.asarray(np.log(heights) + 1e-3)
