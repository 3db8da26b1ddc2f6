"""A lock between processes that dies with its holder, and whose wait is bounded."""

import os
import sys
import time

if sys.platform == "win32":
    import msvcrt

    def _take(descriptor: int) -> None:
        msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)

    def _give(descriptor: int) -> None:
        msvcrt.locking(descriptor, msvcrt.LK_UNLCK, 1)

else:
    import fcntl

    def _take(descriptor: int) -> None:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)

    def _give(descriptor: int) -> None:
        fcntl.flock(descriptor, fcntl.LOCK_UN)


_SPIN, _SHORT_PAUSE, _LONG_PAUSE = 0.0002, 0.0005, 0.05


class FileLock:
    """Waiters poll, since a blocking flock has no timeout and a frozen holder would freeze all.

    Pauses never grow as SQLite's do, which starves whoever has waited longest.
    """

    def __init__(self, path: str) -> None:
        self._descriptor = os.open(path, os.O_RDONLY | os.O_CREAT, 0o666)
        # Recent seconds with the lock, less those spent away from it, and when that last changed.
        self._greed, self._since = 0.0, 0.0

    def acquire(self, timeout: float) -> bool:
        now = time.monotonic()
        self._greed = max(self._greed - (now - self._since), 0.0)
        # A process that can keep the lock busy by itself takes long turns with others like it,
        # since each change of hands empties SQLite's cache. Anyone else gets in quickly.
        pause = _LONG_PAUSE if self._greed > _SHORT_PAUSE / 2 else _SHORT_PAUSE
        # A write takes less time than falling asleep does, so they first keep trying for a moment.
        deadline, spin_until = now + timeout, now + _SPIN * (pause == _SHORT_PAUSE)
        while True:
            try:
                _take(self._descriptor)
            except (BlockingIOError, PermissionError):
                if (now := time.monotonic()) < spin_until:
                    continue
                if now < deadline:
                    time.sleep(min(pause, deadline - now))
                    pause, now = max(pause / 2, _SHORT_PAUSE), time.monotonic()
                    continue
                self._since = now
                return False
            self._since = now
            return True

    def release(self) -> None:
        _give(self._descriptor)
        now = time.monotonic()
        # A single long transaction says nothing about the pace of the next calls.
        self._greed = min(self._greed + min(now - self._since, _SHORT_PAUSE / 8), 8 * _SHORT_PAUSE)
        self._since = now

    def close(self) -> None:
        os.close(self._descriptor)
