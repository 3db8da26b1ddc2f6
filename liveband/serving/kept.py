"""Keep sums over the ledger in the process and the database, and bring them up to date."""

import json
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple, Protocol, Self, TypeVar

from liveband.errors import StoreUnavailable
from liveband.evidence.packing import compressed, decompressed
from liveband.serving.handle import Handle
from liveband.store import catalog, summaries
from liveband.store.cache import Kind
from liveband.store.database import Marks

# Reading this many rows costs about as much as saving some sums.
_ROWS_PER_SAVE = 4_000


class Storable(Protocol):
    marks: Marks

    def to_bytes(self) -> bytes: ...
    def load(self, marks: Marks, stored: bytes) -> Self:
        """Fill new sums. Raises ValueError if what was stored is damaged."""


Sums = TypeVar("Sums", bound=Storable)


class Reader(Protocol[Sums]):
    """Sums are shared between threads, so it changes only copies."""

    experiment: int  # the ledger that it reads
    rows_read: int

    def apply(self, old: Sums, upto: Marks) -> Sums: ...
    def draft(self, kept: Sums, heads: Marks) -> Sums:
        """With the newest rows too, between which others may yet commit."""


class _Kept(NamedTuple):
    stamp: int
    shape: bytes
    sums: Any
    unsaved: int  # rows read since they were stored


KEPT = Kind[tuple[int, str], _Kept]()  # by ledger and recipe


def caught_up(
    handle: Handle,
    heads: Marks,
    recipe: str,
    rules: list[Any],
    empty: Callable[[], Sums],
    reader: Reader[Sums],
) -> Sums:
    """The sums as of `heads`. `rules` has everything that shapes them, apart from the ledger."""
    shape, ledger = json.dumps(rules).encode(), reader.experiment
    cache, stamp = handle.database.cache.of(KEPT), handle.view.stamp
    kept = cache.get((ledger, recipe))
    # Each version starts from the stored sums, which a repair may have dropped.
    if not kept or kept[:2] != (stamp, shape) or heads.or_later(kept.sums.marks) != heads:
        kept = _Kept(stamp, shape, empty(), 0)
    with handle.database.read() as session:
        final = Marks(*map(min, session.final(ledger, heads), heads))
        stored = None
        if heads.rows_since(kept.sums.marks) > _ROWS_PER_SAVE:
            stored = summaries.load(session, ledger, recipe, kept.sums.marks)
    if stored and stored[1].startswith(shape) and heads.or_later(stored[0]) == heads:
        with suppress(ValueError):  # damaged sums are rebuilt from the ledger
            loaded = empty().load(stored[0], decompressed(stored[1].removeprefix(shape)))
            kept = _Kept(stamp, shape, loaded, 0)

    sums = reader.apply(kept.sums, final.or_later(kept.sums.marks))
    unsaved = kept.unsaved + reader.rows_read
    if unsaved >= _ROWS_PER_SAVE:
        state, unsaved = shape + compressed(sums.to_bytes()), 0
        # A failure costs only time, so it is not the caller's error.
        with suppress(StoreUnavailable), handle.database.write(wait=False) as session:
            # A context may have been forgotten meanwhile, and must not come back.
            if (now := catalog.heads(session, ledger)) and now.stamp == stamp:
                summaries.replace(session, ledger, recipe, sums.marks, state)
    cache[ledger, recipe] = _Kept(stamp, shape, sums, unsaved)
    # Rows may yet commit between the two marks, so those beyond `final` are not kept.
    return reader.draft(sums, heads)
