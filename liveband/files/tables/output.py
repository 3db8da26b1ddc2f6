"""Write a file whole or not at all."""

import os
import secrets
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

from liveband.errors import InvalidInput
from liveband.inputs.system_errors import failing_quietly, raise_if_interrupt

Target = str | os.PathLike[str] | TextIO


@contextmanager
def replacing(target: Target, *, bom: bool = False) -> Iterator[TextIO]:
    """A stream that takes the target's place once the block has ended well."""
    if not isinstance(target, str | os.PathLike):
        yield target
        return
    path = Path(target)
    if path.suffix.lower() in (".xlsx", ".xls", ".ods"):
        raise InvalidInput(f"Cannot write the workbook {path}; name a .csv file, which Excel opens")
    if path.exists() and not path.is_file():
        raise InvalidInput(f"{path} is a folder or a device; name a file, or - for standard output")
    path = path.resolve()
    draft = path.with_name(f".liveband-{secrets.token_hex(4)}.part")
    try:
        if path.exists():
            with path.open("rb") as old:
                if old.read(16) == b"SQLite format 3\0":
                    raise InvalidInput(f"{target} is a database; name another file")
        # Nameless until it is whole, so that a killed command leaves no list of people behind.
        with tempfile.TemporaryFile(dir=path.parent) as whole:
            encoding = "utf-8-sig" if bom else "utf-8"
            with open(whole.fileno(), "w", encoding=encoding, newline="", closefd=False) as stream:
                yield stream
            whole.seek(0)
            with draft.open("xb") as copy:
                if path.exists():
                    shutil.copymode(path, draft)
                shutil.copyfileobj(whole, copy)
                copy.flush()
                os.fsync(copy.fileno())
        draft.replace(path)
    except OSError as error:
        raise_if_interrupt(error)
        raise InvalidInput(f"Cannot write {target}: {error.strerror}") from error
    finally:
        with failing_quietly():
            draft.unlink()


def write_columns(stream: TextIO, columns: Sequence[Sequence[Any]]) -> None:
    """Append CSV rows, given as columns whose text is escaped already."""
    # Column by column, which is several times as fast as the csv module. Where rows share one
    # long cell, it is searched only once.
    texts = ["".join(set(c) if c and c[0] is c[-1] else c) for c in columns]
    # A spreadsheet that splits at semicolons or tabs would start a new cell there.
    quote_all = any(sign in text for text in texts for sign in ";\t\r")
    columns = [
        _quoted(column) if quote_all or any(sign in text for sign in ',"\n') else column
        for column, text in zip(columns, texts, strict=True)
    ]
    stream.write("\n".join([*map(",".join, zip(*columns, strict=True)), ""]))


def _quoted(column: Sequence[str]) -> list[str]:
    quoted = {cell: '"' + cell.replace('"', '""') + '"' for cell in set(column)} | {"": ""}
    return list(map(quoted.__getitem__, column))


def spell_numbers(numbers: Sequence[float | None]) -> list[str]:
    """Exact, and blank for None. Most columns have few distinct values."""
    spelled = {n: "" if n is None else repr(n).removesuffix(".0") for n in set(numbers)}
    return list(map(spelled.__getitem__, numbers))
