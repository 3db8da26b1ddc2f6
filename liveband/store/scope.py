"""Context managers that clean up even if a signal's exception lands in their own code.

Ctrl-C or a task's time limit can strike just after `__enter__` has taken a lock, or just before
`__exit__` has begun. A generator of `contextlib.contextmanager` then stays suspended, with its
locks, for as long as anyone keeps the traceback. Here no frame refers to the generator, only the
`with` statement does, so Python closes it the moment that the exception leaves that statement.

Python runs signal handlers when a function starts, when a loop repeats and after a call into C.
So a generator must take a resource inside `try`, and its `finally` must release it by a call
straight into C, before any other call.
"""

import functools
import threading
import weakref
from collections.abc import Callable, Generator, Iterator
from contextlib import AbstractContextManager
from typing import Any, ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")


class _Scope(functools.partial[None]):
    steps: Iterator[Any]  # the one strong reference

    __exit__ = functools.partial.__call__  # written in C, so it has no frame to hold `self`

    def __enter__(self) -> Any:
        steps = self.args[0]
        del self
        return next(steps)


def _leave(
    steps: Generator[Any, None, None], _kind: object, error: BaseException | None, _: object
) -> None:
    if error is None:
        next(steps, None)
    else:
        steps.throw(error)


def scope(function: Callable[P, Iterator[T]]) -> Callable[P, "AbstractContextManager[T, None]"]:
    """Like `contextlib.contextmanager`, for a generator that swallows no exception."""

    @functools.wraps(function)
    def open(*args: P.args, **options: P.kwargs) -> Any:
        steps = function(*args, **options)
        opened = _Scope(_leave, weakref.proxy(steps))
        opened.steps = steps
        return opened

    return open


@scope
def holding(lock: "threading.RLock") -> Iterator[None]:
    """For `with lock`, which in Python 3.14 keeps the lock if a signal lands as it is taken."""
    acquired: list[bool] = []
    try:
        acquired.extend(map(lock.acquire, [True]))
        yield
    finally:
        if acquired:
            lock.release()
