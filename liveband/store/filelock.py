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


_PAUSE = 0.001


class FileLock:
    def __init__(self, path: str) -> None:
        self._descriptor = os.open(path, os.O_RDONLY | os.O_CREAT, 0o666)

    def acquire(self, timeout: float) -> bool:
        # A blocking flock has no timeout, so a frozen holder would freeze everyone. The pause
        # does not grow as SQLite's does, since that starves whoever has waited longest.
        deadline = None
        while True:
            try:
                _take(self._descriptor)
            except (BlockingIOError, PermissionError):
                deadline = deadline or time.monotonic() + timeout
                if time.monotonic() >= deadline:
                    return False
                time.sleep(_PAUSE)
            else:
                return True

    def release(self) -> None:
        _give(self._descriptor)

    def close(self) -> None:
        os.close(self._descriptor)
