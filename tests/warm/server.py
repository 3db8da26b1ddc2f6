"""Imports the slow libraries once, then forks a process for each command that client.py sends.

Usage: server.py SOCKET. It says when it listens, and ends when its standard input is closed.
"""

import gc
import importlib
import json
import os
import runpy
import select
import signal
import socket
import sys

# A command's own modules are left out, so one that forgets an import still fails its test.
PRELOADED = [
    "alembic.migration",
    "alembic.operations",
    "alembic.script",
    "click",
    "liveband.experiment",
    "sqlalchemy.dialects.sqlite",
]


def next_caller(listener):
    """Return only in a new process, with the connection that it is to serve."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # leaves no zombies
    while sys.stdin not in select.select([listener, sys.stdin], [], [])[0]:
        caller, _ = listener.accept()
        if os.fork() == 0:
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            listener.close()
            return caller
        caller.close()
    os._exit(0)


def report_the_end(command, caller):
    """Send the command's exit code. If the caller is killed first, so is the command."""

    def report(*_):
        ended, status = os.waitpid(command, os.WNOHANG)
        if ended:
            try:
                caller.sendall(b"%d" % os.waitstatus_to_exitcode(status))
            finally:
                os._exit(0)

    signal.signal(signal.SIGCHLD, report)
    report()  # it may have ended already
    caller.recv(1)
    os.kill(command, signal.SIGKILL)
    while True:
        signal.pause()


def take_the_callers_place(request, streams):
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    os.chdir(request["folder"])
    os.environ.clear()
    os.environ.update(request["environment"])
    sys.argv[1:] = request["arguments"]


if __name__ == "__main__":
    for module in PRELOADED:
        importlib.import_module(module)
    gc.freeze()  # or each fork would copy every page as it collects garbage
    listener = socket.create_server(sys.argv[1], family=socket.AF_UNIX)
    print("listening", flush=True)
    caller = next_caller(listener)
    _, streams, _, _ = socket.recv_fds(caller, 1, 3)
    with caller.makefile() as lines:
        request = json.loads(lines.readline())
    if command := os.fork():
        report_the_end(command, caller)
    caller.close()
    take_the_callers_place(request, streams)
    runpy.run_module("liveband", run_name="__main__", alter_sys=True)
