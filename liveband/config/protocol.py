"""The protocol of a trial: follow-up, looks, stopping rules and randomisation."""

import dataclasses
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from fractions import Fraction
from functools import partial
from itertools import islice, pairwise
from typing import Any, TypeVar

from liveband import estimators, policies
from liveband.errors import InvalidInput
from liveband.evidence.arrays import Arm
from liveband.inputs import checks, durations, limits

MOST_ARMS = 20
MOST_LOOKS = 200
MOST_PATIENTS = 100_000_000
MOST_STRATA = 10_000
# The largest sum of an allocation ratio such as 2:1:1 that blocks can hold.
LONGEST_RATIO = 100
_RANGES = {"control_share": (0.01, 0.99), "min_share": (0, 0.5), "soften": (0, 1)}

T = TypeVar("T")


@dataclass(frozen=True)
class Trial:
    """Clinical rules for an experiment. `Trial(follow_up="14d")` is enough to start.

    Without `looks` the trial has no size and never stops by itself. docs/trials.md explains
    each field.

    >>> Trial("14d", looks={"first": 200, "every": 150, "last": 600}).looks
    (200, 350, 500, 600)
    """

    follow_up: durations.Duration
    _: KW_ONLY
    # How long after a patient's follow-up a look waits for the outcome to be reported.
    grace: durations.Duration = "7d"
    # How many patients each look analyses. The last is the trial's size.
    looks: Sequence[int] | Mapping[str, int] = ()
    superiority: float | Sequence[float] = 0.99
    inferiority: float | Sequence[float] | None = None  # None mirrors superiority
    equivalence_margin: float | None = None
    equivalence: float = 0.9
    futility_margin: float | None = None
    futility: float = 0.9
    common_control: bool = False
    control_share: float | None = None
    min_share: float = 0.0
    soften: float = 1.0
    # How many times a block holds the allocation ratio; one is drawn for each block.
    block_repeats: Sequence[int] = (1, 2, 3)
    strata: Sequence[str] = ()

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            if value is not None or field.default is not None:
                object.__setattr__(self, field.name, _normalise(field.name, value))
        for name in ("superiority", "inferiority"):
            given = getattr(self, name)
            if isinstance(given, tuple) and len(given) != len(self.looks):
                raise InvalidInput(
                    f"{name} lists {len(given)} thresholds for {len(self.looks)} looks; "
                    "give one for each look, or a single number"
                )
        if not self.common_control:
            for name in ("futility_margin", "control_share"):
                if getattr(self, name) is not None:
                    raise InvalidInput(f"{name} needs a control; add common_control = true")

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

    def thresholds(self, look: int) -> tuple[float, float]:
        """Superiority and inferiority at a look, counted from 0."""
        high, low = self.superiority, self.inferiority
        high = high[look] if isinstance(high, Sequence) else high
        low = low[look] if isinstance(low, Sequence) else low
        return high, round(1 - high, 15) if low is None else low

    @classmethod
    def from_dict(cls, given: object) -> "Trial":
        table = checks.table("[trial]", given, [field.name for field in dataclasses.fields(cls)])
        if "follow_up" not in table:
            raise InvalidInput('[trial] needs the time to an outcome, such as follow_up = "14d"')
        return cls(**table)

    def to_dict(self) -> dict[str, Any]:
        """Plain JSON values, which `from_dict` reads back."""
        values = dataclasses.asdict(self)
        return {k: list(v) if isinstance(v, tuple) else v for k, v in values.items()}

    def check(self, count: int, *, binary: bool) -> None:
        """Raise InvalidInput if so many arms or such outcomes do not fit the protocol."""
        if not 2 <= count <= MOST_ARMS:
            raise InvalidInput(f"A trial compares 2 to {MOST_ARMS} arms; this one has {count}")
        for name in ("equivalence_margin", "futility_margin"):
            if binary and (margin := getattr(self, name)) is not None and margin >= 1:
                raise InvalidInput(
                    f"{name} is a difference between rates, so below 1; for 5 points write 0.05"
                )
        control = max(self.control_share or 0, self.min_share)
        if control + (count - 1) * self.min_share > 1 + 1e-12:
            raise InvalidInput(
                f"The least shares of the {count} arms add up to more than 1; lower min_share"
            )
        highest = max((self.thresholds(look)[1] for look in range(len(self.looks))), default=0)
        if not self.common_control and highest >= 1 / count:
            raise InvalidInput(
                f"inferiority is {highest:g}, which would drop {count} equal arms; "
                f"set it below {1 / count:.3g}"
            )

    def defaults(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """The settings that a trial fixes. A declared one that contradicts them is refused."""
        fixed = {
            "default_reward": None,
            "cap": None,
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
            if floor or self.min_share or self.soften != 1 or self.control_share is not None:
                raise InvalidInput(
                    "floor, min_share, soften and control_share shape an adaptive allocation; "
                    "remove them, and give the shares as in fixed:weights=2/1/1"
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


def stratum_name(stratum: object) -> str:
    """A stratum as text, so that site 3 and site "3" are one."""
    if not isinstance(stratum, str):
        stratum = str(checks.whole("A stratum that is not text", stratum))
    return checks.text("A stratum", stratum, limits.NAME_LENGTH).strip()


def _normalise(key: str, value: Any) -> Any:
    match key:
        case "follow_up" | "grace":
            return durations.spell(durations.seconds(key, value, allow_zero=True))
        case "looks":
            return _looks(value)
        case "superiority" | "inferiority":
            low = 0.5 if key == "superiority" else 0
            threshold = partial(checks.number, key, low=low, high=low + 0.5, above=low > 0)
            if isinstance(value, Iterable) and not isinstance(value, str):
                return _each(key, value, threshold, MOST_LOOKS)
            return threshold(value)
        case "equivalence" | "futility":
            return checks.number(f"{key} (a probability; see {key}_margin)", value, 0.5, 1)
        case "equivalence_margin" | "futility_margin":
            return checks.number(key, value, 0, limits.REWARD, above=key == "equivalence_margin")
        case "common_control":
            return checks.flag(key, value)
        case _ if key in _RANGES:
            return checks.number(key, value, *_RANGES[key])
        case "block_repeats":
            repeats = _each(key, value, lambda item: checks.whole(key, item, 1, 100), 100)
            if len(set(repeats)) == 1:
                raise InvalidInput(
                    "Blocks of one size give away each block's last patient; "
                    "list at least two block_repeats, such as [2, 3]"
                )
            return tuple(sorted(set(repeats)))
        case _:
            return tuple(sorted(set(_each(key, value, stratum_name, MOST_STRATA))))


def _each(key: str, given: object, check: Callable[[object], T], most: int) -> tuple[T, ...]:
    if not isinstance(given, Iterable) or isinstance(given, str | bytes | Mapping):
        raise InvalidInput(f"{key} must be a list, got {checks.brief(given)}")
    items = tuple(islice(given, most + 1))
    if len(items) > most:
        raise InvalidInput(f"A trial can have at most {most:,} entries in {key}")
    return tuple(map(check, items))


def _looks(given: object) -> tuple[int, ...]:
    if isinstance(given, Mapping):
        checks.known_keys(given, ("first", "every", "last"), "looks")
        every = checks.whole("every, in looks,", given.get("every"), 1, MOST_PATIENTS)
        last = checks.whole("last, in looks,", given.get("last"), 2, MOST_PATIENTS)
        first = checks.whole("first, in looks,", given.get("first", every), 2, last)
        given = [*range(first, last, every)[: MOST_LOOKS + 1], last]
    patients = partial(checks.whole, "The patients at a look", low=2, high=MOST_PATIENTS)
    looks = _each("looks", given, patients, MOST_LOOKS)
    if any(earlier >= later for earlier, later in pairwise(looks)):
        raise InvalidInput(f"looks must rise, as in [200, 400, 600]; got {checks.brief(looks)}")
    return looks
