"""Read any table for a program of your own, in all the forms that the commands accept."""

import os
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from liveband.errors import InvalidInput
from liveband.files.tables.cells import BLANK, Numbers, require, texts
from liveband.files.tables.options import Reading
from liveband.files.tables.table import Table


def read_rows(
    path: str | os.PathLike[str],
    *,
    text: Sequence[str] = (),
    numbers: Sequence[str] = (),
    **options: Any,
) -> Iterator[dict[str, Any]]:
    """The named columns of each row, none of them blank. `options` are those of `Reading`."""
    names = [*text, *numbers]
    if not names:
        raise InvalidInput("Name the columns to read, in text=[...] or numbers=[...]")
    table = Table(path, Reading.of(options), names)
    table.places |= {name: table.place_of(name, "this call") for name in names if name not in table}
    parsers = {name: Numbers(table, name) for name in numbers}
    for batch in table.batches():
        columns: list[list[Any]] = [texts(batch, name, required=True) for name in text]
        for name, parser in parsers.items():
            values = parser.read(batch)
            require(batch, name, ~np.isnan(values), BLANK)
            columns.append(values.tolist())
        yield from (dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True))
    for note in table.notes():
        warnings.warn(f"{table.path}: {note}", stacklevel=2)
