"""A request and its response, as handlers see them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import msgspec

Headers = Sequence[tuple[bytes, bytes]]


@dataclass(slots=True)
class Request:
    name: str  # the experiment in the path, if there is one
    headers: dict[bytes, bytes]  # names are in lower case
    query: bytes
    prefix: str  # the path at which the application is mounted
    body: Any = None  # of the route's type, from `bodies`
    trusted: bool = False  # whether it may do all that a server key may
    # Holds a batch of this size against the caller's limits. Set once the caller is known.
    count_batch: Callable[[int], None] = field(init=False)


class Response(NamedTuple):
    body: bytes
    status: int = 200
    headers: Headers = ()
    content_type: bytes = b"application/json"


def as_json(document: object, status: int = 200, headers: Headers = ()) -> Response:
    return Response(msgspec.json.encode(document), status, headers)
