"""How far a martingale can stray, however often one looks.

If no step X is below −1, then exp(λ·(S − ΣE[X]) − ψ(λ)·V) is a supermartingale for each λ in
(0, 1), where S = ΣX, V = ΣX² and ψ(λ) = −λ − ln(1 − λ). So is any fixed average over λ, and by
Ville's inequality it ever reaches 1/α with a chance of at most α. No normal approximation enters,
so the bound holds from the first step, for rare events and for skewed rewards.

This is the empirical-Bernstein bound of Howard, Ramdas, McAuliffe and Sekhon (2021),
"Time-uniform, nonparametric, nonasymptotic confidence sequences".

Its penalty treats every step as if it were −1. Where Σ|X|³ is known to be at most s·V, the penalty
λ²/2 + s·(ψ(λ) − λ²/2) will do instead: compare the series of ψ(λ) and of λX − ln(1 + λX), term by
term from the third on.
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
# The values of s that have a table. Any other is rounded up.
_SIZES: Floats = np.geomspace(1 / 16, 1, 9)


def boundary(variance: Floats, alpha: float, size: Floats | None = None) -> Floats:
    """The height that S − ΣE[X] ever passes with a chance of at most `alpha`, given V and s."""
    logs = np.log1p(variance)
    if size is None:
        return np.exp(np.interp(logs, _LOG_VARIANCES, _log_heights(alpha, 1.0)))
    heights, sizes = np.empty_like(logs), _SIZES[_SIZES[:-1].searchsorted(size)]
    for each in np.unique(sizes).tolist():
        own = np.broadcast_to(sizes == each, logs.shape)
        heights[own] = np.interp(logs[own], _LOG_VARIANCES, _log_heights(alpha, each))
    return np.exp(heights)


@functools.lru_cache(maxsize=256)
def _log_heights(alpha: float, size: float) -> Floats:
    penalties = size * _PENALTIES + (1 - size) * _BETS**2 / 2
    offsets = np.log(_WEIGHTS / _WEIGHTS.sum()) + np.log(alpha)
    offsets = offsets - np.expm1(_LOG_VARIANCES)[:, None] * penalties
    # Where one term alone reaches 1/α lies above the root. The logarithm of the sum is convex,
    # so Newton's method descends from there without crossing it.
    heights = (-offsets / _BETS).min(axis=1)
    for _ in range(6):
        terms = np.exp(offsets + heights[:, None] * _BETS)
        total = terms.sum(axis=1)
        heights -= np.log(total) * total / (terms * _BETS).sum(axis=1)
    # The margin covers the error of interpolating.
    return np.asarray(np.log(heights) + 1e-3)
