"""The arrays that flow from rewards, through an estimator, to a policy.

Every array has a leading runs axis. Serving is the case of one run.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Bools = NDArray[np.bool_]
Arm = str | int


class Sums(NamedTuple):
    """Sums over the decisions of each cell, shape (runs, buckets, arms).

    Rewards are measured from `History.origin`. A waiting decision has a weight below 1 while
    its reward may already count in full, so in a young cell `total` can exceed `weight`.
    """

    weight: Floats
    total: Floats
    squares: Floats


@dataclass(slots=True)
class History:
    """What an estimator reads: rewards by arm, in buckets of consecutive decisions.

    Buckets run from oldest to newest (see `estimators.buckets`). Any may be empty.
    """

    sums: Sums
    decisions: Floats  # (runs, buckets, arms), waiting ones included
    binary: bool
    origin: float = 0.0  # non-zero only for numeric rewards, to keep their squares precise
    # For estimators that fade: sums weighted by `Estimator.fade`, up to each bucket's end.
    faded: Sums | None = None
    age: Floats | None = None  # (runs, buckets), seconds since each bucket's latest decision
    # (runs, buckets, arms), the variance that delay adds to a total, over (mean − default)²
    unsettled: Floats | None = None
    default: float = 0.0  # the default reward, from origin
    # Whether the policy sends traffic to arms in doubt. If so, Auto can raise a doubt about a
    # suspect fall and wait for the comparisons. If not, none would come: it must decide at once.
    doubt_steers: bool = True


@dataclass(slots=True)
class Evidence:
    """What an estimator believes, in the rewards' own units."""

    mean: Floats  # (runs, arms); `initial`, or else 0, for an arm without rewards
    weight: Floats  # (runs, arms), how many rewards the mean is worth
    variance: Floats  # (runs, arms), of one reward, divided by n and not n - 1
    memory: Floats  # (runs,), how many rewards are remembered: the base of the 2% caching rule
    initial: float | None = None
    change: Floats | None = None  # (runs,), decisions made before the gaps last changed, or NaN
    moved: Floats | None = None  # (runs, arms), ±1 for the arm that rose or fell then, or else 0
    doubt: Floats | None = None  # (runs, arms), the odds that an arm has overtaken unnoticed
    restarted: Bools | None = None  # (runs,), whether it acts on a change, dated or not
    # (runs, arms). While all arms move together, their present level is less sure than the gaps
    # between them. `weight` then holds for comparing arms, and this for an arm's own interval.
    present_weight: Floats | None = None

    def by_run(self) -> dict[str, Any]:
        """The fields that hold an array, by name."""
        values = {name: getattr(self, name) for name in self.__slots__}
        return {name: value for name, value in values.items() if isinstance(value, np.ndarray)}

    def of_runs(self, runs: Ints) -> "Evidence":
        return replace(self, **{name: values[runs] for name, values in self.by_run().items()})
