"""From a declaration to the service that runs it."""

import functools
import logging
from dataclasses import dataclass
from typing import Any

from liveband.analysis.service import AnalysedService
from liveband.config import changes
from liveband.config.lineup import Config
from liveband.config.settings import Settings
from liveband.errors import InvalidInput
from liveband.evidence.arrays import Arm
from liveband.serving import declaring
from liveband.serving.handle import Clock, view_of
from liveband.store import catalog, connect
from liveband.store.database import Database

_logger = logging.getLogger("liveband")


@dataclass
class Declaration:
    name: str
    given: dict[str, Any]  # the settings that the caller gave, normalised
    create: bool
    default_file: bool  # whether the caller left the database's place to us
    fallback: Arm | None
    clock: Clock
    seed: int | None

    def open(self, database: Database) -> AnalysedService:
        arms: tuple[Arm, ...] | None = self.given.get("arms")
        stored = declaring.find(database, self.name)
        if stored is None:
            if arms is None or not self.create:
                raise declaring.unknown(database, self.name)
            settings = Settings.declare(self.given)
            self._check_fallback(Config(settings))
            if self.default_file:
                connect.note_default_file(database)
            stored = self._create(database, settings)
        view = view_of(stored, arms)
        declaring.check(database, self.name, view, self.given)
        config = view.config
        self._check_fallback(config)
        control = config.settings.arms[0]
        if str(control) in map(str, (arms or ())[1:]):
            _logger.warning("The control of %r stays %r, its first arm", self.name, control)
        kind = AnalysedService
        if config.settings.trial:
            from liveband.trials.service import TrialService

            # A power cut must not lose a patient who has been treated.
            kind, database = TrialService, connect.synced(database)
        service = kind(database, self.name, stored, declared=arms, clock=self.clock, seed=self.seed)
        arms = arms or ()
        changes.refuse_misspelt(config, arms)  # before any of them is added
        for place, arm in enumerate(arms):
            if str(arm) not in config.places:
                present = [a for i, a in enumerate(arms) if i < place or str(a) in config.places]
                add = functools.partial(changes.add_arm, arm=arm, beside=present)
                service.change(changes.Change("add_arm", {"arm": arm}, add))
        metrics = self.given.get("metrics", {}).items()
        if new := {name: each for name, each in metrics if name not in config.settings.metrics}:
            service.change(changes.configuring({"metrics": new}))
        return service

    def _create(self, database: Database, settings: Settings) -> catalog.Stored:
        if not settings.trial:
            return declaring.create(database, self.name, settings, self.clock)
        from liveband.trials import creation

        facts = creation.simulate(settings)
        stored = declaring.create(connect.synced(database), self.name, settings, self.clock, facts)
        if facts:
            creation.announce(self.name, settings, facts["simulated"])
        return stored

    def _check_fallback(self, config: Config) -> None:
        if self.fallback is None:
            return
        if config.settings.trial:
            raise InvalidInput("A trial cannot treat a patient unlogged; remove fallback")
        if "arms" not in self.given:
            config.place_of(self.fallback)
