"""Under a fixed split, what was known beforehand is alike in all arms. An outcome need not be."""

from collections.abc import Iterator

import numpy as np
from scipy.special import chdtrc

from liveband.display.text import quoted
from liveband.evidence import contexts
from liveband.evidence.features import Layout
from liveband.files.tables.spool import Spool, length

_SAMPLE, _BANDS = 50_000, 4
_FALSE_ALARMS = 1e-3  # for a whole file
_FEWEST_EXPECTED = 5  # in a cell, for the chi-square test to hold


def uneven_features(spool: Spool) -> Iterator[str]:
    """A note for each feature that differs between the arms by more than chance."""
    sample: dict[object, tuple[int, str | None]] = {}  # a unit's visits are one draw
    step = -(-spool.rows // _SAMPLE)
    for part in spool:
        rows = np.random.default_rng(0).permutation(length(part))[::step]
        units = part.get("unit", part["line"])
        columns = (column[rows].tolist() for column in (part["line"], units, part["arm"]))
        for line, unit, arm, context in zip(*columns, part["context"][rows], strict=True):
            sample.setdefault(unit or line, (arm, context))
    arms, stored = zip(*sample.values(), strict=True)
    known = contexts.columns(contexts.parsed(stored))
    layout = Layout.of(known, bands=_BANDS)
    arm = np.unique(arms, return_inverse=True)[1]
    for feature, levels in zip(layout.features, layout.levels(known, len(arm)), strict=True):
        seen = np.zeros((feature.size, arm.max() + 1))
        np.add.at(seen, (levels, arm), 1)
        expected = np.outer(seen.sum(axis=1), seen.sum(axis=0)) / seen.sum()
        enough = expected.min(axis=1) >= _FEWEST_EXPECTED
        statistic = ((seen - expected)[enough] ** 2 / expected[enough]).sum()
        freedom = enough.sum() * arm.max()  # rounded up, since rare levels are left out
        if freedom and chdtrc(freedom, statistic) < _FALSE_ALARMS / len(layout.features):
            yield (
                f"The feature {quoted(feature.key)} differs between the arms by more than chance. "
                "If it was measured after the decision, it biases verdicts: import under a new "
                "name, with it in metrics= instead."
            )
