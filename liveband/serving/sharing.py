"""Callers that wait at the same time share a commit.

Their calls gather in a queue. A helper thread makes all that have gathered as one batch, and
answers each once that is committed. Nobody waits for company: a batch is whatever came while the
last one was being written.
"""

import copy
import os
import threading
import time
import weakref
from collections import deque
from collections.abc import Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Protocol

from liveband.errors import StoreUnavailable
from liveband.store.database import SMALL_BATCH, Database

if TYPE_CHECKING:
    import asyncio

Arguments = dict[str, Any]

# So many threads make their own calls: handing a call over costs more than so few would share.
_FEW_THREADS = 7
# A helper serves one queue at a time, and may have to wait for a database that is down.
_MOST_HELPERS = 64
# A thread calls flat out if so many calls in a row came within so many seconds of the last answer.
_STREAK, _FLAT_OUT = 4, 0.0001
_TURN = 0.002  # seconds; Python itself gives a busy thread 0.005


class Method(Protocol):
    """How calls of one method are made, alone and together."""

    def kind(self, target: Any, arguments: Arguments) -> Hashable:
        """Equal for calls that one batch can hold."""

    def alone(self, target: Any, arguments: Arguments) -> Any: ...

    def together(self, target: Any, calls: Sequence[Arguments]) -> Sequence[Any]:
        """All or nothing, with a result for each call."""


class _Call:
    __slots__ = ("answered", "arguments", "error", "future", "result")

    answered: threading.Lock  # if a thread waits, and not a future
    result: Any

    def __init__(self, arguments: Arguments, future: "asyncio.Future[Any] | None" = None) -> None:
        self.arguments, self.future = arguments, future
        self.error: BaseException | None = None


class Queue:
    """The calls of one method of one object.

    It has no lock, which a signal or a fork could leave held. Each step is atomic, and a race can
    only call a second helper, who then finds other calls or none.
    """

    def __init__(self, method: Method, database: Database, threads: list[None]) -> None:
        """`threads` has an item for each thread in `call`, here or in the object's other queues."""
        self._method, self._database, self._threads = method, database, threads
        self._calls: deque[_Call] = deque()
        self._has_helper = False
        _queues.add(self)

    def forked(self) -> None:
        """In the child, which has no helper. The calls that wait are its parent's."""
        self._calls.clear()
        self._threads.clear()
        self._has_helper = False

    def call(self, target: Any, arguments: Arguments) -> Any:
        """Block this thread until it has its answer."""
        threads, own = self._threads, _this_thread
        quick = time.monotonic() - own.answered_at < _FLAT_OUT
        own.streak = own.streak + 1 if quick else 0
        if threads and own.streak >= _STREAK and self._database.pacing.one_at_a_time:
            self._give_way()
        threads.append(None)
        try:
            # A helper cannot join this thread's transaction, nor wait for itself.
            if len(threads) <= _FEW_THREADS or _this_thread.helps or self._database.is_held_here():
                return self._method.alone(target, arguments)
            call = _Call(arguments)
            call.answered = threading.Lock()
            call.answered.acquire()
            self._add(target, call)
            call.answered.acquire()
        finally:
            threads.pop()
            own.answered_at = time.monotonic()
        if call.error:
            raise call.error
        return call.result

    def _give_way(self) -> None:
        """A few threads that call flat out take long turns, as a change of hands costs a call."""
        if len(self._threads) + len(_resting) < _FEW_THREADS and not self._database.is_held_here():
            _resting.append(None)
            try:
                time.sleep(_TURN * len(_resting))
            finally:
                _resting.pop()

    def submit(self, target: Any, arguments: Arguments) -> "asyncio.Future[Any]":
        """For the running event loop. A call that is cancelled before its batch is never made."""
        import asyncio

        future = asyncio.get_running_loop().create_future()
        self._add(target, _Call(arguments, future))
        return future

    def _add(self, target: Any, call: _Call) -> None:
        self._calls.append(call)
        if not self._has_helper:
            self._call_helper(target)

    def _call_helper(self, target: Any) -> None:
        try:
            self._has_helper = True
            _helpers.submit(self._help, target)
        except RuntimeError:  # Python is exiting, or cannot start a thread
            self._has_helper = False
            while self._calls:
                self._serve(target)
        except BaseException:  # a signal's, after which the next caller must call one
            self._has_helper = False
            raise

    def _help(self, target: Any) -> None:
        """One round only, so that neither other queues nor Python's exit wait for a lull."""
        try:
            self._serve(target)
        finally:
            self._has_helper = False
            if self._calls:
                self._call_helper(target)

    def _serve(self, target: Any) -> None:
        calls: list[_Call] = []
        with suppress(IndexError):
            while len(calls) < SMALL_BATCH:
                call = self._calls.popleft()
                if not (call.future and call.future.cancelled()):
                    calls.append(call)
        before, _this_thread.helps = _this_thread.helps, True
        try:
            _Round(self._method, target, self._database.timeout).serve(calls)
        finally:
            _this_thread.helps = before


