"""Add imported rows to the ledger, leaving out what it holds already."""

from collections import Counter
from collections.abc import Sequence
from itertools import repeat
from typing import Any

import numpy as np

from liveband.evidence.arrays import Ints
from liveband.files.history.earnings import Earnings
from liveband.files.history.rows import HistoryRows
from liveband.files.tables.spool import Columns, Spool, length, objects, take
from liveband.inputs.fields import field
from liveband.serving import ids
from liveband.serving.attribution import Targets
from liveband.serving.ledger import Ledger
from liveband.serving.recording import RewardBatch
from liveband.store import lookup, reader, schema, writer
from liveband.store.database import Session


class Additions:
    """Two rows are one decision if they share its id, or else its unit, arm and round."""

    def __init__(
        self, service: Ledger, rows: HistoryRows, spool: Spool, live: int, earnings: list[Earnings]
    ) -> None:
        """Decisions with ids up to `live` were served before anything was imported."""
        self._service, self._table, self._live = service, rows.table, live
        self._earnings = earnings
        self._draws_each_time, table = rows.draws_each_time, rows.table
        has_ids = "decision" in table and spool.rows
        self._tokens = np.append(spool.whole("token") if has_ids else 0, 0)
        self._tokens.sort()
        self._ids = np.zeros(len(self._tokens), np.int64)
        for page in service.pages() if self._tokens[-1] else ():
            self.remember(page.id, np.array(page.stored("token")[0]))

    def check(self, chunk: Columns) -> None:
        """Give it all rows of some decisions. Raises if a reward conflicts with another."""
        with self._service.database.read() as session:
            rows = self._matched(session, chunk)
            for earnings in self._earnings:
                if not earnings.settings.binary:
                    earnings.plan(session, self._service.id, rows)

    def write(self, session: Session, chunk: Columns) -> tuple[Ints, Counter[str]]:
        """Each row's decision, to `remember` once it is committed, and how much was added."""
        rows = self._matched(session, chunk)
        earned = [each.new(session, self._service.id, rows) for each in self._earnings]
        new, decisions = take(rows, rows["new"]), rows["stored"]
        decisions[rows["new"]] = self._write_decisions(session, new)
        decisions = decisions[rows["first"]]
        added = Counter(decisions=length(new))
        for each, (earners, *rewards) in zip(self._earnings, earned, strict=True):
            found = Targets(*(c[earners].tolist() for c in (decisions, rows["time"], rows["arm"])))
            batch = RewardBatch([], [found.decisions, *rewards], None if any(rewards[0]) else found)
            self._service.for_metric(each.metric).write_rewards(session, batch)
            added[field("reward", each.metric)] = len(earners)
        added["again"] = int((new["again"] & chunk["chances"][rows["new"]].astype(bool)).sum())
        return decisions, added

    def remember(self, decisions: Ints, tokens: Ints) -> None:
        order = tokens.argsort()  # a search in order stays in the processor's cache
        decisions, tokens = decisions[order], tokens[order]
        places = np.minimum(self._tokens.searchsorted(tokens), len(self._tokens) - 1)
        wanted = self._tokens[places] == tokens
        self._ids[places[wanted]] = decisions[wanted]

    def _matched(self, session: Session, chunk: Columns) -> Columns:
        """The chunk with more columns: the id of the decision `stored` for each row, or 0; the
        `first` row with the same decision; whether the row is `new`; and whether its unit is
        drawing `again` within a round."""
        places = np.arange(length(chunk))
        rows = {"token": 0 * places, "stored": 0 * places, "first": places.copy()} | chunk
        rows["again"] = np.zeros(len(places), bool)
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
        dated, is_export = "time" in self._table, self._table.exact
        seen: dict[tuple[Any, ...], tuple[int, int]] = {}  # a stored id, or else a first row
        for unit, turns in held.items():
            for turn in reversed(turns):
                # A visit that the service logged itself is no part of a past test.
                timed = self._draws_each_time or (dated and turn.id <= self._live)
                seen[unit, turn.arm, turn.round, turn.time if timed else None] = turn.id, -1
        next_turns = {unit: (turns[-1].turn or 0) + 1 for unit, turns in held.items()}
        rounds = {(unit, turn.round) for unit, turns in held.items() for turn in turns}
        for row, unit in enumerate(units):
            if not unit or rows["stored"][row] or rows["first"][row] != row:
                continue
            time, round = rows["time"][row], rows["round"][row] if "round" in rows else None
            if not rows["token"][row]:
                visitor = unit, rows["arm"][row], round
                identity = *visitor, time if self._draws_each_time else None
                stored, first = seen.get((*visitor, time)) or seen.setdefault(identity, (0, row))
                if first != row:
                    rows["stored"][row], rows["first"][row] = stored, row if stored else first
                    continue
            rows["again"][row] = (unit, round) in rounds and not is_export
            rounds.add((unit, round))
            latest = held[unit][-1] if unit in held and not is_export else None
            if latest and time < latest.time and latest.id <= self._live:
                # As the latest turn, this old decision would replace the one that is being served.
                rows["unit"][row] = rows["turn"][row] = None
            else:
                rows["turn"][row] = next_turns.get(unit, 0)
                next_turns[unit] = rows["turn"][row] + 1

    def _write_decisions(self, session: Session, new: Columns) -> Sequence[int]:
        new["token"] = np.where(new["token"], new["token"], ids.new_tokens(length(new)))
        # Only a decision with an allocation informs a verdict.
        nothing = np.full(length(new), None)
        given = np.where(new["again"], nothing, new["chances"])
        personal = new.get("personal", False) & given.astype(bool)
        chances = np.where(personal, nothing, given).tolist()
        places = {each: place for place, each in enumerate(filter(None, dict.fromkeys(chances)))}
        drawn_from = np.fromiter(map(places.get, chances, repeat(-1)), np.int64)
        columns = {name: new[name].tolist() for name in new if name in schema.decisions.c}
        own = np.where((drawn_from < 0) & ~personal, new["probability"], np.nan)
        columns["chances"] = np.where(personal, given, nothing).tolist()
        columns["probability"] = reader.with_none(own)
        experiment = self._service.id
        return writer.add_decisions(session, experiment, list(places), drawn_from, {}, columns)
