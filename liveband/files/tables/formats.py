"""Turn a CSV file, a workbook, JSON or Parquet into numbered rows of text."""

import codecs
import csv
import json
import os
import re
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any

from liveband.errors import InvalidInput
from liveband.files.tables.options import Reading
from liveband.files.tables.rows import Rows, Source
from liveband.inputs import checks
from liveband.inputs.system_errors import raise_if_interrupt

# A workbook and an array of JSON are held in memory, unlike the other forms.
WORKBOOK_BYTES = 400_000_000
ARRAY_BYTES = 100_000_000
_SAMPLE_BYTES = 200_000
_WORKBOOK_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
# What spreadsheets write. A few names are too little to tell the other code pages apart.
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]
# What a Western text never has: a character of UTF-8, or a word of nothing but accented letters.
_NOT_WESTERN = re.compile(
    rb"[\xc2-\xdf][\x80-\xbf]|[\xe0-\xf4][\x80-\xbf]{2}"
    rb"|(?<![a-zA-Z\xc0-\xff])[\xc0-\xff]{2,}+(?![a-zA-Z])"
)
_JSON_OPENING = re.compile(r'(?:\s*(?:```|//).*\n)*\s*(\[\s*)?\{\s*"')


@dataclass(frozen=True)
class Delimited:
    path: Path
    encoding: str
    delimiter: str
    keeps_text = False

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

    def refuse_swallowed_rows(
        self, lines: Sequence[int], rows: list[list[str]], width: int
    ) -> None:
        """Two stray quotes make a valid cell of all that lies between them."""
        # A row of several lines shows as a gap in their numbers, unless it is the last.
        start = 0 if lines[-1] - lines[0] >= len(rows) else -1
        for line, row in zip(lines[start:], rows[start:], strict=True):
            for place, cell in enumerate(row):
                first, *others = re.split(r"[\r\n]+", cell)
                if not others:
                    continue
                *inner, last = (text.count(self.delimiter) + 1 for text in others)
                outer = [place + first.count(self.delimiter) + 1, last + len(row) - place - 1]
                if set(inner or outer) == {width}:
                    raise InvalidInput(
                        f"{self.path}, line {line}: a quote opens the cell {checks.brief(cell)}, "
                        "whose lines look like rows of the table. Remove the stray quotes, or if "
                        "it is one cell, its line breaks"
                    )


@dataclass(frozen=True)
class Sheet:
    name: str
    sheet: Any
    keeps_text = False

    def read(self, size: int, after: int = 0) -> Iterator[Rows]:
        if not self.sheet.height:
            return
        rows = islice(self.sheet.iter_rows(preserve_errors=True), after, None)
        while cells := [list(map(_cell_text, row)) for row in islice(rows, size)]:
            lines = range(after + 1, after + len(cells) + 1)
            after += len(cells)
            yield Rows(lines, cells, after / (self.sheet.end[0] + 1))


@dataclass(frozen=True)
class Json:
    """A record on each line, or one array of them. All their keys are the header, on line 0."""

    path: Path
    encoding: str
    is_array: bool
    keeps_text = True

    def read(self, size: int, after: int = -1) -> Iterator[Rows]:
        if after < 0:
            yield Rows([0], [self.keys], 0.0)
        records = self._records()
        while chunk := list(islice(records, size)):
            cells = [[_json_text(record.get(key)) for key in self.keys] for _, record, _ in chunk]
            yield Rows([number for number, _, _ in chunk], cells, chunk[-1][2])

    @cached_property
    def keys(self) -> list[str]:
        return list({key: None for _, record, _ in self._records() for key in record})

    def _records(self) -> Iterator[tuple[int, dict[str, Any], float]]:
        """Each with its number, and the share of the file that is read."""
        with self.path.open(encoding=self.encoding) as text:
            lines = ("\n" if line.startswith("```") else line for line in text)
            size, done = self.path.stat().st_size, 0
            if self.is_array and size > ARRAY_BYTES:
                raise InvalidInput(f"{self.path} is too big for one array; save it as JSON Lines")
            try:
                if self.is_array:
                    records = self._parsed(1, "".join(lines), list)
                    for number, record in enumerate(records, 1):
                        yield number, self._checked(number, record, dict), number / len(records)
                for number, line in enumerate(lines, 1):
                    done += len(line)
                    if line.strip():
                        yield number, self._parsed(number, line, dict), done / size
            except UnicodeError as error:
                raise _undecodable(self.path, self.encoding) from error

    def _parsed(self, line: int, text: str, kind: type) -> Any:
        try:
            value = json.loads(text.rstrip())
        except json.JSONDecodeError as error:
            return self._checked(line + error.lineno - 1, None, kind, f" ({error.msg})")
        except (RecursionError, ValueError):
            value = None
        return self._checked(line, value, kind)

    def _checked(self, line: int, value: object, kind: type, why: str = "") -> Any:
        if not isinstance(value, kind):
            raise InvalidInput(
                f"{self.path}, line {line}: this is no valid JSON record{why}. "
                "Write one object on each line, or one array of objects"
            )
        return value


