"""The verdict's test on made-up visitors, looked at after every block, with no database."""

from itertools import pairwise

import numpy as np
from scipy.special import ndtr
from support import take_in

from liveband.inference.sequential import columns, predictor
from liveband.inference.sequential.blocks import block_starts
from liveband.inference.sequential.cap import BINARY, FIRST_REWARDS, from_first_rewards
from liveband.inference.sequential.pairs import Drawn, Pairs, PairSums
from liveband.inference.sequential.tracker import Tracker

PAIRS, CONTROL = Pairs(2), np.zeros(1, np.int64)


def chasing(difference, error):
    """The second arm's chance under a policy that follows the lead, like Thompson's."""
    return ndtr(difference / (error + 1e-9)).clip(0.05, 0.95)


def false_segments(runs, visitors, rates, seed, segments=20):
    """The share of runs in which any segment ever has a winner, though the arms are equal.

    Segments differ in size and rate, all rates drift, and the traffic follows the overall lead.
    """
    rng, shares = np.random.default_rng(seed), 1 / np.arange(3, segments + 3)
    whole, each = Tracker(runs, PAIRS), Tracker(runs * segments, PAIRS, alpha=0.05 / segments)
    false, levels = np.zeros(runs, dtype=bool), np.linspace(0.5, 1.5, segments)
    for rate in np.linspace(*rates, visitors // 500):
        lead = whole.against(np.zeros(runs, np.int64))
        second = chasing(lead.difference[:, 1], lead.error[:, 1])
        chances = np.array([1 - second, second]).T
        cells = (shares[:, None] / shares.sum() * chances[:, None]).reshape(runs, -1)
        counts = rng.multinomial(500, cells).reshape(runs, segments, 2)
        won = rng.binomial(counts, rate * levels[:, None])
        take_in(whole, chances, counts.sum(axis=1), won.sum(axis=1), won.sum(axis=1))
        take_in(each, chances.repeat(segments, axis=0), counts, won, won)
        found = each.against(np.zeros(runs * segments, np.int64))
        false |= (abs(found.difference) > found.radius)[:, 1].reshape(runs, -1).any(axis=1)
    return false.mean()


def watch(known, outcomes, rng, *, binary, adaptive=False):
    """After each block: its end, and a tracker that ignores the contexts and one that does not.

    `outcomes` (visitors, 2) is what each visitor would earn on each arm.
    """
    first = outcomes[:, 0][outcomes[:, 0] != 0][:FIRST_REWARDS]
    bounds = BINARY if binary else from_first_rewards(first, {0.0: (outcomes == 0).any()})
    starts = block_starts(PAIRS)[block_starts(PAIRS) <= len(outcomes)]
    first_blocks, model = predictor.first_blocks(np.diff(starts) * 1.0), predictor.Predictor()
    plain, helped = (Tracker(1, PAIRS, bounds=bounds) for _ in range(2))
    held, second = np.zeros(len(outcomes)), 0.5
    for block, (start, end) in enumerate(pairwise(starts.tolist())):
        if 0 < block == first_blocks[block]:
            rows = slice(starts[predictor.first_to_learn_from(starts, block)], start)
            model = predictor.fit({key: x[rows] for key, x in known.items()}, held[rows], bounds)
        arm = (rng.random(end - start) < second) * 1
        rewards = outcomes[np.arange(start, end), arm]
        values = columns.columns_of(rewards, rewards, 0.0, bounds)
        held[start:end] = values[columns.TOTAL]
        predicted = model.predict({key: x[start:end] for key, x in known.items()}, end - start)
        chances = np.array([[1 - second, second]])
        (sums,) = Drawn(chances, 0 * arm, arm, model.extended(values, predicted)).weighed(PAIRS)
        helped.add(sums)
        if adaptive:
            lead = helped.against(CONTROL)
            second = chasing(lead.difference[0, 1], lead.error[0, 1])
        else:
            plain.add(PairSums(sums.overlap, *(part[: columns.COLUMNS] for part in sums[1:])))
        yield end, plain, helped


def normal(rng, count):
    x = rng.normal(size=count)
    return x, np.outer(10 + 3 * x + rng.normal(size=count), [1, 1.5])


def reversing(rng, count):
    """What the first predictors learn is wrong later."""
    x = rng.normal(size=count)
    slope = np.where(np.arange(count) % 2_500 < 1_500, 2, -2)
    return x, (10 + slope * x + rng.normal(size=count))[:, None] + [0, 0.1]


def orders(rng, count):
    x = rng.lognormal(0, 1, count)
    bought = rng.random(count)[:, None] < np.outer(x / (x + 3), [1, 1.2])
    return x, bought * (x * rng.lognormal(3, 1, count))[:, None]


def clicks(rng, count):
    """The second arm helps only those who rarely click."""
    x = rng.random(count) < 0.3
    return x * 1.0, (rng.random(count)[:, None] < np.where(x[:, None], 0.8, [0.02, 0.06])) * 1.0


WORLDS = {
    "90% explained, a lift of half": normal,
    "the relation keeps reversing": reversing,
    "skewed, capped orders": orders,
    "clicks; the effect depends on the context": clicks,
}


def covered(world, visitors, seed):
    """Whether the difference's interval, and the lift's, held the truth at every look."""
    rng = np.random.default_rng(seed)
    x, outcomes = world(rng, visitors)
    population, truth, held = world(rng, 200_000)[1], None, np.ones(2, dtype=bool)
    for _, _, tracker in watch({"x": x}, outcomes, rng, binary=world is clicks, adaptive=True):
        if truth is None:
            truth = population.clip(*tracker.bounds[:2]).mean(axis=0)
        found, (_, low, high) = tracker.against(CONTROL), np.array(tracker.lifts())[:, 0, 1]
        held[0] &= abs(found.difference[0, 1] - (truth[1] - truth[0])) <= found.radius[0, 1]
        held[1] &= not (truth[1] / truth[0] - 1 < low or truth[1] / truth[0] - 1 > high)
    return held


def needed(kind, effect, seed):
    """Visitors to a verdict without contexts and with them. `effect` is in deviations.

    One feature explains half of the variance, unless the kind has ten useless ones.
    """
    rng, count = np.random.default_rng(seed), int(400 / effect**2)
    x = rng.lognormal(0, 0.8, count) if kind == "skewed" else rng.normal(size=count)
    known = {"x": x}
    if binary := kind.endswith("binary"):
        rates = 0.5 + np.sign(x)[:, None] / 8**0.5 + [-effect / 4, effect / 4]
        outcomes = (rng.random(count)[:, None] < rates) * 1.0
    else:
        outcomes = (10 + (x / x.std() + rng.normal(size=count)) / 2**0.5)[:, None] + [0, effect]
    if kind.startswith("useless"):
        known = {f"number {i}": rng.normal(size=count) for i in range(5)}
        for size in (2, 3, 5, 10, 30):
            known[f"text {size}"] = (
                np.arange(size).astype(str).astype(object)[rng.integers(size, size=count)]
            )
    ends = [count, count]
    for end, *trackers in watch(known, outcomes, rng, binary=binary):
        for side, tracker in enumerate(trackers):
            found = tracker.against(CONTROL)
            if found.difference[0, 1] > found.radius[0, 1]:
                ends[side] = min(ends[side], end)
        if max(ends) <= end:
            break
    return ends
