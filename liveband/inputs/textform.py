"""The text form `name:key=value,key=value` of policies, estimators and metrics.

A list is written `1/2/1`, and a mapping `blue:1/green:2` with its keys percent-encoded.
"""

import dataclasses
from collections.abc import Collection, Mapping
from typing import Any, ClassVar, Generic, TypeVar
from urllib.parse import quote, unquote

from liveband.errors import InvalidInput
from liveband.inputs import checks

_WORDS = {"true": True, "false": False, "none": None}


@dataclasses.dataclass(frozen=True)
class Named:
    """A frozen value whose `str` is its text form, with defaults left out."""

    name: ClassVar[str]

    def __str__(self) -> str:
        given = [
            f"{field.name}={_write(getattr(self, field.name))}"
            for field in dataclasses.fields(self)
            if field.init and getattr(self, field.name) != field.default
        ]
        return f"{self.name}:{','.join(given)}" if given else self.name


T = TypeVar("T", bound=Named)


class Registry(Generic[T]):
    """The classes of one kind, by their text names."""

    def __init__(self, kind: str) -> None:
        self.kind = kind
        self.classes: dict[str, type[T]] = {}

    def add(self, cls: type[T]) -> None:
        name = getattr(cls, "name", None)
        if not isinstance(name, str) or not name.replace("-", "_").isidentifier():
            raise InvalidInput(f'{cls.__name__} needs a class attribute such as name = "my-rule"')
        if self.classes.setdefault(_canonical(name), cls).__qualname__ != cls.__qualname__:
            raise InvalidInput(f"Another {self.kind} is named {name!r}; pick another name")
        self.classes[_canonical(name)] = cls

    def __contains__(self, name: str) -> bool:
        return _canonical(name) in self.classes

    def parse(self, form: object) -> T:
        """The object for a text form. An object of a registered class passes through."""
        if type(form) in self.classes.values():
            return form  # type: ignore[return-value]
        if not isinstance(form, str):
            raise InvalidInput(
                f"{self.kind} must be a text form or an object of a registered class, "
                f"got {checks.brief(form)}"
            )
        name, _, arguments = form.partition(":")
        cls = self.classes[checks.one_of(self.kind, _canonical(name), self.classes)]
        fields = {field.name: field for field in dataclasses.fields(cls) if field.init}
        given = parameters(arguments, fields, f"the {self.kind} {cls.name}")
        for key, field in fields.items():
            if key not in given and field.default is field.default_factory is dataclasses.MISSING:
                raise InvalidInput(f"The {self.kind} needs a value: {cls.name}:{key}=...")
        return cls(**given)


def parameters(arguments: str, valid: Collection[str], owner: str) -> dict[str, Any]:
    """What follows the colon.

    >>> parameters("goal=min, cap=5", ["cap", "goal"], "a metric")
    {'goal': 'min', 'cap': 5}
    """
    given: dict[str, Any] = {}
    for argument in filter(str.strip, arguments.split(",")):
        key, equals, value = (part.strip() for part in argument.partition("="))
        if not equals or key in given:
            raise InvalidInput(
                f"Write each parameter of {owner} once, as key=value, and a list as 1/2/1; "
                f"got {checks.brief(argument)}"
            )
        checks.known_keys([key], valid, owner)
        given[key] = _read(value)
    return given


def _canonical(name: str) -> str:
    return name.strip().lower().replace("_", "-")


def _read(value: str) -> object:
    if ":" in value:
        pairs = (item.partition(":") for item in value.split("/"))
        return {unquote(key.strip()): scalar(item) for key, _, item in pairs}
    if "/" in value:
        return tuple(scalar(item) for item in value.split("/") if item.strip())
    return scalar(value)


def scalar(value: str) -> object:
    for kind in (int, float):
        try:
            return kind(value)
        except ValueError:
            continue
    return _WORDS.get(value.strip().lower(), unquote(value.strip()))


def _write(value: object) -> str:
    if isinstance(value, Mapping):
        return "/".join(f"{_write(str(key))}:{_write(item)}" for key, item in value.items())
    if isinstance(value, tuple | list):
        return "/".join(map(_write, value)) + "/" * (len(value) == 1)
    if isinstance(value, str):
        return quote(value, safe="")
    return str(value).lower().removesuffix(".0")
