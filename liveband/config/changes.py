"""The changes that an experiment can undergo. Each maps a configuration to the next."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from liveband.config import audience, metrics, settings
from liveband.config.lineup import Breach, Config, Lineup, Withdrawal
from liveband.config.settings import Settings
from liveband.errors import ConfigConflict, InvalidInput
from liveband.evidence.arrays import Arm
from liveband.inputs import values


class Change(NamedTuple):
    """One of the functions below, bound to its arguments, and what the log says of it."""

    action: str
    detail: dict[str, Any]
    edit: Callable[[Config], Config]
    reason: str | None = None


def configure(config: Config, changes: Mapping[str, Any]) -> Config:
    """`arms` and `metrics` add the names that are new; neither is ever removed."""
    stored, given = config.settings.to_dict(), dict(changes)
    stored["policy"] = config.settings.policy  # its text may name one that is not registered here
    if "arms" in given:
        named = settings.normalise({"arms": given["arms"]})["arms"]
        refuse_misspelt(config, named)
        given["arms"] = stored["arms"] + [arm for arm in named if str(arm) not in config.places]
    if "metrics" in given:
        given["metrics"] = metrics.amended(config.settings.metrics, metrics.parse(given["metrics"]))
    if given.get("goal") == "min" != stored["goal"] and not stored["trial"]:
        del stored["default_reward"]  # it must be thought over, since silence would now be good
    if given.get("ends", True) is None:
        stored.pop("then", None)
    if "trial" in given and bool(given["trial"]) != bool(stored["trial"]):
        raise ConfigConflict(
            "An experiment cannot become a trial, or stop being one; create another"
        )
    if given.get("trial"):
        given["trial"] = given["trial"].keeping(config.settings.trial)
        del stored["window"]  # it follows from the trial's follow-up
    return _still_served(config, replace(config, settings=Settings.declare(stored | given)))


def configuring(normalised: Mapping[str, Any], reason: str | None = None) -> Change:
    edit = functools.partial(configure, changes=normalised)
    return Change("configure", settings.plain(normalised), edit, reason)


def refuse_misspelt(config: Config, named: Sequence[Arm]) -> None:
    """A new name that looks like a stored one is a slip, unless that one is named beside it."""
    new = [arm for arm in named if str(arm) not in config.places]
    others = config.places.keys() - map(str, named) if new else ()
    spellings = {values.spelling(arm): arm for arm in others}
    for arm in new:
        if (meant := spellings.get(values.spelling(arm))) is not None:
            raise ConfigConflict(
                f"The experiment has no arm {arm!r}, but it has {meant!r}. Spell it that way, or "
                f"to add another arm, name both: arms={[meant, arm]!r}"
            )


def add_arm(config: Config, arm: Arm, beside: Sequence[Arm] = ()) -> Config:
    if str(arm) in config.places and config.places[str(arm)] in config.lineup.retired:
        raise ConfigConflict(f"The arm {arm!r} was retired for good; give the new one another name")
    try:
        return configure(config, {"arms": [*beside, arm]})
    except InvalidInput as error:
        remedy = f"To add an arm and change a setting at once: configure(arms=[{arm!r}], ...)"
        raise InvalidInput(f"{str(error).rstrip('.')}. {remedy}") from error


def pause_arm(config: Config, arm: Arm) -> Config:
    paused = config.lineup.paused | {_not_retired(config, arm)}
    return _still_served(config, _with(config, paused=paused))


def pause_for_breach(config: Config, arm: int, metric: str, limit: float) -> Config:
    """Unless another process was first, or somebody has changed the guardrail meanwhile."""
    if arm not in config.active or config.settings.metrics[metric].guardrail != limit:
        return config
    paused = pause_arm(config, config.settings.arms[arm])
    return _with(paused, breaches=(*config.lineup.breaches, Breach(arm, metric, limit, math.nan)))


def resume_arm(config: Config, arm: Arm) -> Config:
    return _with(config, paused=config.lineup.paused - {_not_retired(config, arm)})


def retire_arm(config: Config, arm: Arm) -> Config:
    place, lineup = config.place_of(arm), config.lineup
    new = _with(config, paused=lineup.paused - {place}, retired=lineup.retired | {place})
    return _still_served(config, new)


def close(config: Config) -> Config:
    return _with(_taken_over(config), closed=True)


def rollout(config: Config, arm: Arm) -> Config:
    place = _not_retired(config, arm)
    if place in config.lineup.paused:
        raise ConfigConflict(f"The arm {arm!r} is paused; resume it before rolling it out")
    return _with(_taken_over(config), rollout=place)


def reopen(config: Config) -> Config:
    return _with(_taken_over(config), closed=False, rollout=None, archived=False)


def archive(config: Config) -> Config:
    """What is hidden must not go on enrolling."""
    if config.settings.trial and not config.lineup.closed:
        raise ConfigConflict("Close a trial's enrolment, with a reason, before you archive it")
    return _with(close(config), archived=True)


def unarchive(config: Config) -> Config:
    return _with(config, archived=False)


def end(config: Config, seen: Config, blind: bool) -> Config:
    """Unless the end that fell due in `seen` has since been moved, or dealt with."""
    lineup = config.lineup
    moved = (config.settings.ends, lineup.ends_at) != (seen.settings.ends, seen.lineup.ends_at)
    if moved or lineup.ending or lineup.status != "open":
        return config
    ending = "over" if config.settings.then == "close" else "waiting"
    return _with(config, closed=True, ending=ending, ended_blind=blind)


def roll_out_at_end(config: Config, arm: Arm) -> Config:
    wanted = config.lineup.ending == "waiting" and config.place_of(arm) in config.active
    return rollout(config, arm) if wanted else config


def end_without_rollout(config: Config) -> Config:
    return _taken_over(config)


def _taken_over(config: Config) -> Config:
    """No rollout comes by itself after a person has closed, reopened or rolled out."""
    return _with(config, ending="over") if config.lineup.ending else config


def first_link(config: Config) -> Config:
    return _with(config, linked=True)


def created(declared: Settings, now: float) -> Config:
    return Config(declared, Lineup(ends_at=audience.deadline(declared.ends, now)))


def outcomes_loaded(config: Config, through: float, metric: str | None = None) -> Config:
    known = config.for_metric(metric).lineup.through
    latest = through if known is None else max(known, through)
    if metric is None:
        return _with(config, through=latest)
    return _with(config, metrics_through={**config.lineup.metrics_through, metric: latest})


def dated(old: Config, new: Config, now: float) -> Config:
    """`new`, with the dates of what it starts and ends. Every change passes through here."""
    if new.settings.ends != old.settings.ends:
        ends_at = audience.deadline(new.settings.ends, now)
        new = _with(new, ends_at=ends_at, ending=None, ended_blind=False)
    overridden: set[int | None] = set() if new.lineup.rollout is None else {None}
    withdrawn = overridden | (set(range(len(new.settings.arms))) - set(new.active))
    known = [
        each._replace(end=max(now, each.start))  # hosts' clocks differ
        if each.end is None and each.arm not in withdrawn
        else each
        for each in new.lineup.withdrawals
    ]
    starting = withdrawn - {each.arm for each in known if each.end is None}
    # An arm that has had a weight of 0 from the start has no visitors to lose.
    started = [Withdrawal(arm, now, None) for arm in (*old.active, None) if arm in starting]
    later = new.settings.metrics.keys() - old.settings.metrics.keys()
    breaches = [b._replace(time=now) if math.isnan(b.time) else b for b in new.lineup.breaches]
    added = new.lineup.added | dict.fromkeys(sorted(later), now)
    return _with(new, withdrawals=(*known, *started), added=added, breaches=tuple(breaches))


def _with(config: Config, **changes: Any) -> Config:
    return replace(config, lineup=replace(config.lineup, **changes))


def _not_retired(config: Config, arm: Arm) -> int:
    if (place := config.place_of(arm)) in config.lineup.retired:
        raise ConfigConflict(f"The arm {arm!r} was retired for good; add it under a new name")
    return place


def _still_served(old: Config, new: Config) -> Config:
    """`new`, unless it withdraws the rolled-out arm, or every arm."""
    arms, rollout = old.settings.arms, old.lineup.rollout
    if new.weightless.issuperset(new.available):
        if new.available != old.available:
            raise ConfigConflict(
                f"{arms[old.active[0]]!r} is the last active arm; add another, give another a "
                "weight above 0, or close the experiment"
            )
        if new.weightless != old.weightless:
            raise ConfigConflict(
                "These weights leave no arm to serve; give a weight above 0 to an arm that is "
                "neither paused nor retired"
            )
    if rollout is not None and (
        rollout not in new.available or rollout in new.weightless - old.weightless
    ):
        raise ConfigConflict(
            f"{arms[rollout]!r} is rolled out; reopen, or roll out another arm, first"
        )
    return new
