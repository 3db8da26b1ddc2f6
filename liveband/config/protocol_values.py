"""Check each value of a trial's protocol by itself, and give it its one form."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from itertools import islice, pairwise
from typing import Any, TypeVar

from liveband.errors import InvalidInput
from liveband.inputs import checks, durations, limits

MOST_LOOKS = 200
MOST_PATIENTS = 100_000_000
MOST_STRATA = 10_000
_RANGES = {
    "alpha": (1e-9, 0.45),
    "control_share": (0.01, 0.99),
    "max_share": (0.05, 1),
    "min_share": (0, 0.5),
    "soften": (0, 1),
}
_CHOICES = {"adjust": ("period", "none"), "spending": ("obrien-fleming", "pocock")}

T = TypeVar("T")


def stratum_name(stratum: object) -> str:
    """A stratum as text, so that site 3 and site "3" are one."""
    if not isinstance(stratum, str):
        stratum = str(checks.whole("A stratum that is not text", stratum))
    return checks.text("A stratum", stratum, limits.NAME_LENGTH).strip()


def normalise(key: str, value: Any) -> Any:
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
        case "equivalence_margin" | "futility_margin" | "noninferiority_margin":
            return checks.number(key, value, 0, limits.REWARD, above=key != "futility_margin")
        case "common_control" | "time_to_event":
            return checks.flag(key, value)
        case _ if key in _RANGES:
            return checks.number(key, value, *_RANGES[key])
        case _ if key in _CHOICES:
            return checks.one_of(key, value, _CHOICES[key])
        case "priors":
            return _priors(value)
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


def _priors(given: object) -> dict[str, dict[str, float]]:
    priors = {}
    for arm, prior in checks.table("priors", given).items():
        name = f"the prior of {arm!r}"
        prior = checks.table(name, prior, ("mean", "patients"))
        mean = checks.number(f"mean, in {name},", prior.get("mean"), -limits.REWARD, limits.REWARD)
        worth = checks.number(f"patients, in {name},", prior.get("patients"), 1, MOST_PATIENTS)
        priors[str(arm)] = {"mean": mean, "patients": worth}
    return priors
