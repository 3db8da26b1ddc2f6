"""Run `readings` in a process of their own, so that they never hold up a decision.

A thread would not do: it shares the interpreter's lock, and on SQLite the one connection, with
the requests that choose. The child starts with the first read, and ends when its input closes.
"""

import asyncio
import os
import pickle
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any

import sqlalchemy as sa

from liveband.policies.base import registry
from liveband.store import urls
from liveband.web.messages import Response
from liveband.web.refusals import Explainer, Refusal, too_fast

Job = Callable[[], Response]
_MOST_WAITING = 64
# Not `multiprocessing`: it would run the host's main script again, or fork its threads.
_CHILD = [sys.executable, "-P", "-c", f"from {__name__} import answer_jobs; answer_jobs()"]


class Reader:
    def __init__(self, db: urls.Source, label: str) -> None:
        self._db, self._label = db, label
        self._thread = ThreadPoolExecutor(1, "liveband-reader")  # so jobs take turns
        self._child: subprocess.Popen[bytes] | None = None
        self._waiting = 0

    async def read(self, reading: Callable[..., Response], **options: Any) -> Response:
        if self._waiting >= _MOST_WAITING:
            raise too_fast(1, "Too many reads are waiting")
        job = partial(_explained, partial(reading, self._db, **options), self._label)
        if not isinstance(self._db, sa.Engine) and not _has_own_policy():
            job = partial(self._in_child, job)
        self._waiting += 1
        try:
            answer = await asyncio.wrap_future(self._thread.submit(job))
        finally:
            self._waiting -= 1
        if isinstance(answer, Refusal):
            raise answer
        return answer

    def close(self) -> None:
        child, self._child = self._child, None
        if child:
            # Leaving the block closes its pipes, and waits for it. It writes nothing that a kill
            # could harm.
            with suppress(BrokenPipeError), child:
                child.kill()

    def _in_child(self, job: object) -> Any:
        if self._child is None or self._child.poll() is not None:
            self.close()
            self._child = subprocess.Popen(
                _CHILD,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                env=os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
                start_new_session=True,  # Ctrl-C is for the server, which first ends its requests
            )
        jobs, answers = self._child.stdin, self._child.stdout
        assert jobs and answers
        try:
            pickle.dump(job, jobs)
            jobs.flush()
            return pickle.load(answers)
        except (OSError, EOFError, ValueError, pickle.UnpicklingError):
            self.close()
            return Refusal(503, "interrupted", "The read was interrupted. It is safe to retry")


def _has_own_policy() -> bool:
    """Whether this process has registered a policy, which a child would not know."""
    return not all(cls.__module__.startswith("liveband.") for cls in registry.classes.values())


def _explained(job: Job, label: str) -> Response | Refusal:
    try:
        return job()
    except Exception as error:
        return Explainer(label).refusal(error, trusted=True)


def answer_jobs() -> None:
    """The child's whole life."""
    with suppress(EOFError, BrokenPipeError):
        while True:
            pickle.dump(pickle.load(sys.stdin.buffer)(), sys.stdout.buffer)
            sys.stdout.buffer.flush()
