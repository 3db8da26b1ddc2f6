"""A second process that a test steps through, and checks that the faults share."""

import multiprocessing
import time
import traceback
from contextlib import contextmanager

import pytest

from liveband import StoreUnavailable

FORK = multiprocessing.get_context("fork")
# Far above the timeouts that the tests set, and below the default one.
_BOUND = 8


class Remote:
    """A forked process that runs the given functions on request. It ends by SIGKILL."""

    def __init__(self, *functions):
        self._functions = functions
        self._pipe, theirs = FORK.Pipe()
        self._process = FORK.Process(target=self._serve, args=(theirs,))
        self._process.start()
        self.pid = self._process.pid

    def _serve(self, pipe):
        while True:
            index, arguments = pipe.recv()
            try:
                pipe.send((self._functions[index](*arguments), None))
            except BaseException:
                pipe.send((None, traceback.format_exc()))

    def start(self, function, *arguments):
        self._pipe.send((self._functions.index(function), arguments))

    def result(self):
        assert self._pipe.poll(120), "the other process hangs"
        result, failure = self._pipe.recv()
        assert failure is None, failure
        return result

    def run(self, function, *arguments):
        self.start(function, *arguments)
        return self.result()

    def kill(self):
        self._process.kill()
        self._process.join()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.kill()


def elsewhere(function):
    with Remote(function) as process:
        return process.run(function)


@contextmanager
def refused(said, error=StoreUnavailable):
    """The block raises a clear error, and does not hang."""
    started = time.monotonic()
    with pytest.raises(error, match=said):
        yield
    assert time.monotonic() - started < _BOUND


def decisions(experiment):
    return sum(row.decisions for row in experiment.stats())
