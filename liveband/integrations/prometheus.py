"""A Prometheus collector that reads the database on each scrape."""

import logging
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain

import numpy as np

import liveband
from liveband.errors import InvalidInput, LivebandError, MissingExtra, StoreUnavailable
from liveband.experiment import Experiment
from liveband.operations.beginnings import Beginnings
from liveband.operations.shelf import Shelf
from liveband.operations.upgrading import existing
from liveband.policies import posterior
from liveband.results import ArmStats, Guardrail
from liveband.store import urls
from liveband.store.reader import with_none

try:
    from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
    from prometheus_client.registry import Collector
    from prometheus_client.samples import Sample
except ImportError as error:
    raise MissingExtra.naming("prometheus", "The Prometheus collector") from error

_logger = logging.getLogger("liveband")
# Seconds without an answer, after which a scrape reports an outage. Prometheus waits for 10 by
# default, and many set it to 5. The timeout of the experiments that we open comes first.
_SILENCE, _TIMEOUT = 4.0, 2.0
# Raise this when `_Figures` change: stored ones are then made again.
_RECIPE = "gauges/2"
# The field of ArmStats -> its metric.
_Fields = dict[str, tuple[type[CounterMetricFamily | GaugeMetricFamily], str, str]]
_BY_ARM: _Fields = {
    "decisions": (CounterMetricFamily, "decisions", "Decisions logged by all processes."),
    "rewards": (CounterMetricFamily, "rewards", "Decisions with a recorded reward."),
    "pending": (GaugeMetricFamily, "pending", "Decisions that still await a reward."),
    "total": (GaugeMetricFamily, "reward_value", "The sum of the recorded rewards."),
    "estimate": (GaugeMetricFamily, "estimate", "The estimator's mean reward."),
    "chance_of_best": (GaugeMetricFamily, "chance_of_best", "Steers traffic; not a verdict."),
    "probability": (GaugeMetricFamily, "allocation", "The chance of being chosen next."),
}
# The same for an experiment's further metrics. They steer nothing, and so have fewer.
_BY_METRIC: _Fields = {
    "rewards": (CounterMetricFamily, "metric_reports", "Decisions with a value of the metric."),
    "pending": (GaugeMetricFamily, "metric_pending", "Decisions that may yet get one."),
    "total": (GaugeMetricFamily, "metric_value", "The sum of the decisions' values."),
    "mean": (GaugeMetricFamily, "metric_mean", "The metric's mean, or the ratio."),
}
_STATUSES = ("held", "open", "breached")


@dataclass(slots=True)
class _Figures:
    """What a scrape shows of one experiment."""

    name: str
    arms: tuple[ArmStats, ...]
    metrics: dict[str, tuple[ArmStats, ...]]
    guardrails: tuple[Guardrail, ...]


def _figures(experiment: Experiment) -> _Figures:
    settings = experiment.settings
    # First, since it may pause an arm.
    guardrails = experiment.verdict().guardrails if settings.guardrails else ()
    metrics = {name: experiment.stats(metric=name).arms for name in settings.metrics}
    return _Figures(experiment.name, experiment.stats().arms, metrics, guardrails)


def _first_figures(names: list[str], some: Beginnings) -> Iterator[_Figures]:
    """The same for experiments that have hardly begun, as far as a scrape shows them."""
    counts = np.array([some.decisions, some.rewards.weight, some.pending], int)
    estimates = np.where(some.evidence.weight > 0, some.evidence.mean, np.nan)
    best = posterior.chance_of_best(some.situation)
    columns = (*counts, some.rewards.total, best, some.chances)
    figures = zip(
        *(each.ravel().tolist() for each in columns), with_none(estimates.ravel()), strict=True
    )
    for name, arms in zip(names, some.arms, strict=True):
        rows = (
            ArmStats(arm, "active", made, rewards, total, pending, mean, mean, None, top, chance)
            for arm, (made, rewards, pending, total, top, chance, mean) in zip(
                arms, figures, strict=False
            )
        )
        yield _Figures(name, tuple(rows), {}, ())


# An experiment's name, and its figures or what went wrong; None if there is nothing to show.
_Outcome = tuple[str, _Figures | LivebandError | None]


class _Reading(threading.Thread):
    """Reads apart from the scrape, which cannot shorten the timeouts of a user's experiments."""

    def __init__(self, read: Callable[[], Iterable[_Outcome]]) -> None:
        super().__init__(name="liveband", daemon=True)
        self._read = read
        self.found: list[_Figures] = []
        self.complete = False
        self._progressed = time.monotonic()

    def run(self) -> None:
        complete = True
        try:
            for name, outcome in self._read():
                if isinstance(outcome, LivebandError):
                    complete = False
                    _logger.warning("No metrics for %r. %s", name, outcome)
                elif outcome:
                    self.found.append(outcome)
                self._progressed = time.monotonic()
            self.complete = complete
        except LivebandError as error:
            _logger.warning("No metrics from the database. %s", error)

    def finishes(self) -> bool:
        """Waits for as long as experiments keep coming."""
        asked = time.monotonic()
        while self.is_alive():
            if (left := max(asked, self._progressed) + _SILENCE - time.monotonic()) <= 0:
                return False
            self.join(left)
        return True


