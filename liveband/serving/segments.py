"""Find an experiment's segments, and sum the verdict's columns for each."""

from collections.abc import Iterator

import numpy as np

from liveband.display.text import quoted
from liveband.errors import InvalidInput
from liveband.evidence.census import Split, sort_key
from liveband.inference.sequential.pairs import Pairs
from liveband.inputs import checks, limits
from liveband.inputs.contexts import Value
from liveband.serving import census_cache, verdict_cache
from liveband.serving.handle import Handle
from liveband.serving.snapshot import Snapshot
from liveband.serving.verdict_cache import Grouping, Summed

# Segments times pairs of arms. At ten million decisions, this many take about 80 MB.
_MOST_COMPARISONS = 4_096
# Up to this many arms, the sums over all keys have every pair, and so serve any winner.
_FEW_ARMS = 4


def context_keys(handle: Handle) -> list[str]:
    with handle.database.read() as session:
        mark = handle.heads(session)[1].marks.decision
    return [split.key for split in census_cache.census(handle, mark).telling()]


def split_of(handle: Handle, snapshot: Snapshot, key: str) -> Split:
    key = checks.text("by, the key of a context,", key, limits.CONTEXT_KEY_LENGTH)
    splits = census_cache.census(handle, snapshot.marks.decision).splits()
    if not splits:
        raise InvalidInput(
            f"{handle.name!r} has no segments by {quoted(key)}, since no decision has a context. "
            f"Give one when you choose, as in context={{{quoted(key)}: ...}}"
        )
    if key not in splits:
        raise InvalidInput(f"No context has the key {quoted(key)}. {checks.suggest(key, splits)}")
    if splits[key].is_id:
        raise InvalidInput(
            f"{quoted(key)} has too many different values to make segments, as an id does. "
            "Use a coarser key, whose values many visitors share"
        )
    return splits[key]


def in_order(split: Split) -> Iterator[tuple[int, Value]]:
    """Each segment's place and label, in the order in which they are shown."""
    listed, bands = list(enumerate(split.labels)), len(split.starts)
    values = sorted(listed[bands:-2], key=lambda each: sort_key(each[1]))
    return iter([*listed[:bands], *values, *listed[-2:]])


def by_key(handle: Handle, snapshot: Snapshot, split: Split) -> dict[Value, Summed]:
    """The sums of each segment that has decisions."""
    pairs = verdict_cache.pairs_for(snapshot)
    if len(pairs) * len(split) > _MOST_COMPARISONS:
        raise InvalidInput(
            f"{pairs.arms:,} arms in each segment of {quoted(split.key)} are too many to compare. "
            "Use a key with fewer values"
        )
    whole = verdict_cache.add_up(handle, snapshot, by=Grouping(f"/by/{split.key}", [split], pairs))
    return {
        label: of_segment(whole, run)
        for run, label in in_order(split)
        if whole.sums.members[:, run].any()
    }


def by_every_key(handle: Handle, snapshot: Snapshot, arm: int) -> Summed | None:
    """Sums that compare `arm` with each other one. If not all keys fit, the smallest go first."""
    splits = census_cache.census(handle, snapshot.marks.decision).telling()
    arms = len(snapshot.config.settings.arms)
    pairs = Pairs(arms) if arms <= _FEW_ARMS else Pairs(arms, [arm])
    splits.sort(key=len)
    fitting = np.cumsum(list(map(len, splits))) * len(pairs) <= _MOST_COMPARISONS
    if not (splits := splits[: fitting.sum()]):
        return None
    splits.sort(key=lambda split: split.key)
    return verdict_cache.add_up(handle, snapshot, by=Grouping("/every", splits, pairs))


def of_segment(whole: Summed, run: int) -> Summed:
    return whole._replace(sums=whole.sums.of_segment(run))
