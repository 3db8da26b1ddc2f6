"""Arrays and a JSON header as bytes, without pickle."""

import io
import json
import zlib
from typing import Any

import numpy as np
from numpy.typing import NDArray


def pack(header: object, *arrays: NDArray[Any]) -> bytes:
    out = io.BytesIO()
    for array in (np.frombuffer(json.dumps(header).encode(), np.uint8), *arrays):
        np.save(out, array, allow_pickle=False)
    return out.getvalue()


def unpack(stored: bytes) -> tuple[Any, list[NDArray[Any]]]:
    """Raises ValueError if the bytes are damaged.

    >>> unpack(pack({"arms": 2}, np.arange(3)))
    ({'arms': 2}, [array([0, 1, 2])])
    """
    source, arrays = io.BytesIO(stored), list[NDArray[Any]]()
    while not arrays or source.tell() < len(stored):
        arrays.append(np.lib.format.read_array(source))
    return json.loads(arrays[0].tobytes()), arrays[1:]


def compressed(packed: bytes) -> bytes:
    """Most sums are zeros, and the format has a checksum."""
    return zlib.compress(packed, 1)


def decompressed(stored: bytes) -> bytes:
    try:
        return zlib.decompress(stored)
    except zlib.error as error:
        raise ValueError("the stored bytes are damaged") from error