def open_sources(path: Path, reading: Reading) -> Sequence[Source]:
    """Every way in which the file might be a table."""
    try:
        if path.exists() and not path.is_file():
            raise InvalidInput(f"{path} is a folder or a pipe; give a saved file")
        with path.open("rb") as stream:
            if (signature := stream.read(4)) in _WORKBOOK_SIGNATURES:
                return _sheets(path, reading.sheet)
            if signature == b"PAR1":
                from liveband.files.tables.parquet import Parquet

                next(Parquet(path).read(1))  # a fault is reported here, and not taken for no header
                return [Parquet(path)]
            stream.seek(0)
            encoding = reading.encoding or _encoding(stream)
        if codecs.lookup(encoding).name == "utf-8":
            encoding = "utf-8-sig"
        with path.open(encoding=encoding) as text:
            start = text.read(1_000)
    except OSError as error:
        raise_if_interrupt(error)
        raise InvalidInput(f"Cannot read {path}: {error.strerror}") from error
    except (LookupError, UnicodeError) as error:
        raise _undecodable(path, reading.encoding or "utf-8") from error
    if opening := _JSON_OPENING.match(start):
        source = Json(path, encoding, is_array=bool(opening[1]))
        _ = source.keys  # a fault is reported here, and not taken for a wrong delimiter
        return [source]
    return [Delimited(path, encoding, delimiter) for delimiter in ",;\t|"]


def _encoding(stream: IO[bytes]) -> str:
    from charset_normalizer import from_bytes

    # Plain ASCII tells no encoding from another, so judge by the first block that has more.
    first = stream.read(_SAMPLE_BYTES)
    blocks = chain([first], iter(partial(stream.read, _SAMPLE_BYTES), b""))
    sample = next((block for block in blocks if not block.isascii()), first)
    if len(sample) == _SAMPLE_BYTES and sample[-1] >= 0x80:
        sample += stream.readline(_SAMPLE_BYTES)  # the rest of its last character
    match = from_bytes(sample, cp_isolation=_ENCODINGS + ["utf_16_le"] * (0 in sample)).best()
    # Any bytes pass for Windows-1252. UTF-8 is strict, so a file that is not is then refused.
    doubtful = match is None or (match.encoding == "cp1252" and _NOT_WESTERN.search(sample))
    return match.encoding if match and not doubtful else "utf-8"


def _share_read(text: IO[str]) -> float:
    """`tell` is not allowed while lines are being iterated."""
    return os.lseek(text.fileno(), 0, os.SEEK_CUR) / os.fstat(text.fileno()).st_size


def _undecodable(path: Path, encoding: str) -> InvalidInput:
    return InvalidInput(
        f"{path} cannot be read as {encoding.removesuffix('-sig')}. Save it as CSV in UTF-8, or "
        'name its encoding with encoding=, such as encoding="cp1251"'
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
    if isinstance(value, float):
        return repr(value).removesuffix(".0")
    return str(getattr(value, "value", value))  # an error, such as #DIV/0!, holds its text there


def _json_text(value: object) -> str:
    if isinstance(value, float) and abs(value) < 1e15:
        return _cell_text(value)  # pandas writes the id 7 as 7.0
    return "" if value is None else value if isinstance(value, str) else json.dumps(value)
