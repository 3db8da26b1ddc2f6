"""Sums with predictions, and by segment, equal those read afresh, and spare the reading."""

import numpy as np

from liveband.experiment import ledger_of
from liveband.inference.sequential import columns
from liveband.serving import baselines, segments, verdict_cache
from liveband.store import reader

HOUR = 3_600


def visitors(rng, count):
    return [{"spend": x, "phone": x > 0.5} for x in rng.normal(size=count).tolist()]


def all_sums(experiment):
    handle = ledger_of(experiment)
    snapshot = handle.snapshot()
    plain = verdict_cache.measure(handle, snapshot, 0.05).sums
    assert plain.blocks.sums.plain[columns.PREDICTED_SQUARES].any()
    every = segments.by_every_key(handle, snapshot, 1).sums
    return np.concatenate([*plain.blocks.sums, *every.blocks.sums, every.members], axis=None)


def test_step_by_step_equals_afresh(start, rng, clock, drop_sums, db):
    """Rewards come after their decisions have settled, and are corrected, during a pause."""
    shop, due = start("abc", db=db, rewards="number", cap=20, window="2h"), []
    for hour in range(12):
        contexts = visitors(rng, 400)
        for each, context in zip(shop.choose_many(contexts=contexts), contexts, strict=True):
            reward, at = 5 + context["spend"] + rng.normal(), clock.now + rng.uniform(0, 2 * HOUR)
            due.append((hour + rng.choice([2, 5], p=[0.9, 0.1]), each, reward, at))
        now = [row[1:] for row in due if row[0] == hour]
        if now:
            made, rewards, times = zip(*now, strict=True)
            shop.record_many(rewards, decisions=made, at=times)
            shop.record(-3, decision=made[0], key="refund")
            shop.record(9, decision=made[1], replace=True)
        if hour == 8:
            shop.pause_arm("c")
        clock.advance(HOUR)
        if hour > 3:
            stepwise = all_sums(shop)
        if hour in (7, 11):
            drop_sums(shop, stored=hour == 11)
            np.testing.assert_allclose(stepwise, all_sums(shop), atol=1e-7)


def test_repeated_verdicts_read_only_new_rows(start, serve, rng, drop_sums, rows_read):
    shop = start(rewards="number")
    outcome = lambda arm, context: context["spend"] + (arm == "b") + rng.normal()  # noqa: E731
    for _ in range(3):
        serve(shop, visitors(rng, 3_000), outcome)
    first = shop.verdict(), shop.verdict(by="phone")
    drop_sums(shop, stored=False)
    rows_read.clear()
    assert (shop.verdict(), shop.verdict(by="phone")) == first and sum(rows_read) == 0
    serve(shop, visitors(rng, 10), outcome)
    assert shop.verdict().decisions == 9_010 and sum(rows_read) <= 40


def test_stragglers_seldom_cause_a_new_fit(start, rng, clock, monkeypatch):
    shop, fits, fitted = start(), [], baselines.fitted
    contexts = visitors(rng, 8_000)
    made = shop.choose_many(contexts=contexts)
    buyers = [each for each, context in zip(made, contexts, strict=True) if context["spend"] > 0]
    slow = buyers[1_000:1_040]
    shop.record_many([1] * (len(buyers) - 40), decisions=buyers[:1_000] + buyers[1_040:])
    clock.advance(HOUR)
    assert shop.verdict().decisions == 8_000
    monkeypatch.setattr(baselines, "fitted", lambda *given: fits.append(1) or fitted(*given))
    for each in slow:
        clock.advance(1)
        each.record(1)
        shop.verdict()
    assert 0 < len(fits) <= 8


def test_an_experiment_without_contexts_never_reads_them(start, serve, rng, monkeypatch):
    shop, stored = start(), reader.Page.stored

    def without_contexts(page, *names):
        assert "context" not in names
        return stored(page, *names)

    monkeypatch.setattr(reader.Page, "stored", without_contexts)
    serve(shop, [None] * 3_000, lambda arm, _: int(rng.random() < (0.3 if arm == "a" else 0.5)))
    assert shop.verdict().winner == "b"
