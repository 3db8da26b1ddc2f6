"""Weigh young decisions for the estimators, so that delay biases nothing and looks like no change.

Where silence says something, a decision counts as the share of its arm's conversions that arrive
by its age. Where the reports so far are a fair sample, a silent decision is left out until it
lapses. In both cases young decisions are credited with the repeat orders and refunds to come.
"""

import numpy as np

from liveband.evidence.arrays import Floats, History, Sums
from liveband.evidence.arrivals import FURTHER, FURTHER_SQUARES
from liveband.evidence.curves import BORROWED, TINY
from liveband.evidence.delay import ENOUGH, Delay

# Rewards without times count the wait for their load as delay. So just after a load, decisions
# are further on than the curve says, by up to the gap between loads. These shares of the gap are
# tried, and each must raise the log likelihood by the price.
_AHEAD, _PRICE = (0.5, 1.0), 3.0
# Further rewards are projected once their mean is this many standard errors from 0.
_SURE = 3.0


def history(delay: Delay) -> History:
    summary, rules = delay.summary, delay.rules
    (decisions, reported), ages = summary.sums(), summary.ages(delay.known_through)
    result = History(reported, decisions, rules.binary, summary.origin, age=ages[1])
    faded = None
    if summary.fade:
        faded, result.age = _faded(delay, ages)
        result.faded = faded[1]
    waiting = rules.default is not None and summary.waiting > 0
    further = not rules.textbook and summary.arrivals.table[FURTHER_SQUARES].any()
    by_curve = delay.only_conversions
    if not (further or by_curve.any() or (waiting and ages.max() >= rules.window)):
        return result

    # A cell's weight is `of_all` of its decisions, and `of_reported` of those with a reward.
    result.default, runs = summary.default - summary.origin, by_curve[:, None, None]
    of_all, error, noise, shift = np.zeros((4, *decisions.shape))
    if waiting and not by_curve.all():
        of_all, error = _lapsed(delay, decisions, reported.weight)
    of_reported = (1 - of_all) * ~runs
    if by_curve.any():
        share, unsure = _matured(delay, decisions, reported, result.default)
        of_all, error = np.where(runs, share, of_all), np.where(runs, unsure, error)
        noise = runs * share * (1 - share) * decisions
    if further:
        weight = of_all * decisions + of_reported * reported.weight
        shift, unsure, spread = _further(delay, np.where(runs, decisions, weight), weight)
        error, noise = error + unsure, noise + spread

    def filled(decisions: Floats, reported: Sums) -> Sums:
        """The weight beyond the reports takes the default, and the mean moves by `shift`."""
        weight, (_, total, squares) = of_all * decisions + of_reported * reported.weight, reported
        if result.default:
            added = (weight - reported.weight) * result.default
            total, squares = total + added, squares + added * result.default
        if further:
            total, squares = total + shift * weight, squares + shift * (2 * total + shift * weight)
        return Sums(weight, total, squares)

    result.sums, result.faded = filled(decisions, reported), filled(*faded) if faded else None
    # Errors of weight all lean one way, so over the newest cells they add up before squaring.
    result.unsettled = noise + error * (2 * error[:, ::-1].cumsum(axis=1)[:, ::-1] - error)
    return result


def _faded(delay: Delay, ages: Floats) -> tuple[tuple[Floats, Sums], Floats]:
    """The faded sums, and their age.

    They are faded up to each bucket's latest decision. If a wrong clock put that far ahead, it
    would outweigh all the rest, so until its time comes the bucket's plain sums stand in.
    """
    summary, faded = delay.summary, delay.summary.sums(faded=True)
    assert summary.fade
    ahead = np.less(summary.fade(0.0, np.maximum(summary.latest - delay.now[:, None], 0.0)), 0.5)
    if not ahead.any():
        return faded, ages[1]
    (decisions, reported), cells = summary.sums(), ahead[:, :, None]
    faded = np.where(cells, decisions, faded[0]), Sums(*np.where(cells, reported, faded[1]))
    return faded, np.where(ahead, np.maximum(ages[0], 0.0), ages[1])


def _by_bucket(at_points: Floats) -> Floats:
    half = at_points.shape[1] // 2
    return at_points[:, :half] + at_points[:, half:]


def _lapsed(delay: Delay, decisions: Floats, reports: Floats) -> tuple[Floats, Floats]:
    """The share of each cell's silent decisions that takes the default, and the error in weight."""
    curves, over, silent = delay.curves, delay.lapsed[:, :, None], decisions - reports
    lost = _by_bucket(curves.silent * over)
    lapsed = lost / np.maximum(silent, 1.0)
    # Old cells count their drop-outs as the default. Young ones must too, or they look better.
    dropped, old = (x.sum(axis=1, keepdims=True) for x in (lost, curves.decisions * over))
    everyone = dropped.sum(axis=2, keepdims=True)
    usual = everyone / np.maximum(old.sum(axis=2, keepdims=True) - everyone, 1.0)
    odds = (
        usual * (everyone >= ENOUGH) * (dropped + BORROWED) / (usual * (old - dropped) + BORROWED)
    )
    expected = (1 - lapsed) * np.minimum(odds * reports / np.maximum(silent, 1.0), 1.0)
    # Where defaults are reported too, those that have only just lapsed may be in the next load.
    young = delay.known_through[:, None] - curves.times < 2 * delay.patience[:, None]
    lately = _by_bucket(
        curves.silent * over * (young & ~delay.mostly_conversions[:, None])[..., None]
    )
    return lapsed + expected, silent * (lapsed * (1 - lapsed) + expected / 4) + lately / 2


