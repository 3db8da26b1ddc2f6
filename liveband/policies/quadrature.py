"""The chance that each of several independent variables is the largest.

It is ∫ fᵢ·∏ⱼ≠ᵢ Fⱼ, taken on one grid for all arms, so the cost is linear in their number.
The grid starts at the highest of the arms' lower ends, since the maximum cannot lie below that.
Every arm that matters straddles that point, so a grid whose spacing grows in step with the
distance from it resolves narrow and wide posteriors alike. Inputs have the shape (runs, arms).

With `rough`, densities are in single precision. That halves the time, and moves a chance by about
a millionth, far less than the grid does.
"""

import functools
import math

import numpy as np
from numpy.polynomial import legendre
from scipy import special

from liveband.evidence.arrays import Floats

_REACH = 5.0  # deviations from an arm's centre to its ends
# Posteriors of so few rewards and arms are resolved, without underflow, by one fixed grid.
_FEW_REWARDS, _FEW_ARMS, _FIXED_NODES = 50, 12, 40
_CELLS = 1 << 16  # of (arms, runs, nodes) at a time, to stay in the processor's cache
_SINGLE, _DOUBLE = np.dtype(np.float32), np.dtype(np.float64)


def largest_beta(successes: Floats, trials: Floats, *, rough: bool = False) -> Floats:
    """For Beta(1 + successes, 1 + trials − successes).

    The variable is θ = arcsin √x, whose deviation is about 1/(2√trials) at any rate.
    """
    if trials.shape[1] <= _FEW_ARMS and trials.max() <= _FEW_REWARDS:
        log_odds, log_failure, below, weights = _fixed_grid()
        density = np.exp(successes.T[:, :, None] * log_odds + trials.T[:, :, None] * log_failure)
        # Far in a lower tail, the sum can cancel to exactly 0.
        return _normalised(_integrate(density, density @ below + 1e-200, weights))
    a, b = successes + 1, trials - successes + 1
    centre, error = np.arctan(np.sqrt(a / b)), 0.5 / np.sqrt(trials + 1.5)
    low = np.maximum((centre - _REACH * error).max(axis=1, keepdims=True), 0.0)
    high = np.minimum((centre + _REACH * error).max(axis=1, keepdims=True), math.pi / 2)
    angle, log_spacing = _grid(low, high, error)
    tangent = np.tan(angle)
    terms = (np.log(tangent), np.log1p(tangent * tangent), log_spacing)
    return _from_log_density((2 * a - 1, -1 - trials, math.log(2) - _log_beta(a, b)), terms, rough)


def largest_normal(mean: Floats, error: Floats, *, rough: bool = False) -> Floats:
    """For normal variables with the deviations `error`, all above 0."""
    low = (mean - _REACH * error).max(axis=1, keepdims=True)
    unit = error.max(axis=1, keepdims=True)
    error = np.maximum(error / unit, 1e-8)
    # An arm far below the start has no chance; moving it closer keeps the squares finite.
    mean = np.maximum((mean - low) / unit, -40 * error)
    np.minimum(mean, _REACH * error, out=mean)
    if rough:  # measured from the start like this, no term is large where there is any density
        mean, error = mean.astype(np.float32), error.astype(np.float32)
    place, log_spacing = _grid(0.0, (mean + _REACH * error).max(axis=1, keepdims=True), error)
    precision = 1 / (error * error)
    slope = mean * precision
    constant = -0.5 * mean * slope - np.log(error * math.sqrt(2 * math.pi))
    return _from_log_density(
        (slope, -0.5 * precision, constant), (place, place * place, log_spacing), rough
    )


def _log_beta(a: Floats, b: Floats) -> Floats:
    """One run does without SciPy, whose import would be a quarter of `liveband choose`."""
    if len(a) > 1:
        return np.asarray(special.betaln(a, b))
    shapes = zip(a[0].tolist(), b[0].tolist(), strict=True)
    return np.array([[math.lgamma(x) + math.lgamma(y) - math.lgamma(x + y) for x, y in shapes]])


