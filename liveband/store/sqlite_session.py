"""How lists and batches of rows are passed to SQLite."""

import functools
import json
from collections.abc import Mapping, Sequence
from typing import Any

import sqlalchemy as sa

from liveband.store.database import Session

_ROWS_PER_INSERT = 100


class SqliteSession(Session):
    postgres = False

    def listed(self, values: Sequence[int] | Sequence[str]) -> str:
        return json.dumps(values)

    def insert(
        self, table: sa.Table, shared: Mapping[str, Any], columns: Mapping[str, Sequence[Any]]
    ) -> None:
        # Many rows to a statement, with shared values bound once: twice as fast as executemany.
        count = len(next(iter(columns.values())))
        names = (*shared, *columns)
        for start in range(0, count, _ROWS_PER_INSERT):
            values = list(shared.values())
            for column in columns.values():
                values += column[start : start + _ROWS_PER_INSERT]
            rows = min(_ROWS_PER_INSERT, count - start)
            self.cursor.execute(_insert_sql(table.name, names, len(shared), rows), values)


@functools.lru_cache(maxsize=256)
def _insert_sql(table: str, names: tuple[str, ...], shared: int, rows: int) -> str:
    def places(row: int) -> list[int]:
        own = range(shared + row, shared + rows * (len(names) - shared), rows)
        return [*range(shared), *own]

    values = ",".join(f"({','.join(f'?{p + 1}' for p in places(row))})" for row in range(rows))
    columns = ",".join(f'"{name}"' for name in names)
    # OR FAIL spares SQLite a journal for each statement; the transaction is rolled back anyway.
    return f"INSERT OR FAIL INTO {table} ({columns}) VALUES {values}"
