"""While there is no verdict: where things stand, and roughly how much more traffic it needs."""

import numpy as np

from liveband import policies
from liveband.analysis import wording
from liveband.analysis.measuring import Measurement
from liveband.config.settings import DAY
from liveband.evidence.arrays import Floats
from liveband.inputs import durations
from liveband.serving.snapshot import Snapshot

_SWITCH = 'A contender gets little traffic; configure(policy="top-two") would decide sooner.'
_YEAR = 365 * DAY


def next_chances(snapshot: Snapshot) -> Floats:
    return snapshot.allocate(snapshot.situation(snapshot.config.active))


def overtaken(snapshot: Snapshot, leader: int, overtaker: int, since: float | None) -> str:
    arms, chances = snapshot.config.settings.arms, next_chances(snapshot)
    reason = (
        f"Continue: {arms[leader]!r} leads over the whole period, but {arms[overtaker]!r} seems "
        f"to be ahead since {wording.change(since)}. That is not proven yet."
    )
    starved = (
        chances[leader] < 0.1 / len(arms) and snapshot.config.settings.policy.name != "top-two"
    )
    return f"{reason} {_SWITCH}" if starved else reason


def outlook(
    measured: Measurement, snapshot: Snapshot, margin: float | None
) -> tuple[str, int | None]:
    """The reason to continue, and a guess at the number of decisions still to settle."""
    tracker, settings = measured.tracker, snapshot.config.settings
    if not tracker.decisions[0]:
        return "Continue: there are no settled outcomes to compare yet.", None
    if measured.rewards_to_cap:
        return (
            f"Continue: the cap will be fixed after {measured.rewards_to_cap} more rewards other "
            "than zero or the default. To go ahead sooner, set it with configure(cap=...)."
        ), None
    leader = int(tracker.leader()[0])
    name = repr(settings.arms[leader])
    contenders = measured.running & ~tracker.beaten_by(leader)[0]
    rivals = np.setdiff1d(np.flatnonzero(contenders), leader)
    overlap = tracker.against(leader).overlap[0]
    if len(unmet := rivals[overlap[rivals] == 0]):
        return (
            f"Continue: {name} has no settled outcomes from a time when it shared traffic with "
            f"{wording.listed(settings, unmet)}."
        ), None
    if margin is not None and tracker.equivalent(measured.scaled(margin), contenders)[0]:
        return (
            f"{wording.listed(settings, np.flatnonzero(contenders))} differ by less than "
            f"{margin:g}, but not every arm does. Retire the beaten "
            f"{wording.listed(settings, np.flatnonzero(measured.running & ~contenders))} to "
            "conclude that the rest are equivalent."
        ), None

    goals = [None] if margin is None else [None, measured.scaled(margin)]
    shortfalls = [(tracker.growth_needed(leader, goal)[0, rivals] - 1) for goal in goals]
    lacking = np.array(shortfalls) * overlap[rivals]
    # Top-two deals what the leader does not get to the rivals, as they need it.
    focused = float(lacking.sum(axis=1).min() / (1 - policies.TopTwo.beta))
    chances = next_chances(snapshot)
    needed = float((lacking / np.minimum(chances[rivals], chances[leader])).max(axis=1).min())
    if settings.policy == policies.TopTwo():
        needed = focused
    sentences = [f"Continue: {name} is not proven better than {wording.listed(settings, rivals)}."]
    more = None
    if np.isfinite(needed):
        more = max(int(float(f"{needed:.2g}")), 10)
        sentences.append(f"At the present gap, it takes very roughly {_traffic(measured, more)}.")
    if needed > 3 * focused:
        sentences.append(_SWITCH)
    if margin is None and focused > 10 * tracker.decisions[0]:
        sentences.append(
            "If so small a gap does not matter, give a margin (the smallest difference that does) "
            "to learn whether the arms are equivalent."
        )
    return " ".join(sentences), more


def _traffic(measured: Measurement, decisions: int) -> str:
    start, end = measured.period or (0.0, 0.0)
    if end - start < 3_600:
        return f"{decisions:,} more decisions"
    seconds = decisions * (end - start) / measured.tracker.decisions[0]
    time = "over a year" if seconds > _YEAR else durations.roughly(seconds)
    return f"{decisions:,} more decisions ({time} at the rate so far)"
