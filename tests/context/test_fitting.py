"""The model alone, on logs whose truth is known."""

import numpy as np
import pytest

from liveband.estimators.context import fitting
from liveband.estimators.context.findings import Findings
from liveband.estimators.context.model import Model
from liveband.evidence.sample import RECENT, Sample
from liveband.policies.contextual import Chooser


def crowd(count, rng):
    return {
        "device": rng.choice(["phone", "laptop", "tablet"], count).astype(object),
        "member": (rng.random(count) < 0.5).astype(object),
        "hour": rng.uniform(0, 24, count),
        "noise": rng.normal(size=count),
    }


def fitted(contexts, arms, rewards, chance=0.5):
    sample, ids = Sample(), np.arange(len(arms))
    sample.add(ids, arms, np.broadcast_to(chance, len(arms)), contexts)
    sample.score(ids, rewards.astype(float))
    return fitting.fit_settled(sample, arms=2, goal="max")


def chances_of_second(fit, contexts):
    rows = len(contexts["hour"])
    return Chooser(Model.of(fit), [0, 1], floor=0).many(contexts, rows)[:, 1]


@pytest.mark.parametrize(
    "prefers_second",
    [
        lambda visitor: visitor["hour"] > 15,
        lambda visitor: (visitor["hour"] > 6) & (visitor["hour"] < 12),
        lambda visitor: (visitor["device"] == "phone") & (visitor["hour"] > 18),
        lambda visitor: (visitor["member"] == (visitor["hour"] > 12)).astype(bool),
    ],
    ids=["threshold", "range", "niche", "cross"],
)
def test_it_finds_the_edges_of_a_set_of_visitors(prefers_second):
    rng = np.random.default_rng(0)
    contexts, arms = crowd(6000, rng), rng.integers(2, size=6000)
    inside = prefers_second(contexts)
    fit = fitted(contexts, arms, rng.random(6000) < np.where(arms == inside, 0.35, 0.15))
    right = abs(chances_of_second(fit, contexts) - ~inside)
    assert right[inside].mean() > 0.9 and right[~inside].mean() > 0.95


def test_orders_of_any_size_hardly_hide_who_buys():
    """The gaps are a twentieth of revenue's deviation, and three times that of buying at all."""
    right = []
    for seed in range(4):
        rng = np.random.default_rng(seed)
        contexts, arms = crowd(8000, rng), rng.integers(2, size=8000)
        member = contexts["member"].astype(bool)
        buys = rng.random(8000) < np.where(arms == member, 0.09, 0.05)
        fit = fitted(contexts, arms, buys * rng.lognormal(3, 1.6, 8000))
        right.append(abs(chances_of_second(fit, contexts) - ~member).mean())
        assert not fit.changed
    assert min(right) > 0.95


@pytest.mark.parametrize("kind", ["price", "tail"])
def test_fewer_but_larger_orders_win_where_they_earn_more(kind):
    rng = np.random.default_rng(0)
    contexts, arms = crowd(20_000, rng), rng.integers(2, size=20_000)
    member = contexts["member"].astype(bool)
    buys = rng.random(20_000) < np.where(arms, 0.15, 0.2)
    # For members the second arm's orders average over twice as much. A wider tail leaves their
    # logarithms' mean as it was.
    larger = member & (arms == 1)
    centre, spread = (0.8 * larger, 1.0) if kind == "price" else (0.0, np.where(larger, 1.6, 0.8))
    fit = fitted(contexts, arms, buys * rng.lognormal(centre, spread, 20_000))
    chances = chances_of_second(fit, contexts)
    assert chances[member].mean() > 0.9 and chances[~member].mean() < 0.2


def test_figures_for_people_rest_on_the_amounts_as_they_were():
    """Members spend five times as much on either arm, so their lead is five times as large."""
    rng = np.random.default_rng(0)
    contexts, arms = crowd(20_000, rng), rng.integers(2, size=20_000)
    member = contexts["member"].astype(bool)
    buys = rng.random(20_000) < np.where(arms == member, 0.3, 0.1)
    fit = fitted(
        contexts, arms, buys * np.where(member, 50, 10) * rng.lognormal(-0.18, 0.6, 20_000)
    )
    assert fit.earned is not None
    leads = {group.arm: group.lead for group in Findings.of(fitting.in_full(fit)).groups}
    assert leads == pytest.approx({0: 2, 1: 10}, rel=0.25)


def test_a_long_history_is_read_for_its_rivals_and_its_latest_decisions():
    rng, count = np.random.default_rng(0), 100_000
    contexts, arms = crowd(count, rng), 1 * (rng.random(count) < 0.005)
    fit = fitted(contexts, arms, rng.random(count) < 0.1, np.where(arms, 0.005, 0.995))
    read = np.isin(np.arange(count), fit.rows.place)
    assert read[arms == 1].all() and read[-RECENT:].all() and read.mean() < 0.3
    assert fit.rows.decisions == pytest.approx(count, rel=0.001)
