"""Size the commits of a load, so that it is quick and a service on its database keeps serving."""

import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from liveband.files.spool import Columns, join, length, take

_FEWEST_ROWS = 5_000
_HELD, _GAP = 0.3, 0.01  # seconds


class Pace:
    """A commit rewrites each page of the index of units that it touches, so few large ones cost
    least. But SQLite has one writer at a time, and the others wait for as long as one takes."""

    def __init__(self, most_rows: int) -> None:
        """`most_rows` bounds the memory."""
        self._rows, self._most_rows = 2 * _FEWEST_ROWS, most_rows

    def chunks(self, parts: Iterable[Columns]) -> Iterator[Columns]:
        """The same rows, cut to the size that the commits so far suggest."""
        held: list[Columns] = []
        for part in parts:
            held.append(part)
            while sum(map(length, held)) > self._rows:
                whole, size = join(held), self._rows
                held = [take(whole, slice(size, None))]
                yield take(whole, slice(size))
        if held:
            yield join(held)

    @contextmanager
    def commit(self, rows: int) -> Iterator[None]:
        """Time the block, and then give waiting writers their turn."""
        start = time.perf_counter()
        yield
        if rows >= _FEWEST_ROWS:
            fitting = int(rows * _HELD / (time.perf_counter() - start))
            self._rows = max(_FEWEST_ROWS, min(fitting, 2 * self._rows, self._most_rows))
            time.sleep(_GAP)
