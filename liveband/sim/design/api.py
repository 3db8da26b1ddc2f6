"""Work out, from its spec, how a trial or a campaign will perform."""

import os
from typing import Any

import numpy as np

from liveband.config.settings import Settings
from liveband.config.spec import Spec, read_spec
from liveband.errors import InvalidInput
from liveband.inputs import checks
from liveband.sim.design.brief import Progress, read_brief
from liveband.sim.design.campaign import design_campaign
from liveband.sim.design.results import Design
from liveband.sim.design.trial import design_trial
from liveband.sim.design.trial_strata import read_strata
from liveband.sim.plan import Plan, placed, read_plan

# A trial's outcomes are binary or normal, and arrive by the protocol's follow-up.
_TRIAL_WORLD = ("means", "horizon", "noise", "arrivals", "dropout", "strata")
_MOVING_MEANS = ("switch", "season", "fade", "trend")
# What is proposed for a protocol without looks: its power, and where the search for a size starts.
_USUAL_POWER, _FIRST_GUESS = 0.8, 200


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
        table = checks.table("[design]", read.planning.get("design", {}))
        table |= {k: v for k, v in given.items() if v is not None}
        if plan:
            return design_campaign(plan, table, progress)
        return _trial(read, table, progress)


def _trial(spec: Spec, table: dict[str, Any], progress: Progress) -> Design:
    settings = Settings.declare(spec.declared)
    assert settings.trial is not None
    keys = _TRIAL_WORLD + _MOVING_MEANS
    given = checks.table("a trial's [world]", spec.planning.get("world", {}), keys)
    if not settings.binary and "noise" not in given:
        raise InvalidInput("[world] needs noise: the standard deviation of a patient's outcome")
    strata = read_strata(given.pop("strata", None), settings.trial.strata)
    size = max(settings.trial.sizes, default=_FIRST_GUESS)
    # Beside looks, the horizon only scales means that move: they stretch over the whole trial.
    described = {"horizon": size if given.keys() & set(_MOVING_MEANS) else 1} | given
    outcomes = {"arms": settings.arms, "rewards": settings.rewards, "runs": 1}
    (job,) = Plan(spec.name, described, outcomes, [{}]).jobs().values()
    world = job.world
    if not settings.trial.looks:
        if "horizon" in given:
            size = world.horizon
        elif np.ptp(world.means, axis=-1).any() or table.get("alternatives"):
            table = {"power": _USUAL_POWER} | table
        else:
            raise InvalidInput(
                "The trial has no size to simulate. Give [trial] its looks, such as "
                "looks = [200, 400], or give [world] means that differ, to find a size"
            )
    brief = read_brief(table, settings, world, paced="arrivals" in given)
    return design_trial(spec.name, settings, world, strata, size, brief, progress)
