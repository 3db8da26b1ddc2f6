"""Stop waiting for a statement, and make the server stop working on it.

statement_timeout cannot do this: it needs a live server, and a session to be set in.
"""

import re
import socket
import time
from collections.abc import Generator, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import psycopg

from liveband.errors import MissingExtra
from liveband.inputs.system_errors import failing_quietly

Connection = psycopg.Connection[Any]
Steps = Generator[Any, Any, Any]

# Lets the server's own lock_timeout come first: its message says more.
_GRACE = 0.2
# Seconds for a request to cancel, which needs a connection of its own, and for its effect.
_TO_CANCEL = 1.0
# Earlier versions do not come back from waiting until the server sends something.
_OLDEST_PSYCOPG = (3, 2, 11)


def require_capable_driver() -> None:
    version = tuple(map(int, re.findall(r"\d+", psycopg.__version__)))
    if version < _OLDEST_PSYCOPG or not psycopg.capabilities.has_cancel_safe():
        raise MissingExtra(
            f"psycopg {psycopg.__version__} with libpq {psycopg.pq.version() // 10_000} would "
            "wait for ever on a server that hangs. liveband needs psycopg 3.2.11 and libpq 17, "
            'or later ones: pip install -U "psycopg[binary]"'
        )


def bound(connection: Connection, timeout: float) -> None:
    """It works on a connection that someone else made, and lasts until `unbound`."""

    def wait(steps: Steps, *args: Any, **options: Any) -> Any:
        limited = _until_silent(connection, steps, timeout)
        return type(connection).wait(connection, limited, *args, **options)

    vars(connection)["wait"] = wait


def unbound(connection: Connection) -> None:
    vars(connection).pop("wait", None)


def abandon(connection: Connection) -> None:
    """Close a connection in any state. Merely closing would leave its statement running."""
    if connection.pgconn.transaction_status == psycopg.pq.TransactionStatus.ACTIVE:
        _cancel(connection, _TO_CANCEL)
        _cut(connection)
    connection.close()


@contextmanager
def warnings_of(connection: Connection) -> Iterator[list[str]]:
    """Collects what the server warns of meanwhile."""
    warnings: list[str] = []

    def note(notice: psycopg.errors.Diagnostic) -> None:
        if notice.severity_nonlocalized == "WARNING":
            warnings.append(notice.message_primary or "")

    connection.add_notice_handler(note)
    try:
        yield warnings
    finally:
        connection.remove_notice_handler(note)


def _until_silent(connection: Connection, steps: Steps, timeout: float) -> Steps:
    """psycopg runs these steps, and sends in 0 after each tenth of a second of silence."""
    deadline = None
    try:
        wanted = next(steps)
        while True:
            if ready := (yield wanted):
                deadline = None
            elif deadline is None:
                deadline = time.monotonic() + timeout + _GRACE
            elif time.monotonic() > deadline:
                return (yield from _cancelling(connection, steps, wanted, timeout))
            wanted = steps.send(ready)
    except StopIteration as done:
        return done.value


def _cancelling(connection: Connection, steps: Steps, wanted: Any, timeout: float) -> Steps:
    """The statement's result still counts, if it turns out to have finished after all."""
    deadline, ready, problem = time.monotonic() + _TO_CANCEL, 0, f"no answer within {timeout:g} s"
    with warnings_of(connection) as warnings:
        try:
            while (left := deadline - time.monotonic()) > 0:
                if not ready:
                    # Again and again: a pooler ignores it while the statement is in its queue.
                    _cancel(connection, left)
                ready = yield wanted
                wanted = steps.send(ready)
        except StopIteration as done:
            # A commit that waits for a standby answers a cancellation with success and a warning.
            if not warnings:
                return done.value
            problem += f": {warnings[0]}"
    _cut(connection)
    raise psycopg.OperationalError(problem)


def _cancel(connection: Connection, timeout: float) -> None:
    with suppress(psycopg.Error):
        connection.cancel_safe(timeout=timeout)


def _cut(connection: Connection) -> None:
    """Hang up without a goodbye, after which PgBouncer would still pass on a queued statement."""
    with (
        failing_quietly(),
        suppress(psycopg.Error),
        socket.socket(fileno=socket.dup(connection.fileno())) as line,
    ):
        line.shutdown(socket.SHUT_RDWR)
    connection.pgconn.finish()
