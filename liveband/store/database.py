"""What both kinds of database offer the rest of the store."""

import math
import random
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from itertools import chain
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, TypeVar

import sqlalchemy as sa

from liveband.errors import StoreUnavailable
from liveband.store import migrate, schema
from liveband.store.cache import Cache
from liveband.store.dialect import Dialect
from liveband.store.statement import Row, Statement

T = TypeVar("T")
Query = Statement | sa.ClauseElement
# So many rows are written in milliseconds, and may go without their experiment's lock.
SMALL_BATCH = 500


class Raced(Exception):
    """Another writer took a unique key first. The transaction was rolled back; plan it again."""


class Marks(NamedTuple):
    """A place in an experiment's ledger: the last decision's id and the last reward's."""

    decision: int
    reward: int

    def or_later(self, other: "Marks") -> "Marks":
        return Marks(max(self.decision, other.decision), max(self.reward, other.reward))

    def rows_since(self, earlier: "Marks") -> int:
        """An upper bound, since ids can have gaps."""
        return self.decision - earlier.decision + self.reward - earlier.reward


class Pacing(NamedTuple):
    """How serving trades repeated work against waiting for the database."""

    rows_to_reread: int = 0  # reading so many again costs less than asking which are final
    rows_at_once: int = 2**62  # a larger batch looks out for writers that it keeps waiting
    one_at_a_time: bool = False  # whether the threads of a process share one connection


class Session(ABC):
    """A connection that is checked out, inside `Database.read` or `Database.write`.

    The defaults are for a database whose ids count up without gaps, and commit in that order.
    """

    def __init__(self, cursor: Any, dialect: Dialect) -> None:
        self.cursor = cursor
        self.dialect = dialect

    def run(self, statement: Query, **values: Any) -> int:
        """The number of rows changed."""
        return int(self._execute(statement, values).rowcount)

    def rows(self, statement: Query, **values: Any) -> list[Row]:
        return self._execute(statement, values).fetchall()  # type: ignore[no-any-return]

    def _execute(self, statement: Query, values: dict[str, Any]) -> Any:
        ready = statement if isinstance(statement, Statement) else Statement(lambda _: statement)
        sql, bind = ready.compiled(self.dialect)
        return self.cursor.execute(sql, bind(values))

    def columns(self, statement: Query, **values: Any) -> list[list[Any]]:
        """Keeping no tuple for each row spares the garbage collector most of a batch's cost."""
        self._execute(statement, values)
        cells, width = list(chain.from_iterable(self.cursor)), len(self.cursor.description)
        return [cells[column::width] for column in range(width)]

    def first(self, statement: Query, **values: Any) -> Row | None:
        found = self._execute(statement, values).fetchall()
        return found[0] if found else None

    @abstractmethod
    def append(self, statement: Statement, values: dict[str, Any]) -> int | None:
        """What `Database.commit` runs."""

    @abstractmethod
    def listed(self, values: Sequence[int] | Sequence[str]) -> object:
        """A list of any length, as one parameter."""

    @abstractmethod
    def insert(
        self, table: sa.Table, shared: Mapping[str, Any], columns: Mapping[str, Sequence[Any]]
    ) -> None:
        """Insert many rows, from values that all share and from columns of plain Python values."""

    @abstractmethod
    def new_ids(self, table: sa.Table, experiment: int, count: int) -> Sequence[int]:
        """Ascending ids for rows that this write is about to insert."""

    def final(self, experiment: int, marks: Marks) -> Marks:
        """Given `marks` that were read earlier, the marks below which no row can still appear."""
        return marks

    def was_replaced(self) -> bool:
        """Whether `final` has found another server, and cleared the cache, since the last ask."""
        return False

    def counts_since(self, experiment: int, earlier: Marks, now: Marks) -> Row:
        """How many decisions, and how many rewards, follow `earlier`."""
        return now.decision - earlier.decision, now.reward - earlier.reward

    def is_being_written(self, experiment: int) -> bool:
        """Whether a write that began before the last commit may still add rows."""
        return False

    def last_id(self) -> float:
        """New ids exceed this, besides those in their own table."""
        return math.inf

    def adopt_rows(self, highest_id: int) -> None:  # noqa: B027
        """Get ready to go on from rows that were copied in."""

    def damage(self) -> list[str]:
        """What the database's own check of its storage finds, if it has one."""
        return []


