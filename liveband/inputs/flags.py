"""Between feature flags and experiments: an arm as a flag's value, and attributes as context."""

import json
from collections.abc import Mapping
from contextlib import suppress
from itertools import accumulate
from typing import Any

from liveband.errors import InvalidInput
from liveband.inputs import contexts, limits

_SWITCHES = {"on": True, "true": True, "1": True, "off": False, "false": False, "0": False}


def flag_value(name: str, kind: type) -> Any:
    """What the name stands for in a flag of this type, or None if it does not fit.

    >>> flag_value("On", bool), flag_value("2", float), flag_value("blue", int)
    (True, 2.0, None)
    """
    if kind is str:
        return name
    if kind is bool:
        return _SWITCHES.get(name.lower())
    with suppress(ValueError):
        return fitted(json.loads(name), kind)
    return None


def context_of(attributes: Mapping[str, object]) -> dict[str, contexts.Value]:
    """A context is flat and small, while an application may set any attributes for other flags.
    Those that do not fit are left out, the longest first, since a flag must be served all the same.

    >>> context_of({"country": "DE", "roles": ["admin"], "score": float("inf"), "bio": "x" * 9000})
    {'country': 'DE'}
    """
    flat: dict[str, contexts.Value] = {}
    for key, value in attributes.items():
        if not isinstance(value, list | dict):  # the usual misfits, which need no error worded
            with suppress(InvalidInput):
                flat |= contexts.clean({key: value})
    with suppress(InvalidInput):
        contexts.stored(flat)
        return flat
    sizes = {key: len(contexts.to_json({key: value})) for key, value in flat.items()}
    shortest = sorted(sizes, key=lambda key: (sizes[key], key))[: limits.CONTEXT_KEYS]
    totals = zip(shortest, accumulate(map(sizes.__getitem__, shortest)), strict=True)
    return {key: flat[key] for key, total in totals if total <= limits.CONTEXT_BYTES}


def fitted(value: Any, kind: type) -> Any:
    """The value as a flag of this type holds it, or None. A list counts as an object, `dict`."""
    if kind is float and type(value) is int:
        return float(value)
    fits = type(value) is kind or (kind is dict and isinstance(value, dict | list))
    return value if fits else None
