"""The linear algebra of the regression, given the prior variances."""

from typing import NamedTuple

import numpy as np

from liveband.estimators.context.relevance import Scores
from liveband.evidence.arrays import Floats, Ints

_LEAST_PRECISION = 1e-3


class Posterior(NamedTuple):
    """Arm a's coefficients are mean[a] + N(0, own[a]) + shared[a] @ z, with one standard z."""

    mean: Floats  # (arms, columns)
    own: Floats  # (arms, columns, columns)
    shared: Floats  # (arms, columns, columns)


def solve(gram: Floats, pull: Floats, own: Floats, shared: Floats) -> tuple[Posterior, Floats]:
    """From each arm's XᵀX and Xᵀy over the noise, and the prior variances of both parts.

    Given the shared part the arms are independent, so each is solved by itself. The shared
    part's mean is returned too.
    """
    unit, deviation, common = np.eye(len(shared)), np.sqrt(own), np.sqrt(shared)
    scale = deviation[:, :, None] * deviation[:, None, :]
    covariance = np.linalg.inv(gram * scale + unit) * scale
    follows = unit - covariance @ gram  # how an arm's coefficients follow the shared ones
    precision = (gram @ follows).sum(axis=0) * common * common[:, None] + unit
    root = common[:, None] * np.linalg.inv(np.linalg.cholesky(precision)).T
    loading = follows @ root
    standard = np.einsum("ac,acz->z", pull, loading)
    mean = (covariance @ pull[:, :, None])[:, :, 0] + loading @ standard
    return Posterior(mean, covariance, loading), root @ standard


def left_out(
    gram: Floats, pull: Floats, own: Floats, covariance: Floats, common: Floats, term: Ints
) -> tuple[Scores, Floats]:
    """What the rows say of each term, were it not in the model; and each column's `Term.free`.

    The other terms' effects on each arm are integrated out, as in Tipping and Faul (2003), "Fast
    marginal likelihood maximisation for sparse Bayesian models". Holding them fixed would let a
    term confirm itself, once an arm is served mostly to one kind of visitor. `own`, `covariance`
    and `common` come from a solution for the first columns; any later ones had no part in it.
    """
    width, same = len(common), term == term[:, None]
    explained = gram[:, :, :width] @ covariance
    rest = pull - gram[:, :, :width] @ common
    rest -= (explained @ rest[:, :width, None])[:, :, 0]
    precision = (gram - explained @ gram[:, :width]) * same
    held = np.zeros_like(precision)
    held[:, :, :width] = precision[:, :, :width] * own[:, None]
    restored = np.linalg.inv(np.eye(len(term)) - held)
    precision = restored @ precision
    # Columns of one term that say the same must not each count in full.
    pooled = precision.sum(axis=0)
    size = np.maximum(pooled.diagonal(), _LEAST_PRECISION)
    free = 1 / np.maximum((pooled**2 / size / size[:, None]).sum(axis=1), 1.0)
    alone = np.maximum(precision.diagonal(axis1=1, axis2=2), 0.0) / free
    pull = (restored @ rest[:, :, None])[:, :, 0]
    # Column by column, so that a shared effect looks the same from every arm's audience.
    pull[:, :width] += alone[:, :width] * common
    return Scores(alone, pull), free
