"""Between feature flags and experiments: an arm as a flag's value, and attributes as context."""

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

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


def context_of(attributes: Mapping[str, object]) -> dict[str, str | bool | int | float]:
    """A context is flat, while an application may set attributes of any shape for other flags.

    >>> context_of({"country": "DE", "roles": ["admin"]})
    {'country': 'DE'}
    """
    return {key: own for key, own in attributes.items() if isinstance(own, str | int | float)}


def fitted(value: Any, kind: type) -> Any:
    """The value as a flag of this type holds it, or None. A list counts as an object, `dict`."""
    if kind is float and type(value) is int:
        return float(value)
    fits = type(value) is kind or (kind is dict and isinstance(value, dict | list))
    return value if fits else None
