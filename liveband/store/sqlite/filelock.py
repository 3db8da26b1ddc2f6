"""A lock between processes that dies with its holder, and whose wait is bounded."""

import os
import sys
import time
from contextlib import suppress
from functools import partial

from liveband.inputs.system_errors import failing_quietly

if sys.platform == "win32":
    import msvcrt

    def _flock(descriptor: int, operation: int) -> None:
        if operation == _TAKE:
            msvcrt.locking(descriptor, _TAKE, 1)
        else:
            with suppress(PermissionError):  # it was not held
                msvcrt.locking(descriptor, _GIVE, 1)

    _TAKE, _GIVE = msvcrt.LK_NBLCK, msvcrt.LK_UNLCK

else:
    import fcntl

    _flock, _TAKE, _GIVE = fcntl.flock, fcntl.LOCK_EX | fcntl.LOCK_NB, fcntl.LOCK_UN


_SPIN, _SHORT_PAUSE, _LONG_PAUSE = 0.0002, 0.0005, 0.05
_PATIENCE = 0.1  # seconds after which a waiter makes itself known
# A process writes flat out if nearly all of its recent writes took at most so many seconds, with
# the work that followed them. Each write has this weight in that share.
_QUICK, _NEARLY_ALL, _LATEST = 0.0003, 0.75, 1 / 8
_TAKEN = (BlockingIOError, PermissionError)


class FileLock:
    """Waiters poll, since a blocking flock has no timeout and a frozen holder would freeze all.

    Pauses never grow as SQLite's do, which starves whoever has waited longest.
    """

    def __init__(self, path: str, database: str) -> None:
        flags = os.O_RDONLY | os.O_CREAT | getattr(os, "O_NOFOLLOW", 0)
        self._path, self._descriptor = path, os.open(path, flags, 0o666)
        _share_like(self._descriptor, database)
        # Harmless without the lock, and no signal can come between the call and its effect.
        self.release = partial(_flock, self._descriptor, _GIVE)
        self._taken, self._share_quick = 0.0, 0.0

    def acquire(self, timeout: float) -> bool:
        now = time.monotonic()
        quick, self._taken = now - self._taken < _QUICK, now
        self._share_quick += _LATEST * (quick - self._share_quick)
        try:
            _flock(self._descriptor, _TAKE)
        except _TAKEN:
            pass
        else:
            return True
        # After work of its own, such as an allocation, others may be waiting for this write.
        return self._wait(now, timeout, flat_out=quick and self._share_quick > _NEARLY_ALL)

    def _wait(self, began: float, timeout: float, *, flat_out: bool) -> bool:
        # A process that can keep the lock busy by itself takes long turns with others like it,
        # since each change of hands empties SQLite's cache. Anyone else gets in quickly.
        pause = _LONG_PAUSE if flat_out else _SHORT_PAUSE
        # A write takes less time than falling asleep does, so they first keep trying for a moment.
        deadline, spin_until = began + timeout, began + _SPIN * (not flat_out)
        while True:
            if (now := time.monotonic()) >= spin_until:
                if now >= deadline:
                    return False
                if now > began + _PATIENCE:
                    self._knock()
                time.sleep(min(pause, deadline - now))
                pause = max(pause / 2, _SHORT_PAUSE)
            with suppress(*_TAKEN):
                _flock(self._descriptor, _TAKE)
                self._taken = time.monotonic()
                return True

    def knocks(self) -> int:
        """A number that changes while someone has waited for long."""
        return os.fstat(self._descriptor).st_mtime_ns

    def _knock(self) -> None:
        with failing_quietly():
            os.utime(self._descriptor if os.utime in os.supports_fd else self._path)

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
