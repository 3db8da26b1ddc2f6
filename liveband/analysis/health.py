"""Look for faults in an experiment's data. Cron repeats this, so it is slow to raise an alarm."""

import numpy as np

from liveband.analysis import recent, wording
from liveband.config.settings import DAY
from liveband.display.text import moment, quoted
from liveband.inference.case import Case
from liveband.inference.sequential import attrition
from liveband.inference.sequential.ratio import ratio_test
from liveband.inputs import durations
from liveband.results import Problem
from liveband.serving import detected_changes, verdict_cache
from liveband.serving.handle import Handle
from liveband.serving.snapshot import Snapshot
from liveband.serving.verdict_cache import Measured
from liveband.store import catalog

# The first rewards may come from a nightly job, so their absence is a fault only after this long.
_FIRST_NIGHT = 1.25 * DAY
# So many decisions must have waited that long; fewer where every one should have a report.
_BARREN, _BARREN_IF_ALL_REPORT = 200, 20
_NEWS = 30 * DAY
_REMEDY = "Check the code or the job that records them."


def check(handle: Handle, *, every_arm: bool = False) -> list[Problem]:
    """With `every_arm`, withdrawn arms are compared too."""
    snapshot = handle.snapshot()
    measured = verdict_cache.measure(handle, snapshot, 0.05)
    if every_arm:
        measured.case.tracker.running[:] = True
    found = faults(snapshot, measured)
    # A gap in the rewards looks like a fall in every arm.
    if "rewards_stopped" not in found and (news := _change(handle, snapshot)):
        found["change"] = news
    return [Problem(kind, message) for kind, message in found.items()]


def faults(snapshot: Snapshot, measured: Measured) -> dict[str, str]:
    """The message for each kind of fault that there is."""
    case, ratio = measured.case, ratio_test(measured.sums.observed, measured.sums.expected)
    uneven = case.losses is not None and int(case.losses.grade[0]) > attrition.Grade.UNPROVEN
    messages = {
        "ratio": ratio.suspect and wording.ratio(ratio, case.settings),
        "rewards_stopped": _never_started(snapshot) or _stopped(snapshot),
        "missing_outcomes": uneven and wording.missing(case),
        "short_window": _short_window(snapshot, case),
    }
    return {kind: message for kind, message in messages.items() if message}


def _never_started(snapshot: Snapshot) -> str | None:
    settings = snapshot.config.settings
    if snapshot.rewarded:
        return None
    patience = _FIRST_NIGHT if settings.auto_window else settings.window
    old = snapshot.summary.latest <= snapshot.known_through - patience
    barren = snapshot.history.decisions[0, old].sum()
    expects_all = settings.default_reward is None or settings.reports == "all"
    if barren < (_BARREN_IF_ALL_REPORT if expects_all else _BARREN):
        return None
    return (
        f"No reward has arrived, though {barren:,.0f} decisions are over "
        f"{durations.roughly(patience)} old. {_REMEDY}"
    )


def _stopped(snapshot: Snapshot) -> str | None:
    delay = snapshot.delay
    if not delay.overdue[0]:
        return None
    return (
        f"Rewards have stopped arriving: about {delay.missing[0]:,.0f} were expected since "
        f"{moment(delay.heard_until[0])}. {_REMEDY}"
    )


def _short_window(snapshot: Snapshot, case: Case) -> str | None:
    if not case.window_too_short[0]:
        return None
    late = snapshot.delay.late
    arm = int(np.argmax(late.share[0] * late.proven[0]))
    return (
        f"The window of {durations.roughly(case.settings.window)} is too short: "
        f"{late.share[0, arm]:.0%} of the reward of {quoted(case.settings.arms[arm])} comes later, "
        f"and a verdict does not wait for it. {wording.lengthen(snapshot)}, or record each reward "
        "with the time that it happened."
    )


def _change(handle: Handle, snapshot: Snapshot) -> str | None:
    with handle.database.read() as session:
        log = [] if handle.metric else catalog.read_log(session, handle.id)
    change = detected_changes.latest(recent.under_auto(snapshot), log)
    if change is None or change.detail["began"] < snapshot.now - _NEWS:
        return None
    arm, direction = (change.detail.get(key) for key in ("arm", "direction"))
    what = "The gaps between the arms changed" if arm is None else f"{quoted(arm)} went {direction}"
    return (
        f"{what} at about {moment(change.detail['began'])}. "
        "Check that nothing broke then; earlier results may no longer hold."
    )
