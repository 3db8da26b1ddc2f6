"""From evidence to a drawn arm: the one path that serving and simulation share."""

import dataclasses

import numpy as np

from liveband.errors import InvalidInput
from liveband.evidence.arrays import Arm, Bools, Evidence, Floats, Ints
from liveband.inputs import checks
from liveband.policies.base import Needs, Policy, Situation
from liveband.policies.scores import row_sums, shares

# An allocation may miss this share of the evidence that it rests on.
STALENESS = 0.02
# A policy that spreads traffic may miss more, until that is this many decisions. Missing a share s
# adds at most about s / 2 to the regret of learning. Later it would slow the answer to a change.
_YOUNG_STALENESS, _YOUNG_DECISIONS = 1 / 16, 50
# A verdict says "fix" if an arm that it needs has a smaller chance than this.
STARVED = 1e-6
_FOREVER = 2.0**40


def situation(
    evidence: Evidence,
    *,
    decisions: Floats,
    waiting: Floats,
    arms: tuple[Arm, ...],
    offered: Ints,
    binary: bool,
    goal: str,
    state: Floats | None = None,
    implicit: Bools | None = None,
    default_reward: float | None = 0.0,
    needs: Needs | None = None,
) -> Situation:
    """What a policy reads. The inputs cover all arms; `offered` holds ascending places in them."""
    mean, silence = evidence.mean, default_reward or 0.0
    if goal == "min":
        mean, silence = (1 - mean if binary else -mean), -silence
    of_all = Situation(
        mean=mean,
        weight=evidence.weight,
        variance=evidence.variance,
        decisions=decisions,
        waiting=waiting,
        step=np.add.reduce(decisions, axis=1),
        memory=evidence.memory,
        binary=binary,
        has_initial=evidence.initial is not None,
        arms=arms,
        offered=offered,
        state=state,
        implicit=implicit,
        restarts=evidence.change is not None,
        silence=silence,
        doubt=evidence.doubt,
        needs=needs,
    )
    return narrowed(of_all, offered)


def narrowed(of_all: Situation, offered: Ints) -> Situation:
    """A situation that covers all arms, cut down to those at the ascending places `offered`."""
    if len(offered) == len(of_all.arms):
        return of_all
    return dataclasses.replace(
        of_all,
        mean=of_all.mean[:, offered],
        weight=of_all.weight[:, offered],
        variance=of_all.variance[:, offered],
        decisions=of_all.decisions[:, offered],
        waiting=of_all.waiting[:, offered],
        offered=offered,
        state=None if of_all.state is None else of_all.state[:, :, offered],
        doubt=None if of_all.doubt is None else of_all.doubt[:, offered],
        needs=of_all.needs and Needs(*(values[:, offered] for values in of_all.needs)),
    )


def allocate(policy: Policy, situation: Situation, *, floor: float, warmup: int) -> Floats:
    """The chance of each arm on offer, shape (runs, arms): warm-up, then policy and floor."""
    shape = situation.mean.shape
    equal = 1 / shape[1]
    if shape[1] == 1 or (warmup and situation.step.max() < warmup):
        return np.full(shape, equal)
    chances = policy.probabilities(situation)
    if not is_built_in(policy):
        chances = _checked(policy, chances, shape)
    if floor:
        chances = chances * (1 - floor) + floor * equal
    if warmup and situation.step.min() < warmup:
        chances = np.where(situation.step[:, None] < warmup, equal, chances)
    return chances


def is_built_in(policy: Policy) -> bool:
    return type(policy).__module__.startswith(__package__)


def lifetime(policy: Policy, situation: Situation, *, warmup: int) -> Ints:
    """For how many decisions the allocation may stand, shape (runs,); at least 1."""
    share: Floats | float = STALENESS
    if policy.spreads_traffic:
        share = np.minimum(_YOUNG_DECISIONS / (situation.step + 1), _YOUNG_STALENESS)
        share = np.maximum(share, STALENESS)
    decisions = np.minimum(np.maximum(policy.memory(situation) * share, 1.0), _FOREVER)
    if warmup:
        left = warmup - situation.step
        decisions = np.where(left > 0, np.minimum(left, _FOREVER), decisions)
    return decisions.astype(np.int64)


def draw(chances: Floats, uniforms: Floats | float) -> Ints:
    """The column that each uniform in [0, 1) selects. One with no chance is never selected.

    Chances of shape (arms,) take uniforms of any shape. Chances of shape (runs, arms) take
    (runs,) or (runs, draws). The result has the shape of the uniforms.
    """
    # Scaling by the last edge keeps rounding from reaching past the last arm with a chance.
    if chances.ndim == 1 or len(chances) == 1:
        edges = chances.cumsum()
        drawn: Ints = edges.searchsorted(uniforms * edges.item(-1), side="right")
        return drawn
    # With many runs, a loop over the arms is several times faster than cumsum.
    edges = chances.T.copy()
    for arm in range(1, len(edges)):
        edges[arm] += edges[arm - 1]
    by_draw = np.ascontiguousarray(np.transpose(uniforms)).reshape(-1, len(chances))
    passed = np.add.reduce(edges[:-1, None] <= by_draw * edges[-1], axis=0, dtype=np.int16)
    return np.asarray(passed.T.reshape(np.shape(uniforms)), dtype=np.int64)


def _checked(policy: Policy, result: object, shape: tuple[int, ...]) -> Floats:
    """A user's policy must not put wrong probabilities in the ledger."""
    chances = np.asarray(result, dtype=np.float64)
    if chances.shape == shape and chances.min() >= 0 and abs(row_sums(chances) - 1).max() < 1e-6:
        return shares(chances)
    raise InvalidInput(
        f"The policy {policy} must return chances of shape (runs, arms) = {shape}, "
        f"none negative and each row summing to 1; got {checks.brief(result)}"
    )
