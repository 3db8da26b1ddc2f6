"""What requests and answers hold. These types both check a body and describe it in OpenAPI.

They give only its shape: the library checks the values, as it does for any caller.
"""

from typing import Annotated, Any

from msgspec import UNSET, Meta, Struct, UnsetType

from liveband.results import Status

Unit = Annotated[str | int, Meta(description="A visitor's id. 42 and '42' are the same.")]
Key = Annotated[str | int, Meta(description="An order's id: each distinct key adds once.")]
Time = Annotated[str | float, Meta(description="ISO 8601 text (UTC by default) or Unix seconds.")]
Context = dict[str, str | bool | int | float | None]


class _Strict(Struct, forbid_unknown_fields=True):
    """A misspelt field must not be dropped in silence."""


class Choose(_Strict):
    """A unit gets its earlier decision back. Without one, each call is a new decision."""

    unit: Unit | None = None
    context: Context | None = None


class ChooseMany(_Strict):
    """Give `n` or `units`. `contexts` has one entry for each decision, and can stand for `n`."""

    n: Annotated[int, Meta(ge=0)] | None = None
    units: list[Unit] | None = None
    contexts: list[Context | None] | None = None


class Record(_Strict):
    """Give `decision` or `unit`. A `decision` of null is one that was served unlogged."""

    reward: float | bool
    decision: str | UnsetType | None = UNSET
    unit: Unit | None = None
    metric: str | None = None
    key: Key | None = None
    at: Time | None = None
    replace: bool = False


class RecordMany(_Strict):
    """Lists of equal length, with `decisions` or `units`. `at` may be one time for all."""

    rewards: list[float | bool]
    decisions: list[str | None] | None = None
    units: list[Unit] | None = None
    metric: str | None = None
    keys: list[Key | None] | None = None
    at: Time | list[Time | None] | None = None
    replace: bool = False


class Assignment(_Strict):
    unit: Unit


class Link(_Strict):
    """Two ids are one person, as at a login. The earlier decision stands for both."""

    old: Unit
    new: Unit


class Decision(Struct):
    """`id` is null if the arm was served without being logged, as after a rollout."""

    arm: str | int
    id: str | None
    probability: float | None


class Assigned(Struct):
    """All are null if the unit has no decision."""

    arm: str | int | None = None
    id: str | None = None
    probability: float | None = None


class Done(Struct):
    status: str


class Decisions(Struct):
    decisions: list[Decision]


class Receipt(Struct):
    status: Status


class Receipts(Struct):
    statuses: list[Status]


class Evaluation(Struct):
    """`targetingKey` in the context is the unit. For many flags, `experiments` names them."""

    context: dict[str, Any] = {}


class Flag(Struct):
    key: str
    value: Any
    variant: str
    reason: str
    metadata: dict[str, str | float]


class Error(Struct, omit_defaults=True, rename="camel"):
    """`index` is the item of a batch at fault. Only OpenFeature's endpoints add the last three."""

    code: str
    message: str
    index: int | None = None
    key: str | None = None
    error_code: str | None = None
    error_details: str | None = None


class Flags(Struct):
    flags: list[Any]  # a `Flag` or an `Error` for each
