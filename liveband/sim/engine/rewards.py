"""Draw decisions and their rewards, one by one or as sums.

Sums are kept in tables of shape (fields, arms, runs), since NumPy reduces over arms fastest with
the runs innermost. The fields are the count, the total and, unless rewards are binary, the squares.
"""

import numpy as np

from liveband.evidence.arrays import Floats, Ints, Sums
from liveband.policies import allocation
from liveband.sim.world.definition import World

# Up to this many decisions an arm, drawing each one is faster than drawing their sums.
_FEW = 4


def draw_sums(
    world: World, rng: np.random.Generator, chances: Floats, mean: Floats, size: Ints, origin: float
) -> Floats:
    """The table of `size` (runs,) decisions, with rewards measured from `origin`."""
    if size.max() <= _FEW * world.arms:
        cell, reward = draw_few(world, rng, chances, mean, size)
        return add_up(world, len(size), cell, reward - origin)
    return draw_totals(world, rng, rng.multinomial(size, chances), mean, origin)


def draw_totals(
    world: World, rng: np.random.Generator, drawn: Ints, mean: Floats, origin: float
) -> Floats:
    """The table of so many decisions (runs, arms)."""
    if world.noise is not None:
        lift = world.noise * rng.standard_normal(drawn.shape) / np.sqrt(np.maximum(drawn, 1))
        scatter = 2 * world.noise**2 * rng.standard_gamma(np.maximum(drawn - 1, 0) / 2)
        average = mean - origin + lift
        return np.array([drawn.T, (drawn * average).T, (drawn * average * average + scatter).T])
    if world.order is None:
        return np.array([drawn.T, rng.binomial(drawn, mean).T], dtype=np.float64)
    orders = rng.binomial(drawn, mean / world.order).T.ravel()
    cell = np.repeat(np.arange(orders.size), orders)
    table = add_up(world, len(drawn), cell, _orders(world, rng, world.order[cell // len(drawn)]))
    table[0] = drawn.T
    return table


def draw_few(
    world: World, rng: np.random.Generator, chances: Floats, mean: Floats, size: Ints
) -> tuple[Ints, Floats]:
    """The cell and the reward of each of `size` (runs,) decisions, in one flat list."""
    most = int(size.max())
    arm = allocation.draw(chances, rng.random((most, len(size))).T)
    cell, arm = cells(arm).T.ravel(), arm.T.ravel()
    if size.min() < most:
        wanted = (np.arange(most)[:, None] < size).ravel()
        arm, cell = arm[wanted], cell[wanted]
    return cell, draw_each(world, rng, arm, mean.T.take(cell))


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


def empty_table(world: World, runs: int) -> Floats:
    return np.zeros((2 if world.binary else 3, world.arms, runs))


def add_up(world: World, runs: int, cell: Ints, reward: Floats) -> Floats:
    table, cell, reward = empty_table(world, runs), cell.ravel(), reward.ravel()
    for power, field in enumerate(table):
        np.add.at(field.reshape(-1), cell, reward**power if power else 1.0)
    return table


def as_sums(table: Floats) -> Sums:
    """Views with the runs axis first."""
    return Sums(table[0].T, table[1].T, table[-1].T)


def _orders(world: World, rng: np.random.Generator, mean: Floats) -> Floats:
    return mean * rng.lognormal(-(world.tail**2) / 2, world.tail, mean.shape)
