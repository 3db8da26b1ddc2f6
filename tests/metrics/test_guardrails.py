"""Guardrails and ratios through a real experiment, against a known truth."""

import numpy as np
import pytest

from liveband import Experiment, Metric
from liveband.experiment import ledger_of
from liveband.store import summaries

HOUR = 3600.0
SLOW = {"latency": Metric("mean", goal="min", guardrail=0.05)}
BASKET = {
    "revenue": Metric("number"),
    "orders": Metric("number"),
    "basket": Metric("ratio", of="revenue", per="orders"),
}


class Shop:
    def __init__(self, metrics, db=":memory:", arms=("old", "new"), **settings):
        self.now, self.rng = 1.8e9, np.random.default_rng(1)
        self.options = {"db": db, "clock": lambda: self.now, "seed": 1}
        given = {"policy": "fixed", "window": "1h", "min_duration": 0} | settings
        self.experiment = Experiment("shop", arms, metrics=metrics, **self.options, **given)
        self.arms = list(arms)

    def visit(self, count, rates=(0.1, 0.2), **metrics):
        """Each metric is a function from the visitors' arms to their values; NaN is silence."""
        made = np.array(self.experiment.choose_many(count), dtype=object)
        arm = np.array([self.arms.index(each.arm) for each in made])
        bought = self.rng.random(count) < np.take(rates, arm)
        self.experiment.record_many(bought * 1, decisions=made)
        values = {name: draw(arm) for name, draw in metrics.items()}
        for name, own in values.items():
            known = ~np.isnan(own)
            self.experiment.record_many(own[known], decisions=made[known], metric=name)
        self.now += HOUR
        return made, arm, values

    def latency(self, *factors):
        return lambda arm: self.rng.lognormal(5, 0.4, len(arm)) * np.take(factors, arm)

    def statuses(self):
        return {(row.metric, row.arm): row.status for row in self.experiment.verdict().guardrails}


def test_a_slow_winner_is_paused_by_the_next_visitor_and_never_ships(db):
    shop = Shop(SLOW, db)
    shop.visit(1500, latency=shop.latency(1, 1.3))
    other = Experiment("shop", **shop.options)
    assert other.choose().arm == "old"
    assert shop.experiment.arm_statuses["new"] == "paused"
    (entry,) = (each for each in other.history() if each.action == "pause_arm")
    assert entry.detail == {"arm": "new", "guardrail": "latency"}
    verdict = shop.experiment.verdict()
    assert (verdict.action, verdict.winner) == ("stop", None)
    assert "guardrail on 'latency'" in verdict.reason
    assert shop.statuses() == {("latency", "new"): "breached"}
    low, high = verdict.guardrails[0].lift_interval
    assert low < 0.3 < high
    assert [problem.kind for problem in other.check()] == ["guardrail"]
    assert other.best() == "old"


def test_a_mended_arm_is_judged_afresh_once_resumed():
    shop = Shop(SLOW)
    shop.visit(1500, latency=shop.latency(1, 1.5))
    assert shop.statuses() == {("latency", "new"): "breached"}
    shop.experiment.resume_arm("new")
    assert shop.statuses() == {("latency", "new"): "open"}
    for _ in range(3):
        shop.visit(4000, latency=shop.latency(1, 1))
    assert shop.experiment.verdict().action == "ship"
    for _ in range(3):
        shop.visit(4000, latency=shop.latency(1, 1.6))
    assert shop.statuses() == {("latency", "new"): "breached"}


def test_harm_that_begins_late_is_not_hidden_by_a_good_past():
    shop = Shop(SLOW)
    shop.visit(30_000, latency=shop.latency(1, 1))
    assert shop.experiment.verdict().action == "ship"
    shop.visit(3000, latency=shop.latency(1, 1.3))
    assert shop.statuses() == {("latency", "new"): "breached"}


def test_a_winner_waits_for_its_guardrail_and_the_control_keeps_traffic_until_then():
    shop = Shop({"latency": Metric("mean", goal="min", guardrail=0.03)}, policy="balanced")
    waits = []
    while (verdict := shop.experiment.verdict()).action != "ship":
        if verdict.winner == "new":
            assert verdict.action == "wait" and "guardrail" in verdict.reason
            waits.append((verdict.more_decisions, shop.experiment.stats()[0].probability))
        shop.visit(1000, (0.1, 0.3), latency=shop.latency(1, 1))
    assert shop.statuses() == {("latency", "new"): "held"}
    assert 3 < len(waits) < 40
    assert min(share for _, share in waits) > 0.1 > shop.experiment.stats()[0].probability


def test_the_next_best_arm_ships_when_the_best_breaches():
    shop = Shop(SLOW, arms=("old", "slow", "fine"))
    for _ in range(4):
        shop.visit(4000, (0.1, 0.3, 0.2), latency=shop.latency(1, 1.3, 1))
    verdict = shop.experiment.verdict()
    assert (verdict.action, verdict.winner) == ("ship", "fine")
    assert any("'slow' is paused" in note for note in verdict.notes)


