"""Read the column of rewards, and place an error in it."""

import numpy as np

from liveband.errors import LivebandError
from liveband.evidence.arrays import Bools, Floats
from liveband.files.tables.cells import Numbers, require
from liveband.files.tables.table import Batch, Table
from liveband.inputs import limits
from liveband.inputs.fields import field


def read_rewards(
    numbers: Numbers, batch: Batch, *, binary: bool, checked: Bools | bool = True
) -> Floats:
    """NaN where the cell is blank. Only the `checked` rows must suit the experiment."""
    values = numbers.read(batch)
    if binary:
        valid = (values == 0) | (values == 1)
        rule = 'this metric is binary, so write 0 or 1, yes or no. Amounts need a "number" metric'
        if numbers.name == "reward":
            rule = (
                "this experiment's rewards are binary, so write 0 or 1, yes or no. "
                'Amounts need an experiment with rewards="number"'
            )
    else:
        valid, rule = np.abs(values) <= limits.REWARD, f"the limit is ±{limits.REWARD:g}"
    require(batch, numbers.name, valid | np.isnan(values) | np.logical_not(checked), rule)
    return values + 0.0  # turns −0 into 0


def placed(
    table: Table, line: int, value: float, error: LivebandError, metric: str | None = None
) -> LivebandError:
    """The same error, with its place in the file and the options that settle it."""
    problem = str(error).partition(" (item ")[0].replace("a new key=", "key_column=")
    problem = problem.replace("replace=True", "outcomes(replace=True)")
    header = table.used.get(field("reward", metric), metric or "reward")
    place = f"{table.path}, line {line}, column {header!r}"
    return type(error)(f"{place}, value {value:.15g}: {problem}")
