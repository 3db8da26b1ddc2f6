"""Estimators turn rewards into evidence for each arm."""

from liveband.estimators.auto.estimator import Auto
from liveband.estimators.base import Estimator
from liveband.estimators.constant_alpha import ConstantAlpha
from liveband.estimators.half_life import HalfLife
from liveband.estimators.sample_average import SampleAverage
from liveband.inputs.textform import Registry

__all__ = ["Auto", "ConstantAlpha", "Estimator", "HalfLife", "SampleAverage", "parse"]

_registry = Registry[Estimator]("estimator")
for _class in (Auto, SampleAverage, ConstantAlpha, HalfLife):
    _registry.add(_class)

parse = _registry.parse
