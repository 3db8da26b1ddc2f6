"""Turn counts for each arm into a row for each decision."""

from collections.abc import Iterator

import numpy as np

from liveband.errors import InvalidInput
from liveband.evidence.arrays import Ints
from liveband.files.tables.cells import Numbers, require
from liveband.files.tables.spool import Columns, take
from liveband.files.tables.table import Batch, Table

DECISIONS = 20_000_000
_CHUNK = 5_000


def holds_counts(table: Table) -> bool:
    """Whether the file has a row for each arm, and not one for each decision."""
    if "count" not in table:
        return False
    named = table.reading.columns.keys() & {"count", "total"}
    return bool(named) or not ("unit" in table or "decision" in table or "probability" in table)


def read_counts(table: Table, batch: Batch) -> tuple[Ints, Ints]:
    """Each row's decisions and successes."""
    column = "reward" if "total" not in table or "reward" in table.reading.columns else "total"
    if column not in table:
        raise InvalidInput(
            f"{table.path} counts decisions in {table.used['count']!r}. "
            "Name the column that counts successes with total_column="
        )
    count, total = (Numbers(table, name, whole=True).read(batch) for name in ("count", column))
    require(batch, "count", (count >= 0) & (count % 1 == 0), "a count must be a whole number")
    require(batch, "count", count <= DECISIONS, f"the limit is {DECISIONS:,} decisions")
    require(
        batch,
        column,
        (total >= 0) & (total <= count) & (total % 1 == 0),
        "successes must be a whole number, at most the row's count. Sums of amounts do not show "
        "their spread, so those need a row for each decision",
    )
    return count.astype(np.int64), total.astype(np.int64)


def expand(table: Table, counted: Columns) -> Iterator[Columns]:
    """One period after another, where the rows have times."""
    periods: dict[float, dict[int, int]] = {}
    for row, (time, arm) in enumerate(zip(counted["time"], counted["arm"], strict=True)):
        if periods.setdefault(0.0 if np.isnan(time) else time, {}).setdefault(arm, row) != row:
            raise InvalidInput(
                f"{table.path}, line {counted['line'][row]}: this arm was counted higher up. If "
                f"the file holds several tests, pick one with where=, as by the column "
                f"{next(iter(table.unused), 'test')!r}; if it holds periods, pass time_column="
            )
    if counted["count"].sum() > DECISIONS:
        raise InvalidInput(f"{table.path} counts over {DECISIONS:,} decisions, which is the limit")
    for _, by_arm in sorted(periods.items()):
        rows = take(counted, np.array([row for _, row in sorted(by_arm.items())]))
        for which, rewards in interleave(rows.pop("count"), rows.pop("total")):
            yield take(rows, which) | {"reward": rewards.astype(float)}


def interleave(counts: Ints, totals: Ints) -> Iterator[tuple[Ints, Ints]]:
    """Arms, and each arm's successes, evenly spread: any other order would look like a drift.

    >>> [part.tolist() for part in next(interleave(np.array([4, 2]), np.array([2, 0])))]
    [[0, 1, 0, 0, 1, 0], [1, 0, 0, 1, 0, 0]]
    """
    parts = -(-int(counts.sum()) // _CHUNK)
    for part in range(parts):
        first, stop = counts * part // parts, counts * (part + 1) // parts
        arms = np.repeat(np.arange(len(counts)), stop - first)
        nth = np.concatenate(list(map(np.arange, first, stop)))
        count, total = counts[arms], totals[arms]
        before, after = ((2 * n * total + count) // (2 * count) for n in (nth, nth + 1))
        order = ((nth + 0.5) / count).argsort(kind="stable")
        yield arms[order], (after - before)[order]
