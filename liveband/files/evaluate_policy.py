"""What another policy would have earned on an experiment's log."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import compress
from typing import NamedTuple

import numpy as np

from liveband import policies
from liveband.config.settings import Settings
from liveband.errors import InvalidInput
from liveband.estimators import Estimator
from liveband.evidence.arrays import Arm, Bools, Floats, Ints
from liveband.experiment import Experiment, ledger_of
from liveband.inference.offpolicy.personalised import Personalised
from liveband.inference.offpolicy.replay import Thinned
from liveband.inference.offpolicy.weighted import FEWEST_EFFECTIVE_ROWS, Estimate, Weighted
from liveband.inputs import checks
from liveband.policies import Fixed, Policy
from liveband.policies.allocation import allocate
from liveband.serving.ledger import Ledger
from liveband.serving.snapshot import Snapshot
from liveband.store import reader


@dataclass(frozen=True)
class Evaluation:
    """A fixed split and `contextual` have the three weighted estimates, and others `replay`."""

    policy: str
    trusted: bool  # if not, no estimate has a value
    reason: str | None  # why not
    decisions: int  # those that could be used
    left_out: dict[str, int]  # the others, by cause
    logged_mean: float | None  # what the used decisions really earned
    effective_sample_size: float  # for a replay, its number of steps
    mean_weight: float | None = None
    largest_weight: float | None = None
    ips: Estimate | None = None
    snips: Estimate | None = None
    doubly_robust: Estimate | None = None
    replay: Estimate | None = None
    # For `contextual`: the best single arm in hindsight, and the gain over it for each decision.
    best_arm: Arm | None = None
    gain: Estimate | None = None  # above 0 is better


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

    A fixed split is weighted, and so is `contextual`, which learns from the earlier rows. Any other
    policy is replayed, with the experiment's estimator unless one is given. Where the log cannot
    support an answer, the result says why instead.
    """
    ledger_of(experiment).require_results()
    if isinstance(policy, str):
        policy = policies.parse(policy)
    if isinstance(policy, Fixed) and isinstance(policy.weights, Mapping):
        policy = Fixed(dict.fromkeys(map(str, experiment.settings.arms), 0) | dict(policy.weights))
    changes: dict[str, object] = {"policy": policy, "floor": floor, "warmup": 0, "trial": None}
    if estimator is not None or policy.reads_context:
        changes["estimator"] = estimator or "auto"
    rival = Settings.declare(experiment.settings.to_dict() | changes)
    alpha = checks.number("alpha", alpha, 1e-9, 0.5)
    if isinstance(rival.policy, Fixed):
        return _weigh(ledger_of(experiment), rival, alpha)
    if rival.policy.reads_context:
        return _personalise(ledger_of(experiment), rival, alpha)
    if rival.estimator.fades and not rival.estimator.reach:
        raise InvalidInput(
            f"A replay keeps the order of decisions but not their times, so it cannot run the "
            f'estimator {rival.estimator}. Pass another, such as estimator="auto"'
        )
    return _replay(ledger_of(experiment), rival, alpha, checks.whole("seed", seed))


_CAUSES = {
    "no_outcome": "have no outcome yet",
    "no_probability": "have no logged probability (import_history(split=) gives them one)",
    "arm_not_offered": "were made while an arm that this policy needs had no chance",
}


class _Rows(NamedTuple):
    """The usable decisions of one page."""

    arms: Ints
    chances: Floats  # of those arms
    rewards: Floats
    least: float  # the least chance of any arm that is needed
    page: reader.Page
    usable: Bools


class _Log:
    """The decisions that can speak for a policy that picks among the arms `needed`."""

    def __init__(self, service: Ledger, snapshot: Snapshot, needed: Ints) -> None:
        self._service, self._snapshot, self._needed = service, snapshot, needed
        self.left_out = dict.fromkeys(_CAUSES, 0)
        self.counts = np.zeros(len(snapshot.config.settings.arms), np.int64)
        self._total = 0.0

    def __iter__(self) -> Iterator[_Rows]:
        service, snapshot = self._service, self._snapshot
        settings, arms = snapshot.config.settings, len(self.counts)
        for chunk in reader.pages(service.database, service.id, settings, snapshot.marks):
            whole, chances = chunk.allocation > 0, chunk.probability
            own = np.where(np.isin(chunk.arm, self._needed), chances, 1.0)
            smallest = np.where(whole, chunk.chances[:, self._needed].min(axis=1)[chunk.row], own)
            rewards, usable = self._settled(chunk.reward, chunk.time), np.ones(len(whole), bool)
            faults = (np.isnan(rewards), np.isnan(chances), smallest == 0)
            for cause, faulty in zip(_CAUSES, faults, strict=True):
                self.left_out[cause] += int((usable & faulty).sum())
                usable &= ~faulty
            if usable.any():
                self.counts += np.bincount(chunk.arm[usable], minlength=arms)
                self._total += float(rewards[usable].sum())
                least = float(smallest[usable].min())
                yield _Rows(
                    chunk.arm[usable], chances[usable], rewards[usable], least, chunk, usable
                )

    def _settled(self, rewards: Floats, times: Floats) -> Floats:
        """NaN while a decision waits. Where only conversions are reported, early ones wait too."""
        settings = self._snapshot.config.settings
        if settings.default_reward is None:
            return rewards
        over = times + settings.window <= self._snapshot.known_through
        filled = np.where(np.isnan(rewards), settings.default_reward, rewards)
        return np.where(
            over, filled, np.nan if self._snapshot.reports_only_conversions else rewards
        )

    def result(self, policy: str, size: float, objection: str | None) -> Evaluation:
        """The log's own gaps come before any `objection` of the estimator."""
        used, arms = int(self.counts.sum()), self._snapshot.config.settings.arms
        unseen = [arms[place] for place in self._needed if not self.counts[place]]
        if unseen:
            objection = f"the log has no usable decision for the arm {unseen[0]!r}"
        cause = max(self.left_out, key=self.left_out.__getitem__)
        if objection and self.left_out[cause] > used:
            objection = (
                f"{self.left_out[cause]:,} decisions {_CAUSES[cause]}, and only {used:,} remain"
            )
        mean = self._total / used if used else None
        return Evaluation(policy, objection is None, objection, used, self.left_out, mean, size)


