"""What a process has derived from a database, and shares between its threads and handles."""

from collections.abc import Sequence
from typing import Any, Generic, TypeVar

K = TypeVar("K")
V = TypeVar("V")


class Kind(Generic[K, V]):
    """Names one kind of cached thing, and its types: `LEASES = Kind[int, Lease]()`."""


class Cache:
    def __init__(self) -> None:
        self._kinds: dict[object, Any] = {}
        # Call it whenever the database may have become another one, or rows that were read are
        # undone. It is the dictionary's own method, so no signal can cut it short.
        self.clear = self._kinds.clear

    def of(self, kind: Kind[K, V]) -> dict[K, V]:
        entries: dict[K, V] = self._kinds.setdefault(kind, {})
        return entries

    def drop(self, keys: Sequence[object]) -> None:
        """Whatever is cached under these keys, of any kind."""
        for entries in list(self._kinds.values()):
            for key in keys:
                entries.pop(key, None)
