"""Look for faults in an experiment's data. Cron repeats this, so it is slow to raise an alarm."""

from typing import NamedTuple

import numpy as np

from liveband.analysis import wording
from liveband.analysis.attrition import Attrition, Grade
from liveband.analysis.blocks import in_blocks
from liveband.analysis.recent import latest_change
from liveband.config.settings import DAY
from liveband.inference.sequential.ratio import RatioTest
from liveband.inputs import durations
from liveband.results import Problem
from liveband.serving.service import Service
from liveband.serving.snapshot import Snapshot
from liveband.store import reader

# Any reward may take this many seconds, however prompt the others were.
_IN_FLIGHT = 300.0
# A nightly job that gives the events' true times leaves no trace of its own delay.
_NIGHTLY = 1.25 * DAY
# Rewards that follow their decisions within this many seconds come from no such job.
_AT_ONCE = 2.0
# An alarm needs about this many rewards to be overdue.
_ENOUGH = 20
# Where silence is an outcome, a new experiment may well see no reward in so many decisions.
_BARREN = 200
_TOO_LATE, _FEWEST_LATE = 0.1, 5
_NEWS = 30 * DAY
_REMEDY = "Check the code or the job that records them."


class _Survey(NamedTuple):
    ratio: RatioTest
    attrition: Attrition
    closed: int  # decisions whose window has passed
    earned: int  # rewards other than the default
    late: int  # those of them that came after the window


def check(service: Service, *, every_arm: bool = False) -> list[Problem]:
    """`every_arm`: outcomes that are missing from withdrawn arms matter too."""
    snapshot = service.snapshot()
    settings, survey = snapshot.config.settings, _survey(service, snapshot)
    compared = range(len(settings.arms)) if every_arm else snapshot.config.active
    uneven = survey.attrition.uneven(compared)
    if uneven and uneven.grade is Grade.UNPROVEN:
        uneven = None
    usual = _delay(snapshot, 0.9)
    soon, surely = (
        max(1.5 * usual, min(settings.window, wait))
        for wait in (_IN_FLIGHT, _IN_FLIGHT if usual <= _AT_ONCE else _NIGHTLY)
    )
    messages = {
        "ratio": survey.ratio.suspect and wording.ratio(survey.ratio, snapshot),
        "rewards_stopped": _never_started(snapshot, survey) or _stopped(snapshot, surely),
        "missing_outcomes": uneven and wording.missing(uneven, settings),
        "short_window": _short_window(snapshot, survey),
    }
    # A gap in the rewards looks like a fall in every arm, even before it is worth an alarm.
    if not (messages["rewards_stopped"] or _stopped(snapshot, soon)):
        messages["change"] = _change(snapshot)
    return [Problem(kind, message) for kind, message in messages.items() if message]


def _survey(service: Service, snapshot: Snapshot) -> _Survey:
    settings = snapshot.config.settings
    ratio, attrition = RatioTest(len(settings.arms)), Attrition(snapshot)
    closed = earned = late = 0
    since = snapshot.known_through - settings.window
    for page, blocks in in_blocks(
        reader.pages(service.database, service.id, settings, snapshot.marks)
    ):
        telling = ~np.isnan(page.whole) & (page.whole != settings.default_reward)
        closed += int((~page.later_than(since)).sum())
        earned += int(telling.sum())
        late += int((telling & (page.whole != page.timely)).sum())
        attrition.add(page, blocks)
        for block in blocks:
            ratio.add(block.chances, block.sums(page.allocated))
    return _Survey(ratio, attrition, closed, earned, late)


def _never_started(snapshot: Snapshot, survey: _Survey) -> str | None:
    expects_all = snapshot.config.settings.default_reward is None
    if snapshot.rewarded or survey.closed < (_ENOUGH if expects_all else _BARREN):
        return None
    return (
        "No reward has arrived, "
        f"and the window of {survey.closed:,} decisions has passed. {_REMEDY}"
    )


def _stopped(snapshot: Snapshot, patience: float) -> str | None:
    """Whether decisions older than `patience`, in seconds, lack nearly all their rewards."""
    summary = snapshot.summary
    cells, reported = summary.sums()
    decisions, reports = cells[0].sum(axis=1), reported.weight[0].sum(axis=1)
    due = decisions * (summary.latest <= snapshot.known_through - patience)
    # Cut the history at each bucket, and predict the later part from a low reading of the earlier.
    before = reports.cumsum() - reports
    rate = (before - 2 * np.sqrt(before)) / np.maximum(decisions.cumsum() - decisions, 1)
    expected, observed = rate * due[::-1].cumsum()[::-1], reports.sum() - before
    stopped = expected >= _ENOUGH * np.maximum(observed, 1)
    if not stopped.any():
        return None
    cut = np.where(stopped, expected / (observed + 1), 0).argmax()
    since = wording.moment(summary.earliest[cut])
    return (
        f"Rewards have stopped arriving: the decisions since {since} have "
        f"{observed[cut]:,.0f}, where at least {expected[cut]:,.0f} were expected. {_REMEDY}"
    )


def _short_window(snapshot: Snapshot, survey: _Survey) -> str | None:
    if survey.late < max(_FEWEST_LATE, _TOO_LATE * survey.earned + 2 * np.sqrt(survey.late)):
        return None
    window, share = snapshot.config.settings.window, survey.late / survey.earned
    days = np.ceil(max(snapshot.delay.late.window[0], 1.5 * window) / DAY)
    return (
        f"The window of {durations.roughly(window)} is too short: {share:.0%} "
        f"of rewards came later, and a verdict leaves those out. Lengthen it, with "
        f'configure(window="{days:.0f}d"), or record each reward with the time that it happened.'
    )


def _change(snapshot: Snapshot) -> str | None:
    change = latest_change(snapshot)
    if change is None or change.began is None or change.began < snapshot.now - _NEWS:
        return None
    return (
        f"The arms' rewards changed at about {wording.moment(change.began)}. Check that "
        "nothing broke then; earlier results may no longer hold."
    )


def _delay(snapshot: Snapshot, share: float) -> float:
    """The delay within which this share of the counted rewards arrived."""
    curves = snapshot.delay.curves
    return float(curves.quantile(curves.reports.sum(axis=2, keepdims=True), share)[0])
