"""Read the contexts of a world's visitors."""

from collections.abc import Mapping

import numpy as np

from liveband.errors import InvalidInput
from liveband.evidence import contexts
from liveband.evidence.arrays import Ints
from liveband.inputs import checks
from liveband.inputs.contexts import clean
from liveband.sim.world import quantities


def columns(given: object) -> contexts.Columns:
    """Each value is checked and cleaned as `choose` would."""
    if not isinstance(given, Mapping) or not given:
        raise InvalidInput(
            'contexts must map each key to a column, such as {"device": ["mobile", "desktop"]}; '
            f"got {checks.brief(given)}"
        )
    clean(dict.fromkeys(given))
    read = {key: _column(key, values) for key, values in given.items()}
    if len({len(column) for column in read.values()}) > 1:
        lengths = ", ".join(f"{key} has {len(column):,}" for key, column in read.items())
        raise InvalidInput(f"Each column of contexts needs a value for each visitor, but {lengths}")
    return read


def queue(shares: object, kinds: int, horizon: int) -> Ints:
    """The kind of each visitor. It is part of the world, so all runs and designs share it."""
    weights = quantities.array("shares", shares, 0)
    if weights.shape != (kinds,) or not weights.any():
        raise InvalidInput(
            f"shares needs a number for each of the {kinds:,} rows of means and of contexts, "
            f"not all 0; got {checks.brief(shares)}"
        )
    return np.random.default_rng(0).choice(kinds, horizon, p=weights / weights.sum())


def _column(key: str, values: object) -> np.ndarray:
    column = np.asarray(values, dtype=object)
    if column.ndim != 1 or not column.size:
        raise InvalidInput(
            f"The column {key!r} of contexts must list a value for each visitor, "
            f"got {checks.brief(values)}"
        )
    return contexts.column([clean({key: value}).get(key) for value in column.tolist()])
