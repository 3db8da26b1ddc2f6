"""Check what is known about a visitor, and give it the form in which it is stored."""

import decimal
import numbers
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
import numpy as np

from liveband.errors import InvalidInput
from liveband.inputs import checks, limits

Value = str | bool | int | float
Context = Mapping[str, Value | None]

# The standard library's encoder would add a tenth to the time of a `choose`.
to_json = msgspec.json.Encoder().encode


def clean(context: object) -> dict[str, Value]:
    """With plain values, and without those that are missing: None, NaN or empty text.

    >>> clean({"age": np.int64(40), "spend": float("nan"), "new": True, "city": None})
    {'age': 40, 'new': True}
    """
    if type(context) is not dict and not isinstance(context, Mapping):
        raise InvalidInput(
            f'A context must be a mapping, such as {{"country": "DE"}}; got {checks.brief(context)}'
        )
    if len(context) > limits.CONTEXT_KEYS:
        raise InvalidInput(
            f"A context has {len(context):,} keys, and the limit is {limits.CONTEXT_KEYS}; "
            "leave out those that say least about the visitor"
        )
    plain: dict[str, Value] = {}
    for key, value in context.items():
        if not (
            type(key) is str and 0 < len(key) <= limits.CONTEXT_KEY_LENGTH and key.isidentifier()
        ):
            key = checks.text("A context's key", key, limits.CONTEXT_KEY_LENGTH)
        kind = type(value)
        if kind is str:
            usual = 0 < len(value) <= limits.CONTEXT_BYTES and value.isprintable()
        else:
            usual = kind in (bool, int, float) and -limits.REWARD <= value <= limits.REWARD
        if usual or (value := _unusual(key, value)) is not None:
            plain[key] = value
    return plain


def stored(context: object) -> str | None:
    """As JSON, or None if it says nothing."""
    if context is None or not (plain := clean(context)):
        return None
    text = to_json(plain)
    if len(text) > limits.CONTEXT_BYTES:
        longest = max(plain, key=lambda key: len(str(plain[key])))
        raise InvalidInput(
            f"A context takes {len(text):,} bytes as JSON, and the limit is "
            f"{limits.CONTEXT_BYTES:,}; leave out long values, such as {longest!r}"
        )
    return text.decode()


def all_stored(contexts: Sequence[Any]) -> list[str | None]:
    texts: list[str | None] = []
    try:
        texts.extend(map(stored, contexts))
    except InvalidInput as error:
        raise error.at_item(len(texts), len(contexts)) from None
    return texts


def _unusual(key: str, value: object) -> Value | None:
    name = f"The context's {key!r}"
    if isinstance(value, str):
        # Not str(value), which gives an enum's name instead of its text.
        return checks.text(name, "".join([value]), limits.CONTEXT_BYTES) if value.strip() else None
    if isinstance(value, np.bool_):
        return bool(value)
    if isinstance(value, decimal.Decimal):
        value = None if value.is_nan() else float(value)
    if isinstance(value, numbers.Real) and value == value:
        number = checks.number(name, value, -limits.REWARD, limits.REWARD)
        return int(value) if isinstance(value, numbers.Integral) else number
    # The second is how pandas writes a missing value.
    if value is None or isinstance(value, numbers.Real) or type(value).__name__ == "NAType":
        return None
    raise InvalidInput(
        f"{name} must be text, true, false or a number, got {checks.brief(value)}. A context is "
        "flat: give each fact its own key"
    )
