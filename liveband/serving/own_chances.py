"""Draw arms where each visitor has chances of their own, which are logged with the decision."""

import struct
from bisect import bisect_right
from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np

from liveband.evidence import contexts
from liveband.evidence.arrays import Floats
from liveband.policies import allocation
from liveband.policies.contextual import Chooser
from liveband.serving import ids


def draw(chooser: Chooser, context: str | None, uniform: float) -> tuple[int, float, bytes]:
    """The arm, its chance, and every arm's chance as it is stored."""
    chances, edges = chooser.one(msgspec.json.decode(context) if context else {})
    arm = bisect_right(edges, uniform * edges[-1])
    return arm, chances[arm], struct.pack(f"<{len(chances)}d", *chances)


def draw_many(
    chooser: Chooser, columns: dict[str, Sequence[Any]], uniforms: Floats
) -> tuple[dict[str, Sequence[Any]], list[float]]:
    """New decisions' columns with the draws added, and the chance of each arm that was drawn."""
    stored = columns.get("context")
    given = contexts.columns(contexts.parsed(stored), chooser.keys) if stored else {}
    table = chooser.many(given, len(uniforms)).astype("<f8", copy=False)
    arms = allocation.draw(table, uniforms)
    drawn = columns | {
        "token": ids.new_tokens(len(arms)),
        "arm": arms.tolist(),
        "chances": [row.tobytes() for row in table],
    }
    return drawn, table[np.arange(len(arms)), arms].tolist()
