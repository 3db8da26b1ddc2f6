"""Turn calls of `choose` or `record` that wait at the same time into one call of its batch form.

`serving/sharing.py` gathers them.
"""

import functools
import os
import threading
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Hashable, Sequence
from types import NoneType
from typing import Any, ClassVar, Protocol, TypeVar, cast

from liveband.serving.service import Service
from liveband.serving.sharing import Arguments, Queue
from liveband.store.database import Database

F = TypeVar("F", bound=Callable[..., Any])


class Target(Protocol):
    """The experiment."""

    _database: Database
    _queues: dict[str, Queue]
    _threads: list[None]

    @property
    def _service(self) -> Service | None: ...
    @property
    def choose_many(self) -> Callable[..., Sequence[Any]]: ...
    @property
    def record_many(self) -> Callable[..., Sequence[Any]]: ...


class _Shared(ABC):
    name: ClassVar[str]
    first: ClassVar[str]  # its positional argument
    lists: ClassVar[dict[str, str]]  # the arguments that a batch takes a list of, and as what
    common: ClassVar[tuple[str, ...]] = ()  # those that it takes once

    def __call__(self, method: F) -> F:
        """Decorate the experiment's method, so that threads share commits."""

        @functools.wraps(method)
        def sharing(target: Target, /, *given: Any, **options: Any) -> Any:
            # Signals strike the main thread only, and a handler may itself choose or record.
            if threading.get_ident() == _main_thread or len(given) > 1 or self.first in options:
                return method(target, *given, **options)
            if given:
                options[self.first] = given[0]
            if self.is_instant(target, options):
                return method(target, **options)
            return self._queue(target).call(target, options)

        self._method = method
        return cast(F, sharing)

    def submit(self, target: Target, arguments: Arguments) -> Awaitable[Any]:
        return self._queue(target).submit(target, arguments)

    def is_instant(self, target: Target, arguments: Arguments) -> bool:
        """Whether the call needs no database, and so must not wait behind those that do."""
        return False

    def kind(self, target: Target, arguments: Arguments) -> Hashable:
        # In a trial, asking for several patients at once is logged as a look at their arms.
        if not (target._service and target._service.has_shortcut):
            return object()
        kind: list[Hashable] = [arguments.get("unit") is None]
        for name, value in arguments.items():
            if name in self.common and type(value) in (str, bool, NoneType):
                kind.append((name, value))
            elif name not in self.lists:
                return object()
        return tuple(kind)

    def alone(self, target: Target, arguments: Arguments) -> Any:
        return self._method(target, **arguments)

    def together(self, target: Target, calls: Sequence[Arguments]) -> Sequence[Any]:
        batch = {name: calls[0][name] for name in self.common if name in calls[0]}
        for name in self.lists.keys() & set().union(*calls):
            column = [arguments.get(name) for arguments in calls]
            if any(value is not None for value in column):
                batch[self.lists[name]] = column
        return self.make(target, len(calls), batch)

    @abstractmethod
    def make(self, target: Target, count: int, batch: Arguments) -> Sequence[Any]: ...

    def _queue(self, target: Target) -> Queue:
        if queue := target._queues.get(self.name):
            return queue
        return target._queues.setdefault(self.name, Queue(self, target._database, target._threads))


class _Choose(_Shared):
    name, first = "choose", "unit"
    lists: ClassVar = {"unit": "units", "context": "contexts"}

    def make(self, target: Target, count: int, batch: Arguments) -> Sequence[Any]:
        return target.choose_many(None if "units" in batch else count, **batch)


class _Record(_Shared):
    name, first, common = "record", "reward", ("metric", "replace")
    lists: ClassVar = {
        "reward": "rewards",
        "decision": "decisions",
        "unit": "units",
        "at": "at",
        "key": "keys",
    }

    def is_instant(self, target: Target, arguments: Arguments) -> bool:
        """The reward of a decision that was served unlogged, as in an outage."""
        decision = arguments.get("decision")
        if arguments.get("unit") is not None or getattr(decision, "credited", decision) is not None:
            return False
        return target._service is None or target._service.has_shortcut

    def make(self, target: Target, count: int, batch: Arguments) -> Sequence[Any]:
        return target.record_many(**batch)


def _note_main_thread() -> None:
    global _main_thread
    _main_thread = threading.main_thread().ident


CHOOSE, RECORD = _Choose(), _Record()
_main_thread = threading.main_thread().ident
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_main_thread)
