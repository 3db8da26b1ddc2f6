"""Read the column of rewards, and place an error in it."""

import numpy as np

from liveband.config.settings import Settings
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
    table: Table, line: int, value: float, error: LivebandError, settings: Settings
) -> LivebandError:
    """The same error, with its place in the file and the options that settle it.

    `settings` are those of the reward, or of the metric at fault.
    """
    problem = str(error).partition(" (item ")[0]
    if settings.averaged:
        remedy = (
            'A key names one reading: load a mean apart from orders, with key_column="", or pass'
        )
        problem = problem.replace("Pass a new key= to add a further reward, or", remedy)
    problem = problem.replace("a new key=", "key_column=")
    problem = problem.replace("replace=True", "outcomes(replace=True)")
    header = table.used.get(field("reward", settings.metric), settings.metric or "reward")
    return type(error)(
        f"{table.path}, line {line}, column {header!r}, value {value:.15g}: {problem}"
    )
