"""Durable online A/B decisions that follow drifting arms."""

import importlib
from typing import TYPE_CHECKING, Any

from liveband.errors import (
    ConfigConflict,
    ExperimentClosed,
    IncompatibleDatabase,
    InvalidInput,
    InvalidReward,
    LivebandError,
    MissingExtra,
    RewardConflict,
    StoreUnavailable,
    UnknownDecision,
    UnknownExperiment,
)

if TYPE_CHECKING:
    from liveband.config.protocol import Trial
    from liveband.experiment import Experiment, experiments
    from liveband.results import ArmStats, Decision, LogEntry, Receipt, Stats

__version__ = "0.1.0"
__all__ = [
    "ArmStats",
    "ConfigConflict",
    "Decision",
    "Experiment",
    "ExperimentClosed",
    "IncompatibleDatabase",
    "InvalidInput",
    "InvalidReward",
    "LivebandError",
    "LogEntry",
    "MissingExtra",
    "Receipt",
    "RewardConflict",
    "Stats",
    "StoreUnavailable",
    "Trial",
    "UnknownDecision",
    "UnknownExperiment",
    "experiments",
]

# Loaded on first use, so that `liveband --help` does not wait for NumPy and SQLAlchemy.
_HOMES = {
    "ArmStats": "results",
    "Decision": "results",
    "Experiment": "experiment",
    "LogEntry": "results",
    "Receipt": "results",
    "Stats": "results",
    "Trial": "config.protocol",
    "experiments": "experiment",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(importlib.import_module(f"liveband.{_HOMES[name]}"), name)
    if name in ("estimators", "files", "operations", "policies", "report", "sim"):
        return importlib.import_module(f"liveband.{name}")
    raise AttributeError(f"module 'liveband' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*globals(), *_HOMES]
