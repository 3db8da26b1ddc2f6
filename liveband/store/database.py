"""What both kinds of database offer the rest of the store."""

import random
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from itertools import chain
from typing import Any, ClassVar, TypeVar

import sqlalchemy as sa

from liveband.errors import StoreUnavailable
from liveband.store import migrate, schema
from liveband.store.statement import Row, Statement

T = TypeVar("T")


class Raced(Exception):
    """Another writer took a unique key first. The transaction was rolled back; plan it again."""


class Session(ABC):
    """A connection that is checked out, inside `Database.read` or `Database.write`."""

    postgres: ClassVar[bool]

    def __init__(self, cursor: Any, dialect: sa.Dialect) -> None:
        self.cursor = cursor
        self.dialect = dialect

    def rows(self, statement: Statement, **values: Any) -> list[Row]:
        self.cursor.execute(*statement.bind(self.dialect, values))
        return self.cursor.fetchall()  # type: ignore[no-any-return]

    def columns(self, statement: Statement, **values: Any) -> list[list[Any]]:
        """Keeping no tuple for each row spares the garbage collector most of a batch's cost."""
        self.cursor.execute(*statement.bind(self.dialect, values))
        cells, width = list(chain.from_iterable(self.cursor)), len(self.cursor.description)
        return [cells[column::width] for column in range(width)]

    def first(self, statement: Statement, **values: Any) -> Row | None:
        found = self.rows(statement, **values)
        return found[0] if found else None

    def run(self, statement: Statement, **values: Any) -> int:
        """The number of rows changed."""
        self.cursor.execute(*statement.bind(self.dialect, values))
        return int(self.cursor.rowcount)

    @abstractmethod
    def listed(self, values: Sequence[int] | Sequence[str]) -> object:
        """The parameter for `statement.among`."""

    @abstractmethod
    def insert(
        self, table: sa.Table, shared: Mapping[str, Any], columns: Mapping[str, Sequence[Any]]
    ) -> None:
        """Insert many rows, from values that all share and from columns of plain Python values."""


class Database(ABC):
    """Safe across threads and fork. Get one from `connect.open_database`.

    Reads and writes nest within a thread: the inner ones join the outer transaction.
    """

    postgres: ClassVar[bool]

    def __init__(self, url: sa.URL, label: str, timeout: float, *, sync: bool) -> None:
        self.url = url
        self.label = label  # safe to show: it has no password
        self.timeout = timeout
        self.sync = sync  # whether each commit waits for the disk
        # Derived state that this process's handles share. It is replaced, not emptied, whenever
        # the database may have become another one, so holders can tell by its identity.
        self.cache: dict[Any, Any] = {}

    @abstractmethod
    def read(self) -> AbstractContextManager[Session]:
        """Each statement sees what is committed when it starts. Keep it short: threads wait."""

    def unhurried(self) -> AbstractContextManager[Session]:
        """Like `read`, for statements that go through whole tables."""
        return self.read()

    @abstractmethod
    def frozen(self) -> AbstractContextManager[Session]:
        """Reads inside it all see one moment, and may take long. Use a `connect.private` one."""

    @abstractmethod
    def write(
        self, lock: int | None = None, *, wait: bool = True
    ) -> AbstractContextManager[Session]:
        """One transaction. With `lock`, an experiment's id, no other such transaction overlaps it.

        On PostgreSQL, writes without `lock` still go on, so unique keys can raise `Raced`.
        """

    @abstractmethod
    def commit(self, statement: Statement, values: dict[str, Any]) -> list[Row]:
        """Run one statement that returns rows, as a transaction of its own."""

    @abstractmethod
    def dispose(self) -> None:
        """Release the connections. The next call opens new ones."""

    @abstractmethod
    def revision(self, *, create: bool = False) -> str | None:
        """The stored format, or None if liveband has no tables there."""

    @abstractmethod
    def _migrate(self) -> None: ...

    def prepare(self, *, create: bool) -> bool:
        """Whether liveband's tables are there, after upgrading them or, if asked, making them."""
        revision = self.revision(create=create)
        migrate.refuse_newer(revision, self.label)
        if revision is None and not create:
            return False
        if revision != schema.REVISION:
            migrate.load_alembic()
            self._migrate()
        return True

    def transact(self, work: Callable[[Session], T], lock: int | None = None) -> T:
        """Run `work` in a transaction, again if it loses a race."""
        deadline = time.monotonic() + self.timeout
        while True:
            try:
                with self.write(lock) as session:
                    return work(session)
            except Raced as error:
                if time.monotonic() > deadline:
                    raise self.unavailable("other writers keep changing the same rows") from error
                time.sleep(random.SystemRandom().uniform(0, 0.002))

    def unavailable(self, cause: str) -> StoreUnavailable:
        return StoreUnavailable(f"Cannot use {self.label}: {cause}. The call is safe to retry")
