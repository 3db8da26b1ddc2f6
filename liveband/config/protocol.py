"""The protocol of a trial: follow-up, looks, stopping rules and randomisation."""

import dataclasses
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from fractions import Fraction
from typing import Any

import numpy as np

from liveband import estimators, policies
from liveband.config.protocol_values import normalise
from liveband.errors import InvalidInput
from liveband.evidence.arrays import Arm
from liveband.inputs import checks, durations

MOST_ARMS = 20
# The largest sum of an allocation ratio such as 2:1:1 that blocks can hold.
LONGEST_RATIO = 100
SUPERIORITY = 0.99  # the default threshold; an adjusted trial's is stricter where it has to be
_MARGINS = ("equivalence_margin", "futility_margin", "noninferiority_margin")


@dataclass(frozen=True)
class Trial:
    """Clinical rules for an experiment. `Trial(follow_up="14d")` is enough to start.

    Without `looks` the trial has no size and never stops by itself. Each field is explained in
    docs/trial-reference.md.

    >>> Trial("14d", looks={"first": 200, "every": 150, "last": 600}).looks
    (200, 350, 500, 600)
    """

    follow_up: durations.Duration
    _: KW_ONLY
    # How long after a patient's follow-up a look waits for the outcome to be reported.
    grace: durations.Duration = "7d"
    # How many patients each look analyses. The last is the trial's size.
    looks: Sequence[int] | Mapping[str, int] = ()
    # "period" or "none". None is "period" for a new trial, and keeps a stored trial's.
    adjust: str | None = None
    time_to_event: bool = False
    priors: Mapping[Any, Mapping[str, float]] | None = dataclasses.field(default=None, hash=False)
    superiority: float | Sequence[float] | None = None
    spending: str | None = None  # "obrien-fleming" or "pocock", in place of superiority
    alpha: float = 0.025  # the one-sided error that `spending` spends
    inferiority: float | Sequence[float] | None = None  # None mirrors superiority
    equivalence_margin: float | None = None
    equivalence: float = 0.9
    futility_margin: float | None = None
    futility: float = 0.9
    noninferiority_margin: float | None = None
    common_control: bool = False
    control_share: float | None = None
    min_share: float = 0.0
    max_share: float = 1.0
    soften: float | None = None
    # How many times a block holds the allocation ratio; one is drawn for each block.
    block_repeats: Sequence[int] = (1, 2, 3)
    strata: Sequence[str] = ()

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            if value is not None or field.default is not None:
                object.__setattr__(self, field.name, normalise(field.name, value))
        for name in ("superiority", "inferiority"):
            given = getattr(self, name)
            if isinstance(given, tuple) and len(given) != len(self.looks):
                raise InvalidInput(
                    f"{name} lists {len(given)} thresholds for {len(self.looks)} looks; "
                    "give one for each look, or a single number"
                )
        if not self.common_control:
            for name in ("futility_margin", "noninferiority_margin", "control_share"):
                if getattr(self, name) is not None:
                    raise InvalidInput(f"{name} needs a control; add common_control = true")
        if self.spending and self.superiority is not None:
            raise InvalidInput("spending sets the thresholds itself; remove superiority")
        if not self.spending and self.alpha != Trial.alpha:
            raise InvalidInput('alpha needs a function to spend it: spending = "obrien-fleming"')
        if self.adjust == "none":  # the unadjusted analysis keeps adaptr's defaults
            if self.superiority is None and not self.spending:
                object.__setattr__(self, "superiority", SUPERIORITY)
            if self.soften is None:
                object.__setattr__(self, "soften", 1.0)

    @property
    def adjusted(self) -> bool:
        return self.adjust != "none"

    def keeping(self, earlier: "Trial | None") -> "Trial":
        """With `adjust` filled in, so that an analysis never changes unless it is named."""
        return replace(self, adjust=self.adjust or (earlier.adjust if earlier else "period"))

    @property
    def follow_up_seconds(self) -> float:
        return durations.seconds("follow_up", self.follow_up, allow_zero=True)

    @property
    def grace_seconds(self) -> float:
        return durations.seconds("grace", self.grace, allow_zero=True)

    @property
    def sizes(self) -> tuple[int, ...]:
        """The patients at each look."""
        return tuple(map(int, self.looks))

    @classmethod
    def from_dict(cls, given: object) -> "Trial":
        table = checks.table("[trial]", given, [field.name for field in dataclasses.fields(cls)])
        if "follow_up" not in table:
            raise InvalidInput('[trial] needs the time to an outcome, such as follow_up = "14d"')
        return cls(**table)

    @classmethod
    def from_stored(cls, table: Mapping[str, Any]) -> "Trial":
        """A protocol that was stored before `adjust` existed is unadjusted."""
        return cls.from_dict({"adjust": "none", **table})

    def to_dict(self) -> dict[str, Any]:
        """Plain JSON values, which `from_dict` reads back."""
        values = dataclasses.asdict(self)
        return {k: list(v) if isinstance(v, tuple) else v for k, v in values.items()}

    def check(self, arms: Sequence[Arm], *, binary: bool) -> None:
        """Raise InvalidInput if these arms or outcomes do not fit the protocol."""
        count = len(arms)
        if not 2 <= count <= MOST_ARMS:
            raise InvalidInput(f"A trial compares 2 to {MOST_ARMS} arms; this one has {count}")
        for name in _MARGINS if binary and not self.time_to_event else ():
            if (getattr(self, name) or 0) >= 1:
                raise InvalidInput(
                    f"{name} is a difference between rates, so below 1; for 5 points write 0.05"
                )
        if self.time_to_event and not (binary and self.follow_up_seconds):
            raise InvalidInput('time_to_event needs rewards="binary" and a follow_up above 0')
        if self.priors:
            self._check_priors(self.priors, list(map(str, arms)), binary=binary)
        if self.max_share < max(1 / count - 1e-12, self.control_share or 0):
            raise InvalidInput(
                f"max_share is {self.max_share:g}, below an equal share of the {count} arms or "
                "below control_share; raise it"
            )
        control = max(self.control_share or 0, self.min_share)
        if control + (count - 1) * self.min_share > 1 + 1e-12:
            raise InvalidInput(
                f"The least shares of the {count} arms add up to more than 1; lower min_share"
            )
        highest = self._highest_inferiority() if self.looks else 0
        if not self.common_control and highest >= 1 / count:
            raise InvalidInput(
                f"inferiority is {highest:g}, which would drop {count} equal arms; "
                f"set it below {1 / count:.3g}"
            )

    def _highest_inferiority(self) -> float:
        if self.inferiority is not None:
            return float(np.max(self.inferiority))
        return self.alpha if self.spending else 1 - float(np.min(self.superiority or SUPERIORITY))

    def _check_priors(
        self, priors: Mapping[str, Mapping[str, float]], arms: list[str], *, binary: bool
    ) -> None:
        if self.time_to_event:
            raise InvalidInput("A hazard ratio takes no prior; remove priors")
        checks.known_keys(priors, arms, "priors")
        if self.adjusted and (bare := [arm for arm in arms if arm not in priors]):
            raise InvalidInput(
                f"The adjusted analysis estimates differences, so {bare[0]!r} needs a prior too. "
                'To borrow past patients for one arm alone, set adjust = "none"'
            )
        for arm, prior in priors.items() if binary else ():
            if min(prior["mean"], 1 - prior["mean"]) * prior["patients"] < 1 - 1e-9:
                raise InvalidInput(
                    f"The prior of {arm!r} must be a rate, with patients enough for one event and "
                    "one patient without, as in { mean = 0.25, patients = 4 }"
                )

    def defaults(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """The settings that a trial fixes. A declared one that contradicts them is refused."""
        fixed = {
            "default_reward": None,
            "cap": None,
            "trial": self.keeping(None),
            "estimator": estimators.SampleAverage(),
            "window": self.follow_up_seconds or 1.0,
        }
        if str(given.get("default_reward")).lower() != "none":
            raise InvalidInput("In a trial a missing outcome stays missing; remove default_reward")
        if given.get("cap") is not None:
            raise InvalidInput("A trial analyses outcomes as they were recorded; remove cap")
        if "estimator" in given and estimators.parse(given["estimator"]) != fixed["estimator"]:
            raise InvalidInput("A trial forgets nothing and assumes nothing; remove estimator")
        if "window" in given and given["window"] != fixed["window"]:
            raise InvalidInput("In a trial follow_up takes the place of window; remove window")
        return fixed

    def check_allocation(
        self, policy: policies.Policy, arms: Sequence[Arm], floor: float | None
    ) -> None:
        if isinstance(policy, policies.Fixed):
            weights = policy.in_order(arms)
            if not all(weights):
                raise InvalidInput("Every arm of a trial needs a weight above 0")
            if self.block_repeats:
                whole_ratio(weight / sum(weights) for weight in weights)
            limited = self.min_share or self.max_share < 1 or self.control_share
            if floor or limited or self.soften not in (None, 1):
                raise InvalidInput(
                    "floor, min_share, max_share, soften and control_share shape an adaptive "
                    "allocation; remove them, and give the shares as in fixed:weights=2/1/1"
                )
        elif policy != policies.Thompson():
            raise InvalidInput(
                f'A trial cannot use the policy {policy}: it randomises by "fixed" or by '
                '"thompson", which min_share and soften shape'
            )


def whole_ratio(shares: Iterable[float]) -> tuple[int, ...]:
    """The smallest whole numbers in the proportion of `shares`, which sum to 1.

    >>> whole_ratio([0.5, 0.25, 0.0, 0.25])
    (2, 1, 0, 1)
    """
    exact = list(shares)
    fractions = [Fraction(share).limit_denominator(LONGEST_RATIO) for share in exact]
    length = math.lcm(*(fraction.denominator for fraction in fractions))
    if length > LONGEST_RATIO or not all(map(math.isclose, fractions, exact)):
        raise InvalidInput(
            f"Blocks need weights in a ratio of whole numbers that sum to at most {LONGEST_RATIO}, "
            "such as 2/1/1; round the weights, or set block_repeats = [] to do without blocks"
        )
    return tuple(int(fraction * length) for fraction in fractions)
