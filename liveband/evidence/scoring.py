"""What a decision has earned, given the rewards recorded for it, and what a new one does."""

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

from liveband.errors import RewardConflict


class Entry(NamedTuple):
    """One reward in the ledger."""

    value: float
    at: float
    key: str | None = None
    corrects: bool = False


class Score(NamedTuple):
    value: float  # what the estimates use
    timely: float | None  # the part that came within the window, which a verdict uses
    at: float  # when it was first earned


def score(entries: Sequence[Entry], deadline: float, *, binary: bool) -> Score:
    """Every part counts in the value. A late refund also counts in the timely part, as far as
    it offsets a timely order rather than a late one.

    >>> score([Entry(10, 1, "a"), Entry(-4, 60, "b"), Entry(7, 99, "c")], 50, binary=False)
    Score(value=13, timely=6, at=1)
    """
    parts = sorted(_standing(entries), key=lambda part: part.at)
    timely = [part.value for part in parts if part.at <= deadline]
    if binary:
        # A slow conversion is not a failure, even after a 0.
        best = max(parts, key=lambda part: part.value)
        return Score(best.value, max(timely, default=None), best.at)
    # Refunds use up the late orders before them first. The rest is the lowest running total.
    refunded = -min(accumulate((part.value for part in parts[len(timely) :]), initial=0))
    kept = sum(timely) - min(refunded, max(sum(timely), 0)) if timely else None
    first = next((part for part in parts if part.value), parts[0])
    return Score(sum(part.value for part in parts), kept, first.at)


def average(entries: Sequence[Entry], deadline: float) -> Score:
    """The score of a "mean" metric's readings.

    >>> average([Entry(10, 1), Entry(20, 2), Entry(60, 99)], 50)
    Score(value=30.0, timely=15.0, at=1)
    """
    parts = _standing(entries)
    timely = [part.value for part in parts if part.at <= deadline]
    value, first = sum(part.value for part in parts) / len(parts), min(part.at for part in parts)
    return Score(value, sum(timely) / len(timely) if timely else None, first)


def scores_from(
    first: int, entries: Sequence[Entry], deadline: float, *, binary: bool, averaged: bool
) -> list[Score]:
    """The score after the entry at the place `first`, and after each later one.

    >>> readings = [Entry(10, 1), Entry(20, 2), Entry(60, 99)]
    >>> [each[:2] for each in scores_from(1, readings, 50, binary=False, averaged=True)]
    [(15.0, 15.0), (30.0, 15.0)]
    """
    ends = range(first + 1, len(entries) + 1)
    if not averaged:
        return [score(entries[:end], deadline, binary=binary) for end in ends]
    if any(entry.corrects for entry in entries):
        return [average(entries[:end], deadline) for end in ends]
    # One busy visitor can have thousands of readings, so keep running sums.
    scores, total, in_time, timely, earliest = [], 0.0, 0.0, 0, entries[0].at
    for count, (value, at, *_) in enumerate(entries, 1):
        total, earliest = total + value, min(earliest, at)
        if at <= deadline:
            in_time, timely = in_time + value, timely + 1
        if count > first:
            scores.append(Score(total / count, in_time / timely if timely else None, earliest))
    return scores


def admit(
    entries: Sequence[Entry],
    new: Entry,
    deadline: float,
    *,
    binary: bool,
    dated: bool,
    averaged: bool = False,
) -> Entry | None:
    """The entry to append, or None for a duplicate. `dated`: the caller gave the event's time."""
    if averaged and new.key is None and not (new.corrects and entries):
        return new._replace(corrects=False)  # two readings may well be equal
    standing = _standing(entries)
    same_key = [entry for entry in entries if entry.key == new.key]
    if not entries or (new.key is not None and not same_key):
        return new._replace(corrects=False)
    if new.key is None:
        current, _, at = (
            average(entries, deadline) if averaged else score(entries, deadline, binary=binary)
        )
    else:
        stands = [entry for entry in standing if entry.key == new.key] or same_key
        current, at = max(stands, key=lambda entry: entry.value)[:2]
    if new.value == current:
        return None
    if new.corrects:
        # A correction changes what happened, not when.
        return new if dated else new._replace(at=at)
    if binary:
        # A 1 that was corrected to 0 stays 0 when it is sent again.
        repeated = any(entry.value == new.value for entry in same_key)
        return None if new.value < current or repeated else new
    if new.key is None and any(e.key is None and e.value == new.value for e in standing):
        return None
    holder = "This decision" if new.key is None else f"The key {new.key!r}"
    if new.value < 0 < current:
        raise RewardConflict(
            f"{holder} already has the reward {current:.15g}. Give a refund a key= of its own, or "
            f"pass replace=True if {new.value:.15g} is to be the whole reward"
        )
    raise RewardConflict(
        f"{holder} already has the reward {current:.15g}, not {new.value:.15g}. Pass a new key= "
        "to add a further reward, or replace=True to correct this one"
    )


def _standing(entries: Sequence[Entry]) -> list[Entry]:
    """What no correction has undone. One without a key replaces the whole reward."""
    standing: list[Entry] = []
    for entry in entries:
        if entry.corrects:
            standing = [] if entry.key is None else [e for e in standing if e.key != entry.key]
        standing.append(entry)
    return standing
