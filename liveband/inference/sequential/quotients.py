"""A ratio of two totals, put in the form in which the verdict tests a mean.

An arm's ratio is R = Σx / Σy. By the delta method its error is that of the mean of

    z = R + (x − R·y) / ȳ

over its decisions, and that mean is R itself. Sums of z and z² follow from sums of x, y and their
products, so R can change as rewards arrive. R and ȳ are estimates, so the guarantee is approximate:
it needs enough decisions with a y for ȳ to be well known.
"""

import numpy as np

from liveband.evidence.arrays import Floats
from liveband.inference.sequential import columns
from liveband.inference.sequential.cap import Bounds
from liveband.inference.sequential.columns import COUNTED, DECISIONS, REPORTED, SQUARES, TOTAL
from liveband.inference.sequential.pairs import Pairs, PairSums

# TOTAL and SQUARES hold x. A ratio has no use for the columns that these three take over.
PER, PER_SQUARES, PRODUCTS = columns.LATE, columns.LATE_SQUARES, columns.OVER_CAP
# Each arm needs so many decisions with a y, for the error of ȳ to be small beside it.
FEWEST = 30
# Contexts predict z, measured from R in units of its range. The prediction times y comes last.
PREDICTED_BOUNDS, PREDICTED_PER = Bounds(-0.5, 0.5, 0.0), columns.ERROR_CUBES + 1


def columns_of(of: Floats, per: Floats, sizes: tuple[float, float]) -> Floats:
    """Shape (COLUMNS, decisions). NaN leaves one out. `sizes` are the units of the two parts."""
    counted = ~np.isnan(of + per)
    x, y = (
        np.where(counted, part, 0.0) / size for part, size in zip((of, per), sizes, strict=True)
    )
    table = np.zeros((columns.COLUMNS, len(x)))
    table[[COUNTED, DECISIONS, REPORTED]] = counted, np.ones(len(x)), y != 0
    table[[TOTAL, SQUARES, PER, PER_SQUARES, PRODUCTS]] = x, x * x, y, y * y, x * y
    # Nothing is capped. This marks a giant, whose correction must not leave rounding error behind.
    table[columns.IS_CAPPED] = np.maximum(abs(x), abs(y)) > 1
    return table


def to_predict(table: Floats) -> Floats:
    """COUNTED and TOTAL for z, from some decisions' columns and by their own ratio."""
    ratio, per = _ratio(table.sum(axis=1))
    scaled = np.sign(per) * (table[TOTAL] - ratio * table[PER]) / (2 * max(1.0, abs(float(ratio))))
    return np.array([table[COUNTED], scaled.clip(*PREDICTED_BOUNDS[:2])])


def with_predicted_per(table: Floats) -> Floats:
    return np.vstack([table, table[columns.PREDICTED] * table[PER]])


def linearised(sums: PairSums, pairs: Pairs, sizes: tuple[float, float]) -> tuple[PairSums, Bounds]:
    """The sums of z for a single run, and the range of z. An arm with few y is left out."""
    whole = sums.plain.sum(axis=(1, 2, 3))
    pooled, per = _ratio(whole)
    # The width of z's range, since x and y are at most 1.
    reach = 2 * max(1.0, abs(float(pooled))) / abs(per)
    known = (sums.plain[REPORTED].sum(axis=0) >= FEWEST)[pairs.sides].all(axis=0)

    def of_z(part: Floats, weighted_once: Floats) -> Floats:
        ratio, mean = _ratio(weighted_once.sum(axis=1))
        level, slope = (ratio - pooled) / reach, 1 / (mean * reach)
        rest = slope * (part[TOTAL] - ratio * part[PER])
        spread = part[SQUARES] - ratio * (2 * part[PRODUCTS] - ratio * part[PER_SQUARES])
        table = np.zeros_like(part)
        table[[COUNTED, DECISIONS, REPORTED]] = part[[COUNTED, DECISIONS, REPORTED]]
        table[TOTAL] = level * part[COUNTED] + rest
        table[SQUARES] = level * (table[TOTAL] + rest) + slope * slope * spread
        if len(part) > columns.COLUMNS:
            table[columns.COLUMNS :] = part[columns.COLUMNS :]
            with_rest = slope * (part[columns.PRODUCTS] - ratio * part[PREDICTED_PER])
            table[columns.PRODUCTS] = level * part[columns.PREDICTED] + with_rest
            table[columns.ERROR_CUBES] = part[
                COUNTED
            ]  # unknown, so each is taken to be the largest
        return table

    overlap, once, twice, plain = sums
    unit = sizes[0] / sizes[1]
    start, half = float(pooled * unit), float(reach * unit / 2)
    by_pair = (part * known for part in (overlap, of_z(once, once), of_z(twice, once)))
    return PairSums._make([*by_pair, of_z(plain, plain)]), Bounds(start - half, start + half, start)


def errors(linear: PairSums) -> Floats:
    """The standard error of each arm's ratio, in widths of z's range; NaN if it has few y."""
    count, total, squares, some = linear.plain[[COUNTED, TOTAL, SQUARES, REPORTED], 0, :, 0]
    count = np.where(some >= FEWEST, count, np.nan)
    return np.asarray(np.sqrt(np.maximum(squares - total * total / count, 0.0)) / count)


def _ratio(totals: Floats) -> tuple[Floats, Floats]:
    """R and ȳ. Where no y has come, they are 0 and 1."""
    some = totals[PER] != 0
    per = np.where(some, totals[PER], 1.0)
    return some * totals[TOTAL] / per, per / np.where(some, totals[COUNTED], 1.0)
