"""Check the ledger, and the summaries against it."""

import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from liveband.config.lineup import Config
from liveband.config.settings import Settings
from liveband.errors import LivebandError
from liveband.evidence.summary import Summary
from liveband.inputs import checks
from liveband.operations.upgrading import existing
from liveband.results import LogEntry
from liveband.serving import context_sample
from liveband.serving.summary_cache import recipe_for
from liveband.serving.summary_update import SummaryUpdate
from liveband.store import catalog, connect, ledgers, schema, summaries, urls
from liveband.store.database import Database, Marks, Session
from liveband.store.maintenance import erasure, integrity, transfer

Kind = Literal["summary", "sequence", "leftover", "ledger", "file"]


@dataclass(frozen=True, slots=True)
class Fault:
    experiment: str | None
    kind: Kind
    message: str
    repairable: bool = False  # only what is derived can be; the ledger itself needs a backup
    repaired: bool = False


@dataclass(frozen=True, slots=True)
class Verification:
    database: str
    ok: bool  # whether no fault remains
    experiments: tuple[str, ...]
    decisions: int
    rewards: int  # rows of the ledger
    summaries: int  # how many were compared; a small experiment has none stored
    faults: tuple[Fault, ...]


def verify(
    db: urls.Source = None,
    *,
    repair: bool = False,
    progress: Callable[[float, float | None], None] | None = None,
) -> Verification:
    """Check the database as of one moment, while services go on. Only `repair` writes."""
    checks.flag("repair", repair)
    database = existing(db)
    database.prepare(create=False)
    with connect.private(database) as reader, reader.frozen() as session:
        if damage := session.damage():
            faults = [Fault(None, "file", f"The file is damaged: {line}") for line in damage]
            return Verification(database.label, False, (), 0, 0, 0, tuple(faults))
        extents, faults, compared = transfer.extents(session), [], 0
        for done, name in enumerate(extents):
            if progress:
                progress(done, len(extents))
            audit = _Audit(reader, session, name)
            faults += audit.faults()
            compared += audit.compared
        highest = max((extent.highest_id for extent in extents.values()), default=0)
        if session.last_id() < highest:
            faults.append(Fault(None, "sequence", "New rows would get ids that are in use", True))
        if erasure.unlisted(session):
            message = "A deletion has not finished: rows of a deleted experiment remain"
            faults.append(Fault(None, "leftover", message, True))
    if repair:
        faults = [_repair(database, fault, highest) for fault in faults]
    decisions, rewards = (sum(extent[i] for extent in extents.values()) for i in (0, 1))
    ok, names = all(fault.repaired for fault in faults), tuple(sorted(extents))
    return Verification(database.label, ok, names, decisions, rewards, compared, tuple(faults))


class _Audit:
    def __init__(self, database: Database, session: Session, name: str) -> None:
        stored = catalog.find(session, name)
        assert stored is not None
        self.database, self.session, self.name, self.stored = database, session, name, stored
        self.compared = False

    def faults(self) -> list[Fault]:
        try:
            config = Config.from_json(self.stored.config)
        except (LivebandError, ValueError, LookupError, TypeError) as error:
            return [Fault(self.name, "ledger", f"Its settings cannot be read: {error}")]
        if broken := list(self._broken(config.settings)):
            return [Fault(self.name, "ledger", message) for message in broken]
        each = (
            self._summary_difference(*own)
            or context_sample.difference(self.database, self.session, *own)
            for own in _ledgers(self.stored.id, config.settings)
        )
        found = next(filter(None, each), None)
        message = f"Its stored totals disagree with its rows: {found}"
        return [Fault(self.name, "summary", message, True)] if found else []

    def _broken(self, settings: Settings) -> Iterator[str]:
        session, id, arms = self.session, self.stored.id, len(settings.arms)
        counts: Counter[str] = Counter()
        for ledger, own in _ledgers(id, settings):
            counts |= Counter(integrity.broken_rows(session, ledger, arms=arms, binary=own.binary))
        counts["allocations whose chances do not sum to 1"] = sum(
            not _are_chances(bytes(stored), arms)
            for rows in transfer.pages(session, schema.allocations, id, ["chances"])
            for _, stored in rows
        )
        counts["decisions whose chances do not sum to 1"] = sum(
            not _are_chances(bytes(stored), arms)
            for rows in integrity.own_chances(session, id)
            for _, stored in rows
        )
        yield from (f"It has {kind}: {count:,}" for kind, count in counts.items() if count)
        if [text for _, text in catalog.versions(session, id)[-1:]] != [self.stored.config]:
            yield "Its settings are not the last ones in its log"

    def _summary_difference(self, id: int, settings: Settings) -> str | None:
        session = self.session
        if (found := integrity.stored_summary(session, id, recipe_for(settings))) is None:
            return None
        self.compared = True
        marks, heads = Marks(*found[:2]), catalog.heads(session, id)
        assert heads is not None
        if not all(0 <= mark <= end for mark, end in zip(marks, heads.marks, strict=True)):
            return "they cover rows that do not exist"
        try:
            stored = settings.new_summary().load(bytes(found[2]))
        except (ValueError, TypeError, ArithmeticError, MemoryError):
            return "it cannot be read"
        return stored.difference(_from_ledger(self.database, session, id, settings, marks))


def _ledgers(experiment: int, settings: Settings) -> list[tuple[int, Settings]]:
    """The reward's and each metric's, with the settings that score them."""
    each = [settings, *map(settings.for_metric, settings.metrics)]
    return list(zip(ledgers.all_of(experiment, len(settings.metrics)), each, strict=True))


def _are_chances(stored: bytes, arms: int) -> bool:
    if len(stored) % 8 or len(stored) > 8 * arms:
        return False
    chances = np.frombuffer(stored, "<f8").tolist()
    return bool(abs(sum(chances) - 1) < 1e-6 and min(chances) >= 0)


def _repair(database: Database, fault: Fault, highest_id: int) -> Fault:
    if fault.kind == "leftover":
        erasure.sweep(database)
    elif fault.kind == "sequence":
        with database.write() as session:
            session.adopt_rows(highest_id)
    elif fault.kind == "summary" and fault.experiment:
        _rebuild(database, fault.experiment)
    return replace(fault, repaired=fault.repairable)


def _rebuild(database: Database, name: str) -> None:
    """The new summary is ready before the old one goes, so that no service has to build it."""
    with connect.private(database) as reader, reader.unhurried() as session:
        if (stored := catalog.find(session, name)) is None:
            return
        settings, heads = (
            Config.from_json(stored.config).settings,
            catalog.heads(session, stored.id),
        )
        marks = session.final(stored.id, heads.marks if heads else Marks(0, 0))
        state = _from_ledger(reader, session, stored.id, settings, marks).to_bytes()
    with database.write(stored.id) as session:
        if (now := catalog.find(session, name)) and now.id == stored.id:
            for ledger in ledgers.all_of(now.id, len(settings.metrics)):
                summaries.drop(session, ledger)
            summaries.save(session, now.id, recipe_for(settings), marks, state)
            # The new stamp tells running services to read the summary again.
            catalog.update(session, now.id, now.config, LogEntry(time.time(), "repair", {}))


def _from_ledger(
    database: Database, session: Session, experiment: int, settings: Settings, upto: Marks
) -> Summary:
    summary = settings.new_summary()
    SummaryUpdate(database, session, experiment, settings, summary, upto).apply(Marks(0, 0))
    return summary
