"""Work out how a trial or a campaign will perform, before it starts."""

from liveband.sim.design.api import design

__all__ = ["design"]
