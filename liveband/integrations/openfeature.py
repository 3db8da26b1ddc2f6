"""An OpenFeature provider: evaluating a flag is `choose`, and tracking an event is `record`."""

import asyncio
import logging
import uuid
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from liveband.config.metrics import REWARD
from liveband.errors import (
    InvalidInput,
    InvalidReward,
    LivebandError,
    MissingExtra,
    StoreUnavailable,
    UnknownExperiment,
)
from liveband.evidence.arrays import Arm
from liveband.experiment import Experiment
from liveband.inputs import checks, limits
from liveband.inputs.contexts import Context
from liveband.inputs.flags import context_of, fitted, flag_value
from liveband.inputs.values import is_placeholder
from liveband.serving import declaring
from liveband.store import connect, urls

try:
    from openfeature import exception
    from openfeature.evaluation_context import EvaluationContext
    from openfeature.flag_evaluation import FlagResolutionDetails, Reason
    from openfeature.provider import AbstractProvider, Metadata
    from openfeature.track import TrackingEventDetails
except ImportError as error:
    raise MissingExtra.naming("openfeature", "The OpenFeature provider") from error

_logger = logging.getLogger("liveband")


def _unit(context: EvaluationContext | None) -> str | None:
    key = context.targeting_key if context else None
    return None if key in (None, "") or is_placeholder(str(key)) else key


