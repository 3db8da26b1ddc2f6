"""Delete an experiment, or forget a person."""

import re
import secrets
import time
from collections.abc import Iterable
from dataclasses import dataclass

from liveband.config.lineup import Config
from liveband.errors import ConfigConflict, InvalidInput, StoreUnavailable
from liveband.inputs import checks, limits, values
from liveband.inputs.values import Unit
from liveband.results import LogEntry
from liveband.serving import context_model, declaring, links, nesting
from liveband.serving.context_sample import SAMPLE_RECIPE
from liveband.serving.summary_cache import recipe_for
from liveband.store import catalog, connect, ledgers, lookup, schema, summaries, urls
from liveband.store.database import Database, Session
from liveband.store.maintenance import erasure, transfer

_MOST_UNITS = 1_000
_BLANK = "[forgotten]"


@dataclass(frozen=True, slots=True)
class Deleted:
    name: str
    database: str


@dataclass(frozen=True, slots=True)
class Forgotten:
    """It names no unit, so it is safe to log."""

    name: str
    units: int  # how many of those given were enrolled
    decisions: int  # these stay, without their unit and context
    keys: int  # keys of rewards that held an identifier, and are now random
    reasons: int  # reasons in the log that held one
    also_in: tuple[str, ...]  # other experiments of this database that know one of the units


def delete(name: str, *, db: urls.Source = None) -> Deleted:
    """Remove an experiment and all its data, without asking. Services that have it open raise
    UnknownExperiment from their next call, or serve their fallback."""
    database = connect.open_database(db)
    stored = _find(database, name)

    def work(session: Session) -> None:
        nesting.refuse_if_needed(database, name)
        erasure.unlist(session, stored.id)

    database.transact(work, stored.id)
    try:
        erasure.sweep(database)
    except StoreUnavailable as error:
        raise StoreUnavailable(
            f"{name!r} is deleted, but some of its rows remain. To remove them, verify the "
            "database with repair=True"
        ) from error
    return Deleted(name, database.label)


def forget(
    name: str,
    unit: Unit | None = None,
    *,
    units: Iterable[Unit] | None = None,
    db: urls.Source = None,
    reason: str | None = None,
) -> Forgotten:
    """Remove a person's identifier and context for good. Their decisions and rewards still count.

    Ids that are linked to it go too, also from keys and from reasons in the log. A SQLite file
    is then rewritten, which writers wait for, so forget many `units` in one call. It is safe to
    repeat.
    """
    labels = _labels(unit, units)
    if reason is not None:
        reason = checks.text("reason", reason, limits.REASON_LENGTH)
    database = connect.open_database(db)
    stored = _find(database, name)
    settings = Config.from_json(stored.config).settings
    if settings.trial and reason is None:
        raise ConfigConflict(
            f"{name!r} is a trial, which cannot tell if a forgotten patient is randomised again. "
            "To go ahead, give a reason for the log: reason="
        )
    with database.read() as session:
        labels = _with_linked(session, stored.id, labels)
    mention = _pattern(labels)
    of_metrics = ledgers.all_of(stored.id, len(settings.metrics))
    strays = _stray_keys(database, of_metrics, labels)

    def work(session: Session) -> Forgotten:
        held = lookup.of_units(session, stored.id, labels)
        owners = {row.id: label for label, rows in held.items() for row in rows}
        keys = strays | {
            (ledger, decision, entry.key)
            for ledger in of_metrics
            for decision, entries in lookup.entries(session, ledger, list(owners)).items()
            for entry in entries
            if entry.key is not None and owners[decision].casefold() in entry.key.casefold()
        }
        erasure.clear_units(session, stored.id, list(owners))
        unlinked = erasure.unlink(session, stored.id, _with_linked(session, stored.id, labels))
        for ledger, decision, key in keys:
            erasure.rename_key(session, ledger, decision, key, f"gone-{secrets.token_hex(8)}")
        reworded = erasure.reword(session, stored.id, mention, _BLANK)
        if held or keys or reworded or unlinked:
            why = reason and mention.sub(_BLANK, reason)
            entry = LogEntry(time.time(), "forget", {"units": len(held)}, why)
            if any(row.context for rows in held.values() for row in rows):
                _erase_from_sums(session, name, list(owners), entry)
            else:
                catalog.append_log(session, stored.id, entry)
        others = _others_with(session, name, labels)
        return Forgotten(name, len(held), len(owners), len(keys), reworded, others)

    forgotten = database.transact(work, stored.id)
    try:
        # Even if nobody was found: an earlier call may have been cut short here.
        database.wipe()
    except StoreUnavailable as error:
        raise StoreUnavailable(
            f"The identifier is out of the tables, but its bytes may be on the disk until you "
            f"forget it again. {error}"
        ) from error
    return forgotten


