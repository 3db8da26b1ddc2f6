"""The one value that stands for an unknown time. History often comes without times."""

from typing import Any

# The ledger needs a time on every row. A reward whose time is unknown is stored with this delay,
# in seconds, which no real one has. It is within any window, and says nothing about delays.
UNKNOWN_DELAY = -2.0


def is_known(delay: Any) -> Any:
    """For a delay or an array of them. A sum of times is rounded, so equality would not do."""
    return delay > UNKNOWN_DELAY / 2


def decision_time(now: float, window: float) -> float:
    """For a past decision whose time is unknown: its window has just closed."""
    return now - window + UNKNOWN_DELAY
