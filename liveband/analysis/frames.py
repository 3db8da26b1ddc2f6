"""An experiment as a pandas data frame."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from liveband.errors import MissingExtra
from liveband.serving.ledger import Ledger
from liveband.serving.rows import Page, Rows

try:
    import pandas as pd
except ImportError as error:
    raise MissingExtra.naming("pandas", "to_pandas()") from error

_FIELDS = ("decision", "unit", "arm", "probability", "time", "reward", "settled", "reward_time")
_IF_USED = ("round", "stratum")
# The types for a column that is complete, and for one with blanks.
_DTYPES = {
    "number": (float, float),
    "integer": (np.int64, "Int64"),
    "boolean": (bool, "boolean"),
}


def frame(service: Ledger, with_arms: str | None) -> pd.DataFrame:
    rows = Rows(service, fills_silence=True)
    layout = rows.layout
    fields = [*_FIELDS, *_IF_USED, *layout.of_metrics("reward", "settled"), *layout.context_fields]
    parts: dict[str, list[Any]] = {name: [] for name in rows.visible(fields, with_arms)}
    for page in rows:
        for name, own in parts.items():
            own.append(_compact(rows.kind(name), _column(page, name), name))
    columns = {}
    for name in list(parts):
        whole = _whole(rows.kind(name), parts.pop(name), name)
        if name not in _IF_USED or whole.notna().any():
            columns[layout.header(name)] = whole
    return pd.DataFrame(columns, copy=False)


def _column(page: Page, name: str) -> Any:
    return page.units_as_given() if name == "unit" else page[name]


def _compact(kind: str, column: Sequence[Any], name: str) -> Any:
    """One page of a column, in as little memory as is quick to get."""
    if kind in ("number", "time"):
        return np.asarray(column, float)
    if kind == "text" and name != "unit":
        shared: dict[Any, Any] = {}
        column = list(map(shared.setdefault, column, column))
    return np.fromiter(column, object, len(column))


def _whole(kind: str, parts: list[Any], name: str) -> pd.Series:
    column = np.concatenate(parts or [_compact(kind, [], name)])
    if kind == "time":
        moments = (column * 1e6).round().astype("datetime64[us]")
        return pd.Series(moments).dt.tz_localize("UTC")
    if name in ("unit", "arm") and set(map(type, column)) - {type(None)} == {int}:
        kind = "integer"
    if kind in _DTYPES:
        try:
            return pd.Series(column, dtype=_DTYPES[kind][bool(pd.isna(column).any())])
        except (OverflowError, TypeError):
            pass  # integers beyond 64 bits stay Python's own
    return pd.Series(column, dtype=object)
