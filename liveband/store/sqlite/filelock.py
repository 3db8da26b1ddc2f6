"""A lock between processes that dies with its holder, and whose wait is bounded."""

import os
import sys
import time
from contextlib import suppress
from functools import partial

from liveband.inputs.system_errors import failing_quietly

if sys.platform == "win32":
    import msvcrt

    def _take(descriptor: int) -> None:
        msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)

    def _give(descriptor: int, _: int) -> None:
        with suppress(PermissionError):  # it was not held
            msvcrt.locking(descriptor, msvcrt.LK_UNLCK, 1)

    _UNLOCK = 0

else:
    import fcntl

    def _take(descriptor: int) -> None:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)

    _give, _UNLOCK = fcntl.flock, fcntl.LOCK_UN


_SPIN, _SHORT_PAUSE, _LONG_PAUSE = 0.0002, 0.0005, 0.05
_PATIENCE = 0.1  # seconds after which a waiter makes itself known


class FileLock:
    """Waiters poll, since a blocking flock has no timeout and a frozen holder would freeze all.

    Pauses never grow as SQLite's do, which starves whoever has waited longest.
    """

    def __init__(self, path: str, database: str) -> None:
        flags = os.O_RDONLY | os.O_CREAT | getattr(os, "O_NOFOLLOW", 0)
        self._path, self._descriptor = path, os.open(path, flags, 0o666)
        _share_like(self._descriptor, database)
        # Harmless without the lock, and no signal can come between the call and its effect.
        self.release = partial(_give, self._descriptor, _UNLOCK)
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
                    if now > deadline - timeout + _PATIENCE:
                        self._knock()
                    time.sleep(min(pause, deadline - now))
                    pause, now = max(pause / 2, _SHORT_PAUSE), time.monotonic()
                    continue
                self._since = now
                return False
            self._since = now
            return True

    def knocks(self) -> int:
        """A number that changes while someone has waited for long."""
        return os.fstat(self._descriptor).st_mtime_ns

    def _knock(self) -> None:
        with failing_quietly():
            os.utime(self._descriptor if os.utime in os.supports_fd else self._path)

    def released(self) -> None:
        """Call it after `release`."""
        now = time.monotonic()
        # A single long transaction says nothing about the pace of the next calls.
        self._greed = min(self._greed + min(now - self._since, _SHORT_PAUSE / 8), 8 * _SHORT_PAUSE)
        self._since = now

    def close(self) -> None:
        os.close(self._descriptor)


def _share_like(descriptor: int, database: str) -> None:
    """Whoever may use the database may use its lock, whichever user and umask came first."""
    if sys.platform == "win32":
        return
    with failing_quietly():
        wanted, own = os.stat(database), os.fstat(descriptor)
        if own.st_nlink > 1:  # a link to some other file, which is not ours to give away
            return
        if own.st_mode & 0o777 != (mode := wanted.st_mode & 0o666 | 0o600):
            os.fchmod(descriptor, mode)
        if (own.st_uid, own.st_gid) != (wanted.st_uid, wanted.st_gid):
            os.fchown(descriptor, wanted.st_uid if os.geteuid() == 0 else -1, wanted.st_gid)
