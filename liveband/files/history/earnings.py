"""Work out which of the rewards in imported rows are new to one ledger."""

import math
from typing import Any

import numpy as np

from liveband.config.settings import Settings
from liveband.errors import RewardConflict
from liveband.evidence import scoring
from liveband.evidence.scoring import Entry
from liveband.files.history.rows import HistoryRows
from liveband.files.readings import unseen_readings
from liveband.files.repeated_amounts import RepeatedAmounts
from liveband.files.reward_column import placed
from liveband.files.tables.spool import Columns, length, take
from liveband.inputs.fields import field
from liveband.store import ledgers, lookup
from liveband.store.database import Session


class Earnings:
    """The reward's or one metric's. Its rows have been matched to decisions: see `Additions`.

    A decision's rows may lie far apart, and so be committed apart. But the parts of an order, and
    the readings of a mean, can only be judged together. So `plan` moves them all to one row.
    """

    def __init__(self, rows: HistoryRows, settings: Settings, metric: str | None) -> None:
        self.metric, self._table, self._count = metric, rows.table, rows.count
        self._place = [None, *settings.metrics].index(metric)
        self.settings = settings if metric is None else settings.for_metric(metric)
        self._amounts = RepeatedAmounts(replace=False, repeats=rows.repeats)
        self._dated = "time" in rows.table or field("reward_time", metric) in rows.table
        self._planned = np.zeros(rows.count, bool)
        self._plans: dict[int, list[Entry]] = {}  # by row

    def plan(self, session: Session, experiment: int, matched: Columns) -> None:
        """Give it all rows of some decisions. Raises if a reward conflicts with another."""
        rows = self._own(matched)
        stored = self._stored(session, experiment, rows)
        several = np.bincount(rows["first"], minlength=length(rows))[rows["first"]] > 1
        doubtful = (several | ~rows["new"]) & ~np.isnan(rows["reward"]) & (not self._table.exact)
        keyed = rows["key"].astype(bool)
        if self.settings.averaged:
            self._gather(take(rows, doubtful), take(rows, doubtful))
        elif (doubtful & keyed).any():
            orders = take(rows, doubtful & keyed)
            orders["until"] = orders["at"] if self._dated else np.full(length(orders), np.nan)
            try:
                self._gather(orders, self._amounts.settle(orders, stored))
            except RewardConflict as conflict:
                raise self._placed(orders, conflict.index or 0, conflict) from None
        self._judged(rows, stored)

    def new(self, session: Session, experiment: int, matched: Columns) -> list[list[Any]]:
        """The columns of a `RewardBatch`, with a row's place instead of its decision."""
        rows = self._own(matched)
        return self._judged(rows, self._stored(session, experiment, rows))

    def _own(self, matched: Columns) -> Columns:
        nothing = np.full(length(matched), None)
        rows = {name: matched[name] for name in ("row", "line", "time", "stored", "first", "new")}
        # A decision that is not stored yet stands under its first row, negated.
        rows["id"] = np.where(rows["stored"], rows["stored"], -rows["first"])
        for name in ("reward", "at", "entries", "others", "key"):
            rows[name] = matched.get(field(name, self.metric), nothing)
        # Only an export has a column of keys for each metric.
        return rows if self._table.exact else rows | {"key": matched.get("key", nothing)}

    def _stored(self, session: Session, experiment: int, rows: Columns) -> dict[int, list[Entry]]:
        ids = rows["stored"][rows["stored"] > 0].tolist()
        return lookup.entries(session, ledgers.number(experiment, self._place), ids)

    def _gather(self, rows: Columns, kept: Columns) -> None:
        self._planned[rows["row"]] = True
        for row in rows["row"].tolist():
            self._plans.pop(row, None)
        carriers: dict[int, int] = {}
        columns = (kept[name].tolist() for name in ("id", "row", "reward", "at", "key"))
        for decision, row, *entry in zip(*columns, strict=True):
            self._plans.setdefault(carriers.setdefault(decision, row), []).append(Entry(*entry))

    def _judged(self, rows: Columns, earlier: dict[int, list[Entry]]) -> list[list[Any]]:
        # A new decision's only reward meets no rule.
        judged, planned = ~rows["new"], self._planned[rows["row"]]
        judged[rows["first"][judged]] = True
        judged |= rows["entries"].astype(bool) | planned
        plain = (~judged & ~np.isnan(rows["reward"])).nonzero()[0]
        given = (rows[name][plain].tolist() for name in ("reward", "at", "key"))
        columns: list[list[Any]] = [plain.tolist(), [0] * len(plain), *given, [None] * len(plain)]
        places = (judged & (~np.isnan(rows["reward"]) | rows["entries"].astype(bool))).nonzero()[0]
        names = ("id", "row", "time", "entries", "reward", "at", "key")
        listed = (rows[name][places].tolist() for name in names)
        for place, id, row, time, own, *entry in zip(places.tolist(), *listed, strict=True):
            entries = earlier.setdefault(id, [])
            if planned[place]:
                own = self._plans.get(row, [])
            elif self.settings.binary or self.settings.averaged or self._table.exact:
                own = own or [Entry(*entry)]
            else:
                own = _of_a_visit(entries, Entry(*entry))
            try:
                added = self._unseen(entries, own, time + self.settings.window)
            except RewardConflict as conflict:
                raise self._placed(rows, place, conflict) from None
            for each in added:
                cells = place, len(entries), *each[:3], 1 if each.corrects else None
                for column, cell in zip(columns, cells, strict=True):
                    column.append(cell)
                entries.append(each)
        return columns

    def _unseen(self, entries: list[Entry], given: list[Entry], deadline: float) -> list[Entry]:
        binary, averaged, exact = self.settings.binary, self.settings.averaged, self._table.exact
        # An earlier or later export of one ledger starts with the same entries.
        pairs = zip(entries, given, strict=False)
        if exact and all((old.value, old.key) == (new.value, new.key) for old, new in pairs):
            return given[len(entries) :]
        if averaged:
            spans = [(e.value, e.at, e.at if self._dated else math.nan, e.key) for e in given]
            given = [given[place] for place in unseen_readings(entries, spans)]
        added: list[Entry] = []
        for entry in given:
            rules = {"binary": binary, "averaged": averaged, "dated": True}
            if admitted := scoring.admit(entries + added, entry, deadline, **rules):
                added.append(admitted)
        return added

    def _placed(self, rows: Columns, place: int, conflict: RewardConflict) -> Exception:
        line, value = rows["line"][place], rows["reward"][place]
        return placed(self._table, line, value, conflict, self.settings)


def _of_a_visit(entries: list[Entry], entry: Entry) -> list[Entry]:
    """A visit with an amount of 0 bought nothing, and does not contradict one that did."""
    if not entries or entry.key is not None:
        return [entry]
    nothing_yet = not any(earlier.value for earlier in entries)
    return [entry._replace(corrects=nothing_yet)] if entry.value else []
