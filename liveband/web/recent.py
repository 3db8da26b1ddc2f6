"""Keep what was read from the database for a moment, so that few requests have to read it."""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import Executor, Future
from typing import Generic, TypeVar

T = TypeVar("T")


class Recent(Generic[T]):
    """What `read` returned at most `lifetime` seconds ago. Requests that find it too old share
    one new call, in a thread. A failure is not kept."""

    def __init__(self, read: Callable[[], T], lifetime: float, threads: Executor) -> None:
        self._read, self._lifetime, self._threads = read, lifetime, threads
        self._expires = -float("inf")
        self._value: T
        self._reading: Future[T] | None = None

    async def get(self, *, anew: bool = False) -> T:
        if time.monotonic() < self._expires and not anew:
            return self._value
        if self._reading is None or self._reading.done():
            self._reading = self._threads.submit(self._renew)
        # One caller that is cancelled must not cancel it for the others.
        return await asyncio.shield(asyncio.wrap_future(self._reading))

    def _renew(self) -> T:
        started = time.monotonic()
        self._value = self._read()
        self._expires = started + self._lifetime
        return self._value
