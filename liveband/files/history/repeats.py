"""Recognise the rows that an earlier import has added, even if they have no ids.

Each chunk is committed with a digest of all rows up to its end. So a killed import resumes, and
a log that has grown adds only its new rows. The digest is of values, however they were saved.
"""

import hashlib
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Mapping
from itertools import pairwise

from liveband.files.pacing import Pace
from liveband.files.tables.spool import Columns, Spool, length, regroup, take
from liveband.files.tables.table import Table

_CONTENT = ("arm", "reward", "key", "round", "entries", "token", "unit")
_PREFIX = "import "


class _Digest:
    def __init__(self, names: Iterable[str], seed: str) -> None:
        self._hashes = {name: hashlib.sha256(f"{seed}{name}".encode()) for name in names}
        self.rows = 0

    def add(self, chunk: Columns) -> str:
        """The digest of all rows so far, wherever the chunks were cut."""
        for name in self._hashes.keys() & chunk.keys():
            column = chunk[name]
            if column.dtype == object:
                self._hashes[name].update(f"{repr(column.tolist())[1:-1]}, ".encode())
            else:
                self._hashes[name].update(column.tobytes())
        self.rows += length(chunk)
        joined = b"".join(each.digest() for each in self._hashes.values())
        return _PREFIX + hashlib.sha256(joined).hexdigest()


def remaining(
    spool: Spool, loads: Mapping[str, int], pace: Pace, table: Table
) -> Iterator[tuple[Columns, str, int]]:
    """The chunks still to add, each with the digest and the count of all rows up to its end."""
    names, seed = [*_CONTENT, *["time"] * ("time" in table)], ""
    if not table.places.keys() & {"time", "unit", "decision"}:
        # Two different logs of bare arms and rewards can well start alike.
        whole = _Digest(names, "")
        seed = ["", *map(whole.add, spool)][-1]
    ends = sorted({rows for digest, rows in loads.items() if digest.startswith(_PREFIX)})
    done, digest = 0, _Digest(names, seed)
    for chunk in _cut(spool, ends) if ends else ():
        if digest.add(chunk) in loads:
            done = digest.rows
    digest, chunks = _Digest(names, seed), _cut(spool, [done])
    while digest.rows < done:
        digest.add(next(chunks))
    for chunk in regroup(chunks, pace.rows):
        yield chunk, digest.add(chunk), digest.rows


def _cut(spool: Spool, ends: list[int]) -> Iterator[Columns]:
    start = 0
    for chunk in spool:
        stop = start + length(chunk)
        inside = ends[bisect_right(ends, start) : bisect_left(ends, stop)]
        for low, high in pairwise([start, *inside, stop]):
            yield take(chunk, slice(low - start, high - start))
        start = stop
