"""For the tests of a program that uses liveband."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import Any

from liveband import policies
from liveband.analysis.service import AnalysedService
from liveband.config import audience, changes
from liveband.config.lineup import Config
from liveband.config.settings import Settings, check_arm
from liveband.errors import InvalidInput, StoreUnavailable
from liveband.evidence.arrays import Arm
from liveband.experiment import Experiment
from liveband.inputs import checks, limits
from liveband.results import Status
from liveband.serving import declaring
from liveband.serving.choosing import Choice, Choices, Request
from liveband.serving.handle import view_of
from liveband.serving.recording import Rewards
from liveband.store import catalog, connect


@dataclass(frozen=True, slots=True)
class Chosen:
    """One answer of `choose`."""

    unit: str | None
    id: str | None
    context: dict[str, Any]


@dataclass(frozen=True, slots=True)
class Recorded:
    """One reward that was given to `record`."""

    reward: float
    unit: str | None  # also where only its decision was given
    decision: str | None
    metric: str | None
    key: str | None
    at: float | None
    status: Status


@dataclass
class Override:
    """What the program has done under `override`, in order."""

    arm: Arm
    choices: list[Chosen] = field(default_factory=list)
    records: list[Recorded] = field(default_factory=list)
    _service: AnalysedService | None = field(default=None, repr=False)

    @property
    def rewards(self) -> list[float]:
        """The values recorded for the reward, as opposed to a metric."""
        return [each.reward for each in self.records if each.metric is None]


_in_force: list[tuple[str, Override]] = []


@contextmanager
def override(experiment: Experiment | str, arm: Arm) -> Iterator[Override]:
    """Serve this arm to everyone, keep what is recorded, and leave the database alone.

    It holds for every `Experiment` of that name in this process, also for those made meanwhile.
    Calls are checked as they are in production, against an empty database in memory.

    >>> with override("checkout", "green") as seen:
    ...     decision = Experiment("checkout", ["blue", "green"]).choose("ann")
    ...     _ = decision.record(1)
    >>> decision.arm, seen.rewards
    ('green', [1])
    """
    made = Override(check_arm(arm))
    if isinstance(experiment, Experiment):
        name, made._service = experiment.name, _stand_in(experiment, made)
    else:
        name = checks.text("An experiment, or its name,", experiment, limits.NAME_LENGTH)
    _in_force.append((name, made))
    Experiment._service = _Redirect()  # type: ignore[assignment]
    try:
        yield made
    finally:
        _in_force[:] = [each for each in _in_force if each[1] is not made]
        if not _in_force:
            del Experiment._service


class _Redirect:
    """Takes the place of `Experiment._service` for a while, so that production pays nothing."""

    def __get__(self, experiment: Experiment, owner: object) -> object:
        for name, made in reversed(_in_force):
            if name == experiment.name:
                made._service = made._service or _stand_in(experiment, made)
                return made._service
        return vars(experiment)["_service"]

    def __set__(self, experiment: Experiment, service: object) -> None:
        vars(experiment)["_service"] = service


def _stand_in(experiment: Experiment, made: Override) -> AnalysedService:
    declaration, real = experiment._declaration, vars(experiment)["_service"]
    if real:
        settings = replace(real.settings, arms=real.view.names)
    elif found := _stored(experiment):
        view = view_of(found, declaration.given.get("arms"))
        known = Config(replace(view.config.settings, arms=view.names))
        settings = changes.configure(known, declaration.given).settings
    else:
        # Neither the code nor a database need say what the rewards are, so then take any.
        unknown = {} if "arms" in declaration.given else {"arms": [made.arm], "rewards": "number"}
        settings = Settings.declare(unknown | declaration.given)
    if settings.trial:
        raise InvalidInput('A trial cannot treat a patient unlogged; test it with db=":memory:"')
    served = Config(settings).place_of(made.arm)
    policy = policies.Fixed([float(place == served) for place in range(len(settings.arms))])
    settings = replace(settings, policy=policy, floor=None, warmup=0, **audience.DEFAULTS)
    database, clock = connect.open_database(":memory:"), declaration.clock
    stored = declaring.create(database, experiment.name, settings, clock)
    service = _Watched(database, experiment.name, stored, declared=None, clock=clock, seed=None)
    service.seen = made
    return service


def _stored(experiment: Experiment) -> catalog.Stored | None:
    """It creates and upgrades nothing, and a test may run where the database is out of reach."""
    with suppress(StoreUnavailable):
        if experiment._database.revision() is not None:
            with experiment._database.read() as session:
                return catalog.find(session, experiment.name)
    return None


class _Watched(AnalysedService):
    """Every call takes the path of a batch, and is noted there."""

    has_shortcut = False
    seen: Override

    def choose(
        self, unit: str | None, stratum: str | None = None, context: str | None = None
    ) -> Choice:
        units, strata, contexts = (
            None if one is None else [one] for one in (unit, stratum, context)
        )
        made = self.choose_many(Request(1, units, strata, contexts=contexts))
        return made.arms[0], made.ids[0], made.probabilities[0]

    def choose_many(self, request: Request) -> Choices:
        made, nothing = super().choose_many(request), [None] * request.size
        contexts = [json.loads(text or "{}") for text in request.contexts or nothing]
        self.seen.choices += map(Chosen, request.units or nothing, made.ids, contexts)
        return made

    def record_many(self, rewards: Rewards, *, dry_run: bool = False) -> list[Status]:
        statuses, seen = super().record_many(rewards, dry_run=dry_run), self.for_metric(None).seen
        nothing, owners = [None] * len(statuses), {each.id: each.unit for each in seen.choices}
        decisions: Any = rewards.decisions or nothing
        units: Any = rewards.units or list(map(owners.get, decisions))
        more = [self.metric] * len(statuses), rewards.keys or nothing, rewards.times or nothing
        if not dry_run:
            seen.records += map(Recorded, rewards.values, units, decisions, *more, statuses)
        return statuses
