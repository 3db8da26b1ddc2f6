"""Vary a design's parameters over a grid."""

import dataclasses
import itertools
import math
from collections.abc import Mapping
from typing import Any

from liveband import estimators, policies
from liveband.errors import InvalidInput
from liveband.inputs import checks
from liveband.inputs.textform import Named
from liveband.sim import size_limits
from liveband.sim.size_limits import check_size

_WHOLE = ("policy", "estimator", "floor", "warmup", "window", "reports", "min_duration", "batch")


def grid(sweep: object) -> list[dict[str, Any]]:
    """Every combination of the values.

    >>> grid({"estimator": {"alpha": [0.1, 0.2]}, "floor": [0]})
    [{'estimator.alpha': 0.1, 'floor': 0}, {'estimator.alpha': 0.2, 'floor': 0}]
    """
    if not isinstance(sweep, Mapping) or not sweep:
        raise InvalidInput("sweep must be a table of lists, such as estimator.alpha = [0.01, 0.1]")
    axes: dict[str, Any] = {}
    for key, values in sweep.items():
        nested = isinstance(values, Mapping)
        axes |= {f"{key}.{k}": v for k, v in values.items()} if nested else {str(key): values}
    for key, values in axes.items():
        axes[key] = values = values.tolist() if hasattr(values, "tolist") else values
        if not isinstance(values, list | tuple | range) or not values:
            raise InvalidInput(
                f"sweep needs a list of values for {key}, got {checks.brief(values)}"
            )
    count = math.prod(map(len, axes.values()))
    check_size("The number of designs", count, size_limits.DESIGNS, "Sweep fewer values.")
    return [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]


def varied(design: Mapping[str, Any], point: Mapping[str, Any]) -> dict[str, Any]:
    """The design with the values of one point. A parameter's owner can be left out if clear."""
    result = {**design, **{key: value for key, value in point.items() if key in _WHOLE}}
    owners: dict[str, Named] = {
        "policy": policies.parse(result.get("policy", "balanced")),
        "estimator": estimators.parse(result.get("estimator", "auto")),
    }
    full = [f"{kind}.{f.name}" for kind, part in owners.items() for f in dataclasses.fields(part)]
    for key, value in point.items():
        if key in _WHOLE:
            continue
        meant = [name for name in full if key in (name, name.partition(".")[2])]
        if len(meant) > 1:
            raise InvalidInput(f"In sweep, {key} could mean {' or '.join(meant)}; write which")
        if not meant:
            advice = checks.suggest(key, [*full, *_WHOLE])
            if key in ("alpha", "estimator.alpha"):
                advice = "To sweep α, set the estimator to constant-alpha."
            raise InvalidInput(
                f"Unknown key {checks.brief(key)} in sweep, for the policy {owners['policy']} "
                f"and the estimator {owners['estimator']}. {advice}"
            )
        kind, _, parameter = meant[0].partition(".")
        owners[kind] = dataclasses.replace(owners[kind], **{parameter: value})
    return result | owners
