"""Weigh the decisions that have no reward yet, so that delay biases no estimate.

Silence means one of two things, and the ledger tells which:

- The service reports only conversions. A decision of age a then counts as F(a) of a decision,
  where F is the share of eventual conversions that have arrived by that age.
- The service reports every outcome. A silent decision then says nothing, and is left out until
  its window, and the usual delay, have passed.

A service that reports the default at once, and a conversion later, is of the first kind.
"""

import numpy as np

from liveband.evidence import reporting
from liveband.evidence.ages import blend
from liveband.evidence.arrays import Bools, Floats, History, Sums
from liveband.evidence.maturity import maturity
from liveband.evidence.reporting import ENOUGH
from liveband.evidence.summary import Summary

# If more than this share never reports, the reports so far are no fair sample.
_MOST_LOST = 0.1


def weigh(summary: Summary, now: Floats) -> tuple[History, Bools]:
    """The history at `now` (runs,), and for each run whether silence is itself an outcome."""
    binary, window, default, _, textbook = summary.rules
    (decisions, reported), ages = summary.sums(), summary.ages(now)
    faded = summary.sums(faded=True) if summary.fade else None
    history = History(reported, decisions, binary, summary.origin, faded and faded[1], ages[1])
    implicit = np.zeros(len(now), dtype=bool)
    silent = decisions - reported.weight
    if default is None or not (silent.any() or summary.raised.any()):
        return history, implicit
    provisional = (summary.raised >= ENOUGH) & (not textbook)
    if provisional.any():
        provisional &= 2 * summary.raised > summary.delays[1].sum(axis=0)
    many_silent = (silent.sum(axis=(1, 2)) >= ENOUGH) | provisional
    if not many_silent.any() and ages.max() < window:
        return history, implicit

    lateness, silent_lateness = summary.lateness()
    history.default = default - summary.origin
    seen = reporting.habits(summary.delays.swapaxes(1, 2), window, binary=binary)
    overdue = ages >= seen.patience[:, None]
    # The share of old decisions that never reported.
    lost, old = (np.einsum("rba,rb->r", cells, overdue[1]) for cells in (silent, decisions))
    candidate = many_silent & (seen.others > 0)
    implicit = candidate & (
        seen.uneven | (lost > _MOST_LOST * old + ENOUGH) | (binary & (seen.defaults == 0))
    )
    implicit |= candidate & provisional
    lapsed = blend(overdue.astype(float), silent_lateness)
    # A cell's weight is of_all * (its decisions) + of_reported * (those with a reward).
    of_all, of_reported, error = _without_the_waiting(reported.weight, silent, lapsed, lost, old)
    noise: Floats | float = 0.0
    if (implicit | (candidate & seen.mostly_conversions)).any():
        mature = maturity(summary, lateness, now, overdue)
        if not implicit.all():
            implicit |= candidate & reporting.mostly_silent(summary, seen, mature)
        if mature.error.any():
            fitting = implicit & (seen.mostly_conversions | ~seen.uneven)
            mature = mature.fitted(decisions, reported.weight, fitting)
        # An undated reward, or a clock that stepped back, can come before the curve allows any.
        as_defaults = history.default * reported.weight
        converted = np.abs(reported.total - as_defaults) > 1e-9 * np.abs(as_defaults)
        share = np.where(converted & (mature.share <= 0), 1.0, mature.share)
        # One burst of late conversions is no reason to stop counting silence past the window.
        burst = seen.one_burst(ages.max(axis=(0, 2)))
        expired = (1 - share) * blend((ages >= window) * 1.0 * burst[:, None], lateness)
        share += expired
        runs = implicit[:, None, None]
        of_all, of_reported = np.where(runs, share, of_all), of_reported * ~runs
        error = np.where(runs, (mature.error[:, :, None] + expired) * decisions, error)
        noise = runs * share * (1 - share) * decisions

    # Where defaults are reported too, those that have only just lapsed may be in the next batch.
    lately = overdue[0] & (ages[1] < 2 * seen.patience[:, None])
    error = error + silent * (lately & ~seen.mostly_conversions[:, None])[:, :, None] / 2

    history.sums = _filled(decisions, reported, of_all, of_reported, history)
    if faded:
        history.faded = _filled(*faded, of_all, of_reported, history)
    # Errors of weight all lean one way, so over the newest cells they add up before squaring.
    history.unsettled = noise + error * (2 * error[:, ::-1].cumsum(axis=1)[:, ::-1] - error)
    return history, implicit


def _without_the_waiting(
    reports: Floats, silent: Floats, lapsed: Floats, lost: Floats, old: Floats
) -> tuple[Floats, Floats, Floats]:
    """The two factors of each cell's weight, and its error, if every outcome is reported."""
    # Old cells count their drop-outs as the default. Young ones must too, or they look better.
    odds = ((lost >= ENOUGH) * lost / np.maximum(old - lost, 1.0))[:, None, None]
    expected = (1 - lapsed) * np.minimum(odds * reports / (silent + 1e-30), 1.0)
    counted = lapsed + expected
    return counted, 1 - counted, silent * (lapsed * (1 - lapsed) + expected / 4)


def _filled(
    decisions: Floats, reported: Sums, of_all: Floats, of_reported: Floats, history: History
) -> Sums:
    """The sums once the weight beyond the reports has taken the default."""
    weight, value = of_all * decisions + of_reported * reported.weight, history.default
    if not value:
        return Sums(weight, reported.total, reported.squares)
    added = (weight - reported.weight) * value
    return Sums(weight, reported.total + added, reported.squares + added * value)
