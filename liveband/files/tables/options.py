"""What a user can say about a file, where the file alone does not tell."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from liveband.inputs import checks, times

# Called with the work done and the work in all.
Progress = Callable[[float, float], None]

# Each column that can be mapped, and the other headers under which it is found unasked.
COLUMNS: dict[str, tuple[str, ...]] = {
    "unit": (),
    "decision": ("decision_id",),
    "arm": (),
    "probability": ("propensity", "propensity_score"),
    "reward": (),
    "key": (),
    "time": ("timestamp", "datetime", "date"),
    "reward_time": (),
    "round": (),
    "stratum": (),
    "count": ("decisions", "impressions", "visitors", "trials", "patients", "n"),
    "total": ("successes", "conversions", "clicks", "events", "rewards"),
}


@dataclass(frozen=True, kw_only=True)
class Reading:
    """How to read a table. Each field is a keyword of the functions that take a file."""

    columns: Mapping[str, str] = field(default_factory=dict)  # our name -> the file's header
    where: Mapping[str, object] = field(default_factory=dict)  # header -> the values to keep
    sheet: str | None = None
    encoding: str | None = None
    decimal: str | None = None  # "point" or "comma"
    date_order: str | None = None  # "dmy", "mdy" or "ymd"
    timezone: str = "UTC"  # of times that name none
    ids_as_written: bool = False  # accept 1.2E+11, and tell Ann@ from ann@

    def __post_init__(self) -> None:
        checks.known_keys(self.columns, COLUMNS, "columns")
        checks.flag("ids_as_written", self.ids_as_written)
        if self.decimal is not None:
            checks.one_of("decimal", self.decimal, ("point", "comma"))
        if self.date_order is not None:
            checks.one_of("date_order", self.date_order, ("dmy", "mdy", "ymd"))
        times.zone_named(self.timezone)

    @classmethod
    def of(cls, given: Mapping[str, object]) -> "Reading":
        """From keywords, among which `unit_column="email"` and the like map the columns."""
        mapped = {f"{name}_column": name for name in COLUMNS}
        checks.known_keys(given, [*cls.__dataclass_fields__, *mapped], "the file options")
        values: dict[str, Any] = {k: v for k, v in given.items() if v is not None}
        columns = {name: values.pop(key) for key, name in mapped.items() if key in values}
        return cls(columns={**values.pop("columns", {}), **columns}, **values)

    def span(self, name: str, when: times.When) -> times.Span:
        """Of a time that is given beside the file."""
        return times.span(name, when, times.zone_named(self.timezone), self.date_order)


def no_progress(done: float, total: float) -> None:
    """The default `Progress`."""
