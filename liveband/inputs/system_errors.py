"""Tell the operating system's errors from the caller's own, which must reach the caller."""

from collections.abc import Iterator
from contextlib import contextmanager


def is_from_system(error: BaseException) -> bool:
    """A time limit's signal handler often raises TimeoutError, an OSError without a number."""
    return isinstance(error, OSError) and error.errno is not None


def raise_if_interrupt(error: BaseException) -> None:
    """Call it first in an `except` that catches OSError."""
    if isinstance(error, OSError) and not is_from_system(error):
        raise error


@contextmanager
def failing_quietly() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise_if_interrupt(error)
