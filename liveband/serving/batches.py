"""Write a huge batch without stopping everyone else, where the database has one writer at a time.

A batch is one transaction. But if it keeps another writer waiting, it steps aside: it is rolled
back, checked as a whole, and committed in parts between which the others go on.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import fields, replace
from itertools import chain
from typing import Any, TypeVar

from liveband.errors import LivebandError
from liveband.results import Status
from liveband.serving.choosing import Choices, Request
from liveband.serving.pacing import Pace
from liveband.serving.recording import Rewards
from liveband.serving.service import Service
from liveband.store import connect

T = TypeVar("T")

_PATIENCE = 0.3  # seconds of another's waiting, well short of the 2 s that lead to a fallback


class _InTheWay(Exception):
    pass


def choose(service: Service, request: Request) -> Choices:
    if (count := request.size) <= service.rows_at_once or request.strata is not None:
        return service.choose_many(request)

    def write(part: slice) -> Choices:
        size, units = part.stop - part.start, request.units and request.units[part]
        contexts = request.contexts and request.contexts[part]
        return service.choose_many(request._replace(size=size, units=units, contexts=contexts))

    *columns, new = zip(*_in_parts(service, count, write, lambda: None), strict=True)
    arms, ids, chances = (list(chain.from_iterable(column)) for column in columns)
    return Choices(arms, ids, chances, sum(new))


def record(service: Service, rewards: Rewards) -> list[Status]:
    if (count := len(rewards.values)) <= service.rows_at_once:
        return service.record_many(rewards)
    given = {field.name: getattr(rewards, field.name) for field in fields(rewards)}
    columns: dict[str, Any] = {name: own for name, own in given.items() if isinstance(own, list)}

    def write(part: slice) -> list[Status]:
        return service.record_many(replace(rewards, **{n: own[part] for n, own in columns.items()}))

    def check() -> None:
        with connect.private(service.database) as own, own.unhurried() as session:
            service.plan(session, rewards)

    return list(chain.from_iterable(_in_parts(service, count, write, check)))


def _in_parts(
    service: Service, count: int, write: Callable[[slice], T], check: Callable[[], None]
) -> list[T]:
    try:
        with suppress(_InTheWay):
            return _together(service, count, write)
    except LivebandError as error:
        if error.index is not None:
            check()  # raises it again, with the item's place in the whole batch
        raise
    check()
    done: list[T] = []
    for part in _parts(count, service.rows_at_once):
        try:
            done.append(write(part))
        except LivebandError as error:
            stopped = f"The first {part.start:,} items of the batch are committed, and no others"
            raise type(error)(f"{stopped}. {error}") from error
    return done


def _together(service: Service, count: int, write: Callable[[slice], T]) -> list[T]:
    done: list[T] = []
    service.summarise()  # before the lock, which others wait for
    with service.database.write(service.id):
        anyone_waits, alone_at = service.database.waiters(), time.monotonic()
        for part in _parts(count, service.rows_at_once):
            if not anyone_waits():
                alone_at = time.monotonic()
            elif time.monotonic() - alone_at > _PATIENCE:
                raise _InTheWay
            done.append(write(part))
    return done


def _parts(count: int, most: int) -> Iterator[slice]:
    """Each is sized by how long the caller took over the last, and followed by a short rest."""
    pace, start = Pace(most), 0
    while start < count:
        size = min(pace.rows(), most, count - start)
        with pace.commit(size):
            yield slice(start, start + size)
        start += size
