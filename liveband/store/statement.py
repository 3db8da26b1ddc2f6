"""Statements that SQLAlchemy Core compiles once and the driver runs directly.

Going through a SQLAlchemy connection for each call would more than double the cost of `choose`.
"""

import operator
from collections.abc import Callable
from typing import Any

import sqlalchemy as sa
from sqlalchemy.ext.compiler import compiles

from liveband.store import ledgers, schema
from liveband.store.dialect import Dialect

Row = tuple[Any, ...]
Binder = Callable[[dict[str, Any]], Any]  # from named values to the driver's parameters
Compiled = tuple[str, Binder]


class Statement:
    """Decorates a function that builds a Core statement for a dialect.

    A statement that runs only now and then needs none: a session takes plain Core ones too.
    """

    def __init__(self, build: Callable[[Dialect], sa.ClauseElement]) -> None:
        self._build = build
        self._compiled: dict[str, Compiled] = {}

    @classmethod
    def written(cls, dialect: Dialect, sql: str, bind: Binder) -> "Statement":
        """From SQL that only this dialect runs."""
        statement = cls(lambda _: sa.text(sql))
        statement._compiled[dialect.compiler.driver] = sql, bind
        return statement

    def compiled(self, dialect: Dialect) -> Compiled:
        if (known := self._compiled.get(dialect.compiler.driver)) is None:
            compiled = self._build(dialect).compile(dialect=dialect.compiler)
            assert isinstance(compiled, sa.sql.compiler.SQLCompiler)
            known = self._compiled[dialect.compiler.driver] = compiled.string, _binder(compiled)
        return known


def _binder(compiled: sa.sql.compiler.SQLCompiler) -> Binder:
    constants = {n: b.value for b, n in compiled.bind_names.items() if not b.required}
    if (names := compiled.positiontup) is None:
        return constants.__or__
    if constants or len(names) < 2:
        return lambda values: list(map((constants | values).__getitem__, names))
    return operator.itemgetter(*names)


def integer(name: str) -> sa.BindParameter[int]:
    return sa.bindparam(name, type_=sa.BigInteger)


def real(name: str) -> sa.BindParameter[float]:
    return sa.bindparam(name, type_=sa.Double())


def string(name: str) -> sa.BindParameter[str]:
    return sa.bindparam(name, type_=sa.Text)


def listed(name: str) -> sa.ColumnElement[Any]:
    """A column of `Dialect.listed_rows`. It adds no table to the FROM of a subquery."""
    return sa.literal_column(f'listed."{name}"')


def constant(value: int) -> sa.ColumnElement[int]:
    """Written into the SQL, where the planner can see it."""
    return sa.literal_column(str(value), sa.BigInteger)


class ExperimentId(sa.ColumnElement[int]):
    """The parameter `experiment`, which a dialect may hide from its planner."""

    type = sa.BigInteger()
    inherit_cache = True


@compiles(ExperimentId)
def _plainly(_: ExperimentId, compiler: Any, **options: Any) -> str:
    return str(compiler.process(integer("experiment"), **options))


def experiment_number() -> sa.ColumnElement[int]:
    """Of the experiment that owns the ledger in the parameter `experiment`: see `ledgers`."""
    return ExperimentId().op("&")(constant(ledgers.MOST_EXPERIMENTS))


def mine(table: sa.FromClause) -> sa.ColumnElement[bool]:
    """The rows of the ledger in the parameter `experiment`, or those that it shares."""
    own = getattr(table, "element", table) in schema.OF_LEDGERS
    return table.c.experiment == (ExperimentId() if own else experiment_number())


def span(column: sa.ColumnElement[int]) -> sa.ColumnElement[bool]:
    """Above the parameter `after`, up to and including `upto`."""
    return (column > integer("after")) & (column <= integer("upto"))


def head(table: sa.Table) -> sa.ColumnElement[int]:
    """The experiment's highest id in a table, or 0."""
    rows = table.alias()
    highest = sa.select(sa.func.max(rows.c.id)).where(mine(rows)).scalar_subquery()
    return sa.func.coalesce(highest, constant(0))
