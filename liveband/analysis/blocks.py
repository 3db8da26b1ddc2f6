"""Cut the ledger into the blocks of decisions that sequential tests take in."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from liveband.evidence.arrays import Bools, Floats, Ints
from liveband.store.reader import Page

_LARGEST = 2_048


class Block(NamedTuple):
    rows: slice  # of its page
    chances: Floats  # (allocations, arms)
    cell: Ints  # each decision's place in the flattened `chances`

    def sums(self, column: Floats | Bools) -> Floats:
        """A column of the page, summed for each allocation and arm."""
        sums = np.bincount(self.cell, column[self.rows], self.chances.size)
        return np.asarray(sums, dtype=float).reshape(self.chances.shape)


def in_blocks(pages: Iterable[Page]) -> Iterator[tuple[Page, list[Block]]]:
    """Blocks start small, so that tests learn their baseline at once. They never move later."""
    before = 0
    for page in pages:
        arms, blocks, start = page.chances.shape[1], [], 0
        while start < len(page.id):
            size = max(min((before + start) // 16, _LARGEST), 4 * arms)
            rows = slice(start, start + size)
            first, last = page.row[rows].min(), page.row[rows].max()
            cell = (page.row[rows] - first) * arms + page.arm[rows]
            blocks.append(Block(rows, page.chances[first : last + 1], cell))
            start += size
        before += len(page.id)
        yield page, blocks
