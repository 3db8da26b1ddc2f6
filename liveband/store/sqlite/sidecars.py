"""Keep a SQLite file together with its own -wal and -shm files, which SQLite finds by name alone.

A file must not inherit those of the one that it replaced, whose pages SQLite would lay over it.
They are known to be another file's in two cases:

- The file's header says that it is not in WAL mode, as in every backup, or there is no file.
- Writers have claimed this very -shm file for a database file with another inode. A hard link
  (-pin) keeps the inode of the -shm file from being reused while the claim stands.

A copy of the whole folder matches neither case, so it keeps the commits in its -wal file.

Nor must a file lose its own while they are in use, since commits would go where nobody reads. So
each connection holds locks that tell other processes not to remove them, and which pair it uses.
If they are deleted anyway, they are put back from their hard links (-logpin and -pin).
"""

import logging
import os
import shutil
import threading
import time
import weakref
import zlib
from contextlib import closing, suppress
from pathlib import Path

from liveband.inputs.system_errors import failing_quietly
from liveband.store.scope import holding
from liveband.store.sqlite import descriptors
from liveband.store.sqlite.descriptors import Bytes, inode_of
from liveband.store.sqlite.filelock import FileLock

_ENDINGS = ("-lock", "-wal", "-shm", "-logpin", "-pin")
_logger = logging.getLogger("liveband")
_MAGIC = b"SQLite format 3\0"
# The bytes that SQLite locks to show that it has the database open, and the -shm file.
_DATABASE_OPEN, _SHM_OPEN = (0x40000002, 510), 128
# One byte of this stretch of the database file stands for each pair of -wal and -shm files.
_PAIRS = 2**40
# Seconds for a busy process to notice that its files are gone.
_NOTICING = 0.2

Pair = tuple[int | None, int | None]  # the inodes of a -wal and a -shm file

_guard = threading.RLock()
_connected: "weakref.WeakSet[Sidecars]" = weakref.WeakSet()


class Unusable(Exception):
    """The file cannot be used just now. The message says why."""


