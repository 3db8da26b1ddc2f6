"""What a result keeps of its world, so that a page can say what was assumed."""

from typing import NamedTuple

import numpy as np

from liveband.evidence.arrays import Floats
from liveband.sim.world.definition import World

_POINTS = 100


class Outline(NamedTuple):
    means: Floats  # (points, arms), over all runs and over equal stretches of decisions
    overall: Floats  # (arms,)
    differs_by_run: bool
    contexts: tuple[str, ...]
    per_second: float | None  # decisions
    delay: Floats | None  # each arm's median, in seconds
    dropout: Floats
    only_conversions: bool

    @classmethod
    def of(cls, world: World) -> "Outline":
        means = world.means.mean(axis=0)
        # Visitors differ from each other, so a curve of their means would show only noise.
        parts = np.array_split(means, 1 if world.contexts else min(_POINTS, len(means)))
        return cls(
            np.array([part.mean(axis=0) for part in parts]),
            means.mean(axis=0),
            bool(world.spread or world.walk or len(world.means) > 1),
            tuple(world.contexts),
            world.per_second if world.paced else None,
            world.delay,
            world.dropout,
            world.reports == "conversions",
        )
