"""Statements that SQLAlchemy Core compiles once and the driver runs directly.

Going through a SQLAlchemy connection for each call would more than double the cost of `choose`.
"""

from collections.abc import Callable
from typing import Any

import sqlalchemy as sa
from sqlalchemy.ext.compiler import compiles

from liveband.store import schema

Row = tuple[Any, ...]


class Statement:
    """Decorates a function that builds a Core statement, given whether it is for PostgreSQL."""

    def __init__(self, build: Callable[[bool], sa.ClauseElement]) -> None:
        self._build = build
        self._compiled: dict[str, tuple[str, dict[str, Any]]] = {}

    def bind(self, dialect: sa.Dialect, values: dict[str, Any]) -> tuple[str, dict[str, Any]]:
        if (known := self._compiled.get(dialect.driver)) is None:
            compiled = self._build(dialect.name == "postgresql").compile(dialect=dialect)
            assert isinstance(compiled, sa.sql.compiler.SQLCompiler)
            constants = {n: b.value for b, n in compiled.bind_names.items() if not b.required}
            known = self._compiled[dialect.driver] = (compiled.string, constants)
        return known[0], known[1] | values if known[1] else values


def integer(name: str) -> sa.BindParameter[int]:
    return sa.bindparam(name, type_=sa.BigInteger)


def real(name: str) -> sa.BindParameter[float]:
    return sa.bindparam(name, type_=sa.Double())


def string(name: str) -> sa.BindParameter[str]:
    return sa.bindparam(name, type_=sa.Text)


def constant(value: int) -> sa.ColumnElement[int]:
    """Written into the SQL, where the planner can see it."""
    return sa.literal_column(str(value), sa.BigInteger)


class _Experiment(sa.ColumnElement[int]):
    type = sa.BigInteger()
    inherit_cache = True


@compiles(_Experiment)
def _compile_experiment(_: _Experiment, compiler: Any, **options: Any) -> str:
    # PostgreSQL takes an id that its statistics lack for one row, and then finds any index that
    # starts with the experiment as good as the right one. It cannot see into a subquery.
    id = compiler.process(integer("experiment"), **options)
    return f"(SELECT {id})" if compiler.dialect.name == "postgresql" else str(id)


def mine(table: sa.FromClause) -> sa.ColumnElement[bool]:
    """The rows of the experiment whose id is the parameter `experiment`."""
    return table.c.experiment == _Experiment()


def span(column: sa.ColumnElement[int]) -> sa.ColumnElement[bool]:
    """Above the parameter `after`, up to and including `upto`."""
    return (column > integer("after")) & (column <= integer("upto"))


def among(column: sa.ColumnElement[Any], name: str, postgres: bool) -> sa.ColumnElement[bool]:
    """Membership of a list of any length, passed as `name=session.listed(values)`."""
    if postgres:
        return column == sa.any_(sa.bindparam(name, type_=sa.ARRAY(column.type)))
    return column.in_(sa.select(sa.func.json_each(string(name)).table_valued("value").c.value))


def looked_up(
    left: sa.FromClause, right: sa.FromClause, on: sa.ColumnElement[bool], postgres: bool
) -> tuple[sa.Join, sa.FromClause]:
    """An outer join that finds the rows for each left one by index, and its right side.

    Left to itself, PostgreSQL scans a table that has outgrown its statistics once for each row.
    """
    if not postgres:
        return left.outerjoin(right, on), right
    found = sa.select(right).where(on).correlate_except(right).offset(constant(0)).lateral()
    return left.outerjoin(found, sa.true()), found


def has(table: sa.FromClause, *conditions: sa.ColumnElement[bool]) -> sa.Exists:
    """Whether the experiment has such a row. The offset keeps it a look-up, as in `looked_up`."""
    found = sa.select(constant(1)).select_from(table).where(mine(table), *conditions)
    return found.correlate_except(table).offset(constant(0)).exists()


def head(table: sa.Table) -> sa.ColumnElement[int]:
    """The experiment's highest id in a table, or 0."""
    rows = table.alias()
    highest = sa.select(sa.func.max(rows.c.id)).where(mine(rows)).scalar_subquery()
    return sa.func.coalesce(highest, constant(0))


def next_id(table: sa.Table, postgres: bool) -> sa.ColumnElement[int]:
    return schema.ids.next_value() if postgres else head(table) + constant(1)
