"""The validated settings of an experiment, shared by serving and simulation."""

import dataclasses
import functools
import numbers
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from liveband import estimators, policies
from liveband.config import audience, metrics
from liveband.config.metrics import Metric
from liveband.config.protocol import Trial
from liveband.config.unregistered import Unregistered
from liveband.errors import InvalidInput
from liveband.evidence.arrays import Arm, Bools, Evidence, Floats
from liveband.evidence.summary import Rules, Summary
from liveband.inputs import checks, durations, limits
from liveband.policies import allocation
from liveband.policies.base import Needs

DAY = 86_400.0
# A week holds every weekday, and most of the time that people take to make up their minds.
WEEK = 7 * DAY


@dataclass(frozen=True)
class Settings:
    """Build one with `Settings.declare`, which checks every value."""

    arms: tuple[Arm, ...]
    policy: policies.Policy
    estimator: estimators.Estimator
    rewards: str = "binary"
    goal: str = "max"
    window: float = WEEK
    auto_window: bool = True  # whether a verdict may wait less, once rewards have stopped arriving
    reports: str = "auto"
    min_duration: float | None = None
    default_reward: float | None = 0.0
    cap: float | None = None
    trial: Trial | None = None
    floor: float | None = None
    warmup: int = 0
    metrics: Mapping[str, Metric] = field(default_factory=dict, hash=False)  # beside the reward
    exposure: float = 1.0
    within: audience.Within = field(default_factory=dict, hash=False)
    ends: int | str | None = None  # a number of decisions, a duration, or a time in ISO form
    then: str = "close"
    # Only in the settings of a metric: whether it is a mean, its name, and a ratio's two parts.
    averaged: bool = False
    metric: str | None = None
    ratio: tuple[str, str] | None = None

    @property
    def binary(self) -> bool:
        return self.rewards == "binary"

    @property
    def floor_in_force(self) -> float:
        return self.policy.default_floor if self.floor is None else self.floor

    @property
    def min_duration_in_force(self) -> float:
        """How long a verdict's period must be before it says to ship."""
        return min(7 * self.window, WEEK) if self.min_duration is None else self.min_duration

    @functools.cached_property
    def guardrails(self) -> dict[str, float]:
        """The limit of each metric that has one."""
        limits = {name: metric.guardrail for name, metric in self.metrics.items()}
        return {name: limit for name, limit in limits.items() if limit is not None}

    @classmethod
    def declare(cls, given: Mapping[str, Any]) -> "Settings":
        """Fill in the defaults for whatever `given` leaves out."""
        # A trial has its own stopping rule, and no verdict for `balanced` to serve.
        policy = policies.Thompson() if given.get("trial") else policies.Balanced()
        values: dict[str, Any] = {"policy": policy, "estimator": estimators.Auto()}
        values |= (given := normalise(given))
        if "arms" not in values:
            raise InvalidInput('An experiment needs arms, such as arms = ["blue", "green"]')
        if trial := values.get("trial"):
            values |= normalise(trial.defaults(given))
        elif values.get("goal") == "min" and "default_reward" not in given:
            raise InvalidInput(
                'With goal="min", a missing report could look like success. Give default_reward: '
                "the value of a decision that is never reported, or None to leave those out"
            )
        values["auto_window"] = values.get("window", "auto") == "auto"
        if values["auto_window"]:
            values["window"] = WEEK
        audience.check_together(values)
        settings = cls(**values)
        metrics.check_silence(settings.binary, settings.reports, settings.default_reward)
        metrics.check_together(settings.metrics)
        if settings.trial and settings.metrics:
            raise InvalidInput("A trial's protocol tests one outcome; leave out metrics")
        if settings.binary and settings.cap is not None:
            raise InvalidInput('cap bounds numeric rewards; leave it out, or set rewards="number"')
        settings.policy.check(settings.arms, settings.estimator, binary=settings.binary)
        if settings.trial:
            settings.trial.check(settings.arms, binary=settings.binary)
            settings.trial.check_allocation(settings.policy, settings.arms, settings.floor)
        return settings

    def for_metric(self, name: str) -> "Settings":
        """These settings, as if that metric were the reward and steered nothing."""
        metric = self.metrics[checks.one_of("metric", name, [metrics.REWARD, *self.metrics])]
        window: Any = metric.window or ("auto" if self.auto_window else self.window)
        # A split's weights say which arms are served. Of other policies a metric needs nothing.
        policy = self.policy if isinstance(self.policy, policies.Fixed) else policies.Thompson()
        return Settings(
            self.arms,
            policy,
            estimators.Auto(),
            rewards="binary" if metric.kind == "binary" else "number",
            goal=metric.goal,
            window=WEEK if window == "auto" else window,
            # The reward's window says how long buyers take, which no reading has to wait for.
            auto_window=window == "auto" or (metric.kind == "mean" and not metric.window),
            reports=metric.reports,
            min_duration=self.min_duration_in_force,
            default_reward=None if metric.kind == "mean" else metric.default_reward,
            cap=metric.cap,
            metric=name,
            averaged=metric.kind == "mean",
            ratio=(metric.of, metric.per) if metric.of and metric.per else None,
        )

    def new_summary(self, runs: int = 1) -> Summary:
        fade = self.estimator.fade if self.estimator.fades else None
        textbook = not self.estimator.needs_buckets
        window = self.window, self.auto_window
        reporting = self.reports, self.default_reward
        rules = Rules(self.binary, *window, *reporting, fade, textbook, self.averaged)
        return Summary(rules, len(self.arms), self.policy.state_size, runs)

    def situation(
        self,
        evidence: Evidence,
        decisions: Floats,
        waiting: Floats,
        *,
        offered: Sequence[int] | None = None,
        state: Floats | None = None,
        implicit: Bools | None = None,
        needs: Needs | None = None,
    ) -> policies.Situation:
        """What a policy reads under these settings. By default every arm is on offer."""
        return allocation.situation(
            evidence,
            decisions=decisions,
            waiting=waiting,
            arms=self.arms,
            offered=np.arange(len(self.arms)) if offered is None else np.array(offered),
            binary=self.binary,
            goal=self.goal,
            state=state,
            implicit=implicit,
            default_reward=self.default_reward,
            needs=needs,
        )

    def to_dict(self) -> dict[str, Any]:
        """Plain JSON values, which `declare` reads back."""
        values = {key: getattr(self, key) for key in KEYS if key != "metrics" or self.metrics}
        values = {k: v for k, v in values.items() if v != audience.DEFAULTS.get(k, ...)}
        return plain(values | {"window": "auto" if self.auto_window else self.window})


