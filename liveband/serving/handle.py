"""One process's view of a stored experiment: its configuration and its evidence."""

import functools
import math
import os
import random
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from liveband.config.lineup import Config, Lineup
from liveband.config.metrics import REWARD
from liveband.config.settings import Settings
from liveband.errors import UnknownExperiment
from liveband.evidence.arrays import Arm, Floats
from liveband.inputs import checks
from liveband.policies.base import registry
from liveband.serving import nesting, rollouts
from liveband.serving.snapshot import Snapshot
from liveband.serving.summary_cache import SummaryCache, recipe_for
from liveband.store import catalog, ledgers
from liveband.store.cache import Kind
from liveband.store.database import Database, Marks, Session
from liveband.store.scope import holding

Clock = Callable[[], float]
_SUMMARIES = Kind[int, tuple[int, SummaryCache]]()  # by experiment, with its version's stamp
_WRITERS_SUMMARIES = Kind[int, tuple[int, SummaryCache]]()


@dataclass(frozen=True, slots=True)
class View:
    """One version of the configuration, as a process that knows certain arms sees it."""

    stored: catalog.Stored
    id: int  # of the experiment, or of one metric's ledger
    stamp: int
    config: Config
    names: tuple[Arm, ...]  # every arm, spelled as this process declared it
    known: frozenset[int]  # the arms that it can render
    offered: tuple[int, ...]  # those of them that are active
    enrols: bool  # whether it draws for newcomers
    unlogged: int  # what it serves when it cannot: the rolled-out arm, or the control
    audience: int  # equal in processes that may share an allocation
    recipe: str
    screens: bool  # whether calls must go through `audience`
    nested: bool  # whether the experiment is within another, so that units can leave it


def view_of(
    stored: catalog.Stored, declared: tuple[Arm, ...] | None, metric: str | None = None
) -> View:
    # A view made before a policy was registered must not outlive that.
    return _view(stored, declared, metric, len(registry.classes))


@functools.lru_cache(maxsize=4096)
def _view(
    stored: catalog.Stored, declared: tuple[Arm, ...] | None, metric: str | None, _policies: int
) -> View:
    whole = Config.from_json(stored.config)
    config = whole.for_metric(metric)
    place = [None, *whole.settings.metrics].index(metric)
    spelled = {str(arm): arm for arm in declared or ()}
    names = tuple(spelled.get(str(arm), arm) for arm in config.settings.arms)
    known = [config.places[arm] for arm in spelled if arm in config.places] or range(len(names))
    offered = tuple(sorted(set(known).intersection(config.active)))
    rollout = config.lineup.rollout
    return View(
        stored,
        ledgers.number(stored.id, place),
        stored.stamp,
        config,
        names,
        frozenset(known),
        offered,
        enrols=bool(offered) and config.lineup.status == "open",
        unlogged=rollout if rollout is not None and rollout in known else (offered or known)[0],
        audience=hash((stored.stamp, offered)),
        recipe=recipe_for(config.settings),
        screens=whole.screens,
        nested=bool(whole.settings.within),
    )