def test_a_guardrail_that_nobody_records_is_a_fault():
    shop = Shop(SLOW)
    for _ in range(3):
        shop.visit(2000)
    verdict = shop.experiment.verdict()
    assert (verdict.status, verdict.action) == ("winner", "fix")
    assert "'latency'" in verdict.reason


def test_harm_that_lies_beyond_the_cap_does_not_pass():
    shop = Shop(SLOW)

    def stalls(arm):
        stalled = (arm == 1) & (shop.rng.random(len(arm)) < 0.003)
        return shop.latency(1, 1)(arm) + 20_000 * stalled

    for _ in range(5):
        shop.visit(4000, latency=stalls)
    verdict = shop.experiment.verdict()
    assert verdict.action == "fix"
    assert "cap on 'latency'" in verdict.reason


def test_a_metric_that_is_added_later_ignores_earlier_silence_until_it_is_loaded():
    shop = Shop({})
    earlier, arm, _ = shop.visit(6000)
    shop.experiment.configure(metrics={"spend": Metric("number")})
    spend = lambda arm: shop.rng.normal(10 + 2 * arm, 1)  # noqa: E731
    shop.visit(2000, spend=spend)
    verdict = shop.experiment.verdict(metric="spend")
    assert verdict.decisions == 2000
    assert verdict.differences[0].difference == pytest.approx(2, abs=0.3)
    shop.experiment.record_many(spend(arm), decisions=earlier, metric="spend", at=1.8e9)
    verdict = shop.experiment.verdict(metric="spend")
    assert verdict.decisions == 8000
    assert verdict.differences[0].difference == pytest.approx(2, abs=0.15)


def test_what_earlier_visitors_do_after_a_metric_is_added_does_not_bring_them_in():
    shop = Shop({}, window="5h")
    earlier, *_ = shop.visit(3000)
    shop.experiment.configure(metrics={"spend": Metric("number")})
    later, *_ = shop.visit(1000, spend=lambda arm: shop.rng.normal(9, 1, len(arm)))
    shop.experiment.record_many([3] * 500, decisions=earlier[:500], metric="spend")
    shop.now += HOUR
    shop.experiment.record_many([1] * 1000, decisions=later, metric="spend", keys=["next"] * 1000)
    shop.now += 5 * HOUR
    verdict = shop.experiment.verdict(metric="spend")
    assert verdict.period[0] == pytest.approx(1.8e9 + HOUR, abs=1)
    assert verdict.decisions == 1000
    rows = shop.experiment.stats(metric="spend")
    assert [row.mean for row in rows] == pytest.approx([10, 10], abs=0.3)
    assert sum(row.rewards for row in rows) == 1500


def test_values_that_are_loaded_as_a_metric_is_added_need_no_dates():
    shop = Shop({}, window="5h")
    earlier, *_ = shop.visit(1000)
    shop.experiment.configure(metrics={"spend": Metric("number", reports="all")})
    shop.experiment.record_many(shop.rng.normal(10, 1, 1000), decisions=earlier, metric="spend")
    shop.now += 5 * HOUR
    assert shop.experiment.verdict(metric="spend").decisions == 1000


def test_a_change_to_a_metric_keeps_what_it_leaves_out():
    shop = Shop(SLOW).experiment
    shop.configure(metrics={"latency": Metric("mean", cap=2000)})
    assert shop.settings.metrics["latency"] == Metric("mean", goal="min", guardrail=0.05, cap=2000)
    shop.configure(metrics={"latency": "mean:guardrail=none"})
    assert shop.settings.metrics["latency"] == Metric("mean", goal="min", cap=2000)


def test_a_guardrail_is_not_held_on_the_readings_that_an_arm_did_not_lose():
    shop = Shop(SLOW)

    def losing(arm):
        lost = (arm == 1) & (shop.rng.random(len(arm)) < 0.3)
        return np.where(lost, np.nan, shop.latency(1, 1)(arm))

    shop.visit(15_000, latency=losing)
    assert shop.experiment.verdict().action == "fix"
    assert [problem.kind for problem in shop.experiment.check()] == ["missing_outcomes"]
    shop.experiment.configure(metrics={"latency": Metric("mean", reports="conversions")})
    assert shop.experiment.verdict().action == "ship"


def test_a_guardrail_whose_values_miss_the_window_is_a_fault():
    shop = Shop({"refunded": Metric("binary", goal="min", guardrail=0.2)})
    made, *_ = shop.visit(3000)
    shop.now += 2 * HOUR
    shop.experiment.record_many([1] * 150, decisions=made[:150], metric="refunded")
    verdict = shop.experiment.verdict()
    assert verdict.action == "fix" and "window=" in verdict.reason


