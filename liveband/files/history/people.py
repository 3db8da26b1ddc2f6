"""A verdict counts each person once, though a log can have a row for each of their visits."""

from collections.abc import Iterator, Sequence

import numpy as np

from liveband.display.text import counted
from liveband.errors import InvalidInput
from liveband.evidence.arrays import Bools, Ints
from liveband.files.tables.spool import Columns, Spool, join, length, take
from liveband.files.tables.table import Table
from liveband.inputs.fields import field


class People:
    """Finds the units that have several rows within a round."""

    def __init__(self, table: Table, spool: Spool, *, amounts: Sequence[str | None]) -> None:
        """`amounts`: the metrics that are numbers, if a unit's rows become one decision."""
        self._table = table
        self._in_two_arms: Ints = np.zeros(0, np.int64)
        self._first_line, self.repeated = 0, False
        if "unit" not in table or table.exact:
            return
        summed = [field("reward", metric) for metric in amounts if "key" not in table]
        names = ("line", "arm", *["time"] * bool(summed), *summed)
        rows = join([_named(part, names) for part in spool])
        rows = take(rows, rows["person"].argsort(kind="stable"))
        again = rows["person"][1:] == rows["person"][:-1]
        moved = again & (rows["arm"][1:] != rows["arm"][:-1])
        self._in_two_arms = np.unique(rows["person"][1:][moved])
        self.repeated = bool((again & ~moved).any())
        if moved.any():
            self._first_line = rows["line"][1:][moved].min()
        for name in summed:
            self._check_amounts(take(rows, ~np.isin(rows["person"], self._in_two_arms)), name)

    def in_two_arms(self, chunk: Columns) -> Bools:
        if not len(self._in_two_arms):
            return np.zeros(length(chunk), bool)
        return np.isin(_persons(chunk), self._in_two_arms)

    def notes(self) -> Iterator[str]:
        if count := len(self._in_two_arms):
            yield (
                f"{counted(count, 'unit')} got more than one arm, first on line "
                f"{self._first_line:,}. Their rows are left out of the verdict."
            )

    def _check_amounts(self, rows: Columns, name: str) -> None:
        """If all of each unit's rows have the same amount, that is the unit's own. Otherwise the
        amounts are the visits', and two of them at different times are two orders."""
        rows["reward"] = np.nan_to_num(rows[name])
        paid = take(rows, rows["reward"] != 0)
        if _differs(rows, "reward").any() and (twice := _differs(paid, "time")).any():
            raise InvalidInput(
                f"{self._table.path}, line {paid['line'][1:][twice].min()}: this unit has an "
                f"amount in {self._table.used[name]!r} in another row too. To add them up, name "
                "the column of orders with key_column=. If each is a running total, keep only the "
                "unit's last row"
            )


def _persons(part: Columns) -> Ints:
    keys = zip(part["unit"], part["round"], strict=True) if "round" in part else part["unit"]
    return np.fromiter(map(hash, keys), np.int64, length(part))


def _named(part: Columns, names: tuple[str, ...]) -> Columns:
    columns = {name: part[name] for name in names} | {"person": _persons(part)}
    return take(columns, part["unit"].astype(bool))


def _differs(rows: Columns, name: str) -> Bools:
    """For each row but the first: whether the one above is that person's, with another value."""
    return (np.diff(rows["person"]) == 0) & (np.diff(rows[name]) != 0)  # type: ignore[no-any-return]
