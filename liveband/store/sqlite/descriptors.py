"""Descriptors of the files that SQLite locks, and locks on them that only we can drop.

Closing any descriptor of a file drops all of this process's SQLite locks on it, the host
application's too. So ours stay open for as long as the file is in use. The host may be less
careful, as when it copies the file. Linux has locks that belong to one descriptor instead.
"""

import os
import struct
import sys
from collections.abc import Callable
from typing import NamedTuple

from liveband.inputs.system_errors import failing_quietly

if sys.platform == "linux":
    import fcntl

_FLOCK = struct.Struct("hhqqi")  # the lock's kind, its origin, start and length, and a process
_open: dict[tuple[int, int], tuple[str, int]] = {}  # by device and inode: the path, the descriptor


def inode_of(path: str) -> int | None:
    """None if there is no such file. `os.path.exists` would take a signal's error for that."""
    try:
        return os.stat(path).st_ino
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return None


def descriptor(path: str) -> int:
    """For reading. The caller must not close it."""
    status = os.stat(path)
    key = (status.st_dev, status.st_ino)
    if key not in _open:
        _open[key] = (path, os.open(path, os.O_RDONLY))
    return _open[key][1]


def close_unless(in_use: Callable[[str, int, int], bool]) -> None:
    """`in_use` is given each one's path, inode and descriptor."""
    for key, (path, number) in list(_open.items()):
        if not in_use(path, key[1], number):
            del _open[key]
            os.close(number)


class Bytes(NamedTuple):
    """A stretch of a file to lock. It may lie beyond the file's end."""

    descriptor: int
    start: int
    length: int = 1

    def share(self) -> bool:
        return sys.platform == "linux" and self._ask(fcntl.F_OFD_SETLK, fcntl.F_RDLCK) is not None

    def release(self) -> None:
        if sys.platform == "linux":
            self._ask(fcntl.F_OFD_SETLK, fcntl.F_UNLCK)

    def held_elsewhere(self) -> bool:
        return (
            sys.platform == "linux" and self._ask(fcntl.F_OFD_GETLK, fcntl.F_WRLCK) == fcntl.F_RDLCK
        )

    def _ask(self, command: int, kind: int) -> int | None:
        """The kind of lock in the answer, or None if the file system refuses."""
        request = _FLOCK.pack(kind, os.SEEK_SET, self.start, self.length, 0)
        with failing_quietly():
            return int(_FLOCK.unpack(fcntl.fcntl(self.descriptor, command, request))[0])
        return None
