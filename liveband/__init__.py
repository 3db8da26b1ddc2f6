"""Durable online A/B decisions that follow drifting arms."""

import lazy_loader

__version__ = "0.2.0"
# The names in __init__.pyi load on first use, so that help on commands does not wait for NumPy.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
