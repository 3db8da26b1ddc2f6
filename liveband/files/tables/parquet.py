"""Read and write Parquet files, whose columns have types."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import IO, Any

import numpy as np

from liveband.errors import InvalidInput, MissingExtra
from liveband.files.tables.rows import Rows

try:
    import pyarrow as pa
    import pyarrow.parquet as pq
except ImportError as error:
    raise MissingExtra.naming("parquet", "Parquet") from error

_TYPES = {
    "number": pa.float64(),
    "integer": pa.int64(),
    "boolean": pa.bool_(),
    "time": pa.timestamp("us", "UTC"),
    # Many rows share one long text, which is then held once, also by whoever reads the file.
    "json": pa.dictionary(pa.int32(), pa.string()),
}
_PAGES_IN_A_GROUP = 20


@dataclass(frozen=True)
class Parquet:
    """Its header is line 0, and its rows are numbered from 1."""

    path: Path
    keeps_text = True

    def read(self, size: int, after: int = -1) -> Iterator[Rows]:
        try:
            # By default it reads far ahead, in threads that each keep memory of their own.
            with pq.ParquetFile(self.path, pre_buffer=False, buffer_size=2**16) as file:
                if after < 0:
                    yield Rows([0], [file.schema_arrow.names], 0.0)
                done = 0
                for batch in file.iter_batches(size, use_threads=False):
                    cells = list(map(list, zip(*map(_texts, batch.columns), strict=True)))
                    lines = range(done + 1, (done := done + len(cells)) + 1)
                    if cells:
                        yield Rows(lines, cells, done / file.metadata.num_rows)
        except (pa.ArrowException, OSError) as error:
            raise InvalidInput(
                f"{self.path} is not a Parquet file that can be read ({error}); write it again"
            ) from error


def _texts(column: Any) -> list[str]:
    if pa.types.is_nested(column.type):
        return [
            "" if cell is None else json.dumps(cell, default=str) for cell in column.to_pylist()
        ]
    # Equal cells share one text. PyArrow's own `fill_null` and `to_numpy` would load pandas, which
    # takes 50 MB.
    distinct = column.cast(pa.string()).dictionary_encode(null_encoding="encode")
    # NaN is how a data frame leaves a number blank.
    blanks = (None, "nan") if pa.types.is_floating(column.type) else (None,)
    texts = ["" if text in blanks else text for text in distinct.dictionary.to_pylist()]
    places = np.frombuffer(distinct.indices.buffers()[1], np.int32, len(column)).tolist()
    return list(map(texts.__getitem__, places))


def write(
    stream: IO[bytes], headers: Sequence[str], kinds: Sequence[str], pages: Iterable[list[Any]]
) -> None:
    """A column of a kind without a type of its own is text. Times are in Unix seconds."""
    schema = pa.schema(
        [(h, _TYPES.get(k, pa.string())) for h, k in zip(headers, kinds, strict=True)]
    )
    batches = (pa.record_batch(list(map(_array, schema.types, page)), schema) for page in pages)
    with pq.ParquetWriter(stream, schema) as writer:
        while group := list(islice(batches, _PAGES_IN_A_GROUP)):
            writer.write_table(pa.Table.from_batches(group).unify_dictionaries())


def _array(type: Any, column: Any) -> Any:
    if pa.types.is_timestamp(type):
        column = (column * 1e6).round().astype("datetime64[us]")
    elif pa.types.is_floating(type):
        column = np.asarray(column, float)
    elif pa.types.is_dictionary(type):
        places = {text: place for place, text in enumerate(filter(None, dict.fromkeys(column)))}
        indices = pa.array(list(map(places.get, column)), pa.int32())
        return pa.DictionaryArray.from_arrays(indices, pa.array(list(places), pa.string()))
    return pa.array(column, type, from_pandas=True)