def _grid(low: Floats | float, high: Floats, error: Floats) -> tuple[Floats, Floats]:
    """The nodes and the logarithm of their spacing, each of shape (runs, nodes)."""
    near = 2 * _REACH * error.min(axis=1, keepdims=True)
    span = np.log1p((high - low) / near)
    # The maximum of many arms is narrower than any one of them.
    wanted = (18 + 6 * float(span.max())) * max(1.0, math.log(error.shape[1], 12))
    exponent = span * _rule(8 * math.ceil(wanted / 8), error.dtype)[0]
    nodes = np.exp(exponent)
    nodes *= near
    nodes += low - near
    exponent += np.log(near * span)
    return nodes, exponent


def _from_log_density(
    factors: tuple[Floats, Floats, Floats], terms: tuple[Floats, Floats, Floats], rough: bool
) -> Floats:
    """The log density is f₀·t₀ + f₁·t₁ + f₂ + t₂: factors vary by arm, and terms by node.

    It can be a small difference of large terms, so it keeps their precision.
    """
    (runs, arms), nodes, given = factors[0].shape, terms[0].shape[1], terms[0].dtype
    by_arm, by_node = np.empty((runs, 4, arms), given), np.empty((4, runs, nodes), given)
    by_arm[:, 0], by_arm[:, 1], by_arm[:, 2], by_arm[:, 3] = *factors, 1.0
    by_node[0], by_node[1], by_node[3], by_node[2] = *terms, 1.0
    by_arm, by_node = by_arm.swapaxes(1, 2), by_node.swapaxes(0, 1)
    kind = _SINGLE if rough else _DOUBLE
    _, weights, above = _rule(nodes, kind)
    chances = np.empty((arms, runs)).T
    step = max(_CELLS // (arms * nodes), 1)
    least_log, least_below = (-60.0, 1e-7) if rough else (-200.0, 1e-12)
    for start in range(0, runs, step):
        part = slice(start, start + step)
        density = np.empty((arms, min(step, runs - start), nodes), given)
        np.matmul(by_arm[part], by_node[part], out=density.swapaxes(0, 1))
        density = density.astype(kind, copy=False)
        # exp is slow where it underflows.
        np.exp(density.clip(least_log, -least_log, out=density), out=density)
        below = density @ above
        np.subtract(1.0, below.clip(0.0, 1 - least_below, out=below), out=below)
        chances[part] = _integrate(density, below, weights)
    return _normalised(chances)


def _integrate(density: Floats, below: Floats, weights: Floats) -> Floats:
    """From (arms, runs, nodes), which it overwrites, to (runs, arms)."""
    all_below = np.multiply.reduce(below) * weights
    density /= below
    chances: Floats = (density.swapaxes(0, 1) @ all_below[:, :, None])[:, :, 0]
    return chances


def _normalised(chances: Floats) -> Floats:
    chances = np.abs(chances)  # rounding can leave a hopeless arm just below 0
    chances /= np.add.reduce(chances, axis=1, keepdims=True)
    return chances


@functools.cache
def _rule(count: int, kind: np.dtype = _DOUBLE) -> tuple[Floats, Floats, Floats]:
    """Gauss-Legendre nodes on [0, 1], their weights, and the matrix that integrates up to 1."""
    nodes, weights = legendre.leggauss(count)
    series = (legendre.legvander(nodes, count - 1) * weights[:, None] * (np.arange(count) + 0.5)).T
    above = -legendre.legval(nodes, legendre.legint(series, lbnd=1))
    halved = [np.ascontiguousarray(part / 2, kind) for part in (nodes + 1, weights, above)]
    return halved[0], halved[1], halved[2]


@functools.cache
def _fixed_grid() -> tuple[Floats, Floats, Floats, Floats]:
    nodes, weights, above = _rule(_FIXED_NODES)
    return np.log(nodes / (1 - nodes)), np.log1p(-nodes), weights[:, None] - above, weights
