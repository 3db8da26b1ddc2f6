"""Keeps the dashboard's list up to date without keeping its reader waiting."""

import logging
import math
import threading
import time
from collections.abc import Callable, Iterator

from liveband.errors import LivebandError
from liveband.operations.overview import Row, listings, ranked
from liveband.store import urls

_logger = logging.getLogger("liveband")
# Up to so many experiments, every row is current. A longer list gets so many seconds of checking,
# and the rest is done behind the reader's back.
_ALWAYS_CURRENT, _PATIENCE = 100, 0.1
# A lock is not fair, so a waiting request needs this long to take it.
_TURN = 0.002


class LiveList:
    def __init__(self, db: urls.Source) -> None:
        self._shelf = listings(db)
        # Held by whoever is working, so that the thread never slows a request down.
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None

    def shown(self, draw: Callable[[list[Row], float], str], *, archived: bool) -> str:
        """`draw` gets the rows and the time."""
        with self._lock:
            items = self._shelf.items(archived=archived)
            busy = self._thread is not None and self._thread.is_alive()
            seconds = math.inf if len(items) <= _ALWAYS_CURRENT else 0.0 if busy else _PATIENCE
            for _ in self._shelf.renew_for(items, seconds):
                pass
            now = time.time()
            page = draw(ranked(items, now), now)
            if not busy and any(item.due for item in items):
                rest = self._shelf.renew_for(items, math.inf)
                self._thread = threading.Thread(target=self._finish, args=[rest], daemon=True)
                self._thread.start()
        return page

    def _finish(self, rest: Iterator[object]) -> None:
        try:
            while True:
                with self._lock:
                    if next(rest, None) is None:
                        return
                time.sleep(_TURN)
        except LivebandError as error:
            _logger.warning("The list could not be brought up to date. %s", error)