class Database(ABC):
    """Safe across threads and fork. Get one from `connect.open_database`.

    Reads and writes nest within a thread: the inner ones join the outer transaction.
    """

    pacing: ClassVar[Pacing] = Pacing()

    def __init__(self, url: sa.URL, label: str, timeout: float, *, sync: bool) -> None:
        self.url = url
        self.label = label  # safe to show: it has no password
        self.timeout = timeout
        self.sync = sync  # whether each commit waits for the disk
        self.cache = Cache()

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

        Writes without `lock` may still go on, so unique keys can raise `Raced`.
        """

    def attempt(self, work: Callable[[Session], T]) -> T:
        """Write a small batch without any `lock`, so that it waits for no long job.

        Two such writes could deadlock on each other's rows, so it raises `Raced` rather than wait.
        """
        with self.write() as session:
            return work(session)

    @abstractmethod
    def is_held_here(self) -> bool:
        """Whether this thread is inside a read or a write."""

    @abstractmethod
    def commit(self, statement: Statement, values: dict[str, Any]) -> int | None:
        """Run a `Dialect.append_if` as a transaction of its own. The new id, or None if refused."""

    @abstractmethod
    def commit_all(
        self, statement: Statement, values: dict[str, Any], columns: Mapping[str, Sequence[Any]]
    ) -> Sequence[int]:
        """Run a `Dialect.append_all_if` as an `attempt`. The new ids in order, or none."""

    @abstractmethod
    def dispose(self) -> None:
        """Release the connections. The next call opens new ones."""

    @abstractmethod
    def wipe(self) -> None:
        """Get rid of the old bytes of changed rows, as far as the database allows."""

    def rows_between(self, earlier: Marks, later: Marks) -> int:
        """About how many rows of a ledger lie between these, without asking."""
        return later.rows_since(earlier)

    def copy_file(self, path: Path) -> bool:
        """Fill an empty file with the database as of one moment, if it is a SQLite file itself."""
        return False

    def make_standalone(self) -> None:  # noqa: B027
        """Leave the database in one file, if it is in files."""

    def twin(self) -> "Database":
        """The same database for a long job, which must not keep this process's threads waiting."""
        return self

    def waiters(self) -> Callable[[], bool]:
        """Inside a write: a function that tells whether anyone has since had to wait for it."""
        return lambda: False

    def occupies_pooler(self) -> bool:
        """Whether this thread's write holds one of a pooler's few connections to the server."""
        return False

    def roomy(self) -> AbstractContextManager[None]:
        """For a load that reads all over an index."""
        return nullcontext()

    def suspended(self, timeout: float = -1) -> AbstractContextManager[None]:
        """Let go of what must not be open at a fork or at exit, and keep other threads out."""
        return nullcontext()

    def forked(self) -> None:
        """In the child."""
        self.cache.clear()

    @abstractmethod
    def revision(self, *, create: bool = False) -> str | None:
        """The stored format, or None if liveband has no tables there."""

    @abstractmethod
    def _migrate(self, upgrade: Callable[[sa.Connection], None]) -> None: ...

    def prepare(self, *, create: bool) -> bool:
        """Whether liveband's tables are there, after upgrading them or, if asked, making them."""
        revision = self.revision(create=create)
        migrate.refuse_newer(revision, self.label)
        if revision is None and not create:
            return False
        if revision != schema.REVISION:
            self._migrate((migrate.upgrader if revision else migrate.creator)(self.label))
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
