"""The pieces of SQL that each database spells in its own way."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import sqlalchemy as sa

Condition = sa.ColumnElement[bool]
Id = sa.ColumnElement[int]


class Dialect(Protocol):
    compiler: sa.Dialect

    def insert(self, table: sa.Table) -> Any:
        """An INSERT that has `on_conflict_do_update`."""

    def append_if(
        self,
        table: sa.Table,
        values: Mapping[str, Any],
        *conditions: Condition,
        tell_id: bool = True,
    ) -> sa.ClauseElement:
        """Insert a row with the next id, if the conditions hold and its keys are free.

        Without `tell_id`, `Database.commit` may answer with just True.
        """

    def listed_rows(self, types: Mapping[str, Any]) -> sa.FromClause:
        """The `columns` of `Database.commit_all` as the table "listed", with each row's `place`."""

    def append_all_if(
        self,
        table: sa.Table,
        rows: sa.FromClause,
        values: Mapping[str, Any],
        *conditions: Condition,
    ) -> sa.ClauseElement:
        """Insert a row for each of the `listed_rows` if the conditions hold, and else none."""

    def within_limit(self, table: sa.Table, mark: Id, limit: Id, by_id: Condition) -> Condition:
        """Whether at most `limit - mark` rows follow the id `mark`, as they do if `by_id`."""
        return by_id

    def looked_up(
        self, left: sa.FromClause, right: sa.FromClause, on: Condition
    ) -> tuple[sa.Join, sa.FromClause]:
        """An outer join that finds the rows for each left one by index, and its right side."""
        return left.outerjoin(right, on), right

    def rows_with(self, table: sa.Table, column: str, names: Sequence[str]) -> sa.ClauseElement:
        """Some columns of the rows whose `column` is in the list `wanted`, each found by index."""

    def rows_with_one(self, table: sa.Table, column: str, names: Sequence[str]) -> sa.ClauseElement:
        """The same where `wanted` is one value, which is quicker than a list of one."""

    def joined(self, column: sa.ColumnElement[Any]) -> sa.ColumnElement[str]:
        """All values, with commas between. The columns of one query come in the same order."""