def _listed(names: str | Iterable[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def _resolver(kind: type) -> Callable[..., Any]:
    def resolve(
        self: "LivebandProvider",
        flag_key: str,
        default_value: object,
        evaluation_context: EvaluationContext | None = None,
    ) -> FlagResolutionDetails[Any]:
        return self._resolve(flag_key, kind, evaluation_context)

    return resolve


def _in_thread(resolve: Callable[..., Any]) -> Callable[..., Any]:
    """The SDK's own async forms would wait for the database on the event loop."""

    async def resolve_async(*arguments: Any, **options: Any) -> Any:
        return await asyncio.to_thread(resolve, *arguments, **options)

    return resolve_async


class LivebandProvider(AbstractProvider):
    """A flag is the experiment of the same name, and the targeting key is the unit.

    It serves `experiments`, and the others in `db` if that is given or there are no `experiments`.
    `events` maps an event to the flags that it rewards; by default, that is the flag of its name.
    An event is also recorded for the metric of its name, and for those that `metrics` gives it.
    Attributes become the decision's context; `context` names the only ones to keep.
    `values` maps a flag's arms to what they stand for, where their names are not the values.
    """

    def __init__(
        self,
        *experiments: Experiment,
        db: urls.Source = None,
        events: Mapping[str, str | Iterable[str]] | None = None,
        metrics: Mapping[str, str | Iterable[str]] | None = None,
        context: Iterable[str] | None = None,
        values: Mapping[str, Mapping[Arm, Any]] | None = None,
    ) -> None:
        super().__init__()
        if not all(isinstance(experiment, Experiment) for experiment in experiments):
            raise InvalidInput("Give the provider Experiment objects, or a database as db=")
        self._experiments = {experiment.name: experiment for experiment in experiments}
        self._db = db
        self._searches = db is not None or not experiments
        self._events = {event: _listed(flags) for event, flags in (events or {}).items()}
        self._metrics = {event: _listed(names) for event, names in (metrics or {}).items()}
        self._kept = None if context is None else frozenset(_listed(context))
        self._values = {
            flag: {str(arm): value for arm, value in given.items()}
            for flag, given in (values or {}).items()
        }
        self._given = experiments
        self._vetted: set[tuple[str, type]] = set()
        self._down: set[str] = set()  # flags that an outage has kept from being vetted

    def get_metadata(self) -> Metadata:
        return Metadata(name="liveband")

    resolve_boolean_details = _resolver(bool)
    resolve_string_details = _resolver(str)
    resolve_integer_details = _resolver(int)
    resolve_float_details = _resolver(float)
    resolve_object_details = _resolver(dict)
    resolve_boolean_details_async = _in_thread(resolve_boolean_details)
    resolve_string_details_async = _in_thread(resolve_string_details)
    resolve_integer_details_async = _in_thread(resolve_integer_details)
    resolve_float_details_async = _in_thread(resolve_float_details)
    resolve_object_details_async = _in_thread(resolve_object_details)

    def track(
        self,
        tracking_event_name: str,
        evaluation_context: EvaluationContext | None = None,
        tracking_event_details: TrackingEventDetails | None = None,
    ) -> None:
        """A failure is logged, not raised, since the SDK would let it reach the caller."""
        event, details = tracking_event_name, tracking_event_details or TrackingEventDetails()
        unit = _unit(evaluation_context)
        for flag in self._events.get(event, [event]):
            try:
                self._record(self._experiment(flag), unit, details)
            except LivebandError as error:
                unrelated = isinstance(error, UnknownExperiment) and event not in self._events
                level = logging.DEBUG if unrelated else logging.ERROR
                _logger.log(level, "The event %r was not recorded for %r. %s", event, flag, error)
        for metric in dict.fromkeys([event, *self._metrics.get(event, ())]):
            for flag in self._measuring(metric):
                try:
                    self._record(self._experiment(flag), unit, details, metric)
                except LivebandError as error:
                    _logger.error("The metric %r was not recorded for %r. %s", metric, flag, error)

    def _measuring(self, metric: str) -> list[str]:
        """Asked anew each time, since another process may have served the flag, or added the
        metric. It takes one query for each database."""
        flags: list[str] = []
        for given in [*self._given, *[None] * self._searches]:
            try:
                if given is None:
                    found = declaring.measuring(connect.open_database(self._db), metric)
                    named = {each.name for each in self._given}
                    flags += [name for name in found if name not in named]
                elif metric in given.settings.metrics:
                    flags.append(given.name)
            except LivebandError as error:
                _logger.error("The event for the metric %r was not recorded. %s", metric, error)
        return flags

    def _experiment(self, flag: str) -> Experiment:
        if flag not in self._experiments:
            if not self._searches:
                raise UnknownExperiment(f"The provider was given no experiment {flag!r}")
            try:
                checks.text("A flag's key", flag, limits.NAME_LENGTH)
            except InvalidInput as error:
                raise UnknownExperiment(str(error)) from error
            self._experiments[flag] = Experiment(flag, db=self._db, create=False)
        return self._experiments[flag]

    def _resolve(
        self, flag: str, kind: type, context: EvaluationContext | None
    ) -> FlagResolutionDetails[Any]:
        try:
            experiment = self._experiment(flag)
            self._vet(experiment, kind)
            if (unit := _unit(context)) is None:
                raise exception.TargetingKeyMissingError(
                    "Set a targeting key, such as a user or session id; rewards are matched by it"
                )
            decision = experiment.choose(unit, context=self._context(context))
        except UnknownExperiment as error:
            raise exception.FlagNotFoundError(str(error)) from error
        except InvalidInput as error:
            raise exception.InvalidContextError(str(error)) from error
        except LivebandError as error:
            raise exception.GeneralError(str(error)) from error
        if not decision.is_fallback:
            self._down.discard(flag)
        value, variant = self._value(flag, decision.arm, kind), str(decision.arm)
        if decision.id is None:
            reason = Reason.DEFAULT if decision.is_fallback else Reason.STATIC
            return FlagResolutionDetails(value, variant=variant, reason=reason)
        metadata: dict[str, Any] = {"decision": decision.id}
        if decision.probability is not None:  # an imported decision may have none
            metadata["probability"] = decision.probability
        return FlagResolutionDetails(
            value, variant=variant, reason=Reason.SPLIT, flag_metadata=metadata
        )

    def _context(self, context: EvaluationContext | None) -> Context | None:
        attributes = context.attributes if context else {}
        if self._kept is not None:
            attributes = {key: value for key, value in attributes.items() if key in self._kept}
        return context_of(attributes) if attributes else None

    def _vet(self, experiment: Experiment, kind: type) -> None:
        """Before choosing, so that no decision is logged for an arm that nobody will see."""
        if (experiment.name, kind) in self._vetted or experiment.name in self._down:
            return
        try:
            if experiment.settings.trial:
                raise exception.GeneralError(
                    f"{experiment.name!r} is a trial. After an error a flag gives its default, "
                    "which would treat a patient unlogged; call choose() instead"
                )
            for arm in experiment.offered_arms:
                self._value(experiment.name, arm, kind)
        except StoreUnavailable:
            if experiment.fallback is None:
                raise
            # No trial has a fallback. Until `choose` is back, asking again would only add a wait.
            self._down.add(experiment.name)
        else:
            self._vetted.add((experiment.name, kind))

    def _value(self, flag: str, arm: Arm, kind: type) -> Any:
        name, given = str(arm), self._values.get(flag, {})
        value = fitted(given[name], kind) if name in given else flag_value(name, kind)
        if value is not None:
            return value
        raise exception.TypeMismatchError(
            f"The arm {arm!r} of {flag!r} is not a {kind.__name__}. Evaluate the flag as a string, "
            "or give the provider values={flag: {arm: value}}"
        )

    def _record(
        self,
        experiment: Experiment,
        unit: str | None,
        details: TrackingEventDetails,
        metric: str | None = None,
    ) -> None:
        settings, reward = experiment.settings, details.value
        if metric is not None and metric != REWARD:
            settings = settings.for_metric(metric)
        if settings.trial or unit is None:
            raise InvalidInput("Tracking needs a targeting key, and cannot serve a trial")
        if settings.binary:
            # A purchase's value is its amount, and any amount is one conversion.
            sale = isinstance(reward, int | float) and 0 < reward < float("inf")
            reward = 1 if reward is None or sale else reward
        elif reward is None:
            raise InvalidReward("Its values are numbers; pass TrackingEventDetails(value=...)")
        key: Any = details.attributes.get("key")
        if key in (None, "") or is_placeholder(str(key)):
            # Each call is an event of its own, and only a key could show that one is a repeat.
            key = None if settings.binary or settings.averaged else uuid.uuid4()
        experiment.record(reward, unit=unit, key=key, metric=metric)
