"""Work out, from its spec, how a trial or a campaign will perform."""

import os
from collections.abc import Mapping
from typing import Any

from liveband import checks
from liveband.errors import InvalidInput
from liveband.settings import Settings
from liveband.sim.design_brief import Progress, read_brief
from liveband.sim.design_campaign import design_campaign
from liveband.sim.design_results import Design
from liveband.sim.design_trial import FIRST_GUESS, design_trial
from liveband.sim.plan import Plan, placed, read_plan
from liveband.sim.world import World
from liveband.spec import Spec, read_spec

# A trial's outcomes are binary or normal, and arrive by the protocol's follow-up.
_TRIAL_WORLD = ("means", "horizon", "noise", "arrivals", "dropout")
_MOVING_MEANS = ("switch", "season", "fade", "trend")


def design(
    spec: str | os.PathLike[str],
    *,
    runs: int | None = None,
    seed: int | None = None,
    alpha: float | None = None,
    calibrate: bool | None = None,
    power: float | None = None,
    progress: Progress = lambda done: None,
) -> Design:
    """Simulate a spec under the null, its alternatives and a time trend, beside an equal split.

    The options override those of its [design] table: `calibrate` finds a trial's thresholds for
    the type I error `alpha`, and `power` finds its size. `progress` gets the share that is done.
    """
    read = read_spec(spec)
    given = {"runs": runs, "seed": seed, "alpha": alpha, "calibrate": calibrate, "power": power}
    plan = None if read.declared.get("trial") else read_plan(read.path)
    with placed(spec):
        table = _table(read, "design", {}) | {k: v for k, v in given.items() if v is not None}
        if plan:
            return design_campaign(plan, table, progress)
        settings = Settings.declare(read.declared)
        world = _trial_world(read, settings)
        brief = read_brief(table, settings, world, paced="arrivals" in read.planning["world"])
        return design_trial(read.name, settings, world, brief, progress)


def _trial_world(spec: Spec, settings: Settings) -> World:
    assert settings.trial is not None
    table = _table(spec, "world", None)
    checks.known_keys(table, _TRIAL_WORLD + _MOVING_MEANS, "a trial's [world]")
    if not settings.binary and "noise" not in table:
        raise InvalidInput("[world] needs noise: the standard deviation of a patient's outcome")
    sizes = settings.trial.sizes or (FIRST_GUESS,)
    # The horizon only scales means that move, which are stretched over the whole trial.
    moves = table.keys() & set(_MOVING_MEANS)
    table = {"horizon": sizes[-1] if moves else 1} | table
    outcomes = {"arms": settings.arms, "rewards": settings.rewards, "runs": 1}
    (job,) = Plan(spec.name, table, outcomes, [{}]).jobs().values()
    return job.world


def _table(spec: Spec, key: str, default: Mapping[str, Any] | None) -> dict[str, Any]:
    table = spec.planning.get(key, default)
    if not isinstance(table, Mapping):
        example = "means = [0.25, 0.2]" if key == "world" else "power = 0.8"
        raise InvalidInput(f"The spec needs [{key}] as a table, with keys such as {example}")
    return dict(table)