def _erase_from_sums(session: Session, name: str, decisions: list[int], entry: LogEntry) -> None:
    """They may hold a forgotten value. The new stamp makes running services drop theirs too."""
    stored = catalog.find(session, name)
    assert stored is not None
    config = Config.from_json(stored.config)
    for place, metric in enumerate([None, *config.settings.metrics]):
        plain = recipe_for(config.for_metric(metric).settings)
        ledger = ledgers.number(stored.id, place)
        context_model.erase(session, ledger, decisions)
        summaries.drop(session, ledger, keep=[plain, SAMPLE_RECIPE])
    catalog.update(session, stored.id, stored.config, entry)


def _find(database: Database, name: str) -> catalog.Stored:
    checks.text("An experiment's name", name, limits.NAME_LENGTH)
    if (stored := declaring.find(database, name)) is None:
        raise declaring.unknown(database, name)
    return stored


def _labels(unit: Unit | None, units: Iterable[Unit] | None) -> list[str]:
    if (unit is None) == (units is None):
        raise InvalidInput("Say whom to forget: pass either a unit or units=[...]")
    given = [unit] if units is None else values.batch("units", units)
    if not 0 < len(given) <= _MOST_UNITS:
        raise InvalidInput(f"Forget from 1 to {_MOST_UNITS:,} units at a time, not {len(given):,}")
    return list(dict.fromkeys(values.labels("unit", given)))


def _with_linked(session: Session, experiment: int, labels: list[str]) -> list[str]:
    ids = links.all_ids(session, experiment, labels)
    return list(dict.fromkeys(id for own in ids.values() for id in own))


def _pattern(labels: Iterable[str]) -> re.Pattern[str]:
    """Any of them as a whole word: joann@x.com is not ann@x.com."""
    spelled = "|".join(map(re.escape, sorted(labels, key=len, reverse=True)))
    return re.compile(rf"(?<![^\W_])(?:{spelled})(?![^\W_])", re.IGNORECASE)


def _stray_keys(
    database: Database, of_metrics: list[int], labels: list[str]
) -> set[tuple[int, int, str]]:
    """Keys that name the person on any decision. A number or a short word could be anything
    there, and changing another person's key would let their reward count twice."""
    distinctive = [label for label in labels if len(label) >= 6 and not label.isdigit()]
    if not distinctive:
        return set()
    search = _pattern(distinctive).search
    with connect.private(database) as own, own.unhurried() as session:
        return {
            (ledger, decision, key)
            for ledger in of_metrics
            for page in transfer.pages(session, schema.rewards, ledger, ["decision", "key"])
            for _, decision, key in page
            if key and search(key)
        }


def _others_with(session: Session, name: str, labels: list[str]) -> tuple[str, ...]:
    others = ((other, catalog.find(session, other)) for other in catalog.names(session))
    return tuple(
        other
        for other, stored in others
        if other != name and stored and _knows(session, stored.id, labels)
    )


def _knows(session: Session, experiment: int, labels: list[str]) -> bool:
    linked = any(len(own) > 1 for own in links.all_ids(session, experiment, labels).values())
    return linked or bool(lookup.of_units(session, experiment, labels))
