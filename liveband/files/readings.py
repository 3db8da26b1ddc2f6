"""Tell a further reading of a mean from one that is loaded again.

Two readings may well be equal, so the ledger takes every one that has no key. A file's are counted
instead: if it has three readings of 212 for a decision and the ledger has two, one is new.
"""

import math
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from liveband.errors import RewardConflict
from liveband.evidence.scoring import Entry
from liveband.files.tables.spool import Columns, length, take

# Its value, the earliest and the latest that its time can mean (NaN without one), and its key.
Reading = tuple[float, float, float, str | None]
# Reports cut a time off at the second.
_ROUNDING = 1.0


def unseen_readings(entries: Sequence[Entry], given: Iterable[Reading]) -> Iterator[int]:
    """The places of those among one decision's readings that have a key or are new."""
    times: dict[float, list[float]] = {}
    for entry in entries:
        if entry.key is None:
            times.setdefault(entry.value, []).append(entry.at)
    for place, (value, start, end, key) in enumerate(given):
        stored = times.get(value, []) if key is None else []
        latest = max(start, end) + _ROUNDING
        same = (at for at in stored if math.isnan(end) or start - _ROUNDING < at < latest)
        if (twin := next(same, None)) is None:
            yield place
        else:
            stored.remove(twin)


def settle(chunk: Columns, stored: dict[int, list[Entry]], *, replace: bool) -> Columns:
    """The rows of a file of outcomes that are left to record."""
    keys = chunk.get("key", np.full(length(chunk), None))
    if replace:
        # A correction without a key takes the place of all readings, so the last would win.
        keyless = ~keys.astype(bool)
        ids, sizes = np.unique(chunk["id"], return_counts=True)
        if (crowded := keyless & np.isin(chunk["id"], ids[sizes > 1])).any():
            raise RewardConflict(
                "This decision has several readings, and a correction cannot tell which is which. "
                "Name their ids with key_column=, or give only their mean"
            ).at_item(int(crowded.argmax()), 1)
        return chunk
    if not stored:
        return chunk
    kept = ~np.isin(chunk["id"], list(stored))
    places: dict[int, list[int]] = {}
    for place in (~kept).nonzero()[0].tolist():
        places.setdefault(int(chunk["id"][place]), []).append(place)
    readings = list(zip(*(chunk[n].tolist() for n in ("reward", "at", "until")), keys, strict=True))
    for id, own in places.items():
        for place in unseen_readings(stored[id], map(readings.__getitem__, own)):
            kept[own[place]] = True
    return take(chunk, kept)
