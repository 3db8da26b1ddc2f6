"""Turn a CSV file, a workbook or JSON Lines into numbered rows of text."""

import codecs
import csv
import json
import os
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any, NamedTuple

from liveband.errors import InvalidInput
from liveband.files.tables.options import Reading
from liveband.inputs import checks

# A workbook is held in memory, unlike the other forms.
WORKBOOK_BYTES = 400_000_000
_SAMPLE_BYTES = 200_000
_WORKBOOK_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
# What spreadsheets write. A few names are too little to tell the other code pages apart.
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_32", "cp1252"]


class Rows(NamedTuple):
    lines: Sequence[int]
    cells: list[list[str]]
    done: float  # the share of the file read so far


@dataclass(frozen=True)
class Delimited:
    path: Path
    encoding: str
    delimiter: str

    def read(self, size: int, after: int = 0) -> Iterator[Rows]:
        with self.path.open(encoding=self.encoding, newline="") as text:
            # Without `strict`, a stray quote would swallow the rows after it unnoticed.
            reader = csv.reader(
                islice(text, after, None),
                delimiter=self.delimiter,
                skipinitialspace=True,
                strict=True,
            )
            while True:
                lines, rows = [after + reader.line_num + 1], []
                try:
                    for row in islice(reader, size):
                        rows.append(row)
                        lines.append(after + reader.line_num + 1)
                except csv.Error as error:
                    raise InvalidInput(
                        f"{self.path}, line {lines[-1]}: a quote is unmatched or a cell is too "
                        f'long ({error}). Write a quote inside a cell as ""'
                    ) from error
                except UnicodeError as error:
                    raise _undecodable(self.path, self.encoding) from error
                if not rows:
                    return
                yield Rows(lines[:-1], rows, _share_read(text))


@dataclass(frozen=True)
class Sheet:
    name: str
    sheet: Any

    def read(self, size: int, after: int = 0) -> Iterator[Rows]:
        if not self.sheet.height:
            return
        rows = islice(self.sheet.iter_rows(), after, None)
        while cells := [list(map(_cell_text, row)) for row in islice(rows, size)]:
            lines = range(after + 1, after + len(cells) + 1)
            after += len(cells)
            yield Rows(lines, cells, after / (self.sheet.end[0] + 1))


@dataclass(frozen=True)
class JsonLines:
    """The keys of the first record are the header, which counts as line 0."""

    path: Path
    encoding: str

    def read(self, size: int, after: int = -1) -> Iterator[Rows]:
        with self.path.open(encoding=self.encoding) as text:
            keys = list(self._record(1, text.readline()))
            if after < 0:
                yield Rows([0], [keys], 0.0)
            text.seek(0)
            numbered = enumerate(text, 1)
            while chunk := list(islice(numbered, size)):
                records = (self._record(*line) for line in chunk)
                cells = [[_json_text(record.get(key)) for key in keys] for record in records]
                yield Rows([number for number, _ in chunk], cells, _share_read(text))

    def _record(self, number: int, line: str) -> dict[str, Any]:
        try:
            record = json.loads(line) if line.strip() else {}
        except (ValueError, RecursionError):
            record = None
        if not isinstance(record, dict):
            raise InvalidInput(f"{self.path}, line {number}: each line must be one JSON object")
        return record


# One way to see a file as a table. `read` gives `size` rows at a time, below the line `after`.
Source = Delimited | Sheet | JsonLines


def open_sources(path: Path, reading: Reading) -> Sequence[Source]:
    """Every way in which the file might be a table."""
    try:
        if path.exists() and not path.is_file():
            raise InvalidInput(f"{path} is a folder or a pipe; give a saved file")
        with path.open("rb") as stream:
            if stream.read(4) in _WORKBOOK_SIGNATURES:
                return _sheets(path, reading.sheet)
            stream.seek(0)
            encoding = reading.encoding or _encoding(path, stream)
        if codecs.lookup(encoding).name == "utf-8":
            encoding = "utf-8-sig"
        with path.open(encoding=encoding) as text:
            start = text.read(100)
    except OSError as error:
        raise InvalidInput(f"Cannot read {path}: {error.strerror}") from error
    except (LookupError, UnicodeError) as error:
        raise _undecodable(path, reading.encoding or "text") from error
    if start.startswith('{"'):
        return [JsonLines(path, encoding)]
    return [Delimited(path, encoding, delimiter) for delimiter in ",;\t|"]


def _encoding(path: Path, stream: IO[bytes]) -> str:
    from charset_normalizer import from_bytes

    # Plain ASCII tells no encoding from another, so judge by the first block that has more.
    first = stream.read(_SAMPLE_BYTES)
    blocks = chain([first], iter(partial(stream.read, _SAMPLE_BYTES), b""))
    sample = next((block for block in blocks if not block.isascii()), first)
    if len(sample) == _SAMPLE_BYTES and sample[-1] >= 0x80:
        sample += stream.readline(_SAMPLE_BYTES)  # the rest of its last character
    if match := from_bytes(sample, cp_isolation=_ENCODINGS).best():
        return match.encoding
    raise _undecodable(path, "UTF-8, UTF-16 or Windows-1252")


def _share_read(text: IO[str]) -> float:
    """`tell` is not allowed while lines are being iterated."""
    return os.lseek(text.fileno(), 0, os.SEEK_CUR) / os.fstat(text.fileno()).st_size


def _undecodable(path: Path, encoding: str) -> InvalidInput:
    return InvalidInput(
        f"{path} cannot be read as {encoding}. Save it as CSV in UTF-8, or name its encoding "
        'with encoding=, such as encoding="cp1251"'
    )


def _sheets(path: Path, wanted: str | None) -> list[Sheet]:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                if sum(part.file_size for part in archive.infolist()) > WORKBOOK_BYTES:
                    raise InvalidInput(
                        f"{path} unpacks to over {WORKBOOK_BYTES:,} bytes; save it as CSV"
                    )
        with path.open("rb") as stream, CalamineWorkbook.from_filelike(stream) as book:
            names = book.sheet_names
            if wanted is not None:
                names = [checks.one_of("sheet", wanted, names)]
            return [Sheet(n, book.get_sheet_by_name(n, load_merged_cells=False)) for n in names]
    except (CalamineError, zipfile.BadZipFile) as error:
        raise InvalidInput(
            f"{path} is not a workbook that can be read ({error}); save it as .xlsx or CSV"
        ) from error


def _cell_text(value: object) -> str:
    if isinstance(value, float | int) and abs(value) >= 1e15:
        return f"{value:.14E}"  # a spreadsheet keeps 15 digits, so such an id is damaged
    return repr(value).removesuffix(".0") if isinstance(value, float) else str(value)


def _json_text(value: object) -> str:
    return "" if value is None else value if isinstance(value, str) else json.dumps(value)
