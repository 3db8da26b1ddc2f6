"""Check the rows of a past test's log."""

import hashlib
import json
import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from liveband.config.lineup import Config
from liveband.errors import InvalidInput, LivebandError, UnknownDecision
from liveband.evidence.arrays import Floats, Ints
from liveband.evidence.scoring import Entry
from liveband.files.history import counts
from liveband.files.reward_column import read_rewards, refuse_unnamed_rewards
from liveband.files.tables.cells import Numbers, labels_in, require, texts
from liveband.files.tables.options import Progress, Reading
from liveband.files.tables.spool import Columns, Spool, join, objects
from liveband.files.tables.table import Batch, Table
from liveband.files.tables.time_column import Times
from liveband.inputs import checks, limits, values
from liveband.serving import ids

_LABELS = ("unit", "key", "round", "stratum")
_READS = ("reward", "probability", "time", "reward_time", "decision", "count", "total", *_LABELS)
# Only a file that `export` wrote has all of these.
_EXPORTED = ("entries", "pinned", "allocation", "chances", "experiment")


class HistoryRows:
    """Reads a file into columns. An arm is its place in `arms`; NaN and None are blanks."""

    def __init__(self, path: str | os.PathLike[str], reading: Reading) -> None:
        self.table = table = Table(path, reading, ["arm"], _READS)
        self.exported = all(table.find(name) is not None for name in _EXPORTED)
        table.places |= {name: table.place_of(name, "export") for name in _EXPORTED * self.exported}
        self.counted = counts.holds_counts(table)
        self.config: Config | None = None  # of the experiment that was exported
        self.arms: dict[str, int] = {}  # the line on which each first appears
        self.binary = True  # whether every reward is 0 or 1
        self._numbers = {name: Numbers(table, name) for name in ("reward", "probability")}
        self._times = {name: Times(table, name) for name in ("time", "reward_time")}
        self._allocations: dict[str, tuple[float, ...]] = {}
        if not self.counted:
            self._check_columns()

    def read(self, spool: Spool, progress: Progress, *, binary: bool) -> None:
        """`binary`: whether other rewards are errors."""
        parts: Iterator[Columns] = (
            self._batch(batch, binary, progress) for batch in self.table.batches()
        )
        if self.counted:
            counted = list(parts)
            parts = counts.expand(self.table, join(counted)) if counted else parts
        for part in parts:
            spool.add(part)
        if not spool.rows and not self.exported:
            raise self.table.no_rows()

    def _check_columns(self) -> None:
        table = self.table
        table.places.pop("count", None)
        total = table.places.pop("total", None)
        if "reward" in table:
            return
        refuse_unnamed_rewards(table, "delete that column")
        if total is not None or not ("unit" in table or "decision" in table):
            raise InvalidInput(
                f"{table.path} has no column 'reward'. Name it with reward_column=, or, for "
                "counts, pass count_column= and total_column=. Its columns are "
                + ", ".join(map(checks.brief, table.header[:20]))
            )

    def _batch(self, batch: Batch, binary: bool, progress: Progress) -> Columns:
        progress(batch.done, 1)
        table, blank = self.table, np.full(len(batch), np.nan)
        if self.exported and not self.arms:
            self.config = _parsed(batch, "experiment", Config.from_json)[0]
            declared = self.config.settings.arms if self.config else ()
            self.arms = dict.fromkeys(map(str, declared), batch.lines[0])
        part: Columns = {"line": np.array(batch.lines), "arm": self._arms(batch)}
        part |= {name: column.read(batch)[0] for name, column in self._times.items()}
        if "time" in table:
            require(batch, "time", ~np.isnan(part["time"]), "it is blank; give every row a time")
        if self.counted:
            part["count"], part["total"] = counts.read_counts(table, batch)
            return part
        part["reward"] = blank
        if "reward" in table:
            part["reward"] = rewards = read_rewards(self._numbers["reward"], batch, binary=binary)
            self.binary &= bool(((rewards == 0) | (rewards == 1) | np.isnan(rewards)).all())
        if "probability" in table:
            part["probability"] = chances = self._numbers["probability"].read(batch)
            valid = ~((chances <= 0) | (chances > 1))
            require(batch, "probability", valid, "a probability must be above 0 and at most 1")
        part |= {name: labels_in(batch, name) for name in _LABELS if name in table}
        if "decision" in table:
            part["token"] = np.array(_tokens(texts(batch, "decision")), np.int64)
        if self.exported:
            part["pinned"] = objects(map({"1": 1}.get, batch.column("pinned")))
            part["entries"] = _parsed(batch, "entries", lambda cell: _entries(cell, binary))
        if self.config:
            part["chances"] = self._chances(batch, part["arm"], part["probability"])
        return part

    def _arms(self, batch: Batch) -> Ints:
        names = texts(batch, "arm", required=True)
        for name in dict.fromkeys(names):
            if name not in self.arms:
                row = names.index(name)
                if len(self.arms) == limits.ARMS or len(name) > limits.NAME_LENGTH:
                    limit = f"{limits.ARMS:,} arms, with names of {limits.NAME_LENGTH} characters"
                    raise batch.fault("arm", row, f"the limit is {limit}; check arm_column=")
                self.arms[name] = batch.lines[row]
        places = {name: place for place, name in enumerate(self.arms)}
        return np.fromiter(map(places.__getitem__, names), np.int64)

    def _chances(self, batch: Batch, arms: Ints, own: Floats) -> NDArray[np.object_]:
        """Each row's whole allocation, unless editing has separated it from its description."""
        assert self.config
        labels, width = batch.column("allocation"), len(self.config.settings.arms)
        described = _parsed(batch, "chances", lambda cell: _allocation(cell, width))
        self._allocations.update(compress(zip(labels, described, strict=True), described))
        rows = zip(map(self._allocations.get, labels), arms.tolist(), own.tolist(), strict=True)
        # A spreadsheet may have rounded the probability.
        return objects(
            each if each and abs(sum(each[arm : arm + 1]) - p) < 1e-6 else None
            for each, arm, p in rows
        )


def _parsed(batch: Batch, name: str, parse: Callable[[str], Any]) -> NDArray[np.object_]:
    cells = batch.column(name)
    parsed, row = np.full(len(cells), None), 0
    try:
        for row in compress(range(len(cells)), cells):
            parsed[row] = parse(cells[row])
    except (LivebandError, ValueError, TypeError, KeyError, AttributeError, RuntimeError) as error:
        problem = f"this is not what export wrote ({error}). Export again"
        raise batch.fault(name, row, problem) from None
    return parsed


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
    if chances.shape != (arms,) or not (chances.min() >= 0 and abs(chances.sum() - 1) < 1e-6):
        raise ValueError("the chances do not fit the arms")
    return tuple(chances.tolist())


def _tokens(given: list[str]) -> list[int]:
    """The same for one decision in every file; 0 for a blank id."""
    with suppress(UnknownDecision):
        return ids.read_many(given)[1]
    return [ids.read(id)[1] if ids.FORM.fullmatch(id) else _hashed(id) for id in given]


def _hashed(id: str) -> int:
    return int.from_bytes(hashlib.blake2b(id.encode(), digest_size=8).digest()) >> 1 if id else 0