def _passed(delay: Delay) -> Floats:
    """`Curves.passed` for each point: as of `heard_until`, or of now once silence has lapsed."""
    held = delay.heard_until < delay.now
    if not held.any():
        return delay.by_now
    stopped = held[:, None] & ~(delay.lapsed & (delay.known_through == delay.now)[:, None])
    return np.where(stopped[:, None], delay.curves.when_heard, delay.by_now)


def _matured(
    delay: Delay, decisions: Floats, reported: Sums, default: float
) -> tuple[Floats, Floats]:
    """The share of each cell's conversions that should be in, and the error in its weight."""
    curves, count = delay.curves, np.maximum(decisions, 1.0)
    by_curve = _passed(delay).swapaxes(1, 2) @ curves.shape
    share = _caught_up(delay, by_curve, reported.weight.sum(axis=2))
    # One load shows no curve, so it is taken to be complete.
    covered = (curves.times < delay.summary.last_event[:, None]) | delay.lapsed
    share = np.where((covered & delay.one_load[:, None])[:, :, None], 1.0, share)

    rates = curves.rate(curves.conversions).sum(axis=1, keepdims=True)
    spread = np.sqrt(curves.variance(curves.conversions).sum(axis=1, keepdims=True))
    error = np.sqrt(abs(share * (1 - share))) * spread / np.maximum(rates, TINY)
    error = _by_bucket(curves.decisions * (error + share - by_curve))
    # Where the curve jumps within a bucket, its two ends do not say how many are past the jump.
    old, young = np.split(share, 2, axis=1)
    error += np.minimum(*np.split(curves.decisions, 2, axis=1)) * (old - young) ** 2
    share = np.minimum(_by_bucket(curves.decisions * share) / count, 1.0)
    # An undated reward, or a clock that stepped back, can come before the curve allows any.
    as_defaults = default * reported.weight
    early = (share <= 0) & (abs(reported.total - as_defaults) > 1e-9 * abs(as_defaults))
    return np.where(early, 1.0, share), error


def _caught_up(delay: Delay, share: Floats, reports: Floats) -> Floats:
    """Move the shares (runs, points, arms) on, as far as each bucket's `reports` ask for."""
    curves, (gap, undated, _, _) = delay.curves, delay.summary.loads
    # A gap in which few reports come is no gap between loads.
    in_a_gap = gap * reports.sum(axis=1).max() / max(delay.now.max() - curves.start, gap, TINY)
    if undated <= 0 or in_a_gap < ENOUGH:
        return share
    ages = delay.summary.last_event[:, None] - curves.times
    full = curves.decisions * curves.rate(curves.conversions).sum(axis=1, keepdims=True)

    def fit(share: Floats) -> Floats:
        expected = _by_bucket(full * share).sum(axis=2) + TINY
        likely: Floats = reports * np.log(expected / expected.sum(axis=1, keepdims=True) + 1e-9)
        return np.where(delay.mostly_conversions, likely.sum(axis=1), 0.0)

    best = fit(share) + _PRICE
    for part in _AHEAD:
        passed = curves.passed(np.where(ages > 0, ages + part * gap, ages))
        tried = np.maximum(share, passed.swapaxes(1, 2) @ curves.shape)
        better = (fitted := fit(tried)) > best
        share, best = np.where(better[:, None, None], tried, share), np.maximum(best, fitted)
    return share


def _further(delay: Delay, exposed: Floats, weight: Floats) -> tuple[Floats, Floats, Floats]:
    """What further rewards will add to each cell's mean; its error, and its noise, as weights.

    `exposed` counts the decisions whose further rewards so far are in the cell's total.
    """
    curves, (decisions, reported) = delay.curves, delay.summary.sums()
    rates, squares = (curves.rate(curves.table[plane]) for plane in (FURTHER, FURTHER_SQUARES))
    eventual = rates.sum(axis=1, keepdims=True)
    spread = np.sqrt(curves.variance(curves.table[FURTHER_SQUARES]).sum(axis=1, keepdims=True))
    passed, count = _passed(delay).swapaxes(1, 2), np.maximum(decisions, 1.0)
    so_far, squares_so_far = (
        _by_bucket(curves.decisions * (passed @ x)) / count for x in (rates, squares)
    )
    shift = np.where(weight > 0, eventual - so_far * exposed / np.maximum(weight, TINY), 0.0)
    # `History.unsettled` is in units of the arm's mean, measured from the default.
    gained = reported.total + reported.weight * (delay.summary.origin - delay.summary.default)
    lift = abs(gained.sum(axis=1, keepdims=True)) / np.maximum(weight.sum(axis=1, keepdims=True), 1)
    lift = np.maximum(lift, spread + 1e-100)
    ahead = np.maximum(squares.sum(axis=1, keepdims=True) - squares_so_far, 0.0)
    sure = abs(eventual) > _SURE * spread
    # An unsure projection is left out, so all of it is error.
    unsure = abs(shift) * np.where(sure, spread / np.maximum(abs(eventual), TINY), 1.0)
    return shift * sure, weight * unsure / lift, weight * ahead / lift**2
