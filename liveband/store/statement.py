"""Statements that SQLAlchemy Core compiles once and the driver runs directly.

Going through a SQLAlchemy connection for each call would more than double the cost of `choose`.
"""

from collections.abc import Callable
from typing import Any

import sqlalchemy as sa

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


def mine(table: sa.FromClause) -> sa.ColumnElement[bool]:
    """The rows of the experiment whose id is the parameter `experiment`."""
    return table.c.experiment == integer("experiment")


def span(column: sa.ColumnElement[int]) -> sa.ColumnElement[bool]:
    """Above the parameter `after`, up to and including `upto`."""
    return (column > integer("after")) & (column <= integer("upto"))


def among(column: sa.ColumnElement[Any], name: str, postgres: bool) -> sa.ColumnElement[bool]:
    """Membership of a list of any length, passed as `name=session.listed(values)`."""
    if postgres:
        return column == sa.any_(sa.bindparam(name, type_=sa.ARRAY(column.type)))
    return column.in_(sa.select(sa.func.json_each(string(name)).table_valued("value").c.value))


def head(table: sa.Table) -> sa.ColumnElement[int]:
    """The experiment's highest id in a table, or 0."""
    rows = table.alias()
    highest = sa.select(sa.func.max(rows.c.id)).where(mine(rows)).scalar_subquery()
    return sa.func.coalesce(highest, constant(0))


def next_id(table: sa.Table, postgres: bool) -> sa.ColumnElement[int]:
    return schema.ids.next_value() if postgres else head(table) + constant(1)
