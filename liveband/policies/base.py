"""What every policy provides."""

from dataclasses import dataclass, fields, replace
from typing import Any, ClassVar, NamedTuple, TypeVar

import numpy as np

from liveband.estimators import Estimator
from liveband.evidence.arrays import Arm, Bools, Floats, Ints
from liveband.inputs.textform import Named, Registry


class Needs(NamedTuple):
    """Where the verdict stands. Shapes are (runs, arms)."""

    need: Floats  # 1 or more until the arm is beaten, and then down to 0
    uncounted: Floats  # its decisions that the verdict has yet to count
    guarding: Floats  # 1 for the control while a guardrail needs its traffic, and otherwise 0


@dataclass(slots=True)
class Situation:
    """What a policy reads, for the arms on offer only. Higher is always better here.

    With goal="min", a binary mean arrives as 1 − mean and a numeric one as −mean.
    """

    mean: Floats  # (runs, arms); the estimator's initial value, or that of 0, where weight is 0
    weight: Floats  # (runs, arms), how many rewards the mean is worth
    variance: Floats  # (runs, arms), of one reward
    decisions: Floats  # (runs, arms), over all history
    waiting: Floats  # (runs, arms), decisions whose outcome is still to come
    step: Floats  # (runs,), decisions so far, on withdrawn arms too
    memory: Floats  # (runs,), how many rewards the estimator remembers
    binary: bool
    has_initial: bool  # whether the user set the mean of untried arms
    arms: tuple[Arm, ...]  # every arm that the experiment has had
    offered: Ints  # (arms,), the place in `arms` of each column
    state: Floats | None = None  # (runs, state_size, arms), for a policy that learns
    implicit: Bools | None = None  # (runs,), whether only non-default rewards get reported
    restarts: bool = False  # whether the estimator drops old rewards when it sees a change
    silence: float = 0.0  # the default reward, signed like the totals of `Feedback`
    doubt: Floats | None = None  # (runs, arms), the odds that an arm has overtaken unnoticed
    needs: Needs | None = None  # for a policy that reads the verdict, if it has any sums yet

    def of_runs(self, runs: Bools) -> "Situation":
        parts = {field.name: getattr(self, field.name) for field in fields(self)}
        by_run: dict[str, Any] = {
            k: v[runs] for k, v in parts.items() if isinstance(v, np.ndarray) and k != "offered"
        }
        needs = self.needs and Needs(*(values[runs] for values in self.needs))
        return replace(self, **by_run, needs=needs)


@dataclass(slots=True)
class Feedback:
    """Rewards in order of arrival, for a policy that learns. Shapes are (runs, events, all arms).

    An event is one reward, or several drawn from one allocation. A correction has a count of 0
    and the difference as its total. Totals are negated when the goal is "min".
    """

    count: Floats
    total: Floats
    chances: Floats  # as logged when the decisions were made


@dataclass(frozen=True)
class Policy(Named):
    """A frozen value that turns a situation into the chance of each arm."""

    default_floor: ClassVar[float] = 0.0
    # Whether the chances move with each decision, even while no reward arrives.
    counts_decisions: ClassVar[bool] = False
    # Whether it spreads traffic over the arms that may be best, so that one reward matters little.
    spreads_traffic: ClassVar[bool] = False
    # Whether `Situation.doubt` is needed. Simulations skip it otherwise.
    reads_doubt: ClassVar[bool] = False
    # Likewise `Situation.needs`.
    reads_verdict: ClassVar[bool] = False
    # Whether each visitor gets their own chances: see `policies.contextual`.
    reads_context: ClassVar[bool] = False
    # Numbers kept for each arm, starting at 0 and updated by `learn`.
    state_size: ClassVar[int] = 0

    def probabilities(self, situation: Situation) -> Floats:
        """Shape (runs, arms); each row sums to 1."""
        raise NotImplementedError

    def memory(self, situation: Situation) -> Floats:
        """How many rewards the chances rest on, shape (runs,). Infinite if they never move."""
        return situation.memory

    def learn(self, state: Floats, feedback: Feedback) -> Floats:
        """The new state, shape (runs, state_size, all arms)."""
        return state

    def check(self, arms: tuple[Arm, ...], estimator: Estimator, *, binary: bool) -> None:
        """Raise InvalidInput, with the reason, if this policy cannot serve such an experiment."""


P = TypeVar("P", bound=type[Policy])
registry = Registry[Policy]("policy")


def register(cls: P) -> P:
    """A class decorator that makes a frozen dataclass, with a `name`, usable as a policy."""
    registry.add(cls)
    return cls
