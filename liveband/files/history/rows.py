"""Check the rows of a past test's log."""

import hashlib
import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress

import numpy as np

from liveband.config.metrics import Metric, recorded
from liveband.errors import InvalidInput, UnknownDecision
from liveband.evidence.arrays import Ints
from liveband.files.history import counts, exported
from liveband.files.history.outcome_columns import OutcomeColumn, of_metrics
from liveband.files.other_columns import OtherColumns
from liveband.files.tables.cells import Numbers, batches_with, is_missing, labels_in, require, texts
from liveband.files.tables.context_columns import ContextColumns, Named
from liveband.files.tables.escaping import tidy
from liveband.files.tables.options import Progress, Reading
from liveband.files.tables.spool import Columns, Spool, join, length, objects, take
from liveband.files.tables.table import Batch, Table
from liveband.files.tables.time_column import Times
from liveband.inputs import checks, limits
from liveband.serving import ids

_LABELS = ("unit", "key", "round", "stratum")
_READS = ("reward", "probability", "time", "reward_time", "decision", "count", "total", *_LABELS)
# They stand for a missing id, but an arm may well be called so.
_POSSIBLE_ARMS = ("none", "nil", "anonymous")
# If more rows than this lack a time, the column may hold the time of a purchase, and skipping
# the others would leave only buyers.
_MOST_UNDATED = 0.01


