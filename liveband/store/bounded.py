"""A psycopg connection that gives up on a server that has stopped answering."""

import math
import time
from collections.abc import Generator
from typing import Any

import psycopg


class BoundedConnection(psycopg.Connection[Any]):
    """statement_timeout cannot do this: it needs a live server, and a session to be set in."""

    timeout = math.inf

    def wait(self, gen: Any, *args: Any, **options: Any) -> Any:
        return super().wait(self._until_deadline(gen), *args, **options)

    def _until_deadline(self, steps: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
        deadline = time.monotonic() + self.timeout
        try:
            wanted = next(steps)
            while True:
                ready = yield wanted
                if ready:
                    deadline = time.monotonic() + self.timeout
                elif time.monotonic() > deadline:
                    self.pgconn.finish()
                    raise psycopg.OperationalError(f"no answer within {self.timeout:g} s")
                wanted = steps.send(ready)
        except StopIteration as done:
            return done.value


def connect(timeout: float, *args: Any, **options: Any) -> BoundedConnection:
    options.setdefault("connect_timeout", math.ceil(timeout))
    connection = BoundedConnection.connect(
        *args, **options, autocommit=True, prepare_threshold=None
    )
    # A little longer than lock_timeout, whose message says more.
    connection.timeout = timeout + 0.5
    # Prepared statements halve a call's cost, but a pooler would mix them up between clients.
    # A pooler gives itself away by making up the process id that it reports.
    if connection.execute("SELECT pg_backend_pid()").fetchone() == (connection.info.backend_pid,):
        connection.prepare_threshold = 5
    return connection
