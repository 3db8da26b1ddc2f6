"""Turn counts for each arm into a row for each decision."""

from collections.abc import Container, Iterator

import numpy as np

from liveband.errors import InvalidInput
from liveband.evidence.arrays import Bools, Ints
from liveband.files.history.splits import is_control
from liveband.files.tables.cells import Numbers, require
from liveband.files.tables.spool import Columns, take
from liveband.files.tables.table import Batch, Table

DECISIONS = 20_000_000
_CHUNK = 5_000
# A report's total counts a visitor of two arms once, so it can fall a little short of the sum.
_NEARLY = 0.98
_RISING_PERIODS = 3  # over two, counts often rise by chance


def holds_counts(table: Table) -> bool:
    """Whether the file has a row for each arm, and not one for each decision."""
    if "count" not in table:
        return False
    named = table.reading.columns.keys() & {"count", "total"}
    return bool(named) or not ("unit" in table or "decision" in table or "probability" in table)


def read_counts(table: Table, batch: Batch) -> Columns:
    """Each row's line, its decisions and its successes; NaN for a blank."""
    column = "reward" if "total" not in table or "reward" in table.reading.columns else "total"
    if column not in table:
        raise InvalidInput(
            f"{table.path} counts decisions in {table.used['count']!r}. "
            "Name the column that counts successes with total_column="
        )
    count, total = (Numbers(table, name, whole=True).read(batch) for name in ("count", column))
    blank = np.isnan(count) & (np.nan_to_num(total) == 0)
    whole = (count >= 0) & (count % 1 == 0)
    require(batch, "count", whole | blank, "a count must be a whole number")
    require(batch, "count", ~(count > DECISIONS), f"the limit is {DECISIONS:,} decisions")
    require(
        batch,
        column,
        np.isnan(total) | blank | ((total >= 0) & (total <= count) & (total % 1 == 0)),
        "successes must be a whole number, at most the row's count. Sums of amounts do not show "
        "their spread, so those need a row for each decision",
    )
    return {"line": np.array(batch.lines), "count": count, "total": total}


def usable(table: Table, rows: Columns, declared: Container[str]) -> Columns:
    """Skip the rows that count nobody, and those of an arm that only adds up the others."""

    def skip(skipped: Bools, reason: str) -> Columns:
        table.skip(rows["line"][skipped].tolist(), reason)
        return take(rows, ~skipped)

    # Without its successes, a row may be a day with none or one that is not reported yet.
    rows = skip(np.isnan(rows["count"]), "with blank counts")
    if (blank := np.isnan(rows["total"]) & (rows["count"] > 0)).any():
        table.remark(f"Blank successes count as 0, first on line {rows['line'][blank][0]:,}.")
    rows |= {name: np.nan_to_num(rows[name]).astype(np.int64) for name in ("count", "total")}
    if "time" in table:
        rows = skip(np.isnan(rows["time"]), "without a time")
    names = dict.fromkeys(rows["name"].tolist())
    if len(names) > 2:
        largest = max(names, key=lambda name: rows["count"][rows["name"] == name].sum())
        own = rows["name"] == largest
        if largest not in declared and not is_control(largest) and _adds_up(table, rows, own):
            rows = skip(own, f"of totals ({largest!r})")
    return rows


def _adds_up(table: Table, rows: Columns, own: Bools) -> bool:
    """Whether these rows are the sums of the others, over the periods that they cover."""
    times = np.nan_to_num(rows["time"])
    rest = ~own & np.isin(times, times[own])
    stated, sums = (
        np.array([rows[n][part].sum() for n in ("count", "total")]) for part in (own, rest)
    )
    if len(set(rows["name"][rest])) < 2 or not sums.all():
        return False
    if (stated != sums).any() and ((stated <= sums) & (stated >= _NEARLY * sums)).all():
        problem = (
            "this row is nearly the sum of the others. If it is their total, delete it; "
            "if it is an arm, declare the arms"
        )
        raise table.fault(rows["line"][own][0], "arm", rows["name"][own][0], problem)
    return bool((stated == sums).all())


def for_each_period(table: Table, rows: Columns, earlier: str | None) -> Columns:
    """Dated counts that only ever rise may be running totals. If so, take their differences."""
    rows = take(rows, np.lexsort((rows["time"], rows["arm"])))
    follows = np.diff(rows["arm"], prepend=-1) == 0
    steps = {name: np.diff(rows[name], prepend=0) for name in ("count", "total", "time")}
    rises = (steps["time"] > 0) & (steps["count"] > 0) & (steps["total"] >= 0)
    periods = len(np.unique(rows["time"][np.isin(rows["arm"], rows["arm"][follows])]))
    if earlier == "separate" or periods < _RISING_PERIODS or not rises[follows].all():
        return rows
    if earlier is None:
        raise InvalidInput(
            f"The counts in {table.path} rise in every period. If they are running totals, pass "
            'earlier="included". If each period counts only its own, pass earlier="separate"'
        )
    rows |= {name: np.where(follows, steps[name], rows[name]) for name in ("count", "total")}
    if (impossible := rows["total"] > rows["count"]).any():
        raise InvalidInput(
            f"{table.path}, line {rows['line'][impossible][0]}: the successes rise by more than "
            "the count. Keep only the last period"
        )
    return rows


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
