"""Read what each row of a history earned: its reward and its metrics."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from liveband.config import metrics
from liveband.config.metrics import Metric
from liveband.files import metric_columns
from liveband.files.repeated_amounts import other_cells
from liveband.files.reward_column import read_rewards
from liveband.files.tables.cells import Numbers
from liveband.files.tables.spool import Columns
from liveband.files.tables.table import Batch, Table
from liveband.files.tables.time_column import Times
from liveband.inputs import checks, limits
from liveband.inputs.fields import field

# Names, or names with their metrics. The file tells the kind of one that has none.
Wanted = str | Iterable[str] | Mapping[str, Any]


def wanted_metrics(given: Wanted | None) -> dict[str, Metric | None]:
    if not isinstance(given, Mapping):
        listed = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
        names = (checks.text("A metric's name", n, limits.NAME_LENGTH) for n in listed if n)
        given = dict.fromkeys(names)
    return {**given, **metrics.parse({name: m for name, m in given.items() if m is not None})}


class OutcomeColumn:
    """The reward's, or one metric's."""

    def __init__(self, table: Table, metric: str | None, *, binary: bool) -> None:
        """`binary`: other values than 0 and 1 are errors."""
        self._table, self._metric, self.binary = table, metric, binary
        self._numbers = Numbers(table, field("reward", metric))
        self._times = Times(table, field("reward_time", metric))
        self.blanks = 0
        self.all_binary = True  # whether every value so far is 0 or 1

    def read(self, batch: Batch) -> Columns:
        table, values = self._table, np.full(len(batch), np.nan)
        if self._numbers.name in table:
            values = read_rewards(self._numbers, batch, binary=self.binary)
            self.blanks += int(np.isnan(values).sum())
            self.all_binary &= bool(((values == 0) | (values == 1) | np.isnan(values)).all())
        part = {"reward": values, "reward_time": self._times.read(batch)[0]}
        if "key" in table and not (self.binary or table.exact):
            part["others"] = other_cells(batch, self._metric)
        return {field(name, self._metric): column for name, column in part.items()}


def of_metrics(
    table: Table,
    known: Mapping[str, Metric],
    wanted: Mapping[str, Metric | None],
    headers: Mapping[str, str],
) -> dict[str, OutcomeColumn]:
    """Those that are `wanted` must have a column. Those that are `known` are read if they do."""
    every = {**wanted, **known} | {name: metric for name, metric in wanted.items() if metric}
    names, found = metrics.recorded(every), metric_columns.metric_places(table)
    unplaced = [name for name in names if name not in found or name in headers]
    metric_columns.claim_columns(table, unplaced, headers)
    columns = {}
    for name in names:
        if field("reward", name) in table:
            binary = (metric := every[name]) is not None and metric.kind == "binary"
            columns[name] = OutcomeColumn(table, name, binary=binary)
        elif name in wanted and not wanted[name]:
            raise metric_columns.no_column(table, name)
    return columns