class _Round:
    """Makes the calls that have gathered."""

    def __init__(self, method: Method, target: Any, timeout: float) -> None:
        self._method, self._target = method, target
        self._deadline = time.monotonic() + timeout
        self._outage: StoreUnavailable | None = None

    def serve(self, calls: list[_Call]) -> None:
        kinds: dict[Hashable, list[_Call]] = {}
        for call in calls:
            kinds.setdefault(self._method.kind(self._target, call.arguments), []).append(call)
        for alike in kinds.values():
            self._make(alike)

    def _make(self, calls: list[_Call]) -> None:
        try:
            results = self._results([call.arguments for call in calls])
        except StoreUnavailable as error:
            # It is nobody's fault. Nor may we try again, since the commit may have gone through.
            if time.monotonic() >= self._deadline:
                self._outage = error
            for call in calls:
                call.error = copy.copy(error)
                call.error.__cause__ = error.__cause__
        except BaseException as error:
            if len(calls) > 1:
                # Nothing was written. Halving finds the calls at fault, and commits the others.
                self._make(calls[: len(calls) // 2])
                self._make(calls[len(calls) // 2 :])
                return
            calls[0].error = error
        else:
            for call, result in zip(calls, results, strict=True):
                call.result = result
        _answer(calls)

    def _results(self, calls: list[Arguments]) -> Sequence[Any]:
        if self._outage:  # these have waited for as long as the calls that failed
            raise self._outage
        if len(calls) == 1:
            return [self._method.alone(self._target, calls[0])]
        return self._method.together(self._target, calls)


def _answer(calls: list[_Call]) -> None:
    by_loop: dict[asyncio.AbstractEventLoop, list[_Call]] = {}
    for call in calls:
        if call.future:
            by_loop.setdefault(call.future.get_loop(), []).append(call)
        else:
            call.answered.release()
    for loop, own in by_loop.items():
        with suppress(RuntimeError):  # it has been closed
            loop.call_soon_threadsafe(_resolve, own)


def _resolve(calls: list[_Call]) -> None:
    for call in calls:
        if (future := call.future) and not future.cancelled():
            if isinstance(call.error, StopIteration):  # which a future refuses to hold
                future.set_exception(RuntimeError(f"The call raised {call.error!r}"))
            elif call.error:
                future.set_exception(call.error)
            else:
                future.set_result(call.result)


class _Thread(threading.local):
    helps = False
    answered_at, streak = 0.0, 0  # its last call, and how many came flat out


def _new_helpers() -> ThreadPoolExecutor:
    """Not the loop's own threads, where decisions would wait behind a host's slow work."""
    return ThreadPoolExecutor(_MOST_HELPERS, "liveband")


def _start_afresh() -> None:
    global _helpers
    _helpers = _new_helpers()
    _resting.clear()
    for queue in _queues:
        queue.forked()


_this_thread, _helpers = _Thread(), _new_helpers()
_resting: list[None] = []  # an item for each thread that has given way
_queues: weakref.WeakSet[Queue] = weakref.WeakSet()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_start_afresh)
