"""Look for faults in an experiment's data. Cron repeats this, so it is slow to raise an alarm."""

from typing import NamedTuple

import numpy as np

from liveband import durations
from liveband.analysis import wording
from liveband.analysis.blocks import in_blocks
from liveband.analysis.recent import latest_change
from liveband.analysis.results import Problem
from liveband.estimators import delay
from liveband.evidence import Floats
from liveband.inference.ratio import RatioTest
from liveband.inference.sequential import Tracker
from liveband.serving.service import Service
from liveband.serving.snapshot import Snapshot
from liveband.settings import DAY
from liveband.store import pages

__all__ = ["Problem", "check"]

# Any reward may take this many seconds, however prompt the others were.
_IN_FLIGHT = 300.0
# An alarm needs about this many rewards to be overdue, or late.
_ENOUGH = 20
# Where silence is an outcome, a new experiment may well see no reward in so many decisions.
_BARREN = 500
_TOO_LATE = 0.1
_NEWS = 30 * DAY


class _Survey(NamedTuple):
    ratio: RatioTest
    reporting: Tracker  # compares the arms' shares of closed windows that have a reward
    closed: Floats  # (arms,), decisions whose window has passed
    reported: Floats  # (arms,), those of them with a reward
    earned: int  # rewards other than the default
    late: int  # those of them that came after the window


def check(service: Service) -> list[Problem]:
    snapshot = service.snapshot()
    survey, blinded = _survey(service, snapshot), service.blinded
    messages = {
        "ratio": survey.ratio.doubtful and wording.ratio(survey.ratio, snapshot, blinded=blinded),
        "rewards_stopped": _stopped(snapshot, survey),
        "missing_outcomes": _missing(snapshot, survey, blinded=blinded),
    }
    # A trial's outcomes are meant to follow its window, and its protocol allows for drift.
    if not snapshot.config.settings.trial:
        messages |= {"short_window": _short_window(snapshot, survey), "change": _change(snapshot)}
    return [Problem(kind, message) for kind, message in messages.items() if message]


def _survey(service: Service, snapshot: Snapshot) -> _Survey:
    settings, database = snapshot.config.settings, service.database
    arms, default = len(settings.arms), settings.default_reward
    ratio, reporting = RatioTest(arms), Tracker(1, arms, alpha=0.01, start=1.0, minimise=True)
    closed_by_arm, reported_by_arm = np.zeros((2, arms))
    earned = late = 0
    since = snapshot.known_through - settings.window
    for page, blocks in in_blocks(
        pages.pages(database, service.id, settings, snapshot.marks, since)
    ):
        telling = ~np.isnan(page.whole) & (page.whole != default)
        earned += int(telling.sum())
        late += int((telling & (page.whole != page.timely)).sum())
        reported = ~page.young & pages.reported(database, service.id, page.id, snapshot.marks)
        closed_by_arm += np.bincount(page.arm[~page.young], minlength=arms)
        reported_by_arm += np.bincount(page.arm[reported], minlength=arms)
        closed, reported = page.allocated & ~page.young, page.allocated & reported
        for block in blocks:
            ratio.add(block.chances, block.sums(page.allocated))
            reports = block.sums(reported)
            reporting.add(block.chances, block.sums(closed), reports, reports)
    return _Survey(ratio, reporting, closed_by_arm, reported_by_arm, earned, late)


def _stopped(snapshot: Snapshot, survey: _Survey) -> str | None:
    settings, tallies = snapshot.config.settings, snapshot.tallies
    remedy = "Check the code or the job that records them."
    if not snapshot.rewarded:
        closed = survey.closed.sum()
        if closed < (_ENOUGH if settings.default_reward is None else _BARREN):
            return None
        return (
            f"No reward has arrived, and the window of {closed:,.0f} decisions has passed. {remedy}"
        )
    patience = max(
        1.5 * _delay(tallies.delays.sum(axis=(0, 1)), 0.9), min(settings.window, _IN_FLIGHT)
    )
    decisions, reports = tallies.decisions[0].sum(axis=1), tallies.reported.weight[0].sum(axis=1)
    due = decisions * (tallies.latest[0] <= snapshot.known_through - patience)
    # Cut the history at each bucket, and predict the later part from a low reading of the earlier.
    before = reports.cumsum() - reports
    rate = (before - 2 * np.sqrt(before)) / np.maximum(decisions.cumsum() - decisions, 1)
    expected, observed = rate * due[::-1].cumsum()[::-1], reports.sum() - before
    stopped = expected >= _ENOUGH * np.maximum(observed, 1)
    if not stopped.any():
        return None
    cut = np.where(stopped, expected / (observed + 1), 0).argmax()
    since = wording.moment(tallies.earliest[0, cut])
    return (
        f"Rewards have stopped arriving: the decisions since {since} have "
        f"{observed[cut]:,.0f}, where at least {expected[cut]:,.0f} were expected. {remedy}"
    )


def _missing(snapshot: Snapshot, survey: _Survey, *, blinded: bool) -> str | None:
    settings, tracker = snapshot.config.settings, survey.reporting
    worst = int(tracker.leader()[0])
    better = np.flatnonzero(tracker.beaten_by(worst)[0])
    if not len(better):
        return None
    shares = survey.reported / np.maximum(survey.closed, 1)
    best = better[shares[better].argmax()]
    # If only conversions are reported, more silence just means a worse arm.
    reports_defaults = survey.earned < 0.8 * snapshot.rewarded
    measures_all = not settings.binary and shares[best] > 0.9
    if not (settings.default_reward is None or reports_defaults or measures_all):
        return None
    example = (
        f": {1 - shares[worst]:.1%} for {settings.arms[worst]!r} "
        f"and {1 - shares[best]:.1%} for {settings.arms[best]!r}"
    )
    return (
        f"Outcomes are missing unevenly between arms{'' if blinded else example}. That can bias "
        "the comparison; find out why they go unreported."
    )


def _short_window(snapshot: Snapshot, survey: _Survey) -> str | None:
    if survey.late < max(_ENOUGH, _TOO_LATE * survey.earned + 2 * np.sqrt(survey.late)):
        return None
    window, share = snapshot.config.settings.window, survey.late / survey.earned
    days = np.ceil(max(_delay(snapshot.tallies.delays[1, 0], 0.95), 1.5 * window) / DAY)
    return (
        f"The window of {durations.roughly(window)} is too short: {share:.0%} "
        f"of rewards came later, and a verdict leaves those out. Lengthen it, with "
        f'configure(window="{days:.0f}d"), or record each reward with the time that it happened.'
    )


def _change(snapshot: Snapshot) -> str | None:
    change = latest_change(snapshot)
    if (
        change is None
        or change.began is None
        or change.began < snapshot.tallies.latest.max() - _NEWS
    ):
        return None
    return (
        f"The arms' rewards changed at about {wording.moment(change.began)}. Check that "
        "nothing broke then; earlier results may no longer hold."
    )


def _delay(counts: Floats, share: float) -> float:
    """The delay within which this share of the counted rewards arrived."""
    return float(delay.EDGES[(counts.cumsum() < share * counts.sum()).sum()])
