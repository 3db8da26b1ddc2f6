"""During a rollout every visitor sees one arm, so what they do says nothing of the arm they drew.

A visitor's decision has a unit that no list has pinned. Other decisions were acted on once, when
they were made, and a rollout does not touch them.
"""

import math
from collections.abc import Sequence

from liveband.config.lineup import Lineup
from liveband.evidence.scoring import Entry
from liveband.serving import refunds
from liveband.store import lookup
from liveband.store.database import Session

# Enough of the latest decisions to tell what kind an experiment's are.
_SAMPLE = 1000


def overridden(
    session: Session,
    experiment: int,
    lineup: Lineup,
    decisions: Sequence[int],
    times: Sequence[float | None],
) -> set[int]:
    """The places of those events that happened to a visitor during a rollout."""
    if not lineup.rollouts:
        return set()
    during = [index for index, time in enumerate(times) if lineup.rolled_out_at(time)]
    visits = lookup.unpinned(session, experiment, [decisions[index] for index in during])
    return {index for index in during if decisions[index] in visits}


def concerns_the_past(earlier: Sequence[Entry], new: Entry) -> bool:
    """Whether an event repeats, corrects or refunds what a decision has earned."""
    if not earlier:
        return False
    if any(entry.key == new.key and entry.value == new.value for entry in earlier):
        return True
    if new.corrects and (new.key is None or any(entry.key == new.key for entry in earlier)):
        return True
    # A refund of more than was earned is that of an order which the rollout left out.
    return refunds.offsets(earlier, new.value)


def heard_until(session: Session, experiment: int, lineup: Lineup, emptied: float) -> float:
    """Visitors' rewards stop at a rollout that still lasts, or when an outer experiment `emptied`
    this one, so their silence means no more."""
    lasts = lineup.rollout is not None and lineup.rollouts
    if (until := min(lineup.rollouts[-1].start if lasts else math.inf, emptied)) == math.inf:
        return until
    mostly_visitors = lookup.unpinned_share(session, experiment, _SAMPLE) > 0.5
    return until if mostly_visitors else math.inf
