"""The contexts of many decisions, as a column for each key."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from liveband.inputs import limits

# A column of numbers holds floats, with NaN where the key is missing. Any other holds objects,
# with None.
Columns = dict[str, NDArray[Any]]

_NUMBERS = {int, float, type(None)}


def parsed(stored: Sequence[str | None]) -> list[dict[str, Any]]:
    """From the JSON of each. One call parses them all, which is several times as fast."""
    listed = f"[{','.join([text or '{}' for text in stored])}]"
    contexts: list[dict[str, Any]] = msgspec.json.decode(listed)
    return contexts


def columns(contexts: Sequence[Mapping[str, Any]], keys: Sequence[str] | None = None) -> Columns:
    """By default for the commonest keys, so that a new key for each visitor costs no memory.

    >>> columns([{"age": 30, "os": "mac"}, {"age": 41.5}])
    {'age': array([30. , 41.5]), 'os': array(['mac', None], dtype=object)}
    """
    if keys is None:
        counts = Counter(chain.from_iterable(contexts))
        keys = sorted(sorted(counts, key=lambda key: (-counts[key], key))[: limits.CONTEXT_KEYS])
    return {key: column([context.get(key) for context in contexts]) for key in keys}


def column(values: Sequence[Any]) -> NDArray[Any]:
    return np.array(values, dtype=float if set(map(type, values)) <= _NUMBERS else object)
