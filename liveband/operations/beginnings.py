"""The experiments that have only a few decisions, worked out together.

Opening one costs milliseconds, which is minutes for ten thousand. But with so few decisions no
verdict is possible, no health check can fail, and the model of delay has nothing to learn from. So
one query reads their rows, and the estimator and the policy take each experiment as one run.
Whatever is out of the ordinary is left to be opened.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

import msgspec
import numpy as np

from liveband import policies
from liveband.config.lineup import Config, Lineup
from liveband.config.settings import Settings
from liveband.errors import LivebandError
from liveband.estimators import Auto, SampleAverage
from liveband.evidence import buckets
from liveband.evidence.arrays import Arm, Bools, Evidence, Floats, History, Sums
from liveband.evidence.delay import ENOUGH, LOAD_SLACK
from liveband.policies import allocation
from liveband.store import digests
from liveband.store.database import Database

# The test cannot name a winner on 18 steps. Of the first 16 decisions only conversions make one.
_MOST_CONVERSIONS = 18 - (ENOUGH - buckets.SMALLEST)
# Sums of squares lose no precision that matters up to rewards of this size.
_LARGEST = 1e5


class _Rows(NamedTuple):
    """The columns of `digests.first_rows`."""

    experiment: Floats
    arm: Floats
    time: Floats
    unusual: Floats
    reward: Floats  # NaN where there is none, as are the next two
    at: Floats
    received: Floats


@dataclass
class Beginnings:
    """Experiments whose settings differ only in their arms' names. Arrays are (runs, arms)."""

    settings: Settings
    places: list[int]  # in the list that was given
    arms: list[tuple[Arm, ...]]
    decisions: Floats
    rewards: Sums
    lapsed: Bools  # (runs,), whether the windows have all closed
    times: Floats  # (runs, n), as each bucket's first and last; NaN where there is none
    last_reward: Floats  # (runs,), or NaN

    @property
    def pending(self) -> Floats:
        return (self.decisions - self.rewards.weight) * ~self.lapsed[:, None]

    @cached_property
    def evidence(self) -> Evidence:
        sums = self.rewards._replace(weight=self.decisions - self.pending)
        one_bucket = Sums(*(part[:, None] for part in sums))
        history = History(one_bucket, self.decisions[:, None], self.settings.binary)
        return self.settings.estimator.evidence(history)

    @cached_property
    def situation(self) -> policies.Situation:
        implicit = np.zeros(len(self.places), dtype=bool)
        return self.settings.situation(
            self.evidence, self.decisions, self.pending, implicit=implicit
        )

    @property
    def chances(self) -> Floats:
        own = self.settings
        return allocation.allocate(
            own.policy, self.situation, floor=own.floor_in_force, warmup=own.warmup
        )


def beginnings(
    database: Database, found: Sequence[digests.Found], now: float
) -> Iterator[Beginnings]:
    """For those of the experiments to which this applies."""
    alike: dict[int, tuple[Settings, list[int], list[tuple[Arm, ...]]]] = {}
    for place, row in enumerate(found):
        if plain := _plain(row.config):
            _, places, arms = alike.setdefault(id(plain[0]), (plain[0], [], []))
            places.append(place)
            arms.append(plain[1])
    if not alike:
        return
    with database.read() as session:
        rows = _Rows(*digests.first_rows(session, ENOUGH))
    padded = [np.append(column, np.nan) for column in rows]
    ids: Floats = np.array([row.id for row in found], float)
    starts = rows.experiment.searchsorted(ids)
    counts = rows.experiment.searchsorted(ids, "right") - starts
    are_few = (counts > 0) | np.array([not row.decision for row in found])
    for settings, places, arms in alike.values():
        # A table with a line for each experiment, and NaN after its last decision.
        steps = np.arange(max(counts[places].max(), 1))
        cells = np.where(steps < counts[places, None], starts[places, None] + steps, -1)
        table = _Rows(*(column[cells] for column in padded))
        kept = np.flatnonzero(are_few[places] & _ordinary(table, settings, now))
        if len(kept):
            own = [places[run] for run in kept], [arms[run] for run in kept]
            yield _summed(settings, *own, _Rows(*(column[kept] for column in table)), now)


