"""Results as JSON, for the command line and the HTTP service alike."""

import dataclasses
import math
from typing import Any


def jsonable(value: Any) -> Any:
    """Takes dataclasses, objects with `to_dict` and NumPy values. NaN and infinity become null."""
    if hasattr(value, "to_dict"):
        value = value.to_dict()
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        value = dataclasses.asdict(value)
    elif hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: jsonable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [jsonable(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
