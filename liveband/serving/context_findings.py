"""What the contexts show, as of a snapshot: for `explain`, and to compare arms on everyone."""

from typing import NamedTuple

import numpy as np

from liveband.estimators.context.findings import Findings
from liveband.serving import context_model, context_sample
from liveband.serving.handle import Handle
from liveband.serving.snapshot import Snapshot
from liveband.store.cache import Kind
from liveband.store.database import Marks

# While no row is added, only the weights for delay move. A report asks several times at once.
_SECONDS = 1.0


class _Kept(NamedTuple):
    stamp: int
    marks: Marks
    time: float
    findings: Findings | None


_KEPT = Kind[int, _Kept]()  # by ledger


def findings(handle: Handle, snapshot: Snapshot) -> Findings | None:
    """None while the contexts tell no visitors apart, or the rewards no decisions."""
    view, cache = handle.view, handle.database.cache.of(_KEPT)
    kept = cache.get(view.id)
    if (
        kept
        and kept[:2] == (view.stamp, snapshot.marks)
        and abs(snapshot.now - kept.time) < _SECONDS
    ):
        return kept.findings
    sample = context_sample.sample_at(handle, view, snapshot.marks)
    assert sample is not None
    fit = context_model.fitted(sample, snapshot)
    found = Findings.of(fit, np.array(snapshot.config.active)) if fit else None
    cache[view.id] = _Kept(view.stamp, snapshot.marks, snapshot.now, found)
    return found
