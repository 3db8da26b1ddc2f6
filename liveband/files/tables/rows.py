"""What every format of file is read as."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Protocol


class Rows(NamedTuple):
    lines: Sequence[int]
    cells: list[list[str]]
    done: float  # the share of the file read so far


class Source(Protocol):
    """One way to see a file as a table."""

    @property
    def keeps_text(self) -> bool:
        """Whether a cell comes back as it was written, with no spreadsheet in between."""

    def read(self, size: int, after: int = ...) -> Iterator[Rows]:
        """`size` rows at a time, below the line `after`; by default from the top."""
