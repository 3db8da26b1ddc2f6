"""Sums that were kept up to date step by step equal those read afresh, and spare the reading."""

import dataclasses

import numpy as np
import pytest
from shop import DAY, HOUR, Shop, Trade, pause

from liveband.experiment import ledger_of
from liveband.serving import kept, verdict_cache
from liveband.store import summaries

TROUBLED = Shop(
    (0.2, 0.3, 0.25),
    visitors=800,
    delay=(HOUR, 6 * HOUR, DAY),
    returning=True,
    order=50,
    refunded=0.2,
    reordered=0.2,
    changes=pause(1, 2, 12),
    settings={"window": "2d"},
)


def forget_sums(experiment, *, stored):
    handle = ledger_of(experiment)
    handle.database.cache.of(kept.KEPT).clear()
    if stored:
        with handle.database.write() as session:
            summaries.drop(session, handle.id)


def sums_of(experiment):
    handle = ledger_of(experiment)
    sums = verdict_cache.measure(handle, handle.snapshot(), 0.05).sums
    return np.concatenate([*sums.blocks.sums, sums.observed, sums.expected], axis=None)


@pytest.mark.parametrize("nightly", [False, True])
def test_step_by_step_equals_afresh(db, nightly):
    trade = Trade(dataclasses.replace(TROUBLED, nightly=nightly), seed=1, db=db)
    experiment = trade.experiment
    for day, _ in enumerate(trade.days(7)):
        if day == 4:
            experiment.record(1e9, unit=3, key="typo", at=trade.start + HOUR)
        if day == 5:
            experiment.record(20, unit=3, key="typo", at=trade.start + HOUR, replace=True)
    stepwise = sums_of(experiment)
    forget_sums(experiment, stored=True)
    assert np.abs(stepwise).sum() > 1_000
    np.testing.assert_allclose(stepwise, sums_of(experiment), atol=1e-6)


def test_a_repeated_verdict_reads_only_new_rows(start, serve, db, rows_read):
    experiment, rates = start(db=db), {"a": 0.1, "b": 0.12}
    serve(experiment, rates, 10_000, batches=5)
    first = experiment.verdict()
    assert sum(rows_read) >= 10_000

    forget_sums(experiment, stored=False)  # as in a new process
    rows_read.clear()
    assert experiment.verdict() == first and sum(rows_read) == 0
    serve(experiment, rates, 100)
    assert experiment.verdict().decisions == 10_100 and sum(rows_read) <= 200


def test_damaged_sums_are_rebuilt(start, serve):
    experiment = start()
    serve(experiment, {"a": 0.1, "b": 0.12}, 5_000)
    first, handle = experiment.verdict(), ledger_of(experiment)
    with handle.database.write() as session:
        nothing = verdict_cache.Marks(0, 0)
        marks, state = summaries.load(session, handle.id, verdict_cache.SUMS_RECIPE, nothing)
        summaries.replace(
            session, handle.id, verdict_cache.SUMS_RECIPE, marks, state[:-9] + b"0" * 9
        )
    forget_sums(experiment, stored=False)
    assert experiment.verdict() == first
