"""From a spec's tables to the jobs of a comparison."""

import inspect
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from liveband.config.settings import Settings
from liveband.config.spec import PLANNING_KEYS, read_spec
from liveband.errors import InvalidInput
from liveband.inputs import checks
from liveband.policies import Policy
from liveband.sim import size_limits, sweep
from liveband.sim.engine.job import OPTIONS, Job, new_seed
from liveband.sim.size_limits import check_size
from liveband.sim.world import builtin
from liveband.sim.world.definition import World

_WORLD_KEYS = tuple(inspect.signature(World).parameters)
_RIVAL_KEYS = (
    "name",
    "policy",
    "estimator",
    "floor",
    "warmup",
    "window",
    "reports",
    "min_duration",
    "batch",
    "world",
)


@dataclass
class Plan:
    """Designs to compare. Each rival and each point of the sweep changes the shared settings."""

    name: str
    world: World | dict[str, Any]
    shared: dict[str, Any]
    rivals: list[dict[str, Any]]
    sweep: object = None
    book: bool = False
    swept: dict[str, list[Any]] = field(default_factory=dict)  # filled in by `jobs`

    def jobs(self) -> dict[str, Job]:
        shared = dict(self.shared)
        if shared.get("seed") is None:
            shared["seed"] = new_seed()
        world = self._world({})
        designs = self.rivals
        if self.sweep is not None:
            points = sweep.grid(self.sweep)
            self.swept = {key: [_plain(point[key]) for point in points] for key in points[0]}
            first = shared | self.rivals[0]
            named = [{"name": ", ".join(f"{k}={v}" for k, v in p.items())} for p in points]
            designs = [sweep.varied(first, p) | name for p, name in zip(points, named, strict=True)]
            designs += self.rivals[1:]
        check_size("The number of designs", len(designs), size_limits.DESIGNS, "Compare fewer.")
        jobs: dict[str, Job] = {}
        for design in designs:
            given = shared | design
            name, changes = given.pop("name", None), given.pop("world", None)
            # A fault in the shared settings shows in the first design.
            with placed(f"design {len(jobs) + 1}") if jobs else nullcontext():
                job = Job.declare(world if changes is None else self._world(changes), given)
                if job.world.horizon != world.horizon:
                    raise InvalidInput("Regrets can be compared only over one horizon; share it")
            name = (
                label(job.settings) if name is None else checks.text("A design's name", name, 500)
            )
            jobs[f"{name} (#{len(jobs) + 1})" if name in jobs else name] = job
        return jobs

    def _world(self, changes: object) -> World:
        if not isinstance(self.world, World):
            return _world_from(self.world | checks.table("a rival's world", changes), self.shared)
        if changes:
            raise InvalidInput("Rivals share the world; to change it, make another comparison")
        return self.world


def label(settings: Settings) -> str:
    parts = [str(settings.policy)]
    parts += [] if settings.estimator.name == "auto" else [str(settings.estimator)]
    parts += [] if settings.floor is None else [f"floor={settings.floor:g}"]
    return ", ".join(parts + [f"warmup={settings.warmup}"] * bool(settings.warmup))


def read_rivals(given: object) -> list[dict[str, Any]]:
    """From a list of policies or tables, or from a table of those by name."""
    if isinstance(given, Mapping) and not given.keys() & set(_RIVAL_KEYS):
        return [{"name": name} | read_rivals([rival])[0] for name, rival in given.items()]
    if not isinstance(given, list | tuple):
        raise InvalidInput(
            f"rivals must be a list of policies or of [[rivals]] tables, got {checks.brief(given)}"
        )
    rivals = []
    for number, rival in enumerate(given, 1):
        table = {"policy": rival} if isinstance(rival, str | Policy) else rival
        rivals.append(checks.table(f"rival {number}", table, _RIVAL_KEYS))
    return rivals


def read_plan(source: str | os.PathLike[str]) -> Plan:
    """From a built-in name or a TOML file."""
    if isinstance(source, str) and source in builtin.SPECS:
        table = builtin.SPECS[source]
        declared = {key: value for key, value in table.items() if key not in PLANNING_KEYS}
        plan = _plan(source, declared, table)
        del plan.rivals[0]  # a built-in world has no design of its own
        plan.book = source == "testbed"
        return plan
    if not Path(source).suffix and not os.path.exists(source):
        advice = checks.suggest(source, builtin.NAMES)
        raise InvalidInput(f"{checks.brief(str(source))} is no file or built-in world. {advice}")
    spec = read_spec(source)
    with placed(source):
        if spec.declared.get("trial") is not None:
            raise InvalidInput(
                "A trial has its own looks and stopping rule, which this command does not follow. "
                f"Simulate it with: liveband design {spec.path}"
            )
        # Serving takes a spec without `rewards` as binary, so the simulation must too.
        return _plan(spec.name, {"rewards": "binary"} | spec.declared, spec.planning)


@contextmanager
def placed(source: str | os.PathLike[str]) -> Iterator[None]:
    """Name the spec, or a part of it, in any refusal."""
    try:
        yield
    except InvalidInput as error:
        raise InvalidInput(f"{source}: {error}") from error


def _plan(name: str, declared: dict[str, Any], planning: Mapping[str, Any]) -> Plan:
    if "world" not in planning:
        raise InvalidInput(
            "To simulate it, add a [world] table with each arm's true mean and the number of "
            "decisions, such as means = [0.04, 0.05] and horizon = 10000"
        )
    world = planning["world"]
    world = builtin.world_table(world) if isinstance(world, str) else checks.table("[world]", world)
    options = checks.table("[simulation]", planning.get("simulation", {}), OPTIONS)
    rivals = [{}, *read_rivals(planning.get("rivals", []))]
    return Plan(name, world, declared | options, rivals, planning.get("sweep"))


def _world_from(table: dict[str, Any], shared: Mapping[str, Any]) -> World:
    checks.known_keys(table, _WORLD_KEYS, "[world]")
    if "means" not in table:
        raise InvalidInput("[world] needs means: the true mean reward of each arm")
    arms = [str(arm) for arm in shared.get("arms", ())]
    metrics = {
        name: _in_order(checks.table(f"[world.metrics.{name}]", own), arms, f"world.metrics.{name}")
        for name, own in checks.table("[world.metrics]", table.get("metrics", {})).items()
    }
    return World(**_in_order(table | {"metrics": metrics}, arms, "world"))


def _in_order(table: dict[str, Any], arms: list[str], place: str) -> dict[str, Any]:
    """Means may be given by arm."""
    if not isinstance(means := table.get("means"), Mapping):
        return table
    checks.known_keys(means, arms, f"[{place}.means]")
    if missing := [arm for arm in arms if arm not in means]:
        raise InvalidInput(f"[{place}.means] needs a mean for the arm {missing[0]!r}")
    return table | {"means": [means[arm] for arm in arms]}


def _plain(value: object) -> object:
    return value if isinstance(value, int | float | None) else str(value)
