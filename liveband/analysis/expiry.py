"""How long an experiment's answers stand if nothing is written.

The clock enters only through the ages of decisions. So an answer can change only when a decision
reaches one of a few ages, or while it is young enough for rewards to be on their way.
"""

import math

import numpy as np

from liveband.analysis.health import FIRST_NIGHT
from liveband.evidence.delay import ENOUGH
from liveband.serving.snapshot import Snapshot

# While decisions keep passing such an age, an answer stands for this share of it, at most a minute.
_DRIFT, _LONGEST_DRIFT = 0.01, 60.0
# `Delay` continues its curves from their last two doublings, so it sees four times as far back.
_SLOWEST = 4


def stands_until(snapshot: Snapshot) -> float:
    """The time until which `stats`, the verdict and the faults of `check` stay as they are."""
    settings, delay, summary = snapshot.config.settings, snapshot.delay, snapshot.summary
    lineup = snapshot.config.lineup
    # Only asking holds a trial's look that is due, and a link changes answers without a new row.
    if settings.trial or lineup.linked:
        return snapshot.now
    ends = math.inf if lineup.ends_at is None or lineup.status != "open" else lineup.ends_at
    if not snapshot.count:
        return ends
    patience = float(delay.patience[0])
    ages = [(age, age) for age in (float(delay.wait[0]), settings.window, 2 * patience)]
    ages += [(0.0, _SLOWEST * float(delay.curves.edges[-1]))]
    # Silence becomes final later while the next load of rewards is awaited.
    held = delay.heard_until[0] < delay.known_through[0]
    ages += [(patience, max(patience, 2 * summary.loads[0] * held))]
    if not snapshot.rewarded:
        ages += [(FIRST_NIGHT, FIRST_NIGHT)]
    fades_with_time = summary.fade is not None and summary.fade(0.0, settings.window) < 1
    if fades_with_time or (delay.missing[0] > ENOUGH and not delay.overdue[0]):
        ages += [(0.0, math.inf)]

    young, old = np.array(ages).T[:, :, None]
    start, end = summary.earliest + young, summary.latest + old
    drifting = np.minimum(snapshot.now + np.minimum(_DRIFT * old, _LONGEST_DRIFT), end)
    moments = np.where(start > snapshot.now, start, drifting)
    return float(moments.min(where=end > snapshot.now, initial=ends))
