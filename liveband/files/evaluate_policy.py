"""Ask what another policy would have earned."""

from collections.abc import Mapping
from functools import partial

from liveband import policies
from liveband.analysis import evaluation
from liveband.analysis.evaluation import Evaluation as Evaluation
from liveband.config import settings
from liveband.errors import InvalidInput
from liveband.estimators import Estimator
from liveband.evidence.arrays import Floats
from liveband.experiment import Experiment, ledger_of
from liveband.inputs import checks
from liveband.policies import Fixed, Policy


def evaluate(
    experiment: Experiment,
    policy: Policy | str,
    *,
    estimator: Estimator | str | None = None,
    floor: float | None = None,
    alpha: float = 0.05,
    seed: int = 0,
) -> Evaluation:
    """The mean reward that `policy` would have earned on this log, with 1 − `alpha` intervals.

    A fixed split is weighted, and any other policy is replayed, with the experiment's estimator
    unless one is given. Where the log cannot support an answer, the result says why instead.
    """
    ledger_of(experiment).require_results()
    if isinstance(policy, str):
        policy = policies.parse(policy)
    if isinstance(policy, Fixed) and isinstance(policy.weights, Mapping):
        policy = Fixed(dict.fromkeys(map(str, experiment.settings.arms), 0) | dict(policy.weights))
    changes: dict[str, object] = {"policy": policy, "floor": floor, "warmup": 0, "trial": None}
    if estimator is not None:
        changes["estimator"] = estimator
    rival = settings.Settings.declare(experiment.settings.to_dict() | changes)
    alpha = checks.number("alpha", alpha, 1e-9, 0.5)
    if isinstance(rival.policy, Fixed):
        return evaluation.weigh(ledger_of(experiment), rival, alpha)
    if rival.estimator.fades and not rival.estimator.reach:
        raise InvalidInput(
            f"A replay keeps the order of decisions but not their times, so it cannot run the "
            f'estimator {rival.estimator}. Pass another, such as estimator="auto"'
        )
    run = partial(_run, rival)
    return evaluation.replay(ledger_of(experiment), rival, alpha, checks.whole("seed", seed), run)


def _run(rival: settings.Settings, rewards: Floats, seed: int) -> tuple[Floats, Floats]:
    """The simulator, in a world that pays exactly these rewards."""
    from liveband.sim import World, simulate

    runs, steps, _ = rewards.shape
    result = simulate(
        World(rewards, noise=None if rival.binary else 0.0),
        policy=rival.policy,
        estimator=rival.estimator,
        floor=rival.floor,
        goal=rival.goal,
        default_reward=rival.default_reward,
        runs=runs,
        seed=seed,
        workers=1,
    )
    return result.reward / steps, result.pulls.sum(axis=0) / (runs * steps)
