"""Size the commits of a load or a batch, so that it is quick and a service keeps serving."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

_FIRST_ROWS, _FEWEST_ROWS = 10_000, 1_000
_HELD, _GAP = 0.3, 0.01  # seconds


class Pace:
    """A commit rewrites each page of the index of units that it touches, so few large ones cost
    least. But SQLite has one writer at a time, and the others wait for as long as one takes."""

    def __init__(self, most_rows: int) -> None:
        """`most_rows` bounds the memory."""
        self._rows, self._most_rows = _FIRST_ROWS, most_rows

    def rows(self) -> int:
        """How many the next commit should take."""
        return self._rows

    @contextmanager
    def commit(self, rows: int) -> Iterator[None]:
        """Time the block, and then give waiting writers their turn."""
        start = time.perf_counter()
        yield
        if rows >= _FEWEST_ROWS:
            slowness = (time.perf_counter() - start) / _HELD
            fitting = int(rows / slowness)
            self._rows = max(_FEWEST_ROWS, min(fitting, 2 * self._rows, self._most_rows))
            time.sleep(_GAP * max(slowness, 1))  # on a busy machine, waiters are slow to wake too