def _summed(
    settings: Settings, places: list[int], arms: list[tuple[Arm, ...]], rows: _Rows, now: float
) -> Beginnings:
    run, step = np.nonzero(~np.isnan(rows.arm))
    shape, reward = (len(places), len(settings.arms)), rows.reward[run, step]
    cell = run * shape[1] + rows.arm[run, step].astype(np.int64)
    given, value = ~np.isnan(reward), np.nan_to_num(reward)
    decisions, *rewards = (
        np.bincount(cell, each, shape[0] * shape[1]).astype(float).reshape(shape)
        for each in (None, given, value, value * value)
    )
    by_bucket = np.split(
        rows.time, range(buckets.SMALLEST, rows.time.shape[1], buckets.SMALLEST), 1
    )
    times = [end.reduce(bucket, axis=1) for bucket in by_bucket for end in (np.fmin, np.fmax)]
    lapsed = now - _last(rows.time) >= settings.window
    return Beginnings(
        settings,
        places,
        arms,
        decisions,
        Sums(*rewards),
        lapsed,
        np.transpose(times),
        _last(rows.at),
    )


def _ordinary(rows: _Rows, settings: Settings, now: float) -> Bools:
    """Shape (runs,). Comparisons with NaN are false, so padding is ordinary."""
    odd = (rows.unusual > 0) | (rows.arm >= len(settings.arms)) | (abs(rows.reward) > _LARGEST)
    odd |= rows.at > rows.time + settings.window
    decisions, rewards = ((~np.isnan(each)).sum(axis=1) for each in (rows.arm, rows.reward))
    # Windows that are closing, or a load that may be due, need the model of delay.
    first = np.fmin.reduce(rows.time, axis=1)
    longest_gap = np.nan_to_num(_last(rows.received) - first)
    closed = now - _last(rows.time) >= np.maximum(settings.window, LOAD_SLACK * longest_gap)
    settled = (rewards == decisions) | (now - first < settings.window) | closed
    barren = (settings.reports == "all") & (decisions == ENOUGH) & (rewards == 0)
    could_win = settings.binary & (np.nansum(rows.reward, axis=1) > _MOST_CONVERSIONS)
    return np.asarray(~odd.any(axis=1) & settled & ~barren & ~could_win)


def _last(times: Floats) -> Floats:
    return np.asarray(np.fmax.reduce(times, axis=1))


@lru_cache(maxsize=256)
def _plain(config: str) -> tuple[Settings, tuple[Arm, ...]] | None:
    """Settings that many can share, and the arms; None unless they ask for nothing special."""
    try:
        stored = msgspec.json.decode(config)
        arms = tuple(stored["settings"]["arms"])
        if "/" not in stored["settings"]["policy"]:  # a fixed split may name the arms
            stored["settings"]["arms"] = list(range(len(arms)))
        settings = _settings(msgspec.json.encode(stored))
    except (LivebandError, ValueError, LookupError, TypeError):
        return None  # opening it will say what is wrong
    return None if settings is None else (settings, arms)


@lru_cache(maxsize=256)
def _settings(stored: bytes) -> Settings | None:
    config = Config.from_json(stored.decode())
    own, policy = config.settings, config.settings.policy
    if config.lineup != Lineup() or config.screens or own.trial or own.metrics or own.cap:
        return None
    if own.default_reward != 0 or own.reports == "conversions" or len(own.arms) < 2:
        return None
    if not allocation.is_built_in(policy) or policy.state_size or policy.reads_context:
        return None
    if isinstance(policy, policies.Fixed):
        weights = np.array(policy.in_order(own.arms) or [1.0])
        least = weights.min() / weights.sum()
    else:
        least = own.floor_in_force / len(own.arms)
    return (
        own if least >= allocation.STARVED and own.estimator in (Auto(), SampleAverage()) else None
    )
