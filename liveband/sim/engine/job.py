"""One design in one world, checked and cut into chunks of runs."""

import dataclasses
import math
import secrets
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from liveband.config.lineup import Config
from liveband.config.settings import Settings
from liveband.errors import InvalidInput
from liveband.evidence.arrays import Bools, Floats, Ints
from liveband.inference.case import keeps_needs
from liveband.inputs import checks
from liveband.sim import size_limits
from liveband.sim.size_limits import check_size
from liveband.sim.world.definition import World
from liveband.sim.world.truth import draw_ends

OPTIONS = ("runs", "seed", "batch", "stop", "alpha", "margin")
_DEFAULT_RUNS = 1_000
# The contextual policy takes seconds for each run.
_DEFAULT_RUNS_WITH_CONTEXTS = 20
# A chunk is large enough to hide Python's overhead, and small enough for the processor's cache.
_CHUNK_RUNS, _CHUNK_CELLS, _CHUNK_PENDING = 2_000, 200_000, 1_000_000
# With delay, each pair of arms has the verdict's sums for every block of the history.
_CHUNK_PAIRS = 2_500
# Long runs go in smaller chunks, so that every core gets some.
_CHUNK_STEPS, _FEWEST_RUNS = 4_000_000, 250


@dataclass(frozen=True)
class Job:
    """Build one with `Job.declare`, which checks every value."""

    world: World
    settings: Settings
    runs: int
    seed: int
    batch: int
    stop: str | None
    alpha: float
    margin: float | None
    ends: Ints | None  # see `draw_ends`

    @classmethod
    def declare(cls, world: World, given: Mapping[str, Any]) -> "Job":
        """`given` holds settings of an experiment, and any of OPTIONS."""
        options = {key: given[key] for key in OPTIONS if given.get(key) is not None}
        settings = _settings(world, {k: v for k, v in given.items() if k not in OPTIONS})
        usual = _DEFAULT_RUNS_WITH_CONTEXTS if world.contexts else _DEFAULT_RUNS
        runs = options.get("runs", world.runs or usual)
        runs = checks.whole("runs", runs, 1, size_limits.RUNS)
        if world.runs not in (None, 1, runs):
            raise InvalidInput(
                f"The world has means for {world.runs:,} runs, but runs is {runs:,}; "
                "leave runs out, or make them agree"
            )
        check_size("runs × arms", runs * world.arms, size_limits.CELLS, "Use fewer runs.")
        stop, margin = options.get("stop"), options.get("margin")
        if stop is None and options.keys() & {"alpha", "margin"}:
            raise InvalidInput('alpha and margin belong to the verdict, so add stop = "verdict"')
        personalises = settings.policy.reads_context and bool(world.contexts)
        if personalises and world.metrics:
            raise InvalidInput(
                "The contextual policy is simulated on its reward alone; leave out metrics"
            )
        if stop and personalises:
            raise InvalidInput(
                "The simulator has no verdict on personalising, so a contextual run cannot stop at "
                "one; leave out stop"
            )
        return cls(
            world,
            settings,
            runs,
            seed=checks.whole("seed", options.get("seed", new_seed()), 0, 2**128),
            batch=checks.whole("batch", options.get("batch", 1), 1, size_limits.HORIZON),
            stop=None if stop is None else checks.one_of("stop", stop, ("verdict",)),
            alpha=checks.number("alpha", options.get("alpha", 0.05), 0, 0.5, above=True),
            margin=margin if margin is None else checks.number("margin", margin, 0, above=True),
            ends=None if world.contexts else draw_ends(world),
        )

    @property
    def sign(self) -> float:
        return -1.0 if self.settings.goal == "min" else 1.0

    @cached_property
    def running(self) -> Bools:
        """Shape (arms,). An arm with a weight of 0 is neither served nor compared."""
        return Config(self.settings).running

    @cached_property
    def offered(self) -> Ints:
        """The places of the running arms."""
        return np.flatnonzero(self.running)

    @property
    def metrics(self) -> list[str]:
        """Those that the world describes, in the experiment's order."""
        return [name for name in self.settings.metrics if name in self.world.metrics]

    @property
    def origin(self) -> float:
        """What normal rewards are measured from, to keep their squares precise."""
        return 0.0 if self.world.noise is None else float(self.world.means[0, 0, 0])

    @property
    def personalises(self) -> bool:
        """Whether each visitor gets their own chances. Each run then has its own model."""
        return self.settings.policy.reads_context and bool(self.world.contexts)

    @property
    def predicts(self) -> bool:
        """Whether the verdict that ends a run has contexts to predict rewards from."""
        return bool(self.stop and self.world.contexts)

    @property
    def one_by_one(self) -> bool:
        """Whether each decision must be followed by itself, rather than in sums."""
        capped = self.world.order is not None or self.settings.cap is not None
        waits = self.refereed and not self.settings.auto_window and self.settings.reports != "all"
        followed = self.world.silent or self.ends is None or self.predicts
        return followed or bool(self.stop and capped) or waits

    @property
    def refereed(self) -> bool:
        """Whether the verdict's sums are kept."""
        return bool(self.stop) or keeps_needs(self.settings)

    @property
    def has_calendar(self) -> bool:
        """A world without arrivals has no days, so like a list it need not wait for any."""
        return self.world.paced or self.settings.min_duration is not None

    @property
    def min_duration(self) -> float:
        return self.settings.min_duration_in_force * self.has_calendar

    @property
    def bucketed(self) -> bool:
        """Whether the past is kept in buckets. A verdict looks for changes under any estimator."""
        return self.one_by_one or self.settings.estimator.needs_buckets or bool(self.stop)

    def chunks(self) -> Iterator["Chunk"]:
        """They depend on the job alone, so results do not depend on who runs them."""
        world = self.world
        count = math.ceil(self.runs / self._chunk_size())
        # Rival designs with one seed meet the same worlds.
        offset = np.zeros((self.runs, world.arms))
        if world.spread:
            offset += world.spread * np.random.default_rng(self.seed).standard_normal(offset.shape)
        for index in range(count):
            rows = slice(self.runs * index // count, self.runs * (index + 1) // count)
            job = self
            if len(world.means) > 1:
                job = dataclasses.replace(self, world=world.of_runs(rows))
            yield Chunk(job, offset[rows], np.random.SeedSequence(self.seed, spawn_key=(index,)))

    def _chunk_size(self) -> int:
        if self.personalises:
            return 1
        world = self.world
        width = 2 * world.horizon.bit_length() if self.bucketed else 1
        size = min(_CHUNK_RUNS, _CHUNK_CELLS // (world.arms * width))
        size = min(size, max(_CHUNK_STEPS // world.horizon, _FEWEST_RUNS))
        if self.refereed:
            size = min(
                size, (_CHUNK_PAIRS if self.one_by_one else 2 * _CHUNK_CELLS) // world.arms**2
            )
        if self.one_by_one:
            median = 0.0 if world.delay is None else world.delay.max() * world.per_second
            wait = median * math.exp(world.delay_spread**2 / 2) + self.batch
            size = min(size, int(_CHUNK_PENDING / min(wait, world.horizon)))
        if self.predicts:  # every decision is kept
            size = min(size, int(_CHUNK_PENDING // world.horizon))
        return max(size, 1)


@dataclass(frozen=True)
class Chunk:
    job: Job
    offset: Floats  # (runs, arms), what `World.spread` adds to each run's means
    seed: np.random.SeedSequence


def new_seed() -> int:
    return secrets.randbelow(10**9)


def _settings(world: World, given: dict[str, Any]) -> Settings:
    kind = "binary" if world.binary else "number"
    implied: dict[str, Any] = {"arms": range(world.arms), "rewards": kind}
    if not world.silent and given.get("reports") != "conversions":
        implied["default_reward"] = None
    settings = Settings.declare(implied | given)
    if len(settings.arms) != world.arms:
        raise InvalidInput(
            f"The experiment has {len(settings.arms)} arms but the world has {world.arms}; "
            "give one mean for each arm"
        )
    if settings.binary and not world.binary:
        raise InvalidInput('The world has numeric rewards, so set rewards = "number"')
    _check_metrics(world, settings)
    return settings


def _check_metrics(world: World, settings: Settings) -> None:
    checks.known_keys(world.metrics, settings.metrics, "the world's metrics")
    for name, metric in settings.metrics.items():
        if (own := world.metrics.get(name)) is None:
            if metric.guardrail is not None:
                raise InvalidInput(
                    f"The guardrail on {name!r} costs traffic, so the world must describe it. Add "
                    f"[world.metrics.{name}], such as means = [200, 200] and noise = 80"
                )
        elif own.binary != (metric.kind == "binary"):
            spread = "neither noise nor order" if metric.kind == "binary" else "noise or order"
            raise InvalidInput(f"The world's {name!r} is a {metric.kind}, so give it {spread}")
        elif (
            own.dropout.any()
            and metric.kind != "ratio"
            and settings.for_metric(name).default_reward is not None
        ):
            raise InvalidInput(
                f"A visitor without a value of {name!r} counts as its default, so leave out its "
                "dropout, and allow for it in means"
            )