class Sidecars:
    """Those of one connection."""

    def __init__(self, path: str) -> None:
        self._path = path
        self.lock, self.wal, self.shm, self._logpin, self._pin = (path + end for end in _ENDINGS)
        self._pair: Pair | None = None
        self._locks: list[Bytes] = []

    def settle(self, timeout: float) -> None:
        """Before connecting: set aside another file's, and put back this one's."""
        with holding(_guard):
            _connected.add(self)
        if self._stale():
            self.set_aside(timeout)
            return
        self._match_permissions()
        deadline = time.monotonic() + min(timeout, _NOTICING)
        while self._in_use() and not self._in_use(self._named()) and not self._put_back():
            if time.monotonic() > deadline:
                raise Unusable(
                    "its -wal or -shm file was deleted while another connection uses it. That one "
                    "saves its commits at its next call, or when its process ends"
                )
            time.sleep(0.01)

    def hold(self) -> None:
        """Call it once the connection has them open."""
        self._pair = self._named()
        if os.name != "nt" and all(self._pair):
            with holding(_guard):
                database, shm = map(descriptors.descriptor, (self._path, self.shm))
                wanted = Bytes(database, *_DATABASE_OPEN), Bytes(shm, _SHM_OPEN)
                self._locks = [*wanted, self._mark(self._pair)]
                if not all(each.share() for each in self._locks):
                    self._release()

    def claim(self, inode: int) -> None:
        """Note whose they are. Call it with the file lock held, while they are open."""
        # Without hard links, or with another user's files, we make do without.
        with failing_quietly():
            if self._owner() != inode:
                Path(self._pin).unlink(missing_ok=True)
                Path(self.lock).write_text(f"{inode} {inode_of(self.shm)} {inode_of(self.lock)}")
                os.link(self.shm, self._pin)
            if inode_of(self._logpin) != inode_of(self.wal):
                Path(self._logpin).unlink(missing_ok=True)
                # Without the locks, the file may have been removed rightly, and be out of date.
                if self._locks:
                    os.link(self.wal, self._logpin)

    def in_place(self) -> bool:
        """Whether other processes find this connection's files."""
        if self._pair is None or self._named() == self._pair:
            return True
        return self._put_back() and self._named() == self._pair

    def rivalled(self) -> bool:
        """Whether another -wal file, with commits of its own, has taken the place of ours."""
        return self._pair is not None and self._has_other_commits(self._pair[0])

    def let_go(self) -> None:
        """Before closing: the last connection to close moves the commits into the database."""
        self._release()
        self._pair = None

    def _release(self) -> None:
        with holding(_guard):
            others = {each for other in _connected if other is not self for each in other._locks}
            for each in set(self._locks) - others:
                each.release()
            self._locks = []

    def tidy(self) -> None:
        """After closing a connection, which may have been the last."""
        self.let_go()
        for pin in (self._pin, self._logpin):
            with failing_quietly():
                if os.stat(pin).st_nlink == 1:
                    os.unlink(pin)
        with holding(_guard):
            _connected.discard(self)
            ours = {other._path for other in _connected}
            locked = {each.descriptor for other in _connected for each in other._locks}

            def in_use(path: str, inode: int, descriptor: int) -> bool:
                opened = path in ours or inode_of(f"{path.removesuffix('-shm')}-shm")
                return descriptor in locked or bool(opened and inode_of(path) == inode)

            descriptors.close_unless(in_use)

    def set_aside(self, timeout: float) -> None:
        with closing(FileLock(self.lock, self._path)) as lock:
            if not lock.acquire(timeout):
                raise Unusable("it was replaced, and a writer still holds the old file")
            if not self._stale():
                return
            if self._owner() == (inode_of(self._path) or -1):
                self._move_to_new_inode()
            if self._has_other_commits(None):
                os.replace(self.wal, f"{self.wal}.old")
                _logger.warning(
                    "%s was deleted or replaced. The old file's last commits are kept in %s.old",
                    self._path,
                    self.wal,
                )
            for name in (self.wal, self.shm, self._logpin, self._pin):
                Path(name).unlink(missing_ok=True)

    def overwritten(self, inode: int) -> bool:
        """Whether a file that is open in WAL mode has had another copied over it."""
        return os.name != "nt" and inode_of(self._path) == inode and not self._in_wal_mode()

    def still_in_wal_mode(self) -> bool:
        """A quick look at the file that this connection has open. False if there is none."""
        return bool(self._locks) and os.pread(self._locks[0].descriptor, 2, 18) == b"\2\2"

    def _named(self) -> Pair:
        return inode_of(self.wal), inode_of(self.shm)

    def _mark(self, pair: Pair | None) -> Bytes:
        """The byte that stands for a pair, or else the bytes of all."""
        database = descriptors.descriptor(self._path)
        if pair is None:
            return Bytes(database, _PAIRS, _PAIRS)
        return Bytes(database, _PAIRS + zlib.crc32(repr(pair).encode()))

    def _in_use(self, pair: Pair | None = None) -> bool:
        """Whether any connection to the database uses this pair, or else any pair."""
        if os.name != "nt":
            with holding(_guard), failing_quietly():
                mark = self._mark(pair)
                ours = (other._locks[-1] for other in _connected if other._locks)
                here = (own for own in ours if own.descriptor == mark.descriptor)
                return any(pair is None or own == mark for own in here) or mark.held_elsewhere()
        return False

    def _put_back(self) -> bool:
        """Links that no connection uses may be out of date, and are never put back."""
        pinned = inode_of(self._logpin), inode_of(self._pin)
        if not self._in_use(pinned) or self._has_other_commits(pinned[0]):
            return False
        for pin, name in ((self._logpin, self.wal), (self._pin, self.shm)):
            if inode_of(name) != inode_of(pin):
                _logger.warning("%s was deleted while in use, and has been put back", name)
                with failing_quietly():  # another process may be doing the same
                    Path(name).unlink(missing_ok=True)
                    os.link(pin, name)
        return self._named() == pinned

    def _has_other_commits(self, own: int | None) -> bool:
        with suppress(FileNotFoundError):
            status = os.stat(self.wal)
            return status.st_ino != own and status.st_size > 0
        return False

    def _in_wal_mode(self) -> bool:
        header = self._header()
        return header.startswith(_MAGIC) and header[18:20] == b"\2\2"

    def _stale(self) -> bool:
        # Windows lets nobody delete or replace an open file.
        if os.name == "nt" or not self._present():
            return False
        if (owner := self._owner()) is not None:
            return owner != inode_of(self._path) or not self._in_wal_mode()
        is_sqlite = _MAGIC.startswith(self._header()[: len(_MAGIC)])
        # Look again, in case the host application has just taken the file out of WAL mode.
        return is_sqlite and not self._in_wal_mode() and self._present()

    def _present(self) -> bool:
        return any(self._named())

    def _owner(self) -> int | None:
        """The inode of the database file for which the -shm file was claimed."""
        with failing_quietly(), suppress(ValueError):
            owner, shm, lock = map(int, Path(self.lock).read_text().split())
            if inode_of(self.shm) == inode_of(self._pin) == shm and inode_of(self.lock) == lock:
                return owner
        return None

    def _header(self) -> bytes:
        with holding(_guard), suppress(FileNotFoundError):
            return os.pread(descriptors.descriptor(self._path), 100, 0)
        return b""

    def _move_to_new_inode(self) -> None:
        """A file that was copied over the old one is still open in the old one's processes,
        and the last of them to close would write the old pages into it."""
        header, status = self._header(), os.stat(self._path)
        whole = int.from_bytes(header[16:18]) * int.from_bytes(header[28:32])
        if status.st_size < max(whole, 1) and abs(time.time() - status.st_mtime) < 5:
            raise Unusable("another file is being copied over it")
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
            with failing_quietly():
                if not os.stat(name).st_mode & 0o200:
                    shutil.copymode(self._path, name)


def _reset_after_fork() -> None:
    global _guard
    _guard = threading.RLock()
    _connected.clear()
    descriptors.close_unless(lambda *_: False)  # a child has no locks to lose


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_after_fork)
