"""Keep answering while the database is down."""

import collections
import logging
import time

from liveband.errors import LivebandError

_logger = logging.getLogger("liveband")
_LONGEST_REST = 3.0

# Decisions served from the fallback by this process, for each database and experiment.
fallbacks: collections.Counter[tuple[str, str]] = collections.Counter()
# When to try again. Shared by handles, since a service may make one for each request.
_retry_at: dict[tuple[str, str], float] = {}


class Outage:
    """After a slow failure most calls skip the database, so that requests do not pile up."""

    def __init__(self, database: str, experiment: str) -> None:
        self._key = (database, experiment)

    def resting(self) -> bool:
        return self._key in _retry_at and time.monotonic() < _retry_at[self._key]

    def failed(self, error: LivebandError, started: float) -> None:
        if self._key not in _retry_at:
            _logger.warning("Serving the fallback of %r. %s", self._key[1], error)
        now = time.monotonic()
        _retry_at[self._key] = now + min(2 * (now - started), _LONGEST_REST)

    def worked(self) -> None:
        if self._key in _retry_at and _retry_at.pop(self._key, 0.0):
            _logger.warning("%s is back; %r is logged again", *self._key)

    def served(self, count: int) -> None:
        fallbacks[self._key] += count
