"""Add imported rows to the ledger, leaving out what it holds already."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from liveband.errors import RewardConflict
from liveband.evidence import scoring
from liveband.evidence.arrays import Ints
from liveband.evidence.scoring import Entry
from liveband.files.reward_column import placed
from liveband.files.tables.spool import Columns, Spool, length, objects, take
from liveband.files.tables.table import Table
from liveband.serving import ids
from liveband.serving.attribution import Targets
from liveband.serving.ledger import Ledger
from liveband.serving.recording import RewardBatch
from liveband.store import lookup, reader, schema, writer
from liveband.store.database import Session


class Additions:
    """Two rows are one decision if they share its id, or else its unit, arm, round and time."""

    def __init__(self, service: Ledger, table: Table, spool: Spool) -> None:
        self._service, self._table = service, table
        # The only state that grows with the file: 16 bytes for each row with a decision id.
        parts = spool if "decision" in table else ()
        self._tokens = np.concatenate([[0], *(part.get("token", [0]) for part in parts)])
        self._tokens.sort()
        self._ids = np.zeros(len(self._tokens), np.int64)
        for page in service.pages() if self._tokens[-1] else ():
            self.remember(page.id, np.array(page.stored("token")[0]))

    def check(self, chunk: Columns) -> None:
        """Raises if a reward conflicts with another."""
        with self._service.database.read() as session:
            self._rewards(session, self._matched(session, chunk))

    def write(self, session: Session, chunk: Columns) -> tuple[Ints, Counter[str]]:
        """Each row's decision, to `remember` once it is committed, and how much was added."""
        rows = self._matched(session, chunk)
        earners, rewards = self._rewards(session, rows)
        new, decisions = take(rows, rows["new"]), rows["stored"]
        decisions[rows["new"]] = self._write_decisions(session, new)
        decisions = decisions[rows["first"]]
        found = Targets(*(c[earners].tolist() for c in (decisions, rows["time"], rows["arm"])))
        batch = RewardBatch([], [found.decisions, *rewards], None if any(rewards[0]) else found)
        self._service.write_rewards(session, batch)
        return decisions, Counter(decisions=length(new), rewards=len(earners))

    def remember(self, decisions: Ints, tokens: Ints) -> None:
        order = tokens.argsort()  # a search in order stays in the processor's cache
        decisions, tokens = decisions[order], tokens[order]
        places = np.minimum(self._tokens.searchsorted(tokens), len(self._tokens) - 1)
        wanted = self._tokens[places] == tokens
        self._ids[places[wanted]] = decisions[wanted]

    def _matched(self, session: Session, chunk: Columns) -> Columns:
        """The chunk with more columns: the id of the decision `stored` for each row, or 0; the
        `first` row with the same decision; and whether the row is `new`."""
        places = np.arange(length(chunk))
        rows = {"token": 0 * places, "stored": 0 * places, "first": places.copy()} | chunk
        named = places[rows["token"] != 0]
        tokens = rows["token"][named]
        tokens, first, same = np.unique(tokens, return_index=True, return_inverse=True)
        rows["stored"][named] = self._ids[self._tokens.searchsorted(tokens)[same]]
        rows["first"][named] = named[first[same]]
        if "unit" in chunk:
            self._match_units(session, rows)
        return rows | {"new": (rows["stored"] == 0) & (rows["first"] == places)}

    def _match_units(self, session: Session, rows: Columns) -> None:
        """Also number each unit's new decisions."""
        units = rows["unit"].tolist()
        repeats = Counter(filter(None, units))
        held = lookup.of_units(session, self._service.id, list(repeats))
        rows["unit"], rows["turn"] = objects(units), objects([unit and 0 for unit in units])
        if not held and len(repeats) == repeats.total():
            return
        dated = "time" in self._table
        seen = {
            (unit, turn.arm, turn.round, dated and turn.time): (turn.id, -1)
            for unit, turns in held.items()
            for turn in turns
        }
        # Each unit's next turn, and the time of its latest.
        latest = {unit: ((own[-1].turn or 0) + 1, own[-1].time) for unit, own in held.items()}
        for row, unit in enumerate(units):
            if not unit or rows["stored"][row] or rows["first"][row] != row:
                continue
            time, round = rows["time"][row], rows["round"][row] if "round" in rows else None
            if not rows["token"][row]:
                identity = unit, rows["arm"][row], round, dated and time
                stored, first = seen.setdefault(identity, (0, row))
                if first != row:
                    rows["stored"][row], rows["first"][row] = stored, row if stored else first
                    continue
            turn_number, newest = latest.get(unit, (0, time))
            if time < newest and "entries" not in rows:
                # As the latest turn, this old decision would replace the one in force. An export
                # lists turns in their true order, whatever their times.
                rows["unit"][row] = rows["turn"][row] = None
            else:
                rows["turn"][row], latest[unit] = turn_number, (turn_number + 1, time)

    def _write_decisions(self, session: Session, new: Columns) -> Sequence[int]:
        new["token"] = np.where(new["token"], new["token"], ids.new_tokens(length(new)))
        chances = new["chances"].tolist()
        places = {each: place for place, each in enumerate(filter(None, dict.fromkeys(chances)))}
        drawn_from = np.array([places.get(each, -1) for each in chances], np.int64)
        columns = {name: new[name].tolist() for name in new if name in schema.decisions.c}
        own = np.where(drawn_from < 0, new["probability"], np.nan)
        columns["probability"] = reader.with_none(own)
        experiment = self._service.id
        return writer.add_decisions(session, experiment, list(places), drawn_from, {}, columns)

    def _rewards(self, session: Session, rows: Columns) -> tuple[list[int], list[list[Any]]]:
        """The row that earns each new reward, and the other columns of a `RewardBatch`."""
        nothing = np.full(length(rows), None)
        keys, listed = rows.get("key", nothing), rows.get("entries", nothing)
        # A new decision's only reward meets no rule.
        judged = ~rows["new"]
        judged[rows["first"][judged]] = True
        judged |= listed.astype(bool)
        plain = (~judged & ~np.isnan(rows["reward"])).nonzero()[0]
        given = (column[plain].tolist() for column in (rows["reward"], rows["at"], keys, nothing))
        columns: list[list[Any]] = [plain.tolist(), [0] * len(plain), *given]
        settings, stored = self._service.settings, rows["stored"]
        earlier = lookup.entries(session, self._service.id, stored[stored > 0].tolist())
        for row in judged.nonzero()[0].tolist():
            # A decision that is not stored yet stands under its first row, negated.
            entries = earlier.setdefault(int(stored[row] or -rows["first"][row]), [])
            value, at = float(rows["reward"][row]), float(rows["at"][row])
            own = listed[row] or ([] if math.isnan(value) else [Entry(value, at, keys[row])])
            try:
                added = _unseen(entries, own, rows["time"][row] + settings.window, settings.binary)
            except RewardConflict as conflict:
                raise placed(self._table, rows["line"][row], value, conflict) from None
            for entry in added:
                cells = row, len(entries), *entry[:3], 1 if entry.corrects else None
                for column, cell in zip(columns, cells, strict=True):
                    column.append(cell)
                entries.append(entry)
        return columns[0], columns[1:]


def _unseen(entries: list[Entry], given: list[Entry], deadline: float, binary: bool) -> list[Entry]:
    """An earlier or later export of one ledger starts with the same entries."""
    pairs = zip(entries, given, strict=False)
    if all((old.value, old.key) == (new.value, new.key) for old, new in pairs):
        return given[len(entries) :]
    added: list[Entry] = []
    for entry in given:
        if admitted := scoring.admit(entries + added, entry, deadline, binary=binary, dated=True):
            added.append(admitted)
    return added
