"""Look for faults in an experiment's data. Cron repeats this, so it is slow to raise an alarm."""

from collections.abc import Iterator
from itertools import starmap

import numpy as np

from liveband.analysis import newcomers, recent, wording
from liveband.config.metrics import REWARD
from liveband.config.settings import DAY
from liveband.display.text import moment, quoted
from liveband.inference.case import Case
from liveband.inference.sequential import attrition
from liveband.inputs import durations
from liveband.results import Problem
from liveband.serving import detected_changes, guarding, verdict_cache
from liveband.serving.handle import Handle
from liveband.serving.snapshot import Snapshot
from liveband.serving.verdict_cache import Measured
from liveband.store import catalog

# The first rewards may come from a nightly job, so their absence is a fault only after this long.
FIRST_NIGHT = 1.25 * DAY
# So many decisions must have waited that long; fewer where every one should have a report.
_BARREN, _BARREN_IF_ALL_REPORT = 200, 20
_NEWS = 30 * DAY
_REMEDY = "Check the code or the job that records them."


def check(handle: Handle, *, every_arm: bool = False) -> list[Problem]:
    """With `every_arm`, withdrawn arms are compared too."""
    snapshot, measured = _measured(handle)
    if every_arm:
        measured.case.tracker.running[:] = True
    found = faults(snapshot, measured)
    # A gap in the rewards looks like a fall in every arm.
    if "rewards_stopped" not in found and (news := _change(handle, snapshot)):
        found["change"] = news
    if reason := newcomers.shut_out(handle):
        found = {"shut_out": reason} | found
    return [*starmap(Problem, found.items()), *_of_metrics(handle)]


def _of_metrics(handle: Handle) -> Iterator[Problem]:
    judged = guarding.judge(handle, 0.05) if handle.settings.guardrails else []
    guarding.enforce(handle, judged)
    known = {each.metric: (each.snapshot, each.measured) for each in judged}
    for name, metric in handle.settings.metrics.items():
        own = handle.for_metric(name)
        if metric.kind == "ratio":
            continue  # its parts are checked
        snapshot, measured = known.get(name) or _measured(own)
        # A metric without a guardrail holds nothing up, and may be loaded only at the end.
        if snapshot.rewarded or name in known:
            yield from starmap(Problem, of_metric(own, snapshot, measured).items())
    lineup, arms = handle.lineup, handle.settings.arms
    for breach in lineup.breaches:
        if breach.arm in lineup.paused and lineup.resumed_after(breach) is None:
            yield Problem(
                "guardrail",
                f"{quoted(arms[breach.arm])} was paused at {moment(breach.time)} for breaching the "
                f"guardrail on {quoted(breach.metric)}. Mend it and resume it, or retire it.",
            )


def _measured(handle: Handle) -> tuple[Snapshot, Measured]:
    snapshot = handle.snapshot()
    return snapshot, verdict_cache.measure(handle, snapshot, 0.05)


def of_metric(handle: Handle, snapshot: Snapshot, measured: Measured) -> dict[str, str]:
    """The faults in a metric's own values, or in those of a ratio's parts."""
    if not snapshot.parts:
        named = f"{quoted(handle.metric or REWARD)}: "
        return {kind: named + text for kind, text in _of_rewards(snapshot, measured.case).items()}
    found: dict[str, str] = {}
    for name, part in zip(snapshot.config.settings.ratio or (), snapshot.parts, strict=True):
        own = handle.for_metric(name)
        found = of_metric(own, part, verdict_cache.measure(own, part, 0.05)) | found
    return found


def faults(snapshot: Snapshot, measured: Measured) -> dict[str, str]:
    """The message for each kind of fault that there is."""
    return of_decisions(measured) | _of_rewards(snapshot, measured.case)


def of_decisions(measured: Measured) -> dict[str, str]:
    ratio = measured.ratio
    return {"ratio": wording.ratio(ratio, measured.case.settings)} if ratio.suspect else {}


def _of_rewards(snapshot: Snapshot, case: Case) -> dict[str, str]:
    uneven = case.losses is not None and int(case.losses.grade[0]) > attrition.Grade.UNPROVEN
    messages = {
        "rewards_stopped": _never_started(snapshot) or _stopped(snapshot),
        "missing_outcomes": uneven and wording.missing(case),
        "short_window": _short_window(snapshot, case),
    }
    return {kind: message for kind, message in messages.items() if message}


def _never_started(snapshot: Snapshot) -> str | None:
    settings = snapshot.config.settings
    if snapshot.rewarded:
        return None
    patience = min(FIRST_NIGHT, settings.window) if settings.auto_window else settings.window
    old = snapshot.summary.latest <= snapshot.known_through - patience
    old &= snapshot.summary.earliest >= snapshot.config.lineup.added.get(
        settings.metric or "", -np.inf
    )
    barren = snapshot.history.decisions[0, old].sum()
    leaves_out = settings.default_reward is None and not settings.averaged
    expects_all = leaves_out or settings.reports == "all"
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
