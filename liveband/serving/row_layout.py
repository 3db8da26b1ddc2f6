"""The columns of an experiment as a table with a row for each decision, and their headers."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Any

from liveband.inputs import limits
from liveband.inputs.fields import FEATURE, MORE_CONTEXT, field, plain_header

FIELDS = ("decision", "unit", "arm", "probability", "reward", "key", "time", "reward_time")
MORE_FIELDS = ("round", "stratum", "entries")
RESTORING_FIELDS = ("pinned", "allocation", "chances", "experiment")
# Beside its value, each metric has these columns of the reward's, under headers with these endings.
DETAILS = {name: name for name in ("key", "entries", "reported", "settled")}
DETAILS["reward_time"] = "time"
_TAKEN = (
    *FIELDS,
    *MORE_FIELDS,
    *RESTORING_FIELDS,
    *DETAILS,
    MORE_CONTEXT,
    "unit_type",
    "linked",
    "",
)
_KINDS = {
    frozenset({str}): "text",
    frozenset({bool}): "boolean",
    frozenset({int}): "integer",
    frozenset({float}): "number",
    frozenset({int, float}): "number",
}
KINDS = (*dict.fromkeys(_KINDS.values()), "mixed")


@dataclass(frozen=True)
class RowLayout:
    """A column is called as its metric or key is, with a prefix only if that name is taken.

    >>> layout = RowLayout.of([], [[{"age": 30, "time": "noon"}, {"age": 41.5}]])
    >>> layout.features, layout.header("feature age"), layout.header("feature time")
    ({'age': 'number', 'time': 'text'}, 'age', 'context.time')
    """

    metrics: Sequence[str]
    features: Mapping[str, str]  # each key's kind
    has_more: bool = False  # whether there are keys without a column

    @classmethod
    def of(cls, metrics: Sequence[str], pages: Iterable[list[dict[str, Any]]]) -> "RowLayout":
        """From all contexts. If keys are too many, the earliest and commonest get a column."""
        types: dict[str, set[type]] = {}
        has_more = False
        for contexts in pages:
            for key, _ in Counter(chain.from_iterable(contexts)).most_common():
                if key in types or len(types) < limits.CONTEXT_KEYS:
                    types.setdefault(key, set()).update(_types([own.get(key) for own in contexts]))
                else:
                    has_more = True
        kinds = {key: _KINDS.get(frozenset(types[key] - {type(None)}), "mixed") for key in types}
        return cls(metrics, dict(sorted(kinds.items())), has_more)

    @property
    def context_fields(self) -> list[str]:
        return [FEATURE + key for key in self.features] + [MORE_CONTEXT] * self.has_more

    def of_metrics(self, *names: str) -> list[str]:
        """Each metric's counterparts of these fields of the reward."""
        return [field(name, metric) for metric in self.metrics for name in names]

    def header(self, name: str) -> str:
        return self._headers.get(name, name)

    @cached_property
    def _headers(self) -> dict[str, str]:
        wanted = [(field("reward", metric), metric, "metric.") for metric in self.metrics]
        wanted += [(FEATURE + key, key, "context.") for key in self.features]
        wanted += [
            (field(detail, metric), f"{metric}.{ending}", "metric.")
            for metric in self.metrics
            for detail, ending in DETAILS.items()
        ]
        taken, headers = set(map(plain_header, _TAKEN)), {}
        for name, header, prefix in wanted:
            while plain_header(header) in taken:
                header = prefix + header
            taken.add(plain_header(header))
            headers[name] = header
        return headers


def _types(values: list[Any]) -> set[type]:
    """An integer that a float would round counts as a type of its own, so that none is."""
    types = set(map(type, values))
    if int in types and any(type(value) is int and abs(value) > 2**53 for value in values):
        types.add(object)
    return types
