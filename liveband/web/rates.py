"""Limit how many calls a second each caller may make."""

import math
import time
from collections.abc import Callable

from liveband.web.refusals import too_fast

# A caller may be this many seconds ahead of its rate, so that a page can make its calls at once.
_BURST = 1.0
_MOST_CALLERS = 100_000


class RateLimit:
    """Each call books 1/rate seconds of its caller's time. One who is booked too far ahead waits.

    This is the generic cell rate algorithm: a token bucket that keeps one number for each caller.
    """

    def __init__(self, rate: float, clock: Callable[[], float] = time.monotonic) -> None:
        self._rate, self._clock = rate, clock
        self._booked: dict[str, float] = {}

    def admit(self, caller: str) -> None:
        wait = self._booked.get(caller, -math.inf) - self._clock() - _BURST
        if wait >= 0:
            message = f"The limit is {self._rate:,g} calls a second from one address"
            raise too_fast(math.floor(wait) + 1, message)
        self.book(caller, 1)

    def book(self, caller: str, calls: int) -> None:
        now = self._clock()
        self._booked[caller] = max(self._booked.get(caller, now), now) + calls / self._rate
        if len(self._booked) > _MOST_CALLERS:
            # Those who are booked furthest ahead are the ones that a limit is for.
            busiest = sorted(self._booked.items(), key=lambda entry: entry[1], reverse=True)
            self._booked = dict(busiest[: _MOST_CALLERS // 2])
