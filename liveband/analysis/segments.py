"""Look for a segment in which an arm is proven worse than another."""

import copy
import json
import math

import numpy as np

from liveband.display.text import quoted
from liveband.evidence.arrays import Floats
from liveband.evidence.census import Split
from liveband.evidence.features import MISSING, OTHER
from liveband.inputs.contexts import Value
from liveband.results import Verdict, WorseSegment
from liveband.serving import segments, verdict_cache
from liveband.serving.handle import Handle
from liveband.serving.snapshot import Snapshot
from liveband.serving.verdict_cache import Summed


def worse_in(
    handle: Handle, snapshot: Snapshot, arm: int, alpha: float, since: float = -math.inf
) -> WorseSegment | None:
    """The segment, of any key, where an active arm is most clearly proven to beat `arm`.

    The chance of ever naming one falsely is at most `alpha`, even if `arm` was picked after a look
    at the data, and under any policy. Only decisions from the time `since` on count.
    """
    summed = segments.by_every_key(handle, snapshot, arm)
    if summed is None or summed.rewards_to_cap:
        return None
    if (earlier := summed.sums.earliest < since).any():
        summed = summed._replace(sums=copy.deepcopy(summed.sums))
        summed.sums.unsettle(earlier)
    present, running = np.flatnonzero(summed.sums.members.any(axis=0)), snapshot.config.running
    # While all arms run, a tracker spreads its risk over one arm's pairs. Here any may be asked.
    level = alpha / len(present) * (2 / len(running) if running.all() else 1)
    if summed.sizes:
        proof = np.zeros((summed.sums.members.shape[1], len(running)))
        for run in present.tolist():
            proof[run] = _proof(segments.of_segment(summed, run), snapshot, arm, level)
    else:
        proof = _proof(summed, snapshot, arm, level)
    run, better = divmod(int(proof.argmax()), len(running))
    if proof[run, better] <= 1:
        return None
    split, value = [(each, label) for each in summed.sums.splits for label in each.labels][run]
    names = handle.view.names + snapshot.config.settings.arms[len(handle.view.names) :]
    return WorseSegment(split.key, value, names[better], where(split, value))


def with_exception(found: Verdict, worse: WorseSegment) -> str:
    """A verdict's reason. Its action stands: no single arm would do better than the winner."""
    if found.action != "ship":
        return f"{found.reason} But {exception(worse)}."
    return (
        f"{quoted(found.winner)} beats every other active arm overall, but {exception(worse)}. "
        'Roll it out to the other visitors, or use configure(policy="contextual").'
    )


def exception(worse: WorseSegment) -> str:
    return f"{quoted(worse.better)} is proven better {worse.where}"


def where(split: Split, value: Value) -> str:
    """
    >>> print(where(Split("country", values=("DE",)), "DE"))
    where country is 'DE'
    """
    if value in (OTHER, MISSING):
        return f"where {split.key} {'is missing' if value == MISSING else 'has a rare value'}"
    if value not in split.values:
        return f"where {split.key} is {value}"
    return f"where {split.key} is {quoted(value) if isinstance(value, str) else json.dumps(value)}"


def _proof(summed: Summed, snapshot: Snapshot, arm: int, alpha: float) -> Floats:
    """Each rival's lead over `arm`, as a multiple of what proves it; shape (runs, arms)."""
    tracker = verdict_cache.weigh_up(summed, snapshot, alpha).case.tracker
    own = np.full(len(tracker.decisions), arm)
    found = tracker.against(own)
    return np.asarray(tracker.sign * found.difference / found.radius * tracker.rivals_of(own))
