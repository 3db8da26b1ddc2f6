"""Replay an experiment's ledger once, and note how things stood at about a hundred points."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from liveband.config.lineup import Config
from liveband.evidence.arrays import Floats, Ints
from liveband.inference.offpolicy.gain import Gain
from liveband.serving.ledger import Ledger
from liveband.serving.snapshot import Snapshot
from liveband.store import catalog, lookup, reader

_POINTS = 120
# Each decision may have an allocation of its own, with a chance for every arm.
_MOST_CHANCES = 1_000_000
# With less than this, an arm's reward can hardly be measured.
_LEAST_CHANCE = 1e-6
# A change takes a second to reach every process, and hosts' clocks differ.
_SETTLING = 5.0


@dataclass(frozen=True)
class Timeline:
    """Each point ends a stretch of decisions. Arrays are (points,) or (points, arms)."""

    start: float  # the time of the first decision
    times: Floats
    counts: Floats  # decisions so far
    estimates: Floats  # NaN until an arm has an outcome
    traffic: Floats  # mean chances over the stretch
    gains: Floats  # so far
    radii: Floats
    gain: Gain
    unexplored: int  # decisions in which the policy gave some active arm no chance


def timeline(service: Ledger, snapshot: Snapshot) -> Timeline:
    """Needs at least one decision. Memory does not grow with their number."""
    replay = _Replay(service, snapshot)
    size = math.ceil(snapshot.count / _POINTS)
    points = []
    for piece in _pieces(service, snapshot, size):
        replay.add(piece)
        if replay.summary.count % size == 0:
            points.append(replay.point())
    if replay.summary.count % size:
        points.append(replay.point())
    columns = (np.array(column) for column in zip(*points, strict=True))
    return Timeline(snapshot.first_time, *columns, replay.gain, replay.unexplored)  # type: ignore[call-arg,arg-type]


class _Piece(NamedTuple):
    """Columns of `reader.Page`."""

    id: Ints
    arm: Ints
    allocation: Ints
    time: Floats
    reward: Floats
    at: Floats


def _pieces(service: Ledger, snapshot: Snapshot, size: int) -> Iterator[_Piece]:
    """The ledger, with a cut after every `size` decisions."""
    settings, done = snapshot.config.settings, 0
    rows = min(20_000, _MOST_CHANCES // len(settings.arms))
    for chunk in reader.pages(service.database, service.id, settings, snapshot.marks, size=rows):
        cuts = range(size - done % size, len(chunk.id), size)
        columns = (np.split(getattr(chunk, name), cuts) for name in _Piece._fields)
        yield from map(_Piece, *columns)
        done += len(chunk.id)


class _Replay:
    """Each reward goes in with its decision, so the last point has the estimates of `stats`."""

    def __init__(self, service: Ledger, snapshot: Snapshot) -> None:
        self.service, self.snapshot, self.settings = service, snapshot, snapshot.config.settings
        self.arms = len(self.settings.arms)
        self.summary, whole = self.settings.new_summary(), snapshot.summary
        self.summary.origin, self.summary.last_event = whole.origin, whole.last_event.copy()
        self.summary.raised, self.summary.loads = whole.raised, whole.loads
        self.gain, self.unexplored = Gain(self.arms), 0
        self._traffic = np.zeros(self.arms)
        with service.database.read() as session:
            dated = catalog.versions(session, service.id)
        self._changed = np.maximum.accumulate([time for time, _ in dated])
        self._needed = np.array([_arms_needed(Config.from_json(text)) for _, text in dated])

    def add(self, piece: _Piece) -> None:
        lapsed = piece.time + self.settings.window <= self.snapshot.known_through
        if self.settings.trial:  # an outcome is used only once its follow-up has ended
            piece = piece._replace(reward=np.where(lapsed, piece.reward, np.nan))
        self.summary.add_outcomes(piece.id, piece.arm, piece.time, piece.reward, piece.at)

        ids, drawn_from = np.unique(piece.allocation, return_inverse=True)
        with self.service.database.read() as session:
            chances = lookup.chances(session, self.service.id, ids.tolist(), self.arms)
        logged = piece.allocation > 0
        self._traffic += np.bincount(drawn_from) @ chances
        self._traffic += np.bincount(piece.arm[~logged], minlength=self.arms)

        rewards = piece.reward
        if self.settings.default_reward is not None:
            silent = np.isnan(rewards) & (lapsed | self.snapshot.reports_only_conversions)
            rewards = np.where(silent, self.settings.default_reward, rewards)
        explored = (chances >= _LEAST_CHANCE).sum(axis=1)[drawn_from] >= self._needed_at(piece.time)
        self.unexplored += int((logged & ~explored).sum())
        used = logged & explored & ~np.isnan(rewards)
        self.gain.add(chances, drawn_from[used], piece.arm[used], rewards[used])

    def point(self) -> tuple[Floats | float, ...]:
        latest = self.snapshot
        if self.summary.count == latest.count:  # only the whole summary dates each further reward
            self.summary.arrivals = latest.summary.arrivals
        then = Snapshot(latest.config, self.summary, latest.marks, latest.now, latest.until)
        seen = then.history.sums.weight[0].sum(axis=0) > 0
        estimates = np.where(seen, then.evidence.mean[0], np.nan)
        traffic, self._traffic = self._traffic / self._traffic.sum(), np.zeros(self.arms)
        time = float(self.summary.latest.max())
        return time, float(then.count), estimates, traffic, self.gain.total, self.gain.radius

    def _needed_at(self, times: Floats) -> Ints:
        """Close to a change, either side of it may have been in force."""
        before, after = (
            self._needed[self._changed[1:].searchsorted(times + shift)]
            for shift in (-_SETTLING, _SETTLING)
        )
        return np.minimum(before, after)  # type: ignore[no-any-return]


def _arms_needed(config: Config) -> int:
    """How many arms must have a chance, if none is starved.

    Under a floor, an arm without a chance was not on offer, whatever the configuration says.
    """
    floored = config.settings.floor_in_force >= _LEAST_CHANCE * len(config.active)
    return 1 if floored else len(config.active)
