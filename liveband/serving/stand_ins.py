"""Which of a unit's decisions is in force. Choosing and recording both ask here.

While a visitor's arm is withdrawn, a later decision stands in for it. When the arm is served
again, so is the earlier decision.
"""

import math
from collections.abc import Sequence

from liveband.config.lineup import Lineup
from liveband.store.lookup import Logged


def in_force(lineup: Lineup, turns: Sequence[Logged], time: float | None = None) -> Logged:
    """The last of `turns`, or one that it stands in for. Without a time, as things stand now.

    If all their arms were withdrawn at that time, it is the one that was withdrawn last.
    """
    if len(turns) == 1 or turns[-1].pinned:
        return turns[-1]
    ever_withdrawn = {each.arm for each in lineup.withdrawals}
    first = len(turns) - 1
    while first and turns[first - 1].arm in ever_withdrawn and _follows(turns, first):
        first -= 1
    since = {each.arm: each.start for each in lineup.withdrawals if each.covers(time)}
    return max(turns[first:], key=lambda turn: since.get(turn.arm, math.inf))


def _follows(turns: Sequence[Logged], index: int) -> bool:
    """A new round is a new draw, and nothing stands in for a list's decision."""
    earlier = turns[index - 1]
    return not earlier.pinned and turns[index].round in (None, earlier.round)
