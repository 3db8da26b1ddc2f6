"""Figures by arm for some of a trial's patients, as the rows that a look logs."""

import math
from typing import Any

import numpy as np

from liveband.evidence.arrays import Bools, Floats
from liveband.inference.trial.analysis import Belief
from liveband.inference.trial.contrasts import Contrasts
from liveband.inference.trial.posterior import Posterior
from liveband.trials.state import State

Rows = list[dict[str, Any]]
Z = 1.959964  # for 95% intervals


def counts(state: State, patients: slice | Bools) -> Rows:
    """Each arm's counts, with its plain mean and that mean's standard error."""
    sums, origin = state.sums(patients)
    totals = sums.total + origin * sums.weight
    alone = Posterior.of(sums, binary=state.rules.analysis.binary, goal="max")
    columns = {
        "patients": np.bincount(state.roster.arms[patients], minlength=state.arms).tolist(),
        "outcomes": sums.weight[0].astype(int).tolist(),
        "total": totals[0].tolist(),
        "mean": known(totals / np.where(sums.weight > 0, sums.weight, np.nan)),
        "error": known(alone.deviation),
    }
    return with_columns([{"arm": arm} for arm in state.view.config.settings.arms], columns)


def against_control(state: State, patients: slice | Bools, belief: Belief) -> Rows:
    """The counts, and each arm's difference from the control unless that is of plain means."""
    rows, analysis = counts(state, patients), state.rules.analysis
    if analysis.plain:
        return rows
    difference, error = map(known, analysis.against_control(belief))
    if analysis.timed:
        return with_columns(rows, {"log_hazard_ratio": difference, "log_hazard_error": error})
    columns = {"difference": difference, "difference_error": error}
    if isinstance(belief, Contrasts):
        # The control's mean over the same cells, and with the same weights, as each difference.
        (count, total, _), origin = state.cells(patients)
        weight = count * count[:, :, :1] / np.maximum(count + count[:, :, :1], 1)
        level = (weight * (total / np.maximum(count, 1))[:, :, :1]).sum(axis=1)
        columns["control_mean"] = known(origin + level / np.maximum(weight.sum(axis=1), 1e-9))
        columns["control_error"] = known(belief.error[:, 0] * np.sqrt(belief.own[:, 0]))
        if belief.rates:
            ends = (belief if analysis.sign > 0 else belief.mirrored()).score_interval(Z)
            low, high = (known(np.where(belief.known, end, np.nan)[:, :, 0]) for end in ends)
            columns |= {"difference_low": low, "difference_high": high}
    return with_columns(rows, columns)


def with_columns(rows: Rows, columns: dict[str, list[Any]]) -> Rows:
    return [row | {name: own[at] for name, own in columns.items()} for at, row in enumerate(rows)]


def known(values: Floats) -> list[float | None]:
    return [None if math.isnan(value) else value for value in values[0].tolist()]
