"""A Prometheus collector that reads the database on each scrape."""

import logging
from collections.abc import Iterable, Iterator

import liveband
from liveband.errors import InvalidInput, LivebandError, MissingExtra, StoreUnavailable
from liveband.experiment import Experiment
from liveband.results import Stats
from liveband.store import urls

try:
    from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
    from prometheus_client.registry import Collector
except ImportError as error:
    raise MissingExtra.naming("prometheus", "The Prometheus collector") from error

_logger = logging.getLogger("liveband")
# Well inside Prometheus's default of 10 s, so that an outage still gets its scrape.
_TIMEOUT = 2.0
# The field of ArmStats -> its metric.
_BY_ARM: dict[str, tuple[type[CounterMetricFamily | GaugeMetricFamily], str, str]] = {
    "decisions": (CounterMetricFamily, "decisions", "Decisions logged by all processes."),
    "rewards": (CounterMetricFamily, "rewards", "Decisions with a recorded reward."),
    "pending": (GaugeMetricFamily, "pending", "Decisions that still await a reward."),
    "total": (GaugeMetricFamily, "reward_value", "The sum of the recorded rewards."),
    "estimate": (GaugeMetricFamily, "estimate", "The estimator's mean reward."),
    "chance_of_best": (GaugeMetricFamily, "chance_of_best", "Steers traffic; not a verdict."),
    "probability": (GaugeMetricFamily, "allocation", "The chance of being chosen next."),
}


class LivebandCollector(Collector):
    """Reports `experiments`, or else every experiment in `db`. Registering it reads nothing."""

    def __init__(self, *experiments: Experiment, db: urls.Source = None) -> None:
        given = all(isinstance(experiment, Experiment) for experiment in experiments)
        if not given or (experiments and db is not None):
            raise InvalidInput("Give the collector either Experiment objects or a database as db=")
        self._experiments = {experiment.name: experiment for experiment in experiments}
        if len(self._experiments) < len(experiments):
            raise InvalidInput("Two experiments have one name, so their metrics would collide")
        self._db = db

    def describe(self) -> Iterable[Metric]:
        return _families([], {}, up=False)

    def collect(self) -> Iterable[Metric]:
        found, up = [], True
        try:
            for name in self._experiments or liveband.experiments(self._db, timeout=_TIMEOUT):
                try:
                    found.append(self._open(name).stats())
                except StoreUnavailable:
                    raise  # the others would each wait as long
                except LivebandError as error:
                    up = False
                    _logger.warning("No metrics for %r. %s", name, error)
        except LivebandError as error:
            up = False
            _logger.warning("No metrics from the database. %s", error)
        return _families(found, self._fallbacks(), up=up)

    def _fallbacks(self) -> dict[str, int]:
        if self._experiments:
            return {name: experiment.fallbacks for name, experiment in self._experiments.items()}
        try:
            return liveband.fallbacks(self._db)
        except LivebandError:  # `collect` has logged it
            return {}

    def _open(self, name: str) -> Experiment:
        given = self._experiments.get(name)
        return given or Experiment(name, db=self._db, create=False, timeout=_TIMEOUT)


def _families(found: list[Stats], fell_back: dict[str, int], *, up: bool) -> Iterator[Metric]:
    yield GaugeMetricFamily("liveband_up", "Whether every experiment could be read.", float(up))
    for field, (kind, name, text) in _BY_ARM.items():
        family = kind(f"liveband_{name}", text, labels=["experiment", "arm"])
        for stats in found:
            for row in stats:
                if (value := getattr(row, field)) is not None:
                    family.add_metric([stats.name, str(row.arm)], value)
        yield family

    served = dict.fromkeys((stats.name for stats in found), 0) | fell_back
    text = "Fallbacks that this process served while the database was down."
    fallbacks = CounterMetricFamily("liveband_fallbacks", text, labels=["experiment"])
    for name, count in served.items():
        fallbacks.add_metric([name], count)
    yield fallbacks
