"""Keep a SQLite file from inheriting the -wal and -shm files of the one that it replaced.

SQLite finds them by name alone, and would lay the old file's pages over the new one. They are
known to be another file's in two cases:

- The file's header says that it is not in WAL mode, as in every backup, or there is no file.
- Writers have claimed this very -shm file for a database file with another inode. A hard link
  (-pin) keeps the inode of the -shm file from being reused while the claim stands.

A copy of the whole folder matches neither case, so it keeps the commits in its -wal file.
"""

import logging
import os
import shutil
import threading
import time
import weakref
from contextlib import closing, suppress
from pathlib import Path

from liveband.store.sqlite.filelock import FileLock

_logger = logging.getLogger("liveband")
_MAGIC = b"SQLite format 3\0"

# Closing any descriptor of a file drops all of this process's SQLite locks on it, the host
# application's too. So those that read headers stay open for as long as the file is in use.
_probes: dict[tuple[int, int], tuple[str, int]] = {}
_probes_lock = threading.RLock()
_connected: "weakref.WeakSet[Sidecars]" = weakref.WeakSet()


class Sidecars:
    def __init__(self, path: str) -> None:
        self._path = path
        self.lock, self.wal, self.shm, self._pin = (
            f"{path}-{end}" for end in ("lock", "wal", "shm", "pin")
        )

    def claim(self, inode: int) -> None:
        """Note whose they are. Call it with the file lock held, while they are open."""
        # Without hard links, or with another user's files, only the first case is caught.
        with suppress(OSError):
            if self._owner() != inode:
                Path(self._pin).unlink(missing_ok=True)
                Path(self.lock).write_text(f"{inode} {_inode(self.shm)} {_inode(self.lock)}")
                os.link(self.shm, self._pin)

    def settle(self, timeout: float) -> None:
        """Before connecting, set them aside if they are another file's. Raises OSError if that
        must wait."""
        with _probes_lock:
            _connected.add(self)
        if not self._stale():
            self._match_permissions()
            return
        with closing(FileLock(self.lock)) as lock:
            if not lock.acquire(timeout):
                raise TimeoutError("it was replaced, and a writer still holds the old file")
            if not self._stale():
                return
            if self._owner() == (_inode(self._path) or -1):
                self._move_to_new_inode()
            if os.path.exists(self.wal) and os.path.getsize(self.wal):
                os.replace(self.wal, f"{self.wal}.old")
                _logger.warning(
                    "%s was deleted or replaced. The old file's last commits are kept in %s.old",
                    self._path,
                    self.wal,
                )
            for name in (self.wal, self.shm, self._pin):
                Path(name).unlink(missing_ok=True)

    def tidy(self) -> None:
        """After closing a connection, which may have been the last."""
        with suppress(OSError):
            if os.stat(self._pin).st_nlink == 1:
                os.unlink(self._pin)
        with _probes_lock:
            _connected.discard(self)
            ours = {sidecars._path for sidecars in _connected}
            for key, (path, _) in list(_probes.items()):
                in_use = _inode(path) == key[1] and (path in ours or os.path.exists(f"{path}-shm"))
                if not in_use and (probe := _probes.pop(key, None)):
                    os.close(probe[1])

    def overwritten(self, inode: int) -> bool:
        """Whether a file that is open in WAL mode has had another copied over it."""
        return os.name != "nt" and _inode(self._path) == inode and not self._in_wal_mode()

    def _in_wal_mode(self) -> bool:
        header = self._header()
        return header.startswith(_MAGIC) and header[18:20] == b"\2\2"

    def _stale(self) -> bool:
        # Windows lets nobody delete or replace an open file.
        if os.name == "nt" or not self._present():
            return False
        if (owner := self._owner()) is not None:
            return owner != _inode(self._path) or not self._in_wal_mode()
        is_sqlite = _MAGIC.startswith(self._header()[: len(_MAGIC)])
        # Look again, in case the host application has just taken the file out of WAL mode.
        return is_sqlite and not self._in_wal_mode() and self._present()

    def _present(self) -> bool:
        return os.path.exists(self.wal) or os.path.exists(self.shm)

    def _owner(self) -> int | None:
        """The inode of the database file for which the -shm file was claimed."""
        with suppress(OSError, ValueError):
            owner, shm, lock = map(int, Path(self.lock).read_text().split())
            if _inode(self.shm) == _inode(self._pin) == shm and _inode(self.lock) == lock:
                return owner
        return None

    def _header(self) -> bytes:
        with _probes_lock, suppress(FileNotFoundError):
            status = os.stat(self._path)
            key = (status.st_dev, status.st_ino)
            if key not in _probes:
                _probes[key] = (self._path, os.open(self._path, os.O_RDONLY))
            return os.pread(_probes[key][1], 100, 0)
        return b""

    def _move_to_new_inode(self) -> None:
        """A file that was copied over the old one is still open in the old one's processes,
        and the last of them to close would write the old pages into it."""
        header, status = self._header(), os.stat(self._path)
        whole = int.from_bytes(header[16:18]) * int.from_bytes(header[28:32])
        if status.st_size < max(whole, 1) and abs(time.time() - status.st_mtime) < 5:
            raise BlockingIOError("another file is being copied over it")
        fresh = f"{self._path}-new"
        shutil.copy2(self._path, fresh)
        with open(fresh, "rb+") as file:
            os.fsync(file.fileno())
        if os.stat(fresh).st_uid != status.st_uid:
            with suppress(PermissionError):
                os.chown(fresh, status.st_uid, status.st_gid)
        os.replace(fresh, self._path)

    def _match_permissions(self) -> None:
        """Those made while the file was read-only would keep it so."""
        for name in (self.wal, self.shm):
            with suppress(OSError):
                if not os.stat(name).st_mode & 0o200:
                    shutil.copymode(self._path, name)


def _inode(path: str) -> int | None:
    try:
        return os.stat(path).st_ino
    except OSError:
        return None


def _reset_after_fork() -> None:
    global _probes_lock
    _probes_lock = threading.RLock()
    while _probes:  # a child has no locks to lose
        os.close(_probes.popitem()[1][1])


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_after_fork)