class LivebandCollector(Collector):
    """Reports `experiments`, or else every experiment in `db`. Registering it reads nothing."""

    shows_trials = True

    def __init__(self, *experiments: Experiment, db: urls.Source = None) -> None:
        given = all(isinstance(experiment, Experiment) for experiment in experiments)
        if not given or (experiments and db is not None):
            raise InvalidInput("Give the collector either Experiment objects or a database as db=")
        self._experiments = {experiment.name: experiment for experiment in experiments}
        if len(self._experiments) < len(experiments):
            raise InvalidInput("Two experiments have one name, so their metrics would collide")
        self._db = db
        self._reading: _Reading | None = None

    def describe(self) -> Iterable[Metric]:
        return _families([], {}, up=False)

    def collect(self) -> Iterable[Metric]:
        # In an outage, scrapes share one thread that waits, and do not each add their own.
        if not (reading := self._reading) or not reading.is_alive():
            reading = _Reading(self._of_given if self._experiments else self._of_database)
            reading.start()
            self._reading = reading
        if not (finished := reading.finishes()):
            _logger.warning("No metrics from the database. It gave no answer in %g s", _SILENCE)
        return _families(list(reading.found), self._fallbacks(), up=finished and reading.complete)

    def _of_given(self) -> Iterator[_Outcome]:
        for name, experiment in self._experiments.items():
            try:
                yield name, None if experiment.archived else _figures(experiment)
            except StoreUnavailable:
                raise  # the others would each wait as long
            except LivebandError as error:
                yield name, error

    def _of_database(self) -> Iterator[_Outcome]:
        """Only experiments whose stored figures no longer stand are opened."""
        existing(self._db, _TIMEOUT)
        shelf = Shelf(self._db, _RECIPE, _Figures, _figures, _first_figures, timeout=_TIMEOUT)
        items = shelf.items(trials=self.shows_trials)
        due = [item for item in items if item.due]
        for item in chain([item for item in items if not item.due], shelf.renew(due)):
            yield item.name, item.error or item.value

    def _fallbacks(self) -> dict[str, int]:
        if self._experiments:
            return {name: experiment.fallbacks for name, experiment in self._experiments.items()}
        try:
            return liveband.fallbacks(self._db)
        except LivebandError:  # `collect` has logged it
            return {}


def _of_arms(
    fields: _Fields, labels: list[str], groups: list[tuple[list[str], tuple[ArmStats, ...]]]
) -> Iterator[Metric]:
    # Making each arm's labels once, and not in `add_metric`, halves the work for a large scrape.
    names = ["experiment", *labels, "arm"]
    rows = [
        (dict(zip(names, [*group, str(row.arm)], strict=True)), row)
        for group, arms in groups
        for row in arms
    ]
    for field, (kind, name, text) in fields.items():
        family = kind(f"liveband_{name}", text, labels=names)
        series = family.name + "_total" * (kind is CounterMetricFamily)
        for own, row in rows:
            if (value := getattr(row, field)) is not None:
                family.samples.append(Sample(series, own, value))
        yield family


def _of_guardrails(found: list[_Figures]) -> Iterator[Metric]:
    def family(name: str, text: str, *more: str) -> GaugeMetricFamily:
        labels = ["experiment", "metric", "arm", *more]
        return GaugeMetricFamily(f"liveband_guardrail_{name}", text, labels=labels)

    statuses = family("status", "1 for the status that the arm has, else 0.", "status")
    limits = family("limit", "How much worse than the control the arm may be.")
    lifts = family("lift", "How much higher than the control's the arm's metric is.")
    for each in found:
        for own in each.guardrails:
            labels = [each.name, own.metric, str(own.arm)]
            for status in _STATUSES:
                statuses.add_metric([*labels, status], float(status == own.status))
            limits.add_metric(labels, own.limit)
            if own.lift is not None:
                lifts.add_metric(labels, own.lift)
    yield from (statuses, limits, lifts)


def _families(found: list[_Figures], fell_back: dict[str, int], *, up: bool) -> Iterator[Metric]:
    yield GaugeMetricFamily("liveband_up", "Whether every experiment could be read.", float(up))
    yield from _of_arms(_BY_ARM, [], [([each.name], each.arms) for each in found])
    measured = [([each.name, name], own) for each in found for name, own in each.metrics.items()]
    yield from _of_arms(_BY_METRIC, ["metric"], measured)
    yield from _of_guardrails(found)

    served = dict.fromkeys((stats.name for stats in found), 0) | fell_back
    text = "Fallbacks that this process served while the database was down."
    fallbacks = CounterMetricFamily("liveband_fallbacks", text, labels=["experiment"])
    for name, count in served.items():
        fallbacks.add_metric([name], count)
    yield fallbacks
