"""Draw decisions and their rewards, one by one or as sums."""

import numpy as np

from liveband.evidence import Floats, Ints, Sums
from liveband.policies import allocation
from liveband.sim.world import World

# Up to this many decisions an arm, drawing each one is faster than drawing their sums.
_FEW = 4


def draw_sums(
    world: World, rng: np.random.Generator, chances: Floats, mean: Floats, size: Ints, origin: float
) -> Sums:
    """Sums (runs, arms) over `size` (runs,) decisions, with rewards measured from `origin`."""
    most = int(size.max())
    if most <= _FEW * world.arms:
        arm = allocation.draw(chances, rng.random((len(size), most)))
        cell = cells(arm)
        if size.min() < most:
            wanted = np.arange(most) < size[:, None]
            arm, cell = arm[wanted], cell[wanted]
        reward = draw_each(world, rng, arm, mean.T.take(cell))
        return add_up(cell, reward - origin, chances.shape, binary=world.binary)
    drawn = rng.multinomial(size, chances)
    count = np.asfortranarray(drawn, dtype=np.float64)
    if world.noise is not None:
        lift = world.noise * rng.standard_normal(count.shape) / np.sqrt(np.maximum(count, 1))
        scatter = 2 * world.noise**2 * rng.standard_gamma(np.maximum(count - 1, 0) / 2)
        average = mean - origin + lift
        return Sums(count, count * average, count * average * average + scatter)
    if world.order is None:
        total = np.asfortranarray(rng.binomial(drawn, mean), dtype=np.float64)
        return Sums(count, total, total)
    orders = rng.binomial(drawn, mean / world.order).T.ravel()
    cell = np.repeat(np.arange(orders.size), orders)
    value = _orders(world, rng, world.order[cell // len(size)])
    return add_up(cell, value, count.shape, binary=False)._replace(weight=count)


def draw_each(world: World, rng: np.random.Generator, arm: Ints, mean: Floats) -> Floats:
    """The reward of each decision; the three arrays have one shape."""
    if world.noise is not None:
        return mean + world.noise[arm] * rng.standard_normal(arm.shape)
    if world.order is None:
        return (rng.random(arm.shape) < mean).astype(np.float64)
    reward, order = np.zeros(arm.shape), world.order[arm]
    buys = rng.random(arm.shape) * order < mean
    reward[buys] = _orders(world, rng, order[buys])
    return reward


def cells(arm: Ints) -> Ints:
    """Number the (run, arm) of each decision (runs, size). Runs vary fastest, as in memory."""
    return arm * len(arm) + np.arange(len(arm))[:, None]


def add_up(cell: Ints, reward: Floats, shape: tuple[int, ...], *, binary: bool) -> Sums:
    """Sums of the shape (runs, arms)."""
    runs, arms = shape

    def summed(values: Floats) -> Floats:
        flat = np.bincount(cell.ravel(), values.ravel(), runs * arms)
        return flat.astype(np.float64, copy=False).reshape(arms, runs).T

    total = summed(reward)
    return Sums(summed(np.ones(cell.size)), total, total if binary else summed(reward * reward))


def _orders(world: World, rng: np.random.Generator, mean: Floats) -> Floats:
    return mean * rng.lognormal(-(world.tail**2) / 2, world.tail, mean.shape)
