"""The same questions for a spec without a trial: days to a verdict, and conversions given up."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from liveband.display.text import quoted
from liveband.errors import InvalidInput
from liveband.inference.trial.rules import Status
from liveband.sim.design.brief import Brief, Progress, read_brief
from liveband.sim.design.results import (
    FIXED,
    NULL,
    PLANNED,
    TREND,
    WORLD,
    Design,
    Performance,
    Spread,
    amount,
    trend_warning,
)
from liveband.sim.engine.workers import run_jobs
from liveband.sim.plan import Plan
from liveband.sim.results import Simulation
from liveband.sim.world.definition import World

_DESIGNS: dict[str, dict[str, Any]] = {
    PLANNED: {},
    FIXED: {"policy": "fixed", "estimator": "sample-average", "floor": None, "warmup": 0},
}
_STILL = dict.fromkeys(("switch", "season", "fade", "trend")) | {"spread": 0, "walk": 0}


def design_campaign(plan: Plan, table: Mapping[str, Any], progress: Progress) -> Design:
    shared = plan.shared | {"stop": "verdict"}
    (job,) = replace(plan, shared=shared, rivals=[{}], sweep=None).jobs().values()
    world, settings = job.world, job.settings
    if world.spread or world.walk or len(world.means) > 1:
        raise InvalidInput("design needs means that are known; remove spread and walk from [world]")
    paced = isinstance(plan.world, dict) and "arrivals" in plan.world
    inherited = {key: shared[key] for key in ("runs", "seed", "alpha") if key in shared}
    brief = read_brief(inherited | dict(table), settings, world, paced=paced)
    shared |= {"runs": brief.runs, "seed": brief.seed, "alpha": brief.alpha}
    per_day = brief.per_day

    rows: list[Performance] = []
    ended: dict[tuple[str, str], Simulation] = {}
    for index, (scenario, means) in enumerate(brief.scenarios.items()):
        changes = _changes(scenario, brief, world)
        rivals = [design | {"world": changes} for design in _DESIGNS.values()]
        results = run_jobs(
            replace(plan, shared=shared, rivals=rivals, sweep=None).jobs(),
            executor=None,
            workers=None,
            progress=lambda done, total, index=index: progress(  # type: ignore[misc]
                (index + done / total) / len(brief.scenarios)
            ),
        )
        for design, result in zip(_DESIGNS, results, strict=True):
            ended[scenario, design] = result
            differ = scenario in brief.alternatives
            no_rival = result.decided & result.paused[:, 1:].all(axis=1)
            endings = [Status.WINNER, Status.FUTILE, Status.EQUIVALENT]
            conditions = [result.winner >= 0, no_rival, result.decided]
            status = np.select(conditions, endings, Status.INCONCLUSIVE)
            row = Performance.of(
                *(means, status, result.winner, result.stopped_at),
                design=design,
                scenario=scenario,
                power=float(result.right.mean()) if differ else None,
                days=Spread.of(result.stopped_at / per_day) if per_day else None,
                share_on_best=float(result.optimal.mean()) if differ else None,
                given_up=float(result.regret.mean()),
            )
            rows.append(row)
    warnings, findings = _sentences(rows, ended, brief, world, settings.binary)
    return Design(
        name=plan.name,
        arms=settings.arms,
        binary=settings.binary,
        settings=settings.to_dict(),
        seed=brief.seed,
        alpha=brief.alpha,
        warnings=tuple(warnings),
        findings=tuple(findings),
        performance=tuple(rows),
    )


def _changes(scenario: str, brief: Brief, world: World) -> dict[str, Any]:
    """What turns the spec's [world] into a scenario."""
    if scenario == WORLD:
        return {}
    means = brief.scenarios[scenario]
    if len(means) > 1:
        means = means[np.arange(world.horizon) * len(means) // world.horizon]
    changes: dict[str, Any] = _STILL | {"means": means if len(means) > 1 else means[0]}
    if scenario in (NULL, TREND):
        # An arm that reports sooner or more often is better, by what a verdict measures.
        changes["dropout"] = float(world.dropout[0])
        changes["delay"] = None if world.delay is None else float(world.delay[0])
        changes["order"] = None if world.order is None else float(world.order[0])
    return changes


def _sentences(
    rows: list[Performance],
    ended: Mapping[tuple[str, str], Simulation],
    brief: Brief,
    world: World,
    binary: bool,
) -> tuple[list[str], list[str]]:
    def length(visitors: float) -> str:
        count = f"{amount(visitors)} visitors"
        return f"{amount(visitors / brief.per_day)} days ({count})" if brief.per_day else count

    planned = {row.scenario: row for row in rows if row.design == PLANNED}
    warnings = trend_warning(planned[NULL], planned[TREND], brief.scenarios[TREND])
    findings = [
        f"With equal arms, {planned[NULL].winner:.1%} of {brief.runs:,} runs name a false winner "
        f"within {length(world.horizon)}, and {planned[TREND].winner:.1%} with a time trend."
    ]
    if guarded := ended[NULL, PLANNED].settings.guardrails:
        findings.append(
            f"A winner counts once it is also proven to hold the guardrails on "
            f"{', '.join(map(quoted, guarded))}, so these figures include the traffic for that."
        )
    wanted = brief.power or 0.8
    for row in rows:
        if row.power is None:
            continue
        result = ended[row.scenario, row.design]
        times = np.sort(result.stopped_at[result.right])
        enough = math.ceil(wanted * brief.runs - 1e-9)
        if result.harmful[:, 1:].all():
            reach = f"{result.decided.mean():.1%} of runs end with every harmful rival paused"
        elif len(times) >= enough:
            reach = f"{wanted:.0%} of runs have the right winner within {length(times[enough - 1])}"
        else:
            reach = f"only {row.power:.1%} of runs have the right winner by the horizon"
            if row.design == PLANNED:
                hint = ', or policy = "balanced"' * (result.settings.policy.name == "thompson")
                if result.settings.guardrails:
                    hint += ", or see whether looser guardrails would end it sooner"
                warnings.append(
                    f"Under {quoted(row.scenario)}, {reach}. Try a longer horizon{hint}."
                )
        findings.append(
            f"Under {quoted(row.scenario)}, {row.design}: {reach}, "
            f"giving up {amount(row.given_up)} "
            f"{'conversions' if binary else 'in reward'} on average."
        )
    return warnings, findings
