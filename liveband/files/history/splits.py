"""The whole allocations behind imported decisions. Only those let a row inform a verdict."""

from collections.abc import Mapping, Sequence

import numpy as np

from liveband import policies
from liveband.config.settings import Settings
from liveband.errors import InvalidInput
from liveband.evidence.arrays import Floats
from liveband.files.tables.spool import Spool
from liveband.inputs import checks

Split = str | Sequence[float] | Mapping[str | int, float]


def is_control(arm: str) -> bool:
    return arm.lower() in ("control", "placebo", "baseline", "original")


def declared(split: Split, arms: Sequence[str], settings: Settings) -> Floats:
    """The chances of the file's `arms`, from "equal" or from weights such as 9/1 or a:9/b:1.

    A list follows the order of the experiment's arms.
    """
    if isinstance(split, str) and split.strip().lower() == "equal":
        return np.full(len(arms), 1 / len(arms))
    policy = (
        policies.parse(f"fixed:weights={split}")
        if isinstance(split, str)
        else policies.Fixed(split)
    )
    assert isinstance(policy, policies.Fixed) and policy.weights is not None
    names = list(map(str, settings.arms))
    weights = policy.weights
    if not isinstance(weights, Mapping):
        if len(weights) != len(names):
            raise InvalidInput(f"split= needs a weight for each of the {len(names)} arms")
        weights = dict(zip(names, weights, strict=True))
    checks.known_keys(weights, names, "split")
    if unfit := {name for name, weight in weights.items() if weight} ^ set(arms):
        raise InvalidInput(
            f"split= must give a share to exactly the arms in the file; check {min(unfit)!r}"
        )
    chances = np.array([weights[arm] for arm in arms])
    return chances / chances.sum()  # type: ignore[no-any-return]


def evident(spool: Spool, arms: int) -> Floats | None:
    """The fixed split, if each arm has one probability throughout and these sum to 1."""
    chances = np.full(arms, np.nan)
    for part in spool:
        if "probability" not in part:
            return None
        unseen = np.isnan(chances[part["arm"]])
        chances[part["arm"][unseen]] = part["probability"][unseen]
        if not (np.abs(chances[part["arm"]] - part["probability"]) < 1e-9).all():
            return None
    # Files round: a third is often written 0.333.
    return chances / chances.sum() if abs(chances.sum() - 1) < 0.002 else None


def complementary(spool: Spool, arms: int) -> bool:
    """Whether one arm's probability tells the other's: there are two, and no third is missing.

    Then 1/probability has the mean 2.
    """
    if arms != 2:
        return False
    sums = np.zeros(2)
    for part in spool:
        if "probability" not in part or np.isnan(part["probability"]).any():
            return False
        excess = 1 / np.maximum(part["probability"], 1e-30) - 2
        sums += excess.sum(), excess @ excess
    return bool(sums[0] ** 2 <= 16 * sums[1])
