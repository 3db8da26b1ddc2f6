"""Checked rows, kept on disk between reading a file and writing the ledger."""

import pickle
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from liveband.errors import InvalidInput
from liveband.inputs.system_errors import raise_if_interrupt

# Equally long arrays by name. Text is held in arrays of objects.
Columns = dict[str, NDArray[Any]]

_SORTED_AT_ONCE, _SAMPLE_EVERY = 50_000, 100


class Spool:
    """Use it in a `with` block. Its file has no name, so a killed process leaves nothing."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._offsets: dict[int, list[int]] = defaultdict(list)
        self.rows = 0

    def __enter__(self) -> "Spool":
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def __iter__(self) -> Iterator[Columns]:
        return self._read(0)

    def whole(self, name: str) -> NDArray[Any]:
        """One column of numbers, in memory."""
        return np.concatenate([part[name] for part in self._read(0, text=False)])

    def add(self, columns: Columns, shelf: int = 0) -> None:
        if not length(columns):
            return
        try:
            self._offsets[shelf].append(self._file.seek(0, 2))
            packed = {name: _packed(column) for name, column in columns.items()}
            pickle.dump(packed, self._file, pickle.HIGHEST_PROTOCOL)
            self._file.flush()
        except OSError as error:
            raise_if_interrupt(error)
            raise InvalidInput(
                f"Cannot use the folder {tempfile.gettempdir()}: {error.strerror}. "
                "Free some space there, or set TMPDIR"
            ) from error
        self.rows += length(columns)

    def sorted_by(
        self, key: Callable[[Columns], NDArray[Any]], size: int, *, by_text: bool = False
    ) -> Iterator[Columns]:
        """A stable sample sort, in chunks of about `size` rows. Equal keys share a chunk.

        Unless `by_text`, the key may use only columns of numbers.
        """
        parts = self._read(0, text=by_text)
        sample = np.sort([each for part in parts for each in key(part)[::_SAMPLE_EVERY]])
        step = _SORTED_AT_ONCE // _SAMPLE_EVERY
        bounds = np.unique(sample[step::step])
        with Spool() as shelves:
            for part in regroup(self, lambda: _SORTED_AT_ONCE):
                shelf_of = bounds.searchsorted(key(part))
                for shelf in np.unique(shelf_of).tolist():
                    shelves.add(take(part, shelf_of == shelf), shelf)
            for shelf in sorted(shelves._offsets):
                part = join(list(shelves._read(shelf)))
                order = key(part).argsort(kind="stable")
                keys = key(part)[order]
                cuts = np.unique(keys.searchsorted(keys[size::size]))
                yield from (take(part, rows) for rows in np.split(order, cuts) if len(rows))

    def _read(self, shelf: int, *, text: bool = True) -> Iterator[Columns]:
        for offset in self._offsets[shelf]:
            self._file.seek(offset)
            yield {
                name: objects(column.split("\0")) if isinstance(column, str) else column
                for name, column in pickle.load(self._file).items()
                if text or not isinstance(column, str)
            }


def _packed(column: NDArray[Any]) -> NDArray[Any] | str:
    """One long text pickles several times as fast as many short ones."""
    if isinstance(column[0], str):
        with suppress(TypeError):
            if (text := "\0".join(column.tolist())).count("\0") == len(column) - 1:
                return text
    return column


def length(columns: Columns) -> int:
    return len(next(iter(columns.values())))


def take(columns: Columns, rows: NDArray[Any] | slice) -> Columns:
    return {name: column[rows] for name, column in columns.items()}


def objects(values: Iterable[object]) -> NDArray[np.object_]:
    return np.fromiter(values, object)


def regroup(parts: Iterable[Columns], size: Callable[[], int]) -> Iterator[Columns]:
    """The same rows, in parts of the size that is wanted at each moment."""
    held: list[Columns] = []
    for part in parts:
        held.append(part)
        while sum(map(length, held)) > (wanted := size()):
            whole = join(held)
            held = [take(whole, slice(wanted, None))]
            yield take(whole, slice(wanted))
    if held:
        yield join(held)


def join(parts: list[Columns]) -> Columns:
    if len(parts) == 1:
        return parts[0]
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
