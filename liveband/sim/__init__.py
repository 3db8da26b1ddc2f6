"""Simulate experiments with the very policies and estimators that serve them."""

from liveband.sim.api import compare, simulate, simulate_spec
from liveband.sim.results import Comparison, Simulation
from liveband.sim.runs import Figure
from liveband.sim.world.builtin import NAMES, named_world
from liveband.sim.world.definition import World

__all__ = [
    "NAMES",
    "Comparison",
    "Figure",
    "Simulation",
    "World",
    "compare",
    "named_world",
    "simulate",
    "simulate_spec",
]
