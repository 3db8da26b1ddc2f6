"""What links may have done to a comparison of the arms.

An arm can make people log in. When a login joins two decisions, the later one's rewards go to the
earlier from then on, so that arm would hand its buyers to the others. Nobody can tell which of a
person's rewards each device would have had. A result must therefore also hold if the later device
had kept them all.

A login can also take someone off the arms that the experiment is within, and their later rewards
are then not logged. A result must also hold if each of them would have had one.
"""

import math
from collections.abc import Iterator

import numpy as np

from liveband.evidence.scoring import Entry
from liveband.serving import stand_ins, standing
from liveband.serving.handle import Handle
from liveband.serving.links import all_ids
from liveband.serving.uneven_links import Moved, timely
from liveband.serving.verdict_cache import Measured
from liveband.store import links, lookup
from liveband.store.database import Session
from liveband.store.lookup import Logged

# A verdict is asked for again and again, so chance alone must hardly ever bring up a note.
_EVIDENT = 5.0  # standard errors
_STRETCHED = (
    "Logins have moved rewards from one arm to another, and the intervals are wider to allow for "
    "it. To avoid that, record each reward by the decision that its device got before the login."
)
_CUT_OFF = (
    "Logins have taken visitors out of the experiment or moved their rewards, more in some arms "
    "than in others, and the intervals are wider to allow for it. To avoid that, use accounts as "
    "units and enrol after the login."
)


def moved(handle: Handle, measured: Measured) -> Moved | None:
    """Where silence is left out, a superseded decision is a missing outcome, and counts as one."""
    settings, tracker = measured.case.settings, measured.case.tracker
    touched = handle.lineup.linked or handle.view.nested
    if not touched or settings.default_reward is None or settings.ratio:
        return None
    with handle.database.read() as session:
        changed = [
            (turn, [timely(own, turn.time, settings) for own in (now, unlinked)])
            for turn, now, unlinked in _returned(session, handle.id, binary=settings.binary)
        ]
        changed += _cut_off(handle, session, measured)
    if not changed:
        return None
    sums = np.zeros((2, len(settings.arms)))
    for decision, worth in changed:
        if decision.time <= tracker.period[1, 0]:
            change = np.diff(np.clip(worth, tracker.bounds.low, tracker.bounds.high))[0]
            sums[:, decision.arm] += change, change**2
    settled = np.maximum(measured.sums.observed.sum(axis=0) - measured.sums.unsettled, 1)
    return Moved(sums[0] / settled, np.sqrt(sums[1]) / settled)


def _returned(
    session: Session, ledger: int, *, binary: bool
) -> Iterator[tuple[Logged, list[Entry], list[Entry]]]:
    """Each decision that would change, with its rewards as they are and as they would be."""
    joined = links.superseding(session, ledger)
    held = lookup.of_units(session, ledger, [id for link in joined for id in link[:2]])
    decisions = {turn.id: turn for own in held.values() for turn in own}
    now = lookup.entries(session, ledger, list(decisions))
    unlinked = {id: list(own) for id, own in now.items()}
    # A reward goes to the device that logged in last before it.
    for unit, person, time, _ in reversed(joined):
        if unit not in held or time is None:
            continue
        returned = unlinked.setdefault(held[unit][-1].id, [])
        for turn in held.get(person, ()):
            own = unlinked.get(turn.id, [])
            returned += [entry for entry in own if entry.at >= time]
            unlinked[turn.id] = [entry for entry in own if entry.at < time]
            # A second conversion is a duplicate and leaves no row, so allow that there was one.
            if binary and any(entry.value for entry in unlinked[turn.id]):
                returned.append(Entry(1.0, time))
    for id, own in unlinked.items():
        if own != now.get(id, []):
            yield decisions[id], now.get(id, []), own


def _cut_off(
    handle: Handle, session: Session, measured: Measured
) -> Iterator[tuple[Logged, list[float]]]:
    """Each decision whose unit a link took out within its window, with its worth as it is, and as
    it would be with one more reward of the size that is usual among those who log in."""
    settings, bounds = measured.case.settings, measured.case.tracker.bounds
    left = _left_by_links(handle.for_metric(None), session)
    turns = [
        turn for own in lookup.of_units(session, handle.id, list(left)).values() for turn in own
    ]
    entries = lookup.entries(session, handle.id, [turn.id for turn in turns])
    worth = [timely(entries.get(turn.id, []), turn.time, settings) for turn in turns]
    silence = settings.default_reward or 0.0
    earned = [value for value in worth if value != silence]
    most = bounds.high if silence < bounds.high else bounds.low
    step = float(np.mean(earned or [most])) - silence
    for turn, value in zip(turns, worth, strict=True):
        if not turn.pinned and left[turn.unit or ""] < turn.time + settings.window:
            yield turn, [value, value + step]


def _left_by_links(handle: Handle, session: Session) -> dict[str, float]:
    """For each id of those who had two decisions in an outer experiment: when a link took them off
    the arms that this one needs, or infinity if none did."""
    left: dict[str, float] = {}
    for outer, wanted in standing.outer_arms(handle):
        joined = links.superseding(session, outer.id)
        held = lookup.of_units(session, outer.id, [id for link in joined for id in link[:2]])
        on = {id for id, own in held.items() if stand_ins.in_force(outer.lineup, own).arm in wanted}
        ids = all_ids(session, outer.id, [link.person for link in joined])
        for unit, person, time, _ in joined:
            when = time if time is not None and unit in on and person not in on else math.inf
            left |= {id: min(when, left.get(id, math.inf)) for id in ids[person]}
    return left


def notes(handle: Handle, found: Moved | None) -> list[str]:
    evident = found is not None and np.ptp(found.amounts) > _EVIDENT * found.errors.max()
    return [_CUT_OFF if handle.view.nested else _STRETCHED] * bool(evident)
