"""Watch the guardrails, and pause an arm that is proven to breach one. No job has to run."""

import logging
import math
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import numpy as np

from liveband.config import changes
from liveband.config.changes import Change
from liveband.display.text import quoted
from liveband.errors import ConfigConflict, StoreUnavailable
from liveband.inference import guardrails
from liveband.inference.case import LOOK_AGAIN
from liveband.inference.guardrails import MOST_DECISIONS, MOST_SECONDS, PAUSING_ALPHA, Standing
from liveband.policies.base import Needs
from liveband.serving import changing, ratios, verdict_cache
from liveband.serving.handle import Handle, View
from liveband.serving.periodic import Found, Periodic
from liveband.serving.snapshot import Snapshot
from liveband.serving.verdict_cache import ROWS_PER_CALL, Measured
from liveband.store.database import Marks

_OPEN = Periodic("guardrails")  # for each arm, whether any of its guardrails is open


class Guarded(NamedTuple):
    metric: str
    limit: float
    snapshot: Snapshot
    measured: Measured
    standing: Standing


def judge(handle: Handle, alpha: float, budget: float = math.inf) -> list[Guarded]:
    """Each guardrail, as of now."""
    whole = handle.for_metric(None)
    limits, judged = whole.settings.guardrails, []
    for metric, limit in limits.items():
        own = whole.for_metric(metric)
        snapshot = ratios.snapshot(own)
        measured = verdict_cache.measure(own, snapshot, alpha, budget)
        found = guardrails.standing(measured.case, limit, alpha, len(limits))
        lineup = snapshot.config.lineup
        # The pause cuts visitors out of the sums, which must not undo the proof that led to it.
        for breach in lineup.breaches:
            same = (breach.metric, breach.limit) == (metric, limit)
            if same and lineup.resumed_after(breach) is None:
                found.breached[0, breach.arm] = True
        found = found._replace(held=found.held & ~found.breached)
        judged.append(Guarded(metric, limit, snapshot, measured, found))
    return judged


def enforce(handle: Handle, judged: Sequence[Guarded]) -> bool:
    """Whether it paused an arm. The last one that is served cannot be."""
    whole = handle.for_metric(None)
    before = whole.view.stamp
    for metric, limit, snapshot, measured, found in judged:
        for place in np.flatnonzero(found.breached[0] & measured.case.tracker.running).tolist():
            arm = snapshot.config.settings.arms[place]
            edit = partial(changes.pause_for_breach, arm=place, metric=metric, limit=limit)
            detail = {"arm": arm, "guardrail": metric}
            reason = (
                f"Its {quoted(metric)} is proven over {100 * limit:g}% worse than the control's"
            )
            # A reader may have no right to write, and a visitor must be served all the same.
            with suppress(ConfigConflict, StoreUnavailable):
                if changing.apply(whole, Change("pause_arm", detail, edit, reason)):
                    logger = logging.getLogger("liveband")
                    logger.warning("Paused %r of %r. %s", arm, whole.name, reason)
    return whole.view.stamp != before


def watch(handle: Handle, decision_mark: int, written: int = 0) -> bool:
    """Enforce the guardrails if that is due, or a batch was `written`. Whether anything changed."""
    view, marks = handle.view, Marks(decision_mark, 0)
    if not view.config.settings.guardrails:
        return False

    def work() -> Found:
        now = float(handle.clock())
        judged = judge(handle, PAUSING_ALPHA, ROWS_PER_CALL + 2 * written)
        if not all(each.measured.finished for each in judged) or enforce(handle, judged):
            return Found(None, marks, 0, now, now)
        if len({each.standing.held.shape for each in judged}) != 1:  # the settings changed
            return Found(None, marks, 0, now, now)
        seen = judged[0].snapshot
        rows = min(float(LOOK_AGAIN.after(seen.count)), MOST_DECISIONS)
        seconds = min(LOOK_AGAIN.seconds_after(now - seen.first_time), MOST_SECONDS)
        still_open = np.any([each.standing.open[0] for each in judged], axis=0)
        return Found(still_open.astype(float), marks, rows, now, now + seconds)

    if written:
        _OPEN.renew(handle, work)
    else:
        _OPEN.recent(handle, marks, work)
    return handle.view.stamp != view.stamp


def steered(handle: Handle, view: View, needs: Needs | None) -> Needs | None:
    """The needs, given what `watch` last saw. It reads nothing."""
    if needs is None or not view.config.settings.guardrails:
        return needs
    known = _OPEN.known(handle, view)
    still_open = np.ones(len(view.names), dtype=bool) if known is None else known > 0
    return guardrails.needs(needs, still_open[None], view.config.running)


def exact_needs(handle: Handle, snapshot: Snapshot) -> Needs | None:
    needs, config = verdict_cache.exact_needs(handle, snapshot), snapshot.config
    if needs is None or not config.settings.guardrails:
        return needs
    return needs_given(judge(handle, PAUSING_ALPHA), needs, snapshot)


def needs_given(judged: Sequence[Guarded], needs: Needs, snapshot: Snapshot) -> Needs:
    running = snapshot.config.running
    still_open = np.zeros((1, len(running)), dtype=bool)
    for each in judged:
        still_open |= each.standing.open[:, : len(running)]
    return guardrails.needs(needs, still_open, running)
