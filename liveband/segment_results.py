"""What `verdict(by=...)` and `stats(by=...)` return."""

import json
from collections.abc import Mapping
from typing import Any, Generic, NoReturn, TypeVar

from liveband.display.blocks import Advice, Block, Described, Table
from liveband.display.text import quoted
from liveband.inputs.contexts import Value
from liveband.results import Stats, Verdict

Result = TypeVar("Result", bound=Verdict | Stats)


class Segments(dict[Value, Result], Described, Generic[Result]):
    """Each value of a context's key, or each band of a number, with its own result.

    Rare values are pooled under "(other)", and decisions without the key are under "(missing)".
    """

    def __init__(self, key: str, results: Mapping[Value, Result]) -> None:
        super().__init__(results)
        self.key = key

    def __missing__(self, value: object) -> NoReturn:
        raise KeyError(f"{self.key} has no segment {value!r}. It has {', '.join(map(repr, self))}")

    def to_dict(self) -> dict[str, dict[str, Any]]:
        """Keys are text, as JSON needs: 1 becomes "1", and True becomes "true"."""
        return {self.name_of(value): result.to_dict() for value, result in self.items()}

    def table(self) -> Table:
        """A row for each segment and arm."""
        header: list[str] = []
        rows: list[list[str]] = []
        for value, result in self.items():
            own = result.table()
            names, cells = [self.key], [self.name_of(value)]
            if isinstance(result, Verdict):
                names += ["verdict", "action", "decisions"]
                proven = result.status if result.winner is None else f"winner {result.winner}"
                cells += [proven, result.action, f"{result.decisions:,}"]
            header = max(header, [*names, *own.header], key=len)
            for place, row in enumerate(own.rows or [[]]):
                rows.append([*([""] * len(cells) if place else cells), *row])
        rows = [row + ["-"] * (len(header) - len(row)) for row in rows]
        first = next(iter(self.values()), None)
        title = ", ".join(filter(None, [first.name, first.metric])) if first is not None else ""
        left = (0, 1, 2, 4) if isinstance(first, Verdict) else (0, 1)
        return Table(header, rows, f"{title} by {self.key}", left)

    def blocks(self) -> list[Block]:
        first = next(iter(self.values()), None)
        if not isinstance(first, Verdict):
            caution = "Some segments differ by chance alone. To test them, ask for"
            return [self.table(), Advice(f"{caution} verdict(by={json.dumps(self.key)}).")]
        reasons = (
            f"{self.name_of(value)}: {result.reason}"
            for value, result in self.items()
            if isinstance(result, Verdict) and result.action != "wait"
        )
        return [self.table(), *reasons, "The risk of error holds over all the segments together."]

    def name_of(self, value: Value) -> str:
        if not isinstance(value, str):
            return json.dumps(value)
        taken = any(json.dumps(other) == value for other in self if not isinstance(other, str))
        return quoted(value) if taken else value
