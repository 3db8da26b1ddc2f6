"""The public face of a live experiment."""

import dataclasses
import functools
import logging
import os
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from types import EllipsisType  # `...` is the default where None has a meaning of its own
from typing import TYPE_CHECKING, Any, Literal, Self, TypeVar, cast, get_args, overload

from liveband import shared_calls
from liveband.analysis.explanation import Explanation
from liveband.analysis.service import AnalysedService as Service
from liveband.config import changes, settings
from liveband.config.changes import Change
from liveband.config.lineup import Config
from liveband.config.metrics import Metric
from liveband.config.protocol import Trial
from liveband.declaration import Declaration
from liveband.errors import InvalidInput, StoreUnavailable, UnknownExperiment
from liveband.estimators import Estimator
from liveband.evidence.arrays import Arm
from liveband.inputs import checks, limits, values
from liveband.inputs.contexts import Context, all_stored, stored
from liveband.inputs.durations import Duration
from liveband.inputs.times import Span, When, span
from liveband.inputs.values import Unit
from liveband.policies import Policy
from liveband.results import (
    Baseline,
    ClosedReport,
    Decision,
    Fallback,
    Gain,
    LogEntry,
    Problem,
    Receipt,
    Stats,
    Status,
    Verdict,
)
from liveband.segment_results import Segments
from liveband.serving import batches, declaring, outage
from liveband.serving.choosing import Request
from liveband.serving.handle import Clock
from liveband.serving.ledger import Ledger
from liveband.serving.recording import Rewards
from liveband.serving.sharing import Queue
from liveband.store import connect, urls

if TYPE_CHECKING:
    import pandas

T = TypeVar("T")
_RECEIPTS = {status: Receipt(status) for status in get_args(Status)}
_FALLBACK_TIMEOUT = 2.0
_DOWN = (StoreUnavailable, UnknownExperiment)


def experiments(
    db: urls.Source = None, *, archived: bool = False, timeout: float = connect.TIMEOUT
) -> list[str]:
    """The names of a database's experiments; with `archived`, those too. It creates nothing."""
    database = connect.open_database(db, timeout=timeout)
    return declaring.names(database, archived=checks.flag("archived", archived))


def fallbacks(db: urls.Source = None) -> dict[str, int]:
    """How many fallbacks this process has served, for each experiment. It reads no database."""
    here, served = connect.open_database(db).label, outage.fallbacks.copy()
    return {name: count for (database, name), count in served.items() if database == here}