class Handle:
    """It holds no lock or connection, so it is safe across threads and fork."""

    def __init__(
        self,
        database: Database,
        name: str,
        stored: catalog.Stored,
        *,
        declared: tuple[Arm, ...] | None,
        clock: Clock,
        seed: int | None,
        metric: str | None = None,
    ) -> None:
        """With a `metric`, it sees the experiment as if that were the reward."""
        self.metric = metric
        self.database, self.name, self.clock, self.seed = database, name, clock, seed
        self.declared = declared  # the arms that this process named, or None for all
        self.view = view_of(stored, declared, metric)
        self._metrics: dict[str, Self] = {}
        self._others: dict[str, Self] = {}
        self._whole: Self | None = None
        self._stream: tuple[int, np.random.Generator] | None = None

    @property
    def id(self) -> int:
        return self.view.id

    @property
    def settings(self) -> Settings:
        """As last seen. `reload` and `snapshot` look again."""
        return self.view.config.settings

    @property
    def lineup(self) -> Lineup:
        return self.view.config.lineup

    def for_metric(self, name: str | None) -> Self:
        """The same experiment as one of its metrics sees it. None stands for the reward."""
        whole = self._whole or self
        if name is None or name == REWARD:
            return whole
        if type(name) is not str or (found := whole._metrics.get(name)) is None:
            view = whole.reload()
            name = checks.one_of("metric", name, [REWARD, *view.config.settings.metrics])
            own: dict[str, Any] = {"declared": whole.declared, "clock": self.clock, "seed": None}
            found = type(self)(self.database, self.name, view.stored, **own, metric=name)
            found._whole, whole._metrics[name] = whole, found
        return found

    def other(self, name: str) -> Self:
        """An experiment that this one is within."""
        if name not in self._others:
            with self.database.read() as session:
                stored = catalog.find(session, name)
            if stored is None:
                raise UnknownExperiment(
                    f"{self.name!r} is within {name!r}, which is not in {self.database.label}. "
                    "Create it, or configure another within"
                )
            own: dict[str, Any] = {"declared": None, "clock": self.clock, "seed": self.seed}
            self._others[name] = type(self)(self.database, name, stored, **own)
        return self._others[name]

    def current(self, *, reading: bool = False) -> View:
        """`reload`, after the experiment's end if that is due: see `analysis.ending`."""
        return self.reload()

    def reload(self, session: Session | None = None) -> View:
        if session is None:
            with self.database.read() as own:
                return self.reload(own)
        if (stored := catalog.find(session, self.name)) is None:
            raise UnknownExperiment(
                f"The experiment {self.name!r} has been deleted from {self.database.label}"
            )
        view = view_of(stored, self.declared, self.metric)
        if view.config.settings.trial and not self.settings.trial:
            # This object knows none of a trial's rules, and would enrol patients without them.
            raise UnknownExperiment(
                f"The experiment {self.name!r} has been deleted, and a trial has taken its name. "
                "Open it anew"
            )
        self.view = view
        return view

    def heads(self, session: Session) -> tuple[View, catalog.Heads]:
        """The ledger's end, with the configuration that goes with it."""
        view = self.view
        while (heads := catalog.heads(session, view.id)) is None or heads.stamp != view.stamp:
            view = self.reload()
        return view, heads

    def summary_cache(self, view: View) -> SummaryCache:
        """Each version starts from the stored summary, which a repair may have replaced."""
        # A thread that has a summary's lock may be waiting for the pooler's connections.
        apart = self.database.occupies_pooler()
        caches = self.database.cache.of(_WRITERS_SUMMARIES if apart else _SUMMARIES)
        stamp, cached = caches.get(view.id, (None, None))
        if cached is None or stamp != view.stamp:
            cached = SummaryCache(view.id, view.config.settings)
            caches[view.id] = view.stamp, cached
        return cached

    def snapshot(self) -> Snapshot:
        """Exact at the time of the call. Its cost does not grow with the history."""
        with self.database.read() as session:
            view, heads = self.heads(session)
            snapshot = self.snapshot_at(session, view, heads.marks)
        self.summary_cache(view).save(self.database)
        return snapshot

    def snapshot_at(self, session: Session, view: View, marks: Marks) -> Snapshot:
        cached = self.summary_cache(view)
        emptied = nesting.emptied_at(session, self.name) if view.nested else math.inf
        until = rollouts.heard_until(session, view.id, view.config.lineup, emptied)
        with holding(cached.lock):
            summary, reached = cached.advance(self.database, session, view.config.settings, marks)
            if session.was_replaced():
                view, heads = self.heads(session)
                return self.snapshot_at(session, view, heads.marks)
            if reached == marks and summary.arms == len(view.names):
                return Snapshot(view.config, summary, reached, self.clock(), until)
            # Another thread or process got further, perhaps with arms that are new to us.
            latest, heads = self.heads(session)
            if heads.marks.decision < reached.decision or heads.marks.reward < reached.reward:
                self.database.cache.clear()  # the ledger is shorter: a backup was restored
            elif latest.stamp == view.stamp:
                return Snapshot(view.config, summary, reached, self.clock(), until)
        return self.snapshot_at(session, latest, heads.marks)

    def summarise(self) -> Marks:
        """Bring the stored summary up to date, so that no reader has to."""
        with self.database.read() as session:
            view, heads = self.heads(session)
            cached = self.summary_cache(view)
            with holding(cached.lock):
                cached.advance(self.database, session, view.config.settings, heads.marks)
        cached.save(self.database, wait=True)
        return heads.marks

    def uniform(self) -> float:
        if self.seed is not None:
            return self._generator().random()
        # The operating system's randomness has no state for a forked worker to repeat.
        return (int.from_bytes(os.urandom(7)) >> 3) / 2**53

    def uniforms(self, count: int) -> Floats:
        if self.seed is not None:
            return self._generator().random(count)
        return np.asarray((np.frombuffer(os.urandom(8 * count), np.uint64) >> 11) / 2**53)

    def _generator(self) -> np.random.Generator:
        """Each process, and each handle, draws its own stream from the seed."""
        if self._stream is None or self._stream[0] != os.getpid():
            with self.database.write() as session:
                number = catalog.claim_stream(session, self.id)
            entropy = random.Random(f"{self.seed}/{number}/{self.name}").getrandbits(128)
            self._stream = (os.getpid(), np.random.default_rng(entropy))
        return self._stream[1]
