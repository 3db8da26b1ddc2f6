"""Add imported rows to the ledger, leaving out what it holds already."""

import math
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from liveband.errors import RewardConflict
from liveband.evidence import scoring
from liveband.evidence.arrays import Bools, Ints
from liveband.evidence.scoring import Entry
from liveband.files.reward_column import placed, write_first
from liveband.files.tables.spool import Columns, Spool, length, objects, take
from liveband.files.tables.table import Table
from liveband.serving import ids
from liveband.serving.ledger import Ledger
from liveband.store import lookup, reader, schema, writer
from liveband.store.database import Session

_REWARD_COLUMNS = ("decision", "revision", "value", "at", "key", "corrects")


@dataclass
class Plan:
    """What a chunk adds. Decisions are known by their row in it until they have ids."""

    chunk: Columns
    stored: Ints  # the id of the decision that the ledger holds for each row, or 0
    first: Ints  # the first row with the same decision
    turns: Columns = field(default_factory=dict)
    # Rewards that the record rules had to judge: the row, the revision and the entry.
    judged: list[tuple[int, int, Entry]] = field(default_factory=list)

    @property
    def new(self) -> Bools:
        return (self.stored == 0) & (self.first == np.arange(len(self.first)))  # type: ignore[no-any-return]


class Merger:
    """Two rows are one decision if they share its id, or else its unit, arm, round and time."""

    def __init__(self, service: Ledger, table: Table, spool: Spool) -> None:
        self._service, self._table = service, table
        self._dated = "time" in table
        # The only state that grows with the file: 16 bytes for each row with a decision id.
        self._tokens = np.zeros(spool.rows * ("decision" in table) + 1, np.int64)
        filled = 0
        for part in spool if "decision" in table else ():
            self._tokens[filled : filled + length(part)] = part.get("token", 0)
            filled += length(part)
        self._tokens.sort()
        self._ids = np.zeros(len(self._tokens), np.int64)
        with service.database.read() as session:
            marks = service.heads(session)[1].marks
        pages = reader.pages(service.database, service.id, service.settings, marks)
        for page in pages if "decision" in table else ():
            self._remember(page.id, np.array(page.stored("token")[0]))

    def plan(self, session: Session, chunk: Columns) -> Plan:
        """Raises if a reward conflicts with another."""
        rows = np.arange(length(chunk))
        plan = Plan(chunk, np.zeros(len(rows), np.int64), rows.copy())
        if "token" in chunk:
            named = rows[chunk["token"] != 0]
            tokens = chunk["token"][named]
            distinct, first, same = np.unique(tokens, return_index=True, return_inverse=True)
            plan.stored[named] = self._ids[self._tokens.searchsorted(distinct)[same]]
            plan.first[named] = named[first[same]]
        if "unit" in chunk:
            self._match_units(session, plan)
        judged = ~plan.new
        judged[plan.first[judged]] = True
        if "entries" in chunk:
            judged |= chunk["entries"].astype(bool)
        self._judge(session, plan, rows[judged])
        plan.chunk = chunk | {"reward": np.where(judged, np.nan, chunk["reward"])}
        return plan

    def write(self, session: Session, plan: Plan) -> Ints:
        """Returns each row's decision id, for `committed`."""
        experiment, new = self._service.id, take(plan.chunk | plan.turns, plan.new)
        decision = plan.stored.copy()
        if count := length(new):
            tokens = np.array(ids.new_tokens(count))
            new["token"] = (
                np.where(new["token"], new["token"], tokens) if "token" in new else tokens
            )
            chances = new["chances"].tolist()
            distinct = [each for each in dict.fromkeys(chances) if each]
            places = {each: place for place, each in enumerate(distinct)}
            drawn_from = np.array([places.get(each, -1) for each in chances])
            own = new["probability"]
            new["probability"] = own.astype(object)
            new["probability"][(drawn_from >= 0) | np.isnan(own)] = None
            columns = {n: new[n].tolist() for n in new if n in schema.decisions.c}
            decision[plan.new] = writer.add_decisions(
                session, experiment, distinct, drawn_from, {}, columns
            )
        decision = decision[plan.first]
        plain = take(plan.chunk | {"id": decision}, ~np.isnan(plan.chunk["reward"]))
        write_first(self._service, session, plain)
        if plan.judged:
            rows = [
                (int(decision[row]), revision, *entry[:3], 1 if entry.corrects else None)
                for row, revision, entry in plan.judged
            ]
            columns = dict(zip(_REWARD_COLUMNS, zip(*rows, strict=True), strict=True))
            writer.many(session, schema.rewards, experiment, {}, columns)
        return decision

    def committed(self, chunk: Columns, decisions: Ints) -> None:
        if "token" in chunk:
            self._remember(decisions, chunk["token"])

    def _remember(self, decisions: Ints, tokens: Ints) -> None:
        order = tokens.argsort()  # a search in order stays in the processor's cache
        decisions, tokens = decisions[order], tokens[order]
        places = np.minimum(self._tokens.searchsorted(tokens), len(self._tokens) - 1)
        wanted = self._tokens[places] == tokens
        self._ids[places[wanted]] = decisions[wanted]

    def _match_units(self, session: Session, plan: Plan) -> None:
        """Also number each unit's new decisions."""
        chunk = plan.chunk
        units = chunk["unit"].tolist()
        repeats = Counter(filter(None, units))
        held = lookup.of_units(session, self._service.id, list(repeats))
        plan.turns = {"unit": chunk["unit"].copy(), "turn": objects([u and 0 for u in units])}
        if not held and len(repeats) == repeats.total():
            return
        # For each unit: its decisions by arm and round, its next turn, and its latest time.
        seen: dict[Any, tuple[int, int]] = {}
        latest: dict[str, tuple[int, float]] = {}
        for unit, turns in held.items():
            latest[unit] = (turns[-1].turn or 0) + 1, turns[-1].time
            for turn in turns:
                seen[self._identity(unit, turn.arm, turn.round, turn.time)] = turn.id, -1
        for row in plan.new.nonzero()[0].tolist():
            if not (unit := units[row]) or (unit not in held and repeats[unit] == 1):
                continue
            time, round = chunk["time"][row], chunk["round"][row] if "round" in chunk else None
            if not ("token" in chunk and chunk["token"][row]):
                identity = self._identity(unit, chunk["arm"][row], round, time)
                stored, first = seen.setdefault(identity, (0, row))
                if first != row:
                    plan.stored[row], plan.first[row] = stored, row if stored else first
                    continue
            turn_number, newest = latest.get(unit, (0, time))
            if time < newest and "entries" not in chunk:
                # As the latest turn, this old decision would replace the one in force. An export
                # lists turns in their true order, whatever their times.
                plan.turns["unit"][row] = plan.turns["turn"][row] = None
            else:
                plan.turns["turn"][row], latest[unit] = turn_number, (turn_number + 1, time)

    def _identity(self, unit: str, arm: int, round: str | None, time: float) -> tuple[Any, ...]:
        return unit, arm, round, time if self._dated else None

    def _judge(self, session: Session, plan: Plan, rows: Ints) -> None:
        chunk, settings = take(plan.chunk, rows), self._service.settings
        stored = plan.stored[rows].tolist()
        # A decision that is not stored yet stands under its first row, negated.
        earlier = lookup.entries(session, self._service.id, stored) if any(stored) else {}
        nothing = np.full(len(rows), None)
        columns = [chunk.get(n, nothing).tolist() for n in ("reward", "at", "key", "entries")]
        for index, (value, at, key, listed) in enumerate(zip(*columns, strict=True)):
            row = int(rows[index])
            entries = earlier.setdefault(stored[index] or -int(plan.first[row]), [])
            given = listed or ([] if math.isnan(value) else [Entry(value, at, key)])
            deadline = chunk["time"][index] + settings.window
            try:
                added = _additions(entries, given, deadline, settings.binary)
            except RewardConflict as conflict:
                raise placed(self._table, chunk["line"][index], value, conflict) from None
            plan.judged += [(row, len(entries) + n, entry) for n, entry in enumerate(added)]
            entries += added


def _additions(
    entries: list[Entry], given: list[Entry], deadline: float, binary: bool
) -> list[Entry]:
    """An earlier or later export of one ledger starts with the same entries."""
    pairs = zip(entries, given, strict=False)
    if all((old.value, old.key) == (new.value, new.key) for old, new in pairs):
        return given[len(entries) :]
    added: list[Entry] = []
    for entry in given:
        if admitted := scoring.admit(entries + added, entry, deadline, binary=binary, dated=True):
            added.append(admitted)
    return added