_DERIVED = ("auto_window", "averaged", "metric", "ratio")
KEYS = tuple(each.name for each in dataclasses.fields(Settings) if each.name not in _DERIVED)
_WRITERS: dict[str, Any] = {"arms": list, "policy": str, "estimator": str, "trial": Trial.to_dict}
_WRITERS["metrics"] = lambda declared: {name: each.to_dict() for name, each in declared.items()}


def normalise(given: Mapping[str, Any]) -> dict[str, Any]:
    """Check each setting by itself, and give it its one form."""
    checks.known_keys(given, KEYS, "the settings")
    return {key: _normalise(key, value) for key, value in given.items()}


def plain(normalised: Mapping[str, Any]) -> dict[str, Any]:
    """Normalised settings as JSON values."""
    return {k: v and _WRITERS[k](v) if k in _WRITERS else v for k, v in normalised.items()}


def check_arm(arm: object) -> Arm:
    if isinstance(arm, numbers.Integral) and not isinstance(arm, bool):
        return checks.whole("An integer arm", arm, -(2**62))
    if not isinstance(arm, str):
        raise InvalidInput(f"An arm must be a string or an integer, got {checks.brief(arm)}")
    return checks.text("An arm's name", arm, limits.NAME_LENGTH)


def _check_arms(given: object) -> tuple[Arm, ...]:
    if not isinstance(given, Iterable) or isinstance(given, str | bytes | set | frozenset):
        raise InvalidInput(f"arms must be a list, the control first; got {checks.brief(given)}")
    arms: dict[str, Arm] = {}
    for arm in map(check_arm, given):
        # Files and the command line cannot tell 10 from "10".
        if str(arm) in arms:
            raise InvalidInput(f"The arm {arm!r} is named twice; give each arm its own name")
        if len(arms) == limits.ARMS:
            raise InvalidInput(f"An experiment can have at most {limits.ARMS:,} arms")
        arms[str(arm)] = arm
    if not arms:
        raise InvalidInput("arms is empty; name at least one arm")
    return tuple(arms.values())


def _normalise(key: str, value: Any) -> Any:
    if value is None and key in ("default_reward", "cap", "trial", "floor", "min_duration"):
        return None
    match key:
        case "arms":
            return _check_arms(value)
        case "policy":
            return value if isinstance(value, Unregistered) else policies.parse(value)
        case "estimator":
            return estimators.parse(value)
        case "rewards":
            return checks.one_of(key, value, ("binary", "number"))
        case "goal" | "window" | "reports" | "default_reward" | "cap":
            return metrics.check_measuring(key, value)
        case "exposure" | "within" | "ends" | "then":
            return audience.check(key, value)
        case "metrics":
            return metrics.parse(value)
        case "min_duration":
            return durations.seconds(key, value, allow_zero=True)
        case "floor":
            return checks.number(key, value, 0, 1)
        case "warmup":
            return checks.whole(key, value)
        case _:
            return value if isinstance(value, Trial) else Trial.from_dict(value)
