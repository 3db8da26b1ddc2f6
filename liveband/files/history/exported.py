"""Read the columns that only `export` writes."""

import dataclasses
import json
from collections.abc import Callable, Mapping
from functools import cached_property, partial
from typing import Any

import numpy as np

from liveband.config.lineup import Config
from liveband.config.metrics import recorded
from liveband.errors import InvalidInput, LivebandError
from liveband.evidence.scoring import Entry
from liveband.files import metric_columns, restoring
from liveband.files.tables.cells import Numbers, convert, labels_in
from liveband.files.tables.context_columns import ContextColumns
from liveband.files.tables.spool import Columns, objects
from liveband.files.tables.table import Batch, Table
from liveband.inputs import checks, limits, unit_types, values
from liveband.inputs.fields import FEATURE, MORE_CONTEXT, field
from liveband.serving.row_layout import DETAILS, RESTORING_FIELDS, RowLayout
from liveband.store import lookup

COLUMNS = ("entries", *RESTORING_FIELDS)
_ROUNDING = 1e-6  # of a probability that went through a spreadsheet


class ExportedColumns:
    def __init__(self, table: Table) -> None:
        self._table = table
        table.places |= {name: table.place_of(name, "an export") for name in COLUMNS}
        table.exact = True

    @property
    def config(self) -> Config | None:
        """None if there are no rows."""
        return self._description and self._description[0]

    def claim_metrics(self) -> None:
        for metric in self._layout.metrics:
            header = self._layout.header(field("reward", metric))
            metric_columns.claim(self._table, metric, self._table.place_of(header, "an export"))
        self._claim(
            [*self._layout.of_metrics(*DETAILS), *DETAILS, "unit_type", "linked", MORE_CONTEXT]
        )

    def claim_features(self, context: ContextColumns) -> None:
        """Those whose column is still there."""
        for key, kind in self._layout.features.items():
            if (place := self._table.find(self._layout.header(FEATURE + key))) is not None:
                context.restore(key, place, kind)

    def _claim(self, names: list[str]) -> None:
        places = {
            n: self._table.find(self._layout.header(n)) for n in names if n not in self._table
        }
        self._table.places |= {name: place for name, place in places.items() if place is not None}

    @cached_property
    def _layout(self) -> RowLayout:
        if not self._description:
            return RowLayout([], {})
        config, features = self._description
        return RowLayout(recorded(config.settings.metrics), features)

    @cached_property
    def _description(self) -> tuple[Config, dict[str, str]] | None:
        has_rows = False
        for batch in self._unfiltered.batches():
            has_rows = True
            if found := next(filter(None, _parsed(batch, "experiment", restoring.read)), None):
                return found  # type: ignore[no-any-return]
        if has_rows:
            raise self._incomplete("settings")
        return None

    def read(self, batch: Batch, part: Columns, binary: Mapping[str | None, bool]) -> Columns:
        """`binary` says of each metric that is read whether it must be."""
        more = self._drawn(batch, part)
        if "unit_type" in self._table and "unit" in part:
            types = map(str.strip, batch.column("unit_type"))
            more["unit_type"] = objects(map(unit_types.code_of, part["unit"], types))
        for metric, is_binary in binary.items():
            value, key, entries, reported = (
                field(name, metric) for name in ("reward", "key", "entries", "reported")
            )
            if entries in self._table:
                more[entries] = objects(
                    _parsed(batch, entries, partial(_entries, binary=is_binary))
                )
            if metric and key in self._table:
                more[key] = labels_in(batch, key)
            if reported in self._table:
                silent = Numbers(self._table, reported).read(batch) == 0
                more[value] = np.where(silent, np.nan, part[value])
        return more

    def _drawn(self, batch: Batch, part: Columns) -> Columns:
        chances = self._chances(batch)
        if "" in batch.column("chances"):
            labelled = zip(batch.column("allocation"), chances, strict=True)
            chances = [own or (label and self._described(label)) or None for label, own in labelled]
        # A row whose arm or probability was edited no longer belongs to its allocation.
        arms = zip(chances, part["arm"].tolist(), strict=True)
        stated = np.array([own[arm] if own and arm < len(own) else np.nan for own, arm in arms])
        agrees = np.abs(stated - part.get("probability", stated)) < _ROUNDING
        return {
            "personal": np.array(_parsed(batch, "allocation", _is_own), dtype=bool),
            "pinned": objects(map({"1": 1, "1.0": 1}.get, batch.column("pinned"))),
            "chances": np.where(agrees, objects(chances), None),  # type: ignore[call-overload]
        }

    def _chances(self, batch: Batch) -> list[Any]:
        assert self.config
        arms = len(self.config.settings.arms)
        return _parsed(batch, "chances", lambda cell: _allocation(cell, arms))

    def _described(self, label: str) -> tuple[float, ...]:
        if label not in self._allocations:
            raise self._incomplete("chances")
        return self._allocations[label]

    @cached_property
    def _allocations(self) -> dict[str, tuple[float, ...]]:
        return {
            label: chances
            for batch in self._unfiltered.batches()
            for label, chances in zip(batch.column("allocation"), self._chances(batch), strict=True)
            if chances
        }

    @cached_property
    def _unfiltered(self) -> Table:
        reading = dataclasses.replace(self._table.reading, where={})
        return Table(self._table.path, reading, ["arm"], COLUMNS)

    def _incomplete(self, what: str) -> InvalidInput:
        return InvalidInput(
            f"{self._table.path} is a part of an export, and lacks the rows that gave its {what}. "
            "Import the whole export, and keep the rows that you want with where="
        )


def _parsed(batch: Batch, name: str, parse: Callable[[str], Any]) -> list[Any]:
    def read(cell: str) -> Any:
        try:
            return parse(cell)
        except (LivebandError, ValueError, TypeError, KeyError, AttributeError, RuntimeError) as e:
            raise ValueError(f"this is not what export wrote ({e}). Export again") from None

    return list(convert(batch, name, read, None))


def _is_own(label: str) -> bool:
    """Whether the chances were the visitor's own. A spreadsheet may have rounded the label."""
    return float(label) > lookup.OWN / 2


def _entries(cell: str, binary: bool) -> list[Entry]:
    return [
        Entry(
            values.reward(entry["value"], binary),
            checks.number("at", entry["at"], -limits.TIME, limits.TIME),
            None if entry["key"] is None else values.label("key", entry["key"]),
            bool(entry["corrects"]),
        )
        for entry in json.loads(cell)
    ]


def _allocation(cell: str, arms: int) -> tuple[float, ...]:
    chances = np.array(json.loads(cell), float)
    if chances.shape != (arms,) or not (chances.min() >= 0 and abs(chances.sum() - 1) < _ROUNDING):
        raise ValueError("the chances do not fit the arms")
    return tuple(chances.tolist())
