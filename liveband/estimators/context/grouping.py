"""Sort visitors into a few groups that each have one best arm, and name them."""

from collections.abc import Iterator

import numpy as np

from liveband.evidence.arrays import Ints
from liveband.evidence.features import Feature

# More groups than this are hard to read.
MOST = 12
# Two levels are joined if they lead to different arms for at most such a share of the visitors.
_TOLERANCES = 0.0, 0.02, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5
# A list of up to so many values is plainer than its exceptions.
_SHORT_LIST = 3


def groups(best: Ints, seen: list[Ints], visitors: Ints) -> list[list[list[int]]]:
    """Each group's levels by feature: as exact as `MOST` groups allow, or else more than `MOST`.

    `best` has the arm for each combination of the levels `seen`. Each visitor is a row of levels.
    """
    if not seen:
        return [[]]
    counts = np.zeros(best.shape, np.int64)
    np.add.at(counts, tuple(map(np.searchsorted, seen, visitors.T)), 1)
    for tolerance in _TOLERANCES:
        if len(found := list(_joined(best, counts, seen, tolerance))) <= MOST:
            break
    return found


def _joined(
    best: Ints, counts: Ints, seen: list[Ints], tolerance: float
) -> Iterator[list[list[int]]]:
    if not seen:
        yield []
        return
    others, sizes = counts.sum(axis=0), counts.reshape(len(counts), -1).sum(axis=1)
    alike: dict[int, list[int]] = {}  # by the most common level among them, which stands for all
    for place in np.argsort(-sizes, kind="stable").tolist():
        apart = {first: ((best[first] != best[place]) * others).sum() for first in alike}
        near = [first for first in apart if apart[first] <= tolerance * others.sum()]
        alike.setdefault(min(near, key=apart.__getitem__, default=place), []).append(place)
    for first, places in alike.items():
        if sizes[first]:
            for rest in _joined(best[first], counts[places].sum(axis=0), seen[1:], tolerance):
                yield [sorted(seen[0][places].tolist()), *rest]


def label(feature: Feature, levels: list[int], rest: list[int]) -> str:
    """The name of some levels, or of the `rest` as exceptions where that is shorter."""
    names, exceptions = _names(feature, levels), _names(feature, rest)
    if len(names) > max(len(exceptions), _SHORT_LIST):
        return f"all but {', '.join(exceptions)}"
    return ", ".join(names)


def _names(feature: Feature, levels: list[int]) -> list[str]:
    bands = np.array([level for level in levels if level < len(feature.starts)])
    runs = np.split(bands, np.flatnonzero(np.diff(bands) > 1) + 1) if len(bands) else []
    names = [feature.label(run[0], run[-1]) for run in runs]
    return [*names, *(feature.labels[level] for level in levels[len(bands) :])]