def baskets(shop, count, orders, sizes):
    counts = {}

    def ordered(arm):
        counts["orders"] = shop.rng.poisson(np.take(orders, arm)).astype(float)
        return np.where(counts["orders"] > 0, counts["orders"], np.nan)

    def revenue(arm):
        spent = shop.rng.gamma(4 * counts["orders"], np.take(sizes, arm) / 4)
        return np.where(spent > 0, spent, np.nan)

    return shop.visit(count, orders=ordered, revenue=revenue)


def test_a_ratio_agrees_with_the_delta_method_worked_out_by_hand():
    shop = Shop(BASKET)
    _, arm, values = baskets(shop, 8000, orders=(0.2, 0.5), sizes=(50, 40))
    x, y = (np.nan_to_num(values[name]) for name in ("revenue", "orders"))
    ratios = [x[arm == a].sum() / y[arm == a].sum() for a in (0, 1)]
    errors = [
        np.sqrt(((x - ratios[a] * y)[arm == a] ** 2).sum()) / y[arm == a].sum() for a in (0, 1)
    ]
    for row, ratio, error in zip(
        shop.experiment.stats(metric="basket"), ratios, errors, strict=True
    ):
        assert row.interval == pytest.approx((ratio - 1.96 * error, ratio + 1.96 * error), rel=1e-3)
    verdict = shop.experiment.verdict(metric="basket")
    (row,) = verdict.differences
    assert row.difference == pytest.approx(ratios[1] - ratios[0], abs=0.3 * np.hypot(*errors))
    assert 2.5 < (row.interval[1] - row.difference) / np.hypot(*errors) < 5
    assert row.lift_interval[0] < -0.2 < row.lift_interval[1]
    assert (verdict.winner, shop.experiment.verdict(metric="revenue").winner) == ("old", "new")
    assert shop.experiment.gain(metric="basket").total is None


def test_a_ratio_takes_in_later_values_of_either_part_as_a_rebuild_would(db):
    shop = Shop(BASKET, db)
    made, *_ = baskets(shop, 5000, orders=(0.3, 0.3), sizes=(50, 50))
    before = shop.experiment.verdict(metric="basket").differences
    for name, value, rows in (("revenue", 70, made[:900]), ("orders", 1, made[300:1200])):
        keys, at = ["second"] * len(rows), 1.8e9 + 60
        shop.experiment.record_many([value] * 900, decisions=rows, metric=name, keys=keys, at=at)
    (kept,) = after = shop.experiment.verdict(metric="basket").differences
    revenue = ledger_of(shop.experiment, "revenue")
    with revenue.database.write() as session:
        summaries.drop(session, revenue.id)
    revenue.database.cache.clear()
    (rebuilt,) = shop.experiment.verdict(metric="basket").differences
    assert after != before
    assert kept.interval == pytest.approx(rebuilt.interval)


def test_a_ratio_can_be_a_guardrail():
    shop = Shop(BASKET | {"basket": Metric("ratio", of="revenue", per="orders", guardrail=0.05)})
    baskets(shop, 8000, orders=(0.2, 0.5), sizes=(50, 35))
    assert shop.statuses() == {("basket", "new"): "breached"}


@pytest.mark.parametrize(("later_spend", "action"), [((1, 1), "ship"), ((1, 0.3), "fix")])
@pytest.mark.long
def test_visitors_who_keep_returning_hold_a_winner_up_only_if_they_fare_worse(later_spend, action):
    shop = Shop(SLOW | {"spend": Metric("number", guardrail=0.1)})
    cohorts = []
    for hour in range(8):
        for made, arm in cohorts[-4:-1]:
            spend = shop.rng.normal(5, 1, len(arm)) * np.take(later_spend, arm)
            keys = [hour] * len(arm)
            shop.experiment.record_many(spend, decisions=made, metric="spend", keys=keys)
            shop.experiment.record_many(shop.latency(1, 1)(arm), decisions=made, metric="latency")
        spend = lambda arm: shop.rng.normal(10, 2, len(arm))  # noqa: E731
        cohorts.append(shop.visit(1500, latency=shop.latency(1, 1), spend=spend)[:2])
    verdict = shop.experiment.verdict()
    assert (verdict.winner, verdict.action) == ("new", action), verdict.reason


@pytest.mark.parametrize("window", ["auto", "7d"])
def test_returning_visitors_do_not_keep_a_slow_arm_from_being_paused(window):
    shop, seen = Shop(SLOW, window=window), 0
    for _ in range(12):
        units = [*range(seen, seen := seen + 50), *shop.rng.integers(seen, size=100).tolist()]
        slow = np.array([each.arm == "new" for each in shop.experiment.choose_many(units=units)])
        readings = shop.rng.normal(200 + 200 * slow, 40)
        shop.experiment.record_many(readings, units=units, metric="latency")
        shop.now += HOUR
    assert shop.experiment.arm_statuses["new"] == "paused"
