"""Create an experiment, or check a declaration against the stored one."""

import json
from collections.abc import Callable, Mapping
from typing import Any

from liveband.config import audience, changes, settings
from liveband.config.lineup import Config, is_archived
from liveband.config.protocol import Trial
from liveband.config.settings import Settings
from liveband.config.unregistered import stored_policy
from liveband.errors import ConfigConflict, UnknownExperiment
from liveband.inputs import checks
from liveband.results import LogEntry
from liveband.serving import nesting
from liveband.serving.handle import View
from liveband.store import catalog
from liveband.store.database import Database


def find(database: Database, name: str) -> catalog.Stored | None:
    if not database.prepare(create=False):
        return None
    with database.read() as session:
        return catalog.find(session, name)


def create(
    database: Database,
    name: str,
    declared: Settings,
    clock: Callable[[], float],
    facts: Mapping[str, Any] | None = None,
) -> catalog.Stored:
    """If another process gets there first, its experiment is returned. The log gets `facts`."""
    database.prepare(create=True)
    now = float(clock())
    config = changes.created(declared, now).to_json()
    entry = LogEntry(now, "create", {**declared.to_dict(), **(facts or {})})
    with database.write(0) as session:
        if found := catalog.find(session, name):
            return found
        nesting.check(database, name, declared.within)
        return catalog.create(session, name, config, entry)


def names(database: Database, *, archived: bool = True) -> list[str]:
    if not database.prepare(create=False):
        return []
    with database.read() as session:
        configs = catalog.configs(session)
    return sorted(name for name, text in configs.items() if archived or not is_archived(text))


def measuring(database: Database, metric: str) -> list[str]:
    """The experiments that record a metric of this name."""
    if not database.prepare(create=False):
        return []
    with database.read() as session:
        configs = catalog.configs_with(session, f"{json.dumps(metric)}: {{")
    declared = {
        name: json.loads(text)["settings"].get("metrics", {}) for name, text in configs.items()
    }
    return [
        name for name, own in declared.items() if metric in own and own[metric]["kind"] != "ratio"
    ]


def unknown(database: Database, name: str) -> UnknownExperiment:
    others = names(database)
    hint = checks.suggest(name, others) if others else "It holds none; is it the right database?"
    return UnknownExperiment(
        f"There is no experiment {name!r} in {database.label}. {hint} To create one, name its "
        "arms: Experiment(name, arms=[...]), or use the command liveband create"
    )


def check(database: Database, name: str, view: View, given: Mapping[str, Any]) -> None:
    """`given` is normalised. It may match any version, so old and new code can overlap."""
    wanted = settings.plain({key: value for key, value in given.items() if key != "arms"})
    # Metrics that are new are added, like arms.
    known = view.config.settings.metrics
    if declared_before := {k: v for k, v in wanted.pop("metrics", {}).items() if k in known}:
        wanted["metrics"] = declared_before
    if not wanted:
        return
    if not (differences := _differences(wanted, view.config.settings.to_dict())):
        return
    with database.read() as session:
        versions = catalog.versions(session, view.id)
    earlier = (Config.from_json(text).settings.to_dict() for _, text in versions)
    if any(not _differences(wanted, version) for version in earlier):
        return
    found = ", ".join(f"{key}={value!r}" for key, value in differences.items())
    call = ", ".join(f"{key}={wanted[key]!r}" for key in differences)
    if (stored := differences.get("trial")) and (declared := wanted["trial"]):
        declared = given["trial"].keeping(view.config.settings.trial).to_dict()
        rules = [key for key in stored | declared if stored.get(key) != declared.get(key)]
        found = ", ".join(f"trial.{key}={stored.get(key)!r}" for key in rules)
        call = "trial=Trial(...)"
    if view.config.settings.trial:
        call += ', reason="..."'
    if any(str(arm) not in view.config.places for arm in given.get("arms", ())):
        call = f"arms={list(given['arms'])!r}, {call}"
    raise ConfigConflict(
        f"The experiment {name!r} is stored with {found}. Leave that out to use it as it is, or "
        f"change it for every process with Experiment({name!r}).configure({call}) or with "
        "liveband configure"
    )


def _differences(wanted: Mapping[str, Any], stored: dict[str, Any]) -> dict[str, Any]:
    stored = audience.DEFAULTS | stored
    if stored["floor"] is None and wanted.get("floor") is not None:
        stored = stored | {"floor": stored_policy(stored["policy"]).default_floor}
    if stored["trial"] and wanted.get("trial"):
        locked = Trial.from_stored(stored["trial"])
        stored = stored | {"trial": locked.to_dict()}
        wanted = {**wanted, "trial": Trial.from_dict(wanted["trial"]).keeping(locked).to_dict()}
    if "metrics" in wanted:
        own = stored.get("metrics", {})
        stored = stored | {"metrics": {name: own.get(name) for name in wanted["metrics"]}}
    return {key: stored[key] for key, value in wanted.items() if stored[key] != value}
