"""Contexts take noise out of a verdict, and its error rates hold. benchmarks/ has larger runs."""

import numpy as np
import pytest
import watched
from hypothesis import example, given, settings
from hypothesis import strategies as st
from scipy.special import logsumexp

from liveband import Metric
from liveband.experiment import ledger_of
from liveband.inference.sequential import boundary, columns, predictor
from liveband.inference.sequential.cap import Bounds
from liveband.inference.sequential.pairs import Drawn
from liveband.inference.sequential.tracker import Tracker
from liveband.serving import verdict_cache
from liveband.sim import World, simulate


def test_twenty_equal_segments_rarely_have_a_winner():
    assert watched.false_segments(200, 20_000, (0.2, 0.5), seed=0) <= 0.05


@pytest.mark.parametrize("world", watched.WORLDS.values())
def test_intervals_hold_at_every_look(world):
    assert np.sum([~watched.covered(world, 2_000, seed) for seed in range(12)], axis=0).max() <= 1


def width(row):
    return row.interval[1] - row.interval[0]


@pytest.mark.parametrize(("useful", "least", "most"), [(True, 0.4, 0.6), (False, 0.85, 1.05)])
def test_a_served_verdict_needs_fewer_visitors(start, rng, clock, useful, least, most):
    """The visitors needed go with the square of an interval's width."""
    x, noise = rng.normal(size=(2, 8_000))
    contexts = [{"x": value} for value in x.tolist()]
    if not useful:
        contexts = [
            dict(zip("abcdefghij", row, strict=True)) for row in rng.normal(size=(8_000, 10))
        ]
    widths = []
    for name, known in {"bare": [None] * 8_000, "known": contexts}.items():
        shop = start(name=name, rewards="number", metrics={"clicked": Metric("binary")})
        made = shop.choose_many(contexts=known)
        shop.record_many(10 + x + noise, decisions=made)
        shop.record_many((x + 0.64 * noise > 0) * 1, decisions=made, metric="clicked")
        widths.append([width(shop.verdict(metric=m).differences[0]) for m in (None, "clicked")])
    ratios = np.divide(*widths[::-1]) ** 2
    assert (least < ratios).all() and (ratios < most).all()


def test_ratios_and_means_gain_too(start, rng, clock, drop_sums):
    """Rich visitors have larger baskets and slower pages. The second arm adds 2% to both."""
    metrics = {
        "orders": Metric("binary"),
        "revenue": Metric("number", cap=300),
        "basket": Metric("ratio", of="revenue", per="orders"),
        "latency": Metric("mean"),
    }
    rich, (ordered, timed) = rng.random(8_000) < 0.5, rng.random((2, 8_000)) < 0.9
    found = []
    for name, known in {"bare": [None] * 8_000, "known": [{"rich": r} for r in rich]}.items():
        shop = start(name=name, metrics=metrics, window="1h")
        made = np.array(shop.choose_many(contexts=known))
        size = (50 + 150 * rich + rng.normal(0, 5, 8_000)) * [
            1 + 0.02 * (d.arm == "b") for d in made
        ]
        shop.record_many(size[timed], decisions=made[timed], metric="latency")
        shop.record_many(ordered * 1, decisions=made, metric="orders")
        shop.record_many((size * ordered)[100:], decisions=made[100:], metric="revenue")
        placed = clock.now
        clock.advance(7_200)
        shop.verdict(metric="basket")
        shop.record_many((size * ordered)[:100], decisions=made[:100], metric="revenue", at=placed)
        found.append([shop.verdict(metric=m).differences[0] for m in ("basket", "latency")])
    for bare, helped in zip(*found, strict=True):
        assert width(helped) < 0.65 * width(bare)
        assert helped.interval[0] < 2.5 < helped.interval[1]
        assert helped.lift_interval[0] < 0.02 < helped.lift_interval[1]
    drop_sums(shop, stored=True)
    assert shop.verdict(metric="basket").differences[0].interval == pytest.approx(
        found[1][0].interval
    )


