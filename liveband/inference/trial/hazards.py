"""Times to an event, with censoring: hazard ratios and survival curves.

Times are shares of the follow-up, from 0 to 1.
"""

from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy import special

from liveband.evidence.arrays import Bools, Floats, Ints
from liveband.inference.trial.contrasts import Contrasts
from liveband.inference.trial.posterior import FEWEST_OUTCOMES

_MOST_STEPS, _CLOSE_ENOUGH = 50, 1e-7  # of Newton's method


class Followed(NamedTuple):
    """Columns for the patients of one or many runs."""

    run: Ints
    cell: Ints  # patients are compared only within one
    arm: Ints
    time: Floats  # of the event, or else of the last contact
    event: Bools


def contrasts(patients: Followed, runs: int, arms: int) -> Contrasts:
    """Each pair's log hazard ratio: Cox's model, stratified by cell, with Breslow's ties."""
    # In the order of this key, those at risk run from the start of a cell to the event.
    cell = 2.0 * (patients.run * (patients.cell.max(initial=0) + 1) + patients.cell)
    key = cell - patients.time
    events = np.flatnonzero(patients.event)
    events = events[key[events].argsort()]
    at_risk = []
    for arm in range(arms):
        own = np.sort(key[patients.arm == arm])
        before = own.searchsorted(cell[events] - 1)
        at_risk.append(own.searchsorted(key[events], side="right") - before)

    shape, run, arm_of = (runs, arms, arms), patients.run[events], patients.arm[events]
    found = Contrasts(np.zeros(shape), np.ones(shape), np.zeros(shape), np.zeros(shape, bool))
    for one, other in combinations(range(arms), 2):
        used = np.isin(arm_of, (one, other)) & (at_risk[one] > 0) & (at_risk[other] > 0)
        odds = np.log(at_risk[one][used] / at_risk[other][used])
        had = (np.bincount(run[used], arm_of[used] == arm, runs) for arm in (one, other))
        counts = np.array(list(had), dtype=float)
        log_ratio, error = _fit(run[used], odds, counts)
        for sign, first, second, rival in ((1, one, other, counts[1]), (-1, other, one, counts[0])):
            found.difference[:, first, second] = sign * log_ratio
            found.error[:, first, second] = error
            found.own[:, first, second] = (rival + 0.5) / (counts.sum(axis=0) + 1)
            found.known[:, first, second] = counts.sum(axis=0) >= FEWEST_OUTCOMES
    return found


def _fit(run: Ints, odds: Floats, counts: Floats) -> tuple[Floats, Floats]:
    """`odds`: at each event, the log of the first arm's patients at risk over the second's."""
    runs = counts.shape[1]
    # Where an arm has no event the estimate would be infinite, so each arm gets half of one.
    extra = (counts == 0).any(axis=0)
    log_ratio = np.zeros(runs)
    for _ in range(_MOST_STEPS):
        chance, even = special.expit(odds + log_ratio[run]), special.expit(log_ratio)
        score = counts[0] - np.bincount(run, chance, runs) + extra * (0.5 - even)
        information = np.bincount(run, chance * (1 - chance), runs) + extra * even * (1 - even)
        step = np.clip(score / information, -1, 1)
        log_ratio += step
        if np.abs(step).max(initial=0) < _CLOSE_ENOUGH:
            break
    return log_ratio, 1 / np.sqrt(information)


def survival(time: Floats, event: Bools, at: Floats) -> tuple[Floats, Ints]:
    """Kaplan and Meier's share without an event at each of these times, and the number at risk.

    >>> time, event = np.array([0.2, 0.4, 0.6, 1.0]), np.array([True, False, True, False])
    >>> [column.tolist() for column in survival(time, event, np.array([0.0, 0.5, 1.0]))]
    [[1.0, 0.75, 0.375], [4, 2, 1]]
    """
    ordered = np.sort(time)
    moments, events = np.unique(time[event], return_counts=True)
    steps = np.cumprod(np.append(1, 1 - events / (len(time) - ordered.searchsorted(moments))))
    return steps[moments.searchsorted(at, side="right")], len(time) - ordered.searchsorted(at)
