"""Read the whole ledger in about a hundred stretches of equal length."""

import math
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from liveband.evidence.arrays import Bools, Floats, Ints
from liveband.serving.ledger import Ledger
from liveband.serving.snapshot import Snapshot
from liveband.store import reader

_STRETCHES = 120


class Piece(NamedTuple):
    """Consecutive decisions of one stretch, with the columns of `reader.Page`."""

    id: Ints
    arm: Ints
    allocated: Bools
    time: Floats
    reward: Floats
    at: Floats
    row: Ints
    chances: Floats
    ends_stretch: bool


def pieces(ledger: Ledger, snapshot: Snapshot) -> Iterator[Piece]:
    """A long stretch comes in several pieces, so memory does not grow with the ledger."""
    settings, size, done = snapshot.config.settings, math.ceil(snapshot.count / _STRETCHES), 0
    for page in reader.pages(ledger.database, ledger.id, settings, snapshot.marks):
        reward, count = page.reward, len(page.id)
        if settings.trial:  # an outcome is used only once its follow-up has ended
            reward = np.where(page.time + settings.window <= snapshot.known_through, reward, np.nan)
        columns = page.id, page.arm, page.allocated, page.time, reward, page.at
        for start, end in pairwise([0, *range(size - done % size, count, size), count]):
            rows, row = np.unique(page.row[start:end], return_inverse=True)
            last = (done + end) % size == 0 or done + end == snapshot.count
            yield Piece._make([*(c[start:end] for c in columns), row, page.chances[rows], last])
        done += count
