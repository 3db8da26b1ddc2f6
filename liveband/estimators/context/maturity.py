"""How much each decision counts so far, given how long rewards take for its arm and its visitor."""

from typing import NamedTuple

import numpy as np

from liveband.estimators.context import search
from liveband.estimators.context.rows import Rows
from liveband.evidence import weighing
from liveband.evidence.arrays import Bools, Floats, History, Ints
from liveband.evidence.delay import NEGLIGIBLE, Delay
from liveband.evidence.sample import Sample
from liveband.evidence.summary import Summary

# Visitors whose usual delays differ by this factor get their own curves, up to so many either way.
_FACTOR, _STEPS = 2.5, 2
# Delays below this share of the history's length are all alike.
_INSTANT = 0.002


class Maturity(NamedTuple):
    """For each decision of the sample."""

    weight: Floats
    arrived: Floats | float  # the share of conversions that come by its age, if silence counts


def of(rows: Rows, sample: Sample, delay: Delay, history: History) -> Maturity:
    """`history` has weighed each arm's decisions in each bucket. The rows inherit that."""
    summary = delay.summary
    if not delay.only_conversions[0]:
        decisions, reported = summary.sums()
        lapsed = (history.sums.weight - reported.weight) / np.maximum(
            decisions - reported.weight, 1
        )
        cell = _cells(summary, sample.ids, sample.arms)
        return Maturity(np.where(np.isnan(sample.scores), lapsed.take(cell), 1.0), 1.0)
    converted = ~np.isnan(sample.scores) & (sample.scores != summary.default)
    if (groups := _by_speed(rows, sample, converted)) is None:
        return _by_curve(summary, history, _cells(summary, sample.ids, sample.arms), converted)

    # The same model of delay, with each group in the place of an arm.
    rules = summary.rules._replace(binary=True, default=0.0, reports="conversions", fade=None)
    own, read = Summary(rules, int(groups.max()) + 1, 0, 1), groups >= 0
    ids, times, values = sample.ids[read], sample.times[read], np.where(converted, 1.0, np.nan)
    own.add_outcomes(ids, groups[read], times, values[read], times + sample.delays[read])
    own.loads, own.last_event = summary.loads, summary.last_event
    through = delay.known_through.item() if delay.known_through < delay.now else None
    history = weighing.history(Delay(own, delay.now, through))
    return _by_curve(own, history, _cells(own, sample.ids, groups), converted)


def _by_curve(summary: Summary, history: History, cell: Ints, converted: Bools) -> Maturity:
    """A decision that has had half of its time counts half, and less where that share is unsure."""
    weight = history.sums.weight
    arrived = weight / np.maximum(summary.sums()[0], 1.0)
    # An error in a cell's weight adds noise in proportion to the odds of converting.
    odds = converted.sum() / (np.count_nonzero(~converted) + 1)
    unsure = (
        0.0 if history.unsettled is None else odds * history.unsettled / np.maximum(weight, 1.0)
    )
    return Maturity(
        (arrived / (1 + unsure)).take(cell), np.where(arrived > 0, arrived, 1.0).take(cell)
    )


def still_to_come(sample: Sample, delay: Delay, history: History) -> Floats:
    """What repeat orders and refunds will add to each decision's reward."""
    weight, reported = history.sums.weight[0], delay.summary.sums()[1]
    silent = (weight - reported.weight[0]) * history.default
    ahead = (history.sums.total[0] - reported.total[0] - silent) / np.where(weight > 0, weight, 1.0)
    return np.asarray(ahead.take(_cells(delay.summary, sample.ids, sample.arms)))


def _cells(summary: Summary, ids: Ints, arms: Ints) -> Ints:
    return summary.bucket_of(ids.astype(float)) * summary.arms + arms


def _by_speed(rows: Rows, sample: Sample, converted: Bools) -> Ints | None:
    """Each decision's group, of one arm's visitors with like delays; −1 if it is not in `rows`.

    None if each arm is one group.
    """
    delays, instant = np.maximum(sample.delays, 0.0), _INSTANT * np.ptp(sample.times)
    if not instant or (delays[converted] > instant).sum() <= NEGLIGIBLE * converted.sum():
        return None
    logs = np.log(delays + instant)
    if (fit := search.fitted(rows.having(converted, logs), 1.0, steady=True)) is None:
        return None
    steps = fit.effects_on(rows) / np.log(_FACTOR)
    for span in rows.by_arm:
        steps[span] -= np.median(steps[span]) if span.stop > span.start else 0.0
    steps = steps.round().clip(-_STEPS, _STEPS)
    if not steps.any():
        return None
    groups = np.full(len(sample), -1)
    groups[rows.place] = np.unique(rows.arm * (2 * _STEPS + 1) + steps, return_inverse=True)[1]
    return groups
