"""Which arms an experiment serves now, and its whole stored configuration."""

import functools
import json
from dataclasses import asdict, dataclass, field, replace
from typing import Literal, NamedTuple

import numpy as np

from liveband.config.protocol import Trial
from liveband.config.settings import Settings
from liveband.config.unregistered import stored_policy
from liveband.errors import InvalidInput
from liveband.evidence.arrays import Bools
from liveband.inputs import checks
from liveband.policies import Fixed

_RELEASED_KEYS = ("paused", "retired", "closed", "rollout", "through")


class Withdrawal(NamedTuple):
    """A time in which returning visitors did not get the arm that they had drawn."""

    arm: int | None  # None for a rollout, which overrides every arm
    start: float
    end: float | None  # None while it lasts

    def covers(self, time: float | None) -> bool:
        """Without a time, whether it lasts now, which needs no host's clock to be right."""
        if time is None:
            return self.end is None
        return self.start <= time and (self.end is None or time < self.end)


class Breach(NamedTuple):
    """An arm was paused because it was proven to go beyond a guardrail."""

    arm: int
    metric: str
    limit: float
    time: float


@dataclass(frozen=True)
class Lineup:
    """Arms are named by their place in `Settings.arms`, which only ever grows."""

    paused: frozenset[int] = frozenset()
    retired: frozenset[int] = frozenset()
    closed: bool = False
    rollout: int | None = None
    through: float | None = None  # the time up to which loaded outcomes are complete
    withdrawals: tuple[Withdrawal, ...] = ()  # oldest first; `changes.dated` keeps them
    archived: bool = False
    linked: bool = False  # whether any two ids have been linked, so that look-ups must follow links
    ends_at: float | None = None  # when `Settings.ends` falls due, if it is a duration or a time
    # Once it has: "waiting" until outcomes allow the rollout that `then` asks for, then "over".
    ending: Literal["waiting", "over"] | None = None
    ended_blind: bool = False  # whether no reward had arrived by then
    metrics_through: dict[str, float] = field(default_factory=dict, hash=False)  # as `through`
    added: dict[str, float] = field(default_factory=dict, hash=False)  # when later metrics came
    breaches: tuple[Breach, ...] = ()  # oldest first
    personalised: int = 0  # the decisions that had been made when the policy stopped personalising

    @property
    def status(self) -> str:
        return "rolled out" if self.rollout is not None else "closed" if self.closed else "open"

    @functools.cached_property
    def rollouts(self) -> tuple[Withdrawal, ...]:
        return tuple(each for each in self.withdrawals if each.arm is None)

    def rolled_out_at(self, time: float | None) -> bool:
        return any(each.covers(time) for each in self.rollouts)

    def resumed_after(self, breach: Breach) -> float | None:
        """When its arm was served again, or None if it has not been."""
        own = (each for each in self.withdrawals if each.arm == breach.arm)
        return next((each.end for each in own if each.start >= breach.time), None)

    def status_of(self, place: int) -> str:
        return (
            "retired" if place in self.retired else "paused" if place in self.paused else "active"
        )


@dataclass(frozen=True)
class Config:
    settings: Settings
    lineup: Lineup = Lineup()

    @functools.cached_property
    def available(self) -> tuple[int, ...]:
        """The arms that a policy could use: neither paused nor retired."""
        withdrawn = self.lineup.paused | self.lineup.retired
        return tuple(place for place in range(len(self.settings.arms)) if place not in withdrawn)

    @functools.cached_property
    def weightless(self) -> frozenset[int]:
        """The arms to which a fixed split gives a weight of 0."""
        policy = self.settings.policy
        weights = policy.in_order(self.settings.arms) if isinstance(policy, Fixed) else ()
        return frozenset(place for place, weight in enumerate(weights) if not weight)

    @functools.cached_property
    def active(self) -> tuple[int, ...]:
        """The arms that are served. No change leaves only weightless ones, but an import can."""
        return tuple(arm for arm in self.available if arm not in self.weightless) or self.available

    @functools.cached_property
    def running(self) -> Bools:
        """For each arm, whether it is active."""
        return np.isin(np.arange(len(self.settings.arms)), self.active)

    @functools.cached_property
    def places(self) -> dict[str, int]:
        """By name as text, since 10 and "10" are one arm."""
        return {str(arm): place for place, arm in enumerate(self.settings.arms)}

    @property
    def screens(self) -> bool:
        """Whether anything but the lineup decides who takes part."""
        own = self.settings
        return bool(own.exposure < 1 or own.within or own.ends or self.lineup.linked)

    def place_of(self, arm: object) -> int:
        if str(arm) not in self.places:
            raise InvalidInput(
                f"There is no arm {checks.brief(arm)}. {checks.suggest(arm, self.places)}"
            )
        return self.places[str(arm)]

    def for_metric(self, name: str | None) -> "Config":
        """As if that metric were the reward."""
        if name is None:
            return self
        lineup = replace(self.lineup, through=self.lineup.metrics_through.get(name))
        return Config(self.settings.for_metric(name), lineup)

    def to_json(self) -> str:
        # A running process of an earlier version stops at a new key, and need not if it is unused.
        stored = asdict(self.lineup).items()
        lineup = {k: v for k, v in stored if k in _RELEASED_KEYS or v != getattr(Lineup(), k)}
        return json.dumps({"settings": self.settings.to_dict(), "lineup": lineup}, default=sorted)

    @staticmethod
    def from_json(text: str) -> "Config":
        stored = json.loads(text)
        lineup = stored["lineup"]
        lineup |= {key: frozenset(lineup[key]) for key in ("paused", "retired")}
        lineup["withdrawals"] = tuple(Withdrawal(*each) for each in lineup.get("withdrawals", ()))
        lineup["breaches"] = tuple(Breach(*each) for each in lineup.get("breaches", ()))
        given = stored["settings"]
        given["policy"] = stored_policy(given["policy"])
        given["trial"] = given["trial"] and Trial.from_stored(given["trial"])
        return Config(Settings.declare(given), Lineup(**lineup))


def is_archived(stored: str) -> bool:
    """From a configuration's JSON. A listing must not fail over a policy that it does not know."""
    return "archived" in stored and bool(json.loads(stored)["lineup"].get("archived"))


def parents_of(stored: str) -> list[str]:
    """Likewise, the experiments that it is within. Settings that are damaged name none."""
    try:
        return list(json.loads(stored)["settings"].get("within", ()))
    except (ValueError, LookupError, TypeError, AttributeError):
        return []


def is_trial(stored: str) -> bool:
    """As `is_archived`."""
    return bool(json.loads(stored)["settings"]["trial"])
