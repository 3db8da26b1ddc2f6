"""Share connections between threads: first come, first served, and nobody waits too long.

SQLAlchemy's pool lets a thread that gives a connection back take it again at once, so that under
load the others starve. Nor can one caller shorten its waits, or those of connecting.
"""

import math
import time
from contextlib import suppress
from queue import Empty, SimpleQueue

import psycopg

from liveband.store.postgres import timeouts
from liveband.store.postgres.connections import Link, Source
from liveband.store.postgres.fetcher import Fetcher

# Seconds between looks at the queue, in case a signal kept the thread ahead from waking us.
_LOOK_AGAIN = 0.25
# A queue that moves shows a busy process, not an outage. One may wait in it for so many timeouts.
_PATIENCE = 5


class Turn:
    """One thread's place in the queue, and then its connection."""

    def __init__(self) -> None:
        self.woken: SimpleQueue[None] = SimpleQueue()
        self.link: Link | None = None


class Pool:
    """It takes no lock, which a signal or a fork could leave held: list operations are atomic."""

    def __init__(self, source: Source, timeout: float) -> None:
        self.source, self._timeout = source, timeout
        self._queue: list[Turn] = []  # the first `source.most_in_use` may have a connection
        self._fetcher = Fetcher(source)
        self._moved = self._failed = -math.inf  # when a call last ended well, and badly

    def take(self, turn: Turn) -> tuple[Link, bool]:
        """A connection, and whether dead ones came before it. Whatever happens, call `release`."""
        asked, lost = time.monotonic(), False
        self._queue.append(turn)
        while turn not in self._queue[: self.source.most_in_use]:
            if (left := self._deadline(asked) - time.monotonic()) <= 0:
                raise psycopg.OperationalError(
                    f"all {self.source.most_in_use} connections of this process stayed busy for "
                    f"over {self._timeout:g} s"
                )
            with suppress(Empty):
                turn.woken.get(timeout=min(left, _LOOK_AGAIN))
        while True:
            turn.link = link = self.source.idle() or self._fetch()
            if not link.hung_up():
                timeouts.bound(link.connection, self._timeout)
                return link, lost
            turn.link, lost = None, True
            self.source.discard(link)

    def release(self, turn: Turn, *, reuse: bool) -> None:
        """It is safe to repeat."""
        most = self.source.most_in_use
        link, turn.link = turn.link, None
        try:
            if link and reuse:
                self._moved = time.monotonic()
                self.source.put_back(link, wanted=len(self._queue) > most)
            elif link:
                self.source.discard(link)
        except BaseException:
            if link:
                self.source.salvage(link)
            raise
        finally:
            with suppress(ValueError):
                self._queue.remove(turn)
            # Others may have left meanwhile, so more than one can have moved up.
            if len(self._queue) >= most:
                for admitted in self._queue[:most]:
                    if admitted.link is None:
                        admitted.woken.put(None)

    def note_failure(self) -> None:
        """Those who are waiting now get no more than the timeout."""
        self._failed = time.monotonic()

    def forked(self) -> None:
        self._queue, self._fetcher = [], Fetcher(self.source)
        self.source.forked()

    def _deadline(self, asked: float) -> float:
        healthy = self._failed < asked < self._moved
        since = min(self._moved, asked + (_PATIENCE - 1) * self._timeout) if healthy else asked
        return since + self._timeout

    def _fetch(self) -> Link:
        asked = time.monotonic()
        if link := self._fetcher.fetch(lambda: self._deadline(asked) - time.monotonic()):
            return link
        self.note_failure()
        raise psycopg.OperationalError(
            f"no connection within {self._timeout:g} s: {self.source.shortage}"
        )
