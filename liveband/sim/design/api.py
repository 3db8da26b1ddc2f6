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
from liveband.sim.design.trial_outcomes import Truth
from liveband.sim.design.trial_strata import read_strata
from liveband.sim.plan import Plan, placed, read_plan

# A trial's outcomes are binary or normal, and arrive by the protocol's follow-up.
_CHANGES = ("pause", "add")
_TRIAL_WORLD = ("means", "horizon", "noise", "arrivals", "dropout", "strata", *_CHANGES)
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
    changes = {key: _arm_change(key, given.pop(key), settings) for key in _CHANGES if key in given}
    size = max(settings.trial.sizes, default=_FIRST_GUESS)
    # Beside looks, the horizon only scales means that move: they stretch over the whole trial.
    described = {"horizon": size if given.keys() & set(_MOVING_MEANS) else 1} | given
    outcomes = {"arms": settings.arms, "rewards": settings.rewards, "runs": 1}
    (job,) = Plan(spec.name, described, outcomes, [{}]).jobs().values()
    world = job.world
    if not settings.trial.looks:
        if "horizon" in given:
            size = world.horizon
        elif (
            np.ptp(world.means, axis=-1).any()
            or table.get("alternatives")
            or settings.trial.noninferiority_margin
        ):
            table = {"power": _USUAL_POWER} | table
        else:
            raise InvalidInput(
                "The trial has no size to simulate. Give [trial] its looks, such as "
                "looks = [200, 400], or give [world] means that differ, to find a size"
            )
    brief = read_brief(table, settings, world, paced="arrivals" in given)
    truth = Truth(world.means[0], world.noise, world.dropout, brief.per_day, strata, **changes)
    return design_trial(spec.name, settings, truth, size, brief, progress)


def _arm_change(key: str, given: object, settings: Settings) -> tuple[int, int]:
    """From `pause` or `add` in [world], such as { arm = "high", at = 300 }."""
    table, names = checks.table(key, given, ("arm", "at")), list(map(str, settings.arms))
    place = names.index(checks.one_of(f"arm, in {key},", str(table.get("arm")), names))
    if key == "add" and (place == 0 or len(names) < 3):
        raise InvalidInput("A trial starts with its first arm and another; add a third one")
    return place, checks.whole(f"at (the patients enrolled), in {key},", table.get("at"), 1)
