"""A protocol's type I error, simulated without a spec, for the moment when a trial is created."""

from dataclasses import replace
from functools import lru_cache

import numpy as np

from liveband.inference.trial.rules import Rules
from liveband.sim.design import brief
from liveband.sim.design.trial_outcomes import Truth
from liveband.sim.design.trial_runs import simulate_trials
from liveband.sim.design.trial_strata import read_strata

_RATE = 0.3  # of a binary outcome, where no prior suggests one
# The cost of a run grows with its looks, its strata and the square of its arms.
_MOST_RUNS, _FEWEST_RUNS, _WORK = 2000, 100, 200_000
# Times to an event are drawn patient by patient. The error hardly depends on how many.
_MOST_TIMED = 1000


@lru_cache(maxsize=64)
def type_i_errors(rules: Rules, arms: int) -> tuple[float, float, int]:
    """Without and with a time trend, and the number of runs behind each."""
    analysis, sizes = rules.analysis, rules.trial.sizes
    # How often these rules end a trial early depends on outcomes that nobody has described.
    trial = replace(rules.trial, equivalence_margin=None, futility_margin=None)
    if analysis.timed and sizes[-1] > _MOST_TIMED:
        steps = np.ceil(np.diff(sizes, prepend=0) * _MOST_TIMED / sizes[-1])
        trial = replace(trial, looks=np.maximum(steps, 2).cumsum().astype(int).tolist())
    rules = replace(rules, trial=trial)
    strata, noise = read_strata(None, trial.strata), None if analysis.binary else np.ones(arms)
    expected = [mean for mean, worth in analysis.priors if worth]
    null = expected[0] if expected else _RATE * analysis.binary
    work = len(sizes) * arms * arms * (1 + len(strata.shares) // 10) * (1 + 19 * analysis.timed)
    runs = min(max(_WORK // work, _FEWEST_RUNS), _MOST_RUNS)

    def error(change: float) -> float:
        means = brief.without_effect(null + change * brief.SHAPES["steady"], arms, rules)
        truth = Truth(means, noise, np.zeros(arms), None, strata)
        ended = simulate_trials(rules, truth, runs, np.random.default_rng(1))
        return float(np.mean(ended.winner >= 0))

    return error(0), error(analysis.sign * brief.usual_trend(null, 1, noise)), runs
