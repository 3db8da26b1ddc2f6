"""The reward column: reading it, what its absence may mean, and storing it."""

import re

import numpy as np

from liveband.errors import InvalidInput, LivebandError
from liveband.evidence.arrays import Floats
from liveband.files.tables.cells import TRUTHS, Numbers, require
from liveband.files.tables.table import Batch, Table
from liveband.inputs import limits

_ANSWERS = {*TRUTHS, "0", "1", "0.0", "1.0"}
_ZERO = re.compile(r"0([.,]0+)?")
_REFUSAL = re.compile(f"no|n|false|{_ZERO.pattern}")


def read_rewards(numbers: Numbers, batch: Batch, *, binary: bool) -> Floats:
    """NaN where the cell is blank."""
    values = numbers.read(batch)
    if binary:
        valid = (values == 0) | (values == 1)
        rule = (
            "this experiment's rewards are binary, so write 0 or 1, yes or no. "
            'Amounts need an experiment with rewards="number"'
        )
    else:
        valid, rule = np.abs(values) <= limits.REWARD, f"the limit is ±{limits.REWARD:g}"
    require(batch, "reward", valid | np.isnan(values), rule)
    return values + 0.0  # turns −0 into 0


def refuse_unnamed_rewards(table: Table, otherwise: str) -> None:
    """A column that says who did not convert must not be passed over."""
    for header, cells in table.unused.items():
        answers = [cell.lower() for cell in cells]
        plain = sum(answer in _ANSWERS or not answer for answer in answers) > 0.9 * len(cells)
        # Blanks beside "yes" are refusals too.
        refuses = any(map(_REFUSAL.fullmatch, answers)) or ("" in answers and any(answers))
        zeros = sum(map(bool, map(_ZERO.fullmatch, answers))) > 0.2 * len(cells)
        if (plain and refuses) or zeros:
            raise InvalidInput(
                f"{table.path} has no column 'reward', but {header!r} looks like one. "
                f"Name it with reward_column=, or {otherwise}"
            )


def placed(table: Table, line: int, value: float, error: LivebandError) -> LivebandError:
    """The same error, with its place in the file and the options that settle it."""
    problem = str(error).partition(" (item ")[0].replace("a new key=", "key_column=")
    problem = problem.replace("replace=True", "outcomes(replace=True)")
    place = f"{table.path}, line {line}, column {table.used.get('reward', 'reward')!r}"
    return type(error)(f"{place}, value {value:.15g}: {problem}")