class Experiment:
    """Creates or opens an experiment. A setting that is left out keeps its stored value.

    One object is safe across threads and fork, and can be pickled. docs/reference.md describes
    each argument.

    >>> checkout = Experiment("checkout", arms=["blue", "green"], db=":memory:")
    >>> checkout.choose().record(1).status
    'recorded'
    """

    _service: Service | None  # None until the database has been reached
    _queues: dict[str, Queue]  # these two are for `shared_calls`
    _threads: list[None]

    def __init__(
        self,
        name: str,
        arms: Iterable[Arm] | None = None,
        *,
        db: urls.Source = None,
        policy: Policy | str | None = None,
        estimator: Estimator | str | None = None,
        rewards: Literal["binary", "number"] | None = None,
        goal: Literal["max", "min"] | None = None,
        window: Duration | None = None,
        reports: Literal["auto", "all", "conversions"] | None = None,
        min_duration: Duration | None = None,
        default_reward: float | EllipsisType | None = ...,
        cap: float | None = None,
        metrics: Mapping[str, Metric] | None = None,
        trial: Trial | None = None,
        floor: float | None = None,
        warmup: int | None = None,
        exposure: float | None = None,
        within: Mapping[str, Arm | Sequence[Arm]] | None = None,
        ends: int | Duration | When | None = None,
        then: Literal["close", "best", "winner"] | None = None,
        fallback: Arm | None = None,
        clock: Clock = time.time,
        seed: int | None = None,
        create: bool = True,
        timeout: float | None = None,
        sync: bool = False,
    ) -> None:
        arguments = locals()
        given = {key: arguments[key] for key in settings.KEYS if arguments[key] is not None}
        given["default_reward"] = default_reward
        given = settings.normalise({k: v for k, v in given.items() if v is not ...})
        if fallback is not None and "arms" in given:
            named = {str(arm): arm for arm in given["arms"]}
            fallback = named[checks.one_of("fallback", str(settings.check_arm(fallback)), named)]
        if not callable(clock):
            raise InvalidInput("clock must be a function that returns Unix seconds, like time.time")
        if clock is not time.time:
            checks.number("What clock() returns", clock(), -limits.TIME, limits.TIME)
        if timeout is None:
            timeout = connect.TIMEOUT if fallback is None else _FALLBACK_TIMEOUT
        declaration = Declaration(
            name=checks.text("An experiment's name", name, limits.NAME_LENGTH),
            given=given,
            create=checks.flag("create", create),
            default_file=db is None and not os.environ.get("LIVEBAND_DB"),
            fallback=fallback,
            clock=clock,
            seed=None if seed is None else checks.whole("seed", seed, -(2**128), 2**128),
        )
        self.__setstate__((declaration, db, {"timeout": timeout, "sync": sync}))
        # With a fallback, a service can start while its database is down.
        self._unless_down(lambda service: None, 0, (StoreUnavailable,))

    @classmethod
    def from_file(cls, path: str | os.PathLike[str], **options: Any) -> Self:
        """The experiment of a TOML spec. `options` are those of `Experiment`, such as `db`."""
        from liveband.config.spec import read_spec

        spec = read_spec(path)
        return cls(options.pop("name", spec.name), **spec.declared | options)

    @property
    def name(self) -> str:
        return self._declaration.name

    @property
    def database(self) -> str:
        """The database's path or URL, without any password."""
        return self._database.label

    @property
    def fallback(self) -> Arm | None:
        return self._declaration.fallback

    @property
    def fallbacks(self) -> int:
        """How often this process has served the fallback."""
        return outage.fallbacks[self.database, self.name]

    @property
    def arms(self) -> tuple[Arm, ...]:
        """Every arm that the experiment has had, the control first."""
        return self._open().reload().names

    @property
    def settings(self) -> settings.Settings:
        return self._open().reload().config.settings

    @property
    def archived(self) -> bool:
        return self._open().reload().config.lineup.archived

    @property
    def ends_at(self) -> float | None:
        """When `ends` falls due, in Unix seconds, if it is a time or a duration."""
        return self._open().reload().config.lineup.ends_at

    @property
    def arm_statuses(self) -> dict[Arm, str]:
        """Whether each arm is "active", "paused" or "retired"."""
        view = self._open().reload()
        return {arm: view.config.lineup.status_of(place) for place, arm in enumerate(view.names)}

    @property
    def offered_arms(self) -> tuple[Arm, ...]:
        """The active arms that this process knows, and so may draw now."""
        view = self._open().reload()
        return tuple(view.names[place] for place in view.offered)

    @shared_calls.CHOOSE
    def choose(
        self,
        unit: Unit | None = None,
        *,
        context: Context | None = None,
        force: Arm | None = None,
        stratum: Unit | None = None,
    ) -> Decision:
        """Pick an arm for a visitor, and store that decision.

        `unit` is the visitor's id, and gets the same decision every time. `context` is what is
        known about them beforehand. `force` serves that arm and stores nothing, for QA. `stratum`
        is a patient's site or group in a trial.
        """
        if force is not None:
            view = self._open().view
            if str(settings.check_arm(force)) not in view.config.places:
                view = self._open().reload()
            self._open().allow_unlogged("leave out force")
            return Decision(view.names[view.config.place_of(force)], None, 1.0, self)
        label = None if unit is None else values.label("unit", unit)
        group = None if stratum is None else values.label("stratum", stratum)
        known = None if context is None else stored(context)
        if label is not None and values.is_placeholder(label):
            self._allow_unnamed([label], 0)
            return self._fallback()
        if self._service and self._declaration.fallback is None:
            return Decision(*self._service.choose(label, group, known), self)
        choice = self._unless_down(lambda service: service.choose(label, group, known), 1)
        return Decision(*choice, self) if choice else self._fallback()

    def choose_many(
        self,
        n: int | None = None,
        *,
        units: Iterable[Unit] | None = None,
        contexts: Iterable[Context | None] | None = None,
        strata: Iterable[Unit] | None = None,
    ) -> list[Decision]:
        """`n` decisions, or one for each of `units` or `contexts`; all or nothing."""
        if (n is None and units is None and contexts is None) or not (n is None or units is None):
            raise InvalidInput("Give choose_many either a count or units=[...], or contexts=[...]")
        labels = None if units is None else values.labels("unit", values.batch("units", units))
        count = len(labels or ()) if n is None else checks.whole("n", n, 0, limits.BATCH)
        known = None
        if contexts is not None:
            alone = n is None and units is None
            if hasattr(contexts, "itertuples"):  # a data frame, which iterates over its columns
                contexts = cast(Any, contexts).to_dict("records")
            contexts = values.batch("contexts", contexts, None if alone else count)
            known, count = all_stored(contexts), len(contexts)
        groups = None
        if strata is not None:
            groups = values.labels("stratum", values.batch("strata", strata, count))
        if labels and (unnamed := values.placeholders(labels)):
            self._allow_unnamed(labels, unnamed[0])
            named = [label for label in labels if not values.is_placeholder(label)]
            if contexts is not None:
                pairs = zip(contexts, labels, strict=True)
                contexts = [own for own, label in pairs if not values.is_placeholder(label)]
            drawn = iter(self.choose_many(units=named, contexts=contexts, strata=strata))
            return [self._fallback() if values.is_placeholder(u) else next(drawn) for u in labels]
        request = Request(count, labels, groups, contexts=known)
        made = self._unless_down(lambda service: batches.choose(service, request), count)
        if made is None:
            return [self._fallback() for _ in range(count)]
        return list(map(Decision, *made[:3], [self] * count))

    def assignment(self, unit: Unit) -> Decision | None:
        """The unit's logged decision, if it has one. It writes nothing."""
        found = self._open().assignment(values.label("unit", unit))
        return found and Decision(*found, self)

    def link(self, old: Unit, new: Unit) -> None:
        """Two ids are one person, as at a login. The earlier decision stands for both.

        It is safe to repeat, and also links them in the experiments that this one is `within`.
        """
        ids = [values.label("unit", old), values.label("unit", new)]
        for place in values.placeholders(ids):
            raise values.missing_id("unit", ids[place])
        self._open().link(*ids)

    @shared_calls.RECORD
    def record(
        self,
        reward: float,
        *,
        decision: Decision | str | EllipsisType | None = ...,
        unit: Unit | None = None,
        at: When | None = None,
        key: Unit | None = None,
        replace: bool = False,
        metric: str | None = None,
    ) -> Receipt:
        """Store what a `decision`, or a `unit`, earned. It is safe to repeat.

        `at` is when it happened, if not now. `key` is an order's id, and each distinct key adds to
        the reward once. `replace` corrects a reward. With `metric`, it is a value of that metric.
        """
        checks.flag("replace", replace)
        if isinstance(decision, Decision):
            decision = decision.credited
        if unit is None:
            if decision is ...:
                raise InvalidInput("Say what earned the reward: pass decision= or unit=")
            if decision is None and self._ignores([reward], metric):
                return _RECEIPTS["unlogged"]
        elif decision is not ... and decision is not None:
            raise InvalidInput("Pass decision= or unit=, not both")
        start, end = (None, None) if at is None else span("at", at)
        if start != end:  # a whole day, which only the general rules can place
            target: Any = {"decisions": [decision]} if unit is None else {"units": [unit]}
            return self.record_many(
                [reward], **target, at=at, keys=[key], replace=replace, metric=metric
            )[0]
        label = None if unit is None else values.label("unit", unit)
        status = self._open(metric).record(reward, decision, label, start, values.key(key), replace)
        return _RECEIPTS[status]

    def record_many(
        self,
        rewards: Iterable[float],
        *,
        decisions: Iterable[Decision | str | None] | None = None,
        units: Iterable[Unit] | None = None,
        at: When | Iterable[When | None] | None = None,
        keys: Iterable[Unit | None] | None = None,
        replace: bool = False,
        metric: str | None = None,
    ) -> list[Receipt]:
        """`record` for a batch; all or nothing. `at` is one time, or one for each reward."""
        if (decisions is None) == (units is None):
            raise InvalidInput("Give record_many either decisions=[...] or units=[...]")
        checks.flag("replace", replace)
        numbers = values.batch("rewards", rewards)
        count = len(numbers)
        columns: dict[str, Any] = {}
        if units is not None:
            columns["units"] = values.labels("unit", values.batch("units", units, count))
        else:
            given = values.batch("decisions", decisions, count)
            columns["decisions"] = [
                one.credited if isinstance(one, Decision) else one for one in given
            ]
            if columns["decisions"].count(None) == count and self._ignores(numbers, metric):
                return [_RECEIPTS["unlogged"]] * count
        if at is not None:
            if isinstance(at, Iterable) and not isinstance(at, str | Span):
                spans = [t if t is None else span("at", t) for t in values.batch("at", at, count)]
            else:
                spans = [span("at", at)] * count
            columns["times"] = [each and each.start for each in spans]
            columns["ends"] = [each and each.end for each in spans]
        if keys is not None:
            columns["keys"] = list(map(values.key, values.batch("keys", keys, count)))
        statuses = batches.record(self._open(metric), Rewards(numbers, **columns, replace=replace))
        return list(map(_RECEIPTS.__getitem__, statuses))

    async def achoose(self, unit: Unit | None = None, **options: Any) -> Decision:
        """`choose`, while the event loop goes on. Tasks that wait together share one commit."""
        decision: Decision = await shared_calls.CHOOSE.submit(self, {"unit": unit, **options})
        return decision

    async def arecord(self, reward: float, **options: Any) -> Receipt:
        """`record`, in the manner of `achoose`."""
        if shared_calls.RECORD.is_instant(self, options):
            return self.record(reward, **options)
        receipt: Receipt = await shared_calls.RECORD.submit(self, {"reward": reward, **options})
        return receipt

    @overload
    def stats(self, *, metric: str | None = None, by: None = None) -> Stats: ...
    @overload
    def stats(self, *, metric: str | None = None, by: str) -> Segments[Stats]: ...
    def stats(self, *, metric: str | None = None, by: str | None = None) -> Stats | Segments[Stats]:
        """A row for each arm, exact at the time of the call; or `by` a context's key, for each of
        its values."""
        service = self._current(metric)
        return service.stats() if by is None else service.stats_by(by)

    def context_keys(self) -> list[str]:
        """The keys worth giving as `by`: not ids, constants, or those that hardly anyone has."""
        return self._open().context_keys()

    def to_pandas(self, *, with_arms: str | None = None) -> "pandas.DataFrame":
        """A row for each decision, with its reward, metrics and context.

        A decision whose window passed without a reward has the default one. A blinded trial shows
        no outcomes, and no arms unless `with_arms` gives a reason for the log.
        """
        from liveband.analysis.frames import frame

        if with_arms is not None:
            checks.text("with_arms", with_arms, limits.REASON_LENGTH)
        return frame(self._current(), with_arms)

    def history(self) -> list[LogEntry]:
        """Every change to the experiment, and each change that its estimator saw in the arms."""
        return self._current().history()

    @overload
    def verdict(
        self,
        alpha: float = ...,
        margin: float | None = ...,
        *,
        metric: str | None = ...,
        by: None = ...,
    ) -> Verdict: ...
    @overload
    def verdict(
        self, alpha: float = ..., margin: float | None = ..., *, metric: str | None = ..., by: str
    ) -> Segments[Verdict]: ...
    def verdict(
        self,
        alpha: float = 0.05,
        margin: float | None = None,
        *,
        metric: str | None = None,
        by: str | None = None,
    ) -> Verdict | Segments[Verdict]:
        """What is proven (`status`), and what to do (`action`). Ask as often as you like.

        `by` a context's key, each of its values gets a verdict, and they share the risk `alpha`.
        """
        service = self._current(metric)
        if by is None:
            return service.verdict(alpha, margin)
        return service.verdict_by(by, alpha, margin)

    def best(self) -> Arm:
        """The arm to pick if you must pick now: the winner, or else the likeliest best."""
        return self._current().best()

    def check(self) -> list[Problem]:
        """Health problems; empty if there are none."""
        return self._current().check()

    def gain(self, vs: Baseline = "control", *, metric: str | None = None) -> Gain:
        """The reward gained over the control, an equal split, or the best single arm."""
        checks.one_of("vs", vs, get_args(Baseline))
        return self._current(metric).gain(vs)

    def explain(self, *, metric: str | None = None) -> Explanation:
        """Which features of the context change the best arm, and who does best on which."""
        return self._current(metric).explain()

    def add_arm(self, arm: Arm, *, reason: str | None = None) -> None:
        """Add an arm. A process that named its arms serves it once it names this one too."""
        self._change(changes.add_arm, reason, arm=settings.check_arm(arm))
        self._learn_arms([arm])

    def pause_arm(self, arm: Arm, *, reason: str | None = None) -> None:
        """Stop serving an arm for now. Its visitors get new decisions."""
        self._change(changes.pause_arm, reason, arm=settings.check_arm(arm))

    def resume_arm(self, arm: Arm, *, reason: str | None = None) -> None:
        """Serve a paused arm again. Its visitors get their first decisions back."""
        self._change(changes.resume_arm, reason, arm=settings.check_arm(arm))

    def retire_arm(self, arm: Arm, *, reason: str | None = None) -> None:
        """Withdraw an arm for good. Its history stays, and its rewards still arrive."""
        self._change(changes.retire_arm, reason, arm=settings.check_arm(arm))

    def close_enrolment(self, *, reason: str | None = None) -> None:
        """Newcomers get the control, unlogged, in every process. Rewards still arrive."""
        # Not named `close`, which frameworks and `contextlib.closing` call to release a handle.
        self._change(changes.close, reason)

    def rollout(self, arm: Arm, *, reason: str | None = None) -> None:
        """Serve this arm to everyone."""
        self._change(changes.rollout, reason, arm=settings.check_arm(arm))

    def reopen(self, *, reason: str | None = None) -> None:
        """Undo `close_enrolment`, `rollout` and `archive`."""
        self._change(changes.reopen, reason)

    def archive(self, *, reason: str | None = None) -> None:
        """Close enrolment, and hide it from lists and metrics. Its data and a rollout stay."""
        self._change(changes.archive, reason)

    def unarchive(self, *, reason: str | None = None) -> None:
        """List it again. It stays closed."""
        self._change(changes.unarchive, reason)

    def configure(self, *, reason: str | None = None, **new: Any) -> None:
        """Change stored settings for every process. All history is kept."""
        given = settings.normalise(new)
        self._current().change(changes.configuring(given, reason))
        self._learn_arms(given.get("arms", ()))

    def unblind(self, reason: str) -> None:
        """Show a trial's results by arm from now on. It is logged."""
        self._open().unblind(checks.text("reason", reason, limits.REASON_LENGTH))

    def closed_report(self, reason: str) -> ClosedReport:
        """A trial's results by arm, for its committee. It is logged, and unblinds nobody else."""
        return self._open().closed_report(checks.text("reason", reason, limits.REASON_LENGTH))

    def hold_look(self, reason: str) -> None:
        """Hold a trial's look although outcomes are missing unevenly. It is logged."""
        self._open().hold_look(checks.text("reason", reason, limits.REASON_LENGTH))

    def dispose(self) -> None:
        """Release this process's connections. The next call connects again."""
        self._database.dispose()
        if self._service:  # a trial has connections of its own, which wait for the disk
            self._service.database.dispose()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.dispose()

    def __repr__(self) -> str:
        return f"Experiment({self.name!r}, db={self._database.label!r})"

    def __getstate__(self) -> tuple[Declaration, urls.Source, dict[str, Any]]:
        if self._database.label == ":memory:":
            raise InvalidInput("An experiment in memory cannot be pickled; give db= a file")
        declaration = self._declaration
        if self._service:
            # The copy opens what this one has open, and never creates it anew.
            given = {"arms": self._service.declared} if self._service.declared else {}
            declaration = dataclasses.replace(declaration, given=given, create=False)
        return declaration, self._database.url, self._options

    def __setstate__(self, state: tuple[Declaration, urls.Source, dict[str, Any]]) -> None:
        self._declaration, source, self._options = state
        self._database = connect.open_database(source, **self._options)
        self._service, self._queues, self._threads = None, {}, []
        self._outage = outage.Outage(self._database.label, self.name)

    def _open(self, metric: str | None = None) -> Service:
        if self._service is None:
            self._service = self._declaration.open(self._database)
        return self._service if metric is None else self._service.for_metric(metric)

    def _current(self, metric: str | None = None) -> Service:
        """After an end that is due, so that it shows although nobody has called `choose` since."""
        self._open().current(reading=True)
        return self._open(metric)

    def _change(self, edit: Callable[..., Config], reason: str | None, **detail: Arm) -> None:
        bound = functools.partial(edit, **detail)
        self._current().change(Change(edit.__name__, detail, bound, reason))

    def _learn_arms(self, arms: Iterable[Arm]) -> None:
        """A process can render the arms that it adds itself."""
        if declared := self._open().declared:
            new = [settings.check_arm(arm) for arm in arms if str(arm) not in map(str, declared)]
            self._open().declared = (*declared, *new)
            self._open().reload()

    def _unless_down(
        self, work: Callable[[Service], T], count: int, down: tuple[type[Any], ...] = _DOWN
    ) -> T | None:
        """None if the fallback must be served instead."""
        if self._declaration.fallback is None:
            return work(self._open())
        if not self._outage.resting():
            started = time.monotonic()
            try:
                result = work(self._open())
            except down as error:
                self._outage.failed(error, started)
            else:
                self._outage.worked()
                return result
        self._outage.served(count)
        return None

    def _ignores(self, unlogged: list[Any], metric: str | None) -> bool:
        """Check rewards of unlogged decisions without the database, which may well be down."""
        known = self._service.settings if self._service else None
        if known and metric is not None:  # it may have been added since we last looked
            known = known.for_metric(metric) if metric in list(known.metrics) else None
        values.rewards(unlogged, known is not None and known.binary)
        return known is None or not known.trial

    def _allow_unnamed(self, units: list[str], place: int) -> None:
        """A service with a fallback has asked never to fail, so it is only told in the log."""
        error = values.missing_id("unit", units[place])
        if self._declaration.fallback is None:
            raise error.at_item(place, len(units))
        _warn_once(f"Serving the fallback of {self.name!r}. {error}")

    def _fallback(self) -> Decision:
        assert self._declaration.fallback is not None
        return Fallback(self._declaration.fallback, None, 1.0, self)


def ledger_of(experiment: Experiment, metric: str | None = None) -> Ledger:
    """For liveband's own features that work on rows in bulk; it may change in any release."""
    return experiment._current(metric)


@functools.lru_cache
def _warn_once(message: str) -> None:
    logging.getLogger("liveband").warning(message)
