"""Experiments `within` others: which may be, and when a change outside moves units out."""

import functools
import math
from collections.abc import Iterator
from itertools import pairwise

from liveband.config.audience import Within, arms_of
from liveband.config.lineup import Config, is_archived, parents_of
from liveband.errors import ConfigConflict, InvalidInput, UnknownExperiment
from liveband.inputs import checks
from liveband.store import catalog
from liveband.store.database import Database, Session

_ALL_EXPERIMENTS = 0  # the lock under which one is created, so also the one for their relations
_parsed = functools.lru_cache(maxsize=4096)(Config.from_json)


def check(database: Database, name: str, within: Within) -> None:
    """Inside the write that stores `within`. Two writes cannot each add half of a ring."""
    if not within:
        return
    with database.write(_ALL_EXPERIMENTS) as session:
        configs = catalog.configs(session)
    for parent in within:
        if ring := _path(configs, parent, name):
            raise ConfigConflict(
                f"That would make a ring: {' within '.join(map(repr, [name, *ring]))}. "
                "An experiment cannot be within itself; remove one of these"
            )
        if database.label == ":memory:" and parent not in configs:
            raise UnknownExperiment(
                f'Each db=":memory:" is a database of its own, so this one has no {parent!r}. '
                "Give both experiments one file"
            )
        if parent not in configs:
            raise UnknownExperiment(
                f"{name!r} cannot be within {parent!r}, which is not in {database.label}. "
                f"{checks.suggest(parent, configs)} Create it first"
            )
        config = _parsed(configs[parent])
        if config.settings.trial:
            raise InvalidInput(f"{parent!r} is a trial, whose arms must not steer anything else")
        for arm in arms_of(within, parent):
            checks.one_of(f"In within, the arm of {parent!r}", arm, config.places)


def refuse_if_needed(database: Database, name: str) -> None:
    """Inside the write that deletes an experiment."""
    with database.write(_ALL_EXPERIMENTS) as session:
        configs = catalog.configs(session)
    if inside := _inside(configs, name):
        raise ConfigConflict(
            f"{inside[0]!r} is within {name!r}, so nothing was deleted. Delete that one first, or "
            "configure it with another within, or with none"
        )


def refuse_to_shut_out(database: Database, name: str, archived: Config) -> None:
    """Inside the write that archives an experiment, after which it draws for no newcomer."""
    with database.write(_ALL_EXPERIMENTS) as session:
        configs = catalog.configs(session)
    rollout = archived.lineup.rollout
    served = None if rollout is None else str(archived.settings.arms[rollout])
    needs = {
        inner: arms_of(_parsed(configs[inner]).settings.within, name)
        for inner in _inside(configs, name)
        if _in_use(configs, inner)
    }
    if shut_out := [inner for inner, arms in needs.items() if served not in arms]:
        remedy = f"Configure {shut_out[0]!r} with another within, or with none"
        if common := set.intersection(*needs.values()):
            remedy = f'Roll out the arm that it needs first: rollout("{min(common)}")'
        raise ConfigConflict(
            f"{shut_out[0]!r} is within {name!r} and depends on it for newcomers, so nothing was "
            f"archived. {remedy}"
        )


def _inside(configs: dict[str, str], name: str) -> list[str]:
    return sorted(other for other, text in configs.items() if name in parents_of(text))


def _in_use(configs: dict[str, str], name: str) -> bool:
    """An archived experiment still serves its rollout, and those that are within it."""
    if not is_archived(configs[name]) or _parsed(configs[name]).lineup.rollout not in (None, 0):
        return True
    return any(_in_use(configs, inner) for inner in _inside(configs, name))


def _path(configs: dict[str, str], start: str, goal: str) -> list[str] | None:
    """Names from `start` to `goal`, each within the next."""
    paths = {start: [start]}
    for name in (queue := [start]):
        for parent in parents_of(configs[name]) if name in configs else ():
            if parent not in paths:
                paths[parent] = [*paths[name], parent]
                queue.append(parent)
    return paths.get(goal)


def evictions(
    session: Session, name: str, start: float = -math.inf, end: float = math.inf
) -> Iterator[float]:
    """The times at which units that took part may have lost their place, and so their arm."""
    versions = _versions(session, name)
    for (_, old), (time, new) in pairwise(versions):
        if start < time <= end and _narrows(old.settings.within, new.settings.within):
            yield time
    spans = [(time, config.settings.within) for time, config in versions]
    spans = spans[:1] + [new for old, new in pairwise(spans) if new[1] != old[1]]
    for (since, within), (until, _) in pairwise([*spans, (math.inf, {})]):
        if (since := max(since, start)) < (until := min(until, end)):
            for parent in within:
                for (_, old), (time, new) in pairwise(_versions(session, parent)):
                    if since < time <= until and _moves_off(old, new, arms_of(within, parent)):
                        yield time
                yield from evictions(session, parent, since, until)


def emptied_at(session: Session, name: str) -> float:
    """When every unit had to leave, or infinity unless they are all still out."""
    if not _keeps_nobody(session, name):
        return math.inf
    return max(evictions(session, name), default=math.inf)


def _keeps_nobody(session: Session, name: str) -> bool:
    stored = catalog.find(session, name)
    within = _parsed(stored.config).settings.within if stored else {}
    for parent in within:
        if found := catalog.find(session, parent):
            outer = _parsed(found.config)
            served = outer.active if outer.lineup.rollout is None else [outer.lineup.rollout]
            if arms_of(within, parent).isdisjoint(str(outer.settings.arms[arm]) for arm in served):
                return True
    return any(_keeps_nobody(session, parent) for parent in within)


def _versions(session: Session, name: str) -> list[tuple[float, Config]]:
    stored = catalog.find(session, name)
    versions = catalog.versions(session, stored.id) if stored else []
    return [(time, _parsed(text)) for time, text in versions]


def _narrows(old: Within, new: Within) -> bool:
    return any(name not in old or arms_of(old, name) - arms_of(new, name) for name in new)


def _moves_off(old: Config, new: Config, names: set[str]) -> bool:
    """Whether a unit that was served one of these arms may now be served another."""
    arms = {place for name, place in old.places.items() if name in names}
    before, after = old.lineup.rollout, new.lineup.rollout
    if before is not None or after is not None:
        return (before is None or before in arms) and after not in arms
    withdrawn = set(old.active) - set(new.active)
    # Those who waited for a paused arm go back to it, and newcomers of a closed time now draw.
    resumed = set(new.active).intersection(old.lineup.paused | old.weightless) - set(old.active)
    reopened = old.lineup.closed and not new.lineup.closed and old.active[0] in arms
    return bool(withdrawn & arms or resumed - arms or reopened)
