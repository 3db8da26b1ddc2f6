"""Describe a trial's arms, from the outcomes whose follow-up has ended."""

import numpy as np

from liveband.inference.trial.posterior import FEWEST_OUTCOMES, Posterior
from liveband.inference.trial.rules import Drop
from liveband.results import ArmStats, Stats
from liveband.trials import analyses
from liveband.trials.state import State
from liveband.trials.tallies import counts


def stats(name: str, state: State) -> Stats:
    settings = state.view.config.settings
    lineup = state.view.config.lineup
    stopped = lineup.status == "open" and state.closed_because
    return Stats(
        name=name,
        arms=tuple(_rows(state)),
        status="closed" if stopped else lineup.status,
        policy=str(settings.policy),
        estimator=str(settings.estimator),
        reward_kind=settings.rewards,
        goal=settings.goal,
        time=state.now,
    )


def _rows(state: State) -> list[ArmStats]:
    rules, roster = state.rules, state.roster
    awaited = np.isnan(roster.outcomes) & ~state.followed_up
    pending = np.bincount(roster.arms[awaited], minlength=state.arms)
    recorded, followed_up = counts(state, slice(None)), counts(state, state.followed_up)
    binary, belief = rules.analysis.binary, state.belief(state.followed_up)
    usable, origin = state.sums(state.followed_up)
    low, high = map(Posterior.of(usable, binary=binary, goal="max").quantile, (0.025, 0.975))
    # Arms that a look dropped stay in, or the last one left would seem certain to be best.
    rivals = state.active | (state.dropped != Drop.KEPT)
    best = belief.best(rivals)[0] if belief.informed(rivals)[0] and rivals.any() else None
    # With censoring, the share who had an event understates the risk.
    curves = analyses.survival(state, state.followed_up) if rules.analysis.timed else ()
    risks = {curve.arm: 1 - curve.without_event[-1] for curve in curves}
    fewest = np.inf if rules.analysis.timed else 1 if binary else FEWEST_OUTCOMES
    shares = np.zeros(state.arms) if state.closed_because else state.shares(len(roster))
    rows = []
    for place, arm in enumerate(state.view.names):
        count, mean = followed_up[place]["outcomes"], followed_up[place]["mean"]
        interval = (float(origin + low[0, place]), float(origin + high[0, place]))
        rows.append(
            ArmStats(
                arm=arm,
                status=state.status_of(place),
                decisions=recorded[place]["patients"],
                rewards=recorded[place]["outcomes"],
                total=recorded[place]["total"],
                pending=int(pending[place]),
                mean=mean,
                estimate=risks.get(arm, mean),
                interval=interval if count >= fewest else None,
                chance_of_best=None if best is None else float(best[place]),
                probability=float(shares[place]),
            )
        )
    return rows
