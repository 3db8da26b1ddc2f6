"""Find the thresholds for a wanted type I error, and the size for a wanted power.

Both are stochastic root finding: quick steps on few runs until the answer is near, and then
steps that shrink so as to average out the noise (Robbins and Monro, 1951).
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from statistics import NormalDist

from liveband.config.protocol import SUPERIORITY, Trial
from liveband.config.protocol_values import MOST_PATIENTS

# The share of so many simulated trials that meet some aim.
Rate = Callable[[Trial, int], float]

_QUICK_STEPS, _CAREFUL_STEPS = 10, 4
# About how many times `runs` a search simulates.
EFFORT = _CAREFUL_STEPS + 1


def calibrate(trial: Trial, arms: int, alpha: float, runs: int, error: Rate) -> Trial:
    """Scale the tails of all thresholds alike, until a winner under the null has chance `alpha`."""

    def step(scale: float, runs: int) -> float:
        # The error grows a little more slowly than the tail.
        seen = error(_with_tails(trial, scale, arms), runs)
        return math.log(alpha / max(seen, 0.5 / runs)) / 0.85

    return _with_tails(trial, _solve(step, runs), arms)


def size_for(trial: Trial, wanted: float, runs: int, power: Rate) -> Trial:
    """Scale all looks alike, until the right winner has the chance `wanted`."""

    def signal(chance: float) -> float:
        # The textbook size is proportional to the square of this, for an error near 5%.
        return max(2 + NormalDist().inv_cdf(chance), 0.25)

    def step(scale: float, runs: int) -> float:
        seen = min(max(power(_with_size(trial, scale), runs), 0.5 / runs), 1 - 0.5 / runs)
        return 2 * math.log(signal(wanted) / signal(seen))

    return _with_size(trial, _solve(step, runs))


def _solve(step: Callable[[float, int], float], runs: int) -> float:
    """The scale at which `step`, a noisy correction to its logarithm, is 0 on average."""
    position = 0.0
    for _ in range(_QUICK_STEPS):
        move = min(max(step(math.exp(position), max(runs // 4, 100)), -3), 3)
        position += move
        if abs(move) < 0.4:
            break
    for count in range(1, _CAREFUL_STEPS + 1):
        position += min(max(step(math.exp(position), runs), -1), 1) / count
    return math.exp(position)


def _with_tails(trial: Trial, scale: float, arms: int) -> Trial:
    def scaled(tail: float) -> float:
        # Rounded here, so that the figure confirmed is the figure printed.
        return tail and float(f"{min(max(tail * scale, 1e-9), 0.9 / arms):.3g}")

    def each(
        given: float | Sequence[float], change: Callable[[float], float]
    ) -> float | list[float]:
        return list(map(change, given)) if isinstance(given, Sequence) else change(given)

    trial = replace(trial, inferiority=trial.inferiority and each(trial.inferiority, scaled))
    if trial.spending:
        return replace(trial, alpha=scaled(trial.alpha))
    given = trial.superiority or SUPERIORITY
    return replace(trial, superiority=each(given, lambda high: round(1 - scaled(1 - high), 12)))


def _with_size(trial: Trial, scale: float) -> Trial:
    scale = min(scale, (MOST_PATIENTS - len(trial.looks) - 1) / trial.sizes[-1])
    looks = [1]
    for look in trial.sizes:
        looks.append(max(round(look * scale), looks[-1] + 1))
    return replace(trial, looks=looks[1:])
