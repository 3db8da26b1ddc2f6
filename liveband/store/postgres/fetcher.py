"""Get connections in other threads, so that a caller can stop waiting for one.

Nothing else bounds a look-up in DNS, a list of hosts, or the pool of a host's Engine.
"""

import _thread
import contextvars
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue

from liveband.store.postgres.connections import Link, Source

# Seconds for which a thread expects the order of a caller, whom a signal may have stopped.
_PICKED = 60.0


class _Order:
    def __init__(self, source: Source) -> None:
        self._source = source
        self._context = contextvars.copy_context()  # a host's pool events may read its variables
        self.outcome: SimpleQueue[Link | Exception] = SimpleQueue()
        self._awaited = True

    def fill(self) -> Link | Exception:
        try:
            return self._context.run(self._source.fetch)
        except Exception as error:
            return error

    def deliver(self, outcome: Link | Exception) -> None:
        self.outcome.put(outcome)
        if not self._awaited:
            self.withdraw()

    def withdraw(self) -> None:
        """A connection that comes too late is kept for the next caller."""
        self._awaited = False
        with suppress(Empty):
            if isinstance(late := self.outcome.get_nowait(), Link):
                self._source.put_back(late)


class Fetcher:
    def __init__(self, source: Source) -> None:
        self._source = source
        self._working: set[_Order] = set()
        self._resting: list[SimpleQueue[_Order]] = []  # the inbox of each thread without an order

    def fetch(self, time_left: Callable[[], float]) -> Link | None:
        """None if there is no connection by the time that `time_left` gives 0."""
        # Threads that nobody waits for any more must not pile up either.
        if len(self._working) >= 2 * self._source.most_in_use:
            return None
        order, outcome = _Order(self._source), None
        try:
            self._place(order)
            while outcome is None and (left := time_left()) > 0:
                with suppress(Empty):
                    outcome = order.outcome.get(timeout=left)
        finally:
            order.withdraw()
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    def _place(self, order: _Order) -> None:
        with suppress(IndexError):
            return self._resting.pop().put(order)
        try:
            # A signal's exception inside threading.Thread.start can come out as a KeyError.
            _thread.start_new_thread(self._work, (order,))
        except RuntimeError:  # Python starts no thread once it has begun to exit
            order.deliver(order.fill())

    def _work(self, order: _Order) -> None:
        inbox: SimpleQueue[_Order] = SimpleQueue()
        with suppress(Empty):
            while True:
                self._working.add(order)
                outcome = order.fill()
                self._working.discard(order)
                self._resting.append(inbox)
                order.deliver(outcome)
                del outcome
                order = self._next(inbox)

    def _next(self, inbox: SimpleQueue[_Order]) -> _Order:
        with suppress(Empty):
            return inbox.get(timeout=self._source.linger)
        try:
            self._resting.remove(inbox)
        except ValueError:  # a caller has just picked this thread
            return inbox.get(timeout=_PICKED)
        raise Empty