class HistoryRows:
    """Reads a file into columns. An arm is its place in `arms`; NaN and None are blanks."""

    def __init__(
        self,
        path: str | os.PathLike[str],
        reading: Reading,
        *,
        earlier: str | None,
        repeats: str | None,
    ) -> None:
        self.earlier = earlier and checks.one_of("earlier", earlier, ("included", "separate"))
        self.repeats = repeats and checks.one_of("repeats", repeats, ("add", "once"))
        self.table = table = Table(path, reading, ["arm"], _READS)
        is_export = all(table.find(name) is not None for name in exported.COLUMNS)
        self._exported = exported.ExportedColumns(table) if is_export else None
        self.config = self._exported.config if self._exported else None
        # The line on which each first appears.
        self.arms = dict.fromkeys(map(str, self.config.settings.arms if self.config else ()), 1)
        # Whether each of a unit's visits drew an arm anew, as their own probabilities suggest.
        self.draws_each_time = False
        self.in_serial_order = True  # whether its decision ids ascend
        self.periods = 0  # of a file of counts
        self.count = 0  # decisions, or rows that may be one
        self._probabilities, self._times = Numbers(table, "probability"), Times(table)
        self._declared: dict[str, str] = {}
        self._unnamed = self._serial = 0

    def choose_columns(
        self,
        known: Mapping[str, Metric],
        wanted: Mapping[str, Metric | None],
        headers: Mapping[str, str],
        context: Named | None,
        *,
        binary: bool,
    ) -> None:
        """Before `read`. `binary`: other rewards than 0 and 1 are errors."""
        table = self.table
        self._known = {**(self.config.settings.metrics if self.config else {}), **known}
        self._wanted = dict.fromkeys(headers) | dict(wanted)
        if self._exported:
            self._exported.claim_metrics()
        measured = {}
        # In a file of counts, a column of totals may well be named like a metric.
        if self._wanted or not counts.holds_counts(table):
            measured = of_metrics(table, self._known, self._wanted, headers)
        self.context = ContextColumns(table, context)
        self.counted = counts.holds_counts(table)
        if self.counted and (measured or self.context):
            raise InvalidInput(
                f"{table.path} counts decisions in {table.used['count']!r}, but metrics and "
                "context need a row for each decision. Leave them out"
            )
        if self._exported:
            self._exported.claim_features(self.context)
        if not self.counted:
            self._check_columns()
        self.outcomes: dict[str | None, OutcomeColumn] = {
            None: OutcomeColumn(table, None, binary=binary)
        }
        self.outcomes.update(measured.items())
        self.others = OtherColumns(table)

    @property
    def binary(self) -> bool:
        """Whether every reward is 0 or 1."""
        return self.outcomes[None].all_binary

    def metrics(self) -> dict[str, Metric]:
        """All that are known or wanted. One without a kind has that of its column."""
        fitted = {
            name: Metric("binary" if column.all_binary else "number")
            for name, column in self.outcomes.items()
            if name
        }
        declared = {name: metric for name, metric in self._wanted.items() if metric}
        every = fitted | self._known | declared
        return {name: every[name] for name in (*self._known, *self._wanted)}

    def read(self, spool: Spool, progress: Progress, declared: Collection[str]) -> None:
        """`declared` are names that are sure to be arms."""
        table = self.table
        self._declared = {tidy(arm): arm for arm in declared} | {arm: arm for arm in declared}
        batches = self._batches(progress)
        parts = self._counts(batches) if self.counted else self._rows(batches)
        for part in parts:
            spool.add(part)
        self.count = spool.rows
        if not (spool.rows or self._exported):
            raise table.no_rows()
        if not (self.counted or "reward" in table):
            self.others.refuse_unnamed_rewards("delete that column")
        if not self.counted:
            self.others.refuse_unnamed_times("decision", even_one=False)
        if not all(column.all_binary for column in self.outcomes.values()):
            self.others.refuse_mixed_currencies()

    def notes(self, *, any_added: bool) -> Iterator[str]:
        yield from self.table.notes()
        yield from self.others.undone_notes()
        if any_added:
            yield from self.context.notes()
        for metric, column in () if self._exported else self.outcomes.items():
            if column.blanks:
                what = f"a value of {metric!r}" if metric else "a reward"
                yield f"Rows without {what} ({column.blanks:,}) count as unreported."
        for metric in recorded(self.metrics()):
            if metric not in self.outcomes:
                yield f"There is no column for the metric {metric!r}, so it counts as unreported."
        if (unread := list(filter(None, self.table.unused))) and not self.counted:
            yield (
                f"Not stored: {', '.join(map(checks.brief, unread[:20]))}. Name further outcomes "
                "with metrics=, and what was known before each decision with context=."
            )
        if self._unnamed:
            yield f"Rows without a unit ({self._unnamed:,}) count as one visitor each."

    def _check_columns(self) -> None:
        table = self.table
        table.places.pop("count", None)
        total = table.places.pop("total", None)
        if "reward" not in table and (
            total is not None or not table.used.keys() & {"unit", "decision"}
        ):
            raise InvalidInput(
                f"{table.path} has no column 'reward'. Name it with reward_column=, or, for "
                "counts, pass count_column= and total_column=. Its columns are "
                + ", ".join(map(checks.brief, table.header[:20]))
            )

    def _batches(self, progress: Progress) -> Iterator[Batch]:
        def no_arm(cell: str) -> bool:
            named = (
                cell.strip().lower() in _POSSIBLE_ARMS
                or cell in self._declared
                or cell in self.arms
            )
            return is_missing(cell) and not named

        for batch in batches_with(self.table, "arm", missing=no_arm):
            progress(batch.done, 1)
            self.others.add(batch)
            yield batch

    def _counts(self, batches: Iterator[Batch]) -> Iterator[Columns]:
        parts = [
            counts.read_counts(self.table, batch)
            | {"name": objects(self._names(batch)), "time": self._times.read(batch)[0]}
            for batch in batches
        ]
        if parts:
            rows = counts.usable(self.table, join(parts), self._declared)
            rows["arm"] = self._places(rows.pop("name").tolist(), rows["line"].tolist())
            self.periods = len(np.unique(rows["time"]))
            yield from counts.expand(
                self.table, counts.for_each_period(self.table, rows, self.earlier)
            )

    def _rows(self, batches: Iterator[Batch]) -> Iterator[Columns]:
        table, undated, count = self.table, list[int](), 0
        for batch in batches:
            part = self._batch(batch)
            lacking = np.isnan(part["time"]) & ("time" in table)
            undated += part["line"][lacking].tolist()
            count += len(batch)
            yield take(part, ~lacking) if lacking.any() else part
        if len(undated) > max(1, _MOST_UNDATED * count):
            problem = f"{len(undated):,} rows have no time. Fill them in, or delete the column"
            raise table.fault(undated[0], "time", "", problem)
        table.skip(undated, "without a time")

    def _batch(self, batch: Batch) -> Columns:
        table, arms = self.table, self._places(self._names(batch), batch.lines)
        part: Columns = {"line": np.array(batch.lines), "arm": arms}
        part["time"] = self._times.read(batch)[0]
        for column in self.outcomes.values():
            part |= column.read(batch)
        if self.context:
            part["context"] = self.context.read(batch)
        if "probability" in table:
            part["probability"] = chances = self._probabilities.read(batch)
            valid = ~((chances <= 0) | (chances > 1))
            require(batch, "probability", valid, "a probability must be above 0 and at most 1")
        part |= {name: labels_in(batch, name) for name in _LABELS if name in table}
        if "decision" in table:
            serials, tokens = _read_ids(texts(batch, "decision"))
            part |= {"serial": np.array(serials), "token": np.array(tokens, np.int64)}
            self.in_serial_order &= bool((np.diff(serials, prepend=self._serial) > 0).all())
            self._serial = serials[-1]
        elif "unit" in table:
            self._unnamed += length(part) - int(np.count_nonzero(part["unit"]))
        if self._exported:
            binary = {metric: column.binary for metric, column in self.outcomes.items()}
            part |= self._exported.read(batch, part, binary)
        return part

    def _names(self, batch: Batch) -> list[str]:
        names = texts(batch, "arm", required=True)
        return list(map(self._declared.get, names, names))

    def _places(self, names: list[str], lines: Sequence[int]) -> Ints:
        for name in dict.fromkeys(names):
            if name not in self.arms:
                line = lines[names.index(name)]
                if len(self.arms) == limits.ARMS or len(name) > limits.NAME_LENGTH:
                    limit = f"{limits.ARMS:,} arms, with names of {limits.NAME_LENGTH} characters"
                    raise self.table.fault(
                        line, "arm", name, f"the limit is {limit}; check arm_column="
                    )
                self.arms[name] = line
        places = {name: place for place, name in enumerate(self.arms)}
        return np.fromiter(map(places.__getitem__, names), np.int64)


def _read_ids(given: list[str]) -> tuple[list[int], list[int]]:
    """Each decision's place in the ledger that issued it, and a token that is the same in every
    file. Both are 0 if they are unknown."""
    with suppress(UnknownDecision):
        return ids.read_many(given)
    read = [ids.read(id) if ids.FORM.fullmatch(id) else (0, _token(id)) for id in given]
    return [serial for serial, _ in read], [token for _, token in read]


def _token(id: str) -> int:
    digest = hashlib.blake2b(id.encode(), digest_size=8).digest()
    return 0 if is_missing(id) else int.from_bytes(digest) >> 1
