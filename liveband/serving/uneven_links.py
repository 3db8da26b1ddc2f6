"""An arm that makes people log in is credited with purchases that the other arms never see.

Without a login, a purchase on another device is tied to no decision, or to a new one. The ledger
does not say which device a reward came from, only that it came after a link was put to use. So
where two arms differ in their share of linked people, a lead must also hold without those rewards.
That is not asked of an arm that leads both among linked people and among the others.
"""

from typing import NamedTuple

import numpy as np

from liveband.config.settings import Settings
from liveband.display.text import percent, quoted
from liveband.evidence import scoring
from liveband.evidence.arrays import Floats, Ints
from liveband.evidence.delay import ENOUGH
from liveband.evidence.scoring import Entry
from liveband.inference.case import Case
from liveband.inference.sequential.columns import COUNTED, SQUARES, TOTAL
from liveband.inference.sequential.omitted import Shift
from liveband.serving.handle import Handle
from liveband.store import links, lookup

# In standard errors: shares that chance hardly ever gives; a lead within a group of people; and a
# group's lead that falls short of the measured one.
_UNEVEN, _LEADS, _SHORT = 3.0, 2.5, 2.0


class Moved(NamedTuple):
    """How each arm's mean would change if no link had taken rewards from its decisions."""

    amounts: Floats
    errors: Floats

    def against(self, arm: Ints) -> Shift:
        none = np.zeros((1, len(self.amounts)))
        return Shift(none, none).plus(self.amounts[None], self.errors[None], arm)


class UnevenLinks(NamedTuple):
    without: Moved  # the rewards that came through links
    shares: str  # such as "80% of 'b' but 10% of 'a'"
    may_clear: bool  # whether more traffic could show that the lead does not rest on them

    @property
    def note(self) -> str:
        return (
            f"Ids were linked for {self.shares}. A link can bring in rewards from another device "
            "that would else be missed, and the intervals are wider to allow for it."
        )


def uneven_links(handle: Handle, case: Case, measured_from: float) -> UnevenLinks | None:
    """Where silence is left out, a reward that is never seen counts as a missing outcome."""
    settings = case.settings
    if not handle.lineup.linked or settings.default_reward is None or settings.ratio:
        return None
    with handle.database.read() as session:
        people = np.array(links.first_decisions(session, handle.id), float).reshape(-1, 4)
    counts = people[:, 1] > measured_from
    ids, times, arms, used = people[counts & (people[:, 1] <= case.tracker.period[1, 0])].T
    if np.isnan(used).all():
        return None
    assert case.totals is not None
    everyone = case.totals.plain[[COUNTED, TOTAL, SQUARES], 0, :, 0]
    size, leader = np.maximum(everyone[0], 1), int(case.leader[0])

    def by_arm(values: Floats | None = None) -> Floats:
        return np.bincount(arms.astype(np.int64), values, len(size)).astype(float)

    count = by_arm()
    shares = (count / size).clip(0, 1)
    pooled = ((count + count[leader]) / (size + size[leader])).clip(0, 1)
    noise = np.sqrt(pooled * (1 - pooled) * (1 / size + 1 / size[leader]))
    if not (doubted := abs(shares - shares[leader]) > _UNEVEN * noise).any():
        return None

    earned, before = _rewards(handle, case, ids, times, used)
    linked = np.array([count, by_arm(earned), by_arm(earned**2)])
    lead, error = _leads(np.array([linked, everyone - linked]), leader, case.tracker.sign)
    doubted &= ~(lead > _LEADS * error).all(axis=0)
    amounts = by_arm(before - earned) / size * case.tracker.bounds.width
    amounts = np.where(doubted, amounts, amounts[leader])
    if not np.ptp(amounts):
        return None
    short = (case.lead[0] / case.tracker.bounds.width - lead > _SHORT * error) | np.isinf(error)
    rival = int(abs(amounts - amounts[leader]).argmax())
    most, least = sorted((leader, rival), key=lambda arm: -shares[arm])
    return UnevenLinks(
        Moved(amounts, np.zeros_like(amounts)),
        f"{percent(shares[most], 0)} of {quoted(settings.arms[most])} but "
        f"{percent(shares[least], 0)} of {quoted(settings.arms[least])}",
        may_clear=not short[:, doubted].any(),
    )


def _rewards(handle: Handle, case: Case, ids: Floats, times: Floats, used: Floats) -> Floats:
    """What decisions count for in the verdict, and what they did before a link was used."""
    settings, bounds, listed = case.settings, case.tracker.bounds, ids.astype(np.int64).tolist()
    with handle.database.read() as session:
        entries = lookup.entries(session, handle.id, listed)
    values = np.full((2, len(ids)), settings.default_reward)
    for row, id in enumerate(listed):
        if own := entries.get(id):
            earlier = [entry for entry in own if not entry.at >= used[row]]
            values[:, row] = [timely(part, times[row], settings) for part in (own, earlier)]
    return bounds.scaled(values.clip(bounds.low, bounds.high))


def timely(entries: list[Entry], decided: float, settings: Settings) -> float:
    """What a decision of that time counts for."""
    deadline = decided + settings.window
    value = scoring.score(entries, deadline, binary=settings.binary).timely if entries else None
    return (settings.default_reward or 0.0) if value is None else value


def _leads(groups: Floats, leader: int, sign: float) -> tuple[Floats, Floats]:
    """Over each arm in each group, and their errors, which are infinite for too few people.

    `groups` is (groups, 3, arms): the people, their rewards and the squares of those.
    """
    count, total, squares = groups.swapaxes(0, 1)
    size = np.maximum(count, 1)
    both = size + size[:, [leader]]
    mean = (total + total[:, [leader]]) / both
    variance = np.maximum((squares + squares[:, [leader]]) / both - mean * mean, 0.0)
    error = np.sqrt(variance * (1 / size + 1 / size[:, [leader]]))
    error[np.minimum(count, count[:, [leader]]) < ENOUGH] = np.inf
    return sign * ((total / size)[:, [leader]] - total / size), error + 1e-9
