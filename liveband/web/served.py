"""The experiments that are served, each opened once."""

from concurrent.futures import Executor
from functools import partial
from typing import NamedTuple

from liveband.config.settings import Settings
from liveband.errors import InvalidInput, UnknownExperiment
from liveband.experiment import Experiment
from liveband.inputs import checks, limits
from liveband.store import urls
from liveband.web.recent import Recent
from liveband.web.refusals import Refusal

# In seconds. Each decision checks the configuration for itself, so this delays no change.
_SETTINGS_LIFETIME = 5.0


class Served(NamedTuple):
    experiment: Experiment
    settings: Settings  # as they were a moment ago


class Catalog:
    def __init__(self, db: urls.Source, threads: Executor) -> None:
        self._db, self._threads = db, threads
        self._found: dict[str, Recent[Served]] = {}
        self._open: dict[str, Experiment] = {}

    async def get(self, name: str, *, anew: bool = False) -> Served:
        if (recent := self._found.get(name)) is None:
            read = partial(self._read, name)
            recent = self._found[name] = Recent(read, _SETTINGS_LIFETIME, self._threads)
        try:
            return await recent.get(anew=anew)
        except BaseException:
            # Callers can make up any number of names.
            self._found.pop(name, None)
            self._open.pop(name, None)
            raise

    def _read(self, name: str) -> Served:
        served = checked(self._open.get(name) or opened(name, self._db))
        self._open[name] = served.experiment
        return served


def opened(name: str, db: urls.Source) -> Experiment:
    try:
        checks.text("An experiment's name", name, limits.NAME_LENGTH)
    except InvalidInput as error:
        raise UnknownExperiment(str(error)) from error
    return Experiment(name, db=db, create=False)


def checked(experiment: Experiment) -> Served:
    if (settings := experiment.settings).trial:
        raise Refusal(
            403,
            "trial_not_served",
            "This is a trial, which is never served over HTTP. Use the library or the command line",
        )
    return Served(experiment, settings)
