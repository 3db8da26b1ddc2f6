"""Make a psycopg connection give up on a server that has stopped answering.

statement_timeout cannot do this: it needs a live server, and a session to be set in.
"""

import math
import time
from collections.abc import Generator
from typing import Any

import psycopg

# A little longer than lock_timeout, whose message says more.
_GRACE = 0.5


def bound(connection: psycopg.Connection[Any], timeout: float) -> None:
    """It works on a connection that someone else made, and lasts until `unbound`."""

    def wait(steps: Any, *args: Any, **options: Any) -> Any:
        limited = _until_silent(connection, steps, timeout)
        return type(connection).wait(connection, limited, *args, **options)

    vars(connection)["wait"] = wait


def unbound(connection: psycopg.Connection[Any]) -> None:
    vars(connection).pop("wait", None)


def _until_silent(
    connection: psycopg.Connection[Any], steps: Generator[Any, Any, Any], timeout: float
) -> Generator[Any, Any, Any]:
    deadline = None
    try:
        wanted = next(steps)
        while True:
            if ready := (yield wanted):
                deadline = None
            elif deadline is None:
                deadline = time.monotonic() + timeout + _GRACE
            elif time.monotonic() > deadline:
                connection.pgconn.finish()
                raise psycopg.OperationalError(f"no answer within {timeout:g} s")
            wanted = steps.send(ready)
    except StopIteration as done:
        return done.value


def connect(timeout: float, *args: Any, **options: Any) -> psycopg.Connection[Any]:
    defaults: dict[str, Any] = {"connect_timeout": math.ceil(timeout), "client_encoding": "utf8"}
    ours: dict[str, Any] = {"autocommit": True, "prepare_threshold": None}
    connection = psycopg.Connection.connect(*args, **defaults | options | ours)
    bound(connection, timeout)
    try:
        (process,) = connection.execute("SELECT pg_backend_pid()").fetchall()[0]
    except BaseException:
        connection.close()
        raise
    finally:
        unbound(connection)
    # Prepared statements halve a call's cost, but a pooler would mix them up between clients.
    # A pooler gives itself away by making up the process id that it reports.
    if process == connection.info.backend_pid:
        connection.prepare_threshold = 5
    return connection