def _weigh(service: Ledger, rival: Settings, alpha: float) -> Evaluation:
    snapshot, policy = service.snapshot(), rival.policy
    assert isinstance(policy, Fixed)
    target = np.zeros(len(snapshot.config.settings.arms))
    # Weights name every arm. An equal split leaves out the paused and the retired.
    offered = list(snapshot.config.available if policy.weights is None else range(len(rival.arms)))
    situation = snapshot.situation(offered)
    target[offered] = allocate(policy, situation, floor=rival.floor_in_force, warmup=0)[0]
    log, sums = _Log(service, snapshot, target.nonzero()[0]), Weighted(target, binary=rival.binary)
    for rows in log:
        sums.add(rows.arms, rows.chances, rows.rewards)
    result = log.result(str(policy), sums.effective_sample_size, sums.objection())
    return _with_estimates(result, sums, alpha)


def _personalise(service: Ledger, rival: Settings, alpha: float) -> Evaluation:
    """Among the arms that are neither paused nor retired."""
    snapshot, names = service.snapshot(), service.view.names
    offered, arms = np.array(snapshot.config.available), len(snapshot.config.settings.arms)
    log, floor = _Log(service, snapshot, offered), rival.floor_in_force
    sums = Personalised(arms, offered, binary=rival.binary, goal=rival.goal, floor=floor)
    for rows in log:
        contexts = list(compress(rows.page.contexts, rows.usable.tolist()))
        sums.learn(rows.arms, rows.chances, rows.rewards, contexts)
    objection = sums.objection()
    if not (objection or sums.has_learnt):
        objection = (
            "the log has no contexts that tell visitors apart. Import it under a new name with "
            'its features, as in import_history(context=["country", "age"])'
        )
    result = log.result(str(rival.policy), sums.effective_sample_size, objection)
    if result.trusted:
        best, gain = sums.over_best(alpha)
        result = replace(result, best_arm=names[best], gain=gain)
    return _with_estimates(result, sums, alpha)


def _with_estimates(result: Evaluation, sums: Weighted, alpha: float) -> Evaluation:
    ips, snips, doubly_robust = sums.estimates(alpha, trusted=result.trusted)
    return replace(
        result,
        mean_weight=sums.mean_weight,
        largest_weight=sums.largest_weight,
        ips=ips,
        snips=snips,
        doubly_robust=doubly_robust,
    )


def _replay(service: Ledger, rival: Settings, alpha: float, seed: int) -> Evaluation:
    """Among the arms that are neither paused nor retired."""
    snapshot, rng = service.snapshot(), np.random.default_rng(seed)
    offered = np.array(snapshot.config.available)
    # A short memory means a new allocation at every step, and gains little from a long run.
    short_memory = rival.estimator.reach or rival.policy.state_size
    kept = Thinned(len(offered), 10_000 if short_memory else 100_000, rng)
    log = _Log(service, snapshot, offered)
    equal = np.zeros(len(log.counts))
    equal[offered] = 1 / len(offered)
    sums = Weighted(equal, binary=rival.binary)
    for arms, chances, rewards, smallest_chance, *_ in log:
        sums.add(arms, chances, rewards)
        own = np.isin(arms, offered)
        kept.add(offered.searchsorted(arms[own]), chances[own], rewards[own], smallest_chance)
    objection = None
    if kept.steps < FEWEST_EFFECTIVE_ROWS:
        objection = (
            f"the log yields only {kept.steps} steps of replay, and {FEWEST_EFFECTIVE_ROWS} are "
            f"needed; its smallest probability is {kept.smallest_chance:.2g}"
        )
    result = log.result(str(rival.policy), kept.steps, objection or sums.objection())
    if not result.trusted:
        return replace(result, replay=Estimate(None))
    earned, shares = _run(rival, kept.tables(), seed)
    return replace(result, replay=kept.estimate(earned, shares, alpha, binary=rival.binary))


def _run(rival: Settings, rewards: Floats, seed: int) -> tuple[Floats, Floats]:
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
