"""The three ways to start a simulation."""

import os
from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from typing import Any

from liveband.config import audience, settings
from liveband.errors import InvalidInput
from liveband.estimators import Estimator
from liveband.inputs import checks
from liveband.policies import Policy
from liveband.sim.engine.job import OPTIONS, Job
from liveband.sim.engine.workers import Progress, run_jobs
from liveband.sim.plan import Plan, label, placed, read_plan, read_rivals
from liveband.sim.results import Comparison, Simulation
from liveband.sim.world.builtin import named_world
from liveband.sim.world.definition import World

Rival = Policy | str | Mapping[str, Any]
Rivals = Sequence[Rival] | Mapping[str, Rival]
Sweep = Mapping[str, Any]
# A world's visitors are those who take part, and its horizon is the end.
_NOT_SIMULATED = ("trial", *audience.DEFAULTS)
_KEYS = (*(key for key in settings.KEYS if key not in _NOT_SIMULATED), *OPTIONS)
_HOW = ("executor", "workers", "progress")


def simulate(
    world: World | str,
    *,
    policy: Policy | str | None = None,
    estimator: Estimator | str | None = None,
    floor: float | None = None,
    warmup: int = 0,
    runs: int | None = None,
    seed: int | None = None,
    batch: int = 1,
    stop: str | None = None,
    executor: Executor | None = None,
    workers: int | None = None,
    progress: Progress | None = None,
    **more: Any,
) -> Simulation:
    """Run one design many times (1,000 by default) in a world, or in a built-in one by name.

    The defaults are an Experiment's: the policy `balanced`, with the estimator `auto`.
    Rewards are reported after every `batch` decisions. `stop="verdict"` ends each run at its
    verdict. `more` takes the verdict's `alpha` and `margin`, and other settings of an Experiment,
    such as `goal` and `window`. A large job uses all cores, unless `workers` or an `executor` is
    given; the result depends on neither. `progress` is called with (runs done, runs).

    >>> simulate(World([0.0, 1.0], horizon=100), policy="ucb:c=0", runs=3).pulls.tolist()
    [[1, 99], [1, 99], [1, 99]]
    """
    checks.known_keys(more, _KEYS, "the arguments of simulate")
    given = {"policy": policy, "estimator": estimator, "floor": floor, "warmup": warmup}
    given |= {"runs": runs, "seed": seed, "batch": batch, "stop": stop}
    job = Job.declare(_world(world), {k: v for k, v in given.items() if v is not None} | more)
    jobs = {label(job.settings): job}
    return run_jobs(jobs, executor=executor, workers=workers, progress=progress)[0]


def compare(
    world: World | str,
    rivals: Rivals = (),
    *,
    sweep: Sweep | None = None,
    **shared: Any,
) -> Comparison:
    """Run several designs with one seed. `shared` takes the other arguments of `simulate`.

    A rival is a policy, or a mapping of the settings that differ. A `sweep`, such as
    {"estimator.alpha": [0.01, 0.1]}, tries each value in the shared design.
    """
    checks.known_keys(shared, _KEYS + _HOW, "the arguments of compare")
    how = {key: shared.pop(key, None) for key in _HOW}
    designs = read_rivals(rivals)
    if sweep is not None or not designs:
        designs.insert(0, {})
    name = world if isinstance(world, str) else "Comparison"
    plan = Plan(name, _world(world), shared, designs, sweep)
    return Comparison(name, tuple(run_jobs(plan.jobs(), **how)), plan.swept)


def simulate_spec(
    source: str | os.PathLike[str],
    *,
    rivals: Rivals = (),
    sweep: Sweep | None = None,
    horizon: int | str | None = None,
    **shared: Any,
) -> Comparison:
    """Run a TOML spec, or a built-in world's own comparison.

    The arguments override the spec's. `rivals`, `sweep`, `policy` or `estimator` drops its
    rivals and its sweep.
    """
    checks.known_keys(shared, _KEYS + _HOW, "the arguments of simulate_spec")
    how = {key: shared.pop(key, None) for key in _HOW}
    plan = read_plan(source)
    plan.shared |= shared
    if horizon is not None and isinstance(plan.world, dict):
        plan.world["horizon"] = horizon
    if rivals or sweep is not None or shared.keys() & {"policy", "estimator"}:
        plan.rivals, plan.sweep, plan.book = read_rivals(rivals) or [{}], sweep, False
    with placed(source):
        jobs = plan.jobs()
    return Comparison(plan.name, tuple(run_jobs(jobs, **how)), plan.swept, plan.book)


def _world(given: object) -> World:
    if isinstance(given, str):
        return named_world(given)
    if not isinstance(given, World):
        raise InvalidInput(
            "world must be a built-in name or a World, such as World([0.1, 0.2], horizon=1000); "
            f"got {checks.brief(given)}"
        )
    return given