def test_predictions_rest_on_earlier_blocks_alone(start, rng):
    shop, x = start(rewards="number", cap=10), rng.normal(size=1_000)
    made = shop.choose_many(contexts=[{"x": value} for value in x.tolist()])
    shop.record_many(x + rng.normal(size=1_000), decisions=made)

    def predictions():
        handle = ledger_of(shop)
        sums = verdict_cache.measure(handle, handle.snapshot(), 0.05).sums
        return sums, sums.blocks.sums.plain[columns.PREDICTED_SQUARES].sum(axis=(1, 2))

    sums, before = predictions()
    *_, block, following = sorted(sums.baselines)
    rows = slice(*sums.starts[[block, following]])
    shop.record_many(-3 * x[rows], decisions=made[rows], replace=True)
    after = predictions()[1]
    assert after[:following] == pytest.approx(before[:following])
    assert after[following] != pytest.approx(before[following])


def test_the_simulator_predicts_as_well(rng):
    x = rng.normal(size=20_000)
    means = x[:, None] + [0, 0.15]
    options = {"runs": 12, "seed": 0, "stop": "verdict", "policy": "fixed", "workers": 1}
    helped, blind = (
        simulate(World(means, contexts={"x": known}, noise=0.5), **options)
        for known in (x, rng.permutation(x))
    )
    assert (helped.winner == 1).all()
    assert helped.stopped_at.mean() < 0.6 * blind.stopped_at.mean()


@settings(max_examples=25, deadline=None, derandomize=True)
@example(0, 1, 0)
@given(st.integers(0, 2**32), st.floats(-1, 2), st.floats(-0.2, 0.2))
def test_the_sums_give_what_single_steps_would(seed, slope, shift):
    """Each step is worked out by hand, in a block for which the predictor may have gone wrong."""
    rng, bounds = np.random.default_rng(seed), Bounds(-0.5, 0.5, 0.0)
    x, noise = rng.normal(0, 0.1, (2, 3, 200))
    rewards = (x * np.c_[[1, slope, 1]] + noise + np.c_[[0, 0, shift]]).clip(-0.5, 0.5)
    model, arm = predictor.fit({"x": x[0]}, rewards[0], bounds), rng.integers(2, size=200)
    tracker, blocks = Tracker(1, watched.PAIRS, bounds=bounds), []
    for own, earned in zip(x[1:], rewards[1:], strict=True):
        predicted = model.predict({"x": own}, 200)
        values = model.extended(columns.columns_of(earned, earned, 0.0, bounds), predicted)
        blocks += Drawn(np.array([[0.8, 0.2]]), 0 * arm, arm, values).weighed(watched.PAIRS)
    earlier, weights = model.predict({"x": x[1]}, 200), np.where(arm, 1, 0.25)
    theta = np.polyfit(earlier, rewards[1], 1)[0].clip(0, 1)
    baseline = rewards[1].mean() + theta * (predicted - earlier.mean())
    steps = (rewards[2] - baseline) * weights

    tracker.add(blocks[0])
    before = tracker._sums.copy()
    tracker.add(blocks[1])
    reach = tracker._reach[0]
    lead, variance, _, level, own, joint, shortfall = (tracker._sums - before)[:7, 0, 0]
    assert reach >= max(0.5 - baseline.min(), baseline.max() + 0.5) - 1e-12
    signed = np.where(arm, -steps, steps) / reach
    levels = (steps * (arm == 0) + (baseline - rewards[1].mean()) * weights / 2) / reach
    expected = [signed.sum(), signed @ signed, levels @ levels, signed @ levels]
    assert [lead, variance, own, joint] == pytest.approx(expected)
    assert level == pytest.approx(levels.sum() + rewards[1].mean() * 0.2 * 200 / reach)
    assert 0 <= shortfall <= variance - (abs(signed) ** 3).sum()
    assert shortfall > variance / 2 or (slope, shift) != (1, 0)


@pytest.mark.parametrize("size", [0.05, 0.3, 1.0])
def test_the_boundary_for_short_steps_is_within_that_of_the_exact_wealth(size):
    """Steps of −size are the worst with that ratio of cubes to squares."""
    for count in (100, 10_000):
        variance = np.array([count * size**2])
        height = boundary.boundary(variance, 0.05, np.array([size]))[0]
        bets, weights = boundary._BETS, boundary._WEIGHTS / boundary._WEIGHTS.sum()
        lost = count * (-bets * size - np.log1p(-bets * size))
        assert np.log(20) <= logsumexp(bets * height - lost, b=weights) < np.log(40)
