"""Helpers that tests of every area share."""

import atexit
import functools
import os
import shlex
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest

from liveband.inference.sequential.pairs import weigh

ROOT = Path(__file__).parent.parent
# As it was before any test changed it.
_ENVIRONMENT = dict(os.environ)


class Clock:
    """An injected clock that moves only when told to."""

    def __init__(self, now=1_800_000_000.0):
        self.now = now

    def __call__(self):
        return self.now

    def advance(self, seconds):
        self.now += seconds


def need(found, what):
    """Skip a test without something from outside, except in CI, where that is a failure."""
    if not found:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{what} is not available")
    return found


@functools.cache
def warm_program():
    """A `liveband` program whose processes are forked with the slow imports already made."""
    folder, scripts = Path(tempfile.mkdtemp(prefix="liveband-warm-")), ROOT / "tests" / "warm"
    address, program = folder / "socket", folder / "liveband"
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    server = subprocess.Popen(
        [sys.executable, scripts / "server.py", address], cwd=folder, env=_ENVIRONMENT, **pipes
    )
    atexit.register(shutil.rmtree, folder)
    atexit.register(server.kill)
    assert server.stdout.readline(), server.stderr.read()
    # -S spares the client the search for installed packages.
    client = shlex.join([sys.executable, "-S", str(scripts / "client.py"), str(address)])
    program.write_text(f'#!/bin/sh\nexec {client} "$@"\n')
    program.chmod(0o755)
    return program


def liveband(*arguments, check=True, **options):
    """Run the real command in a process of its own.

    With `env` it gets a new interpreter, because Python reads some variables only as it starts.
    """
    program = [sys.executable, "-m", "liveband"] if "env" in options else [warm_program()]
    command = [*program, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300, **options)
    assert "Traceback" not in done.stderr, done.stderr
    assert not check or done.returncode == 0, done.stderr
    return done


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def postgres_binaries():
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    found = shutil.which("initdb") or (debian and debian[-1])
    return Path(found).resolve().parent if found else None


class PostgresServer:
    """A throwaway server on a loopback port, which may be the streaming standby of another."""

    def __init__(self, binaries, *, fsync=False, standby_of=None):
        self.binaries, self.port, self.databases = binaries, free_port(), 0
        self.folder = Path(tempfile.mkdtemp(prefix="liveband-postgres-"))
        # PostgreSQL refuses to run as root.
        self.user = "postgres" if os.geteuid() == 0 else None
        if self.user:
            shutil.chown(self.folder, self.user)
        if standby_of:
            self._run("pg_basebackup", "-d", standby_of.url("postgres"), "-R", "-N", "-c", "fast")
        else:
            self._run("initdb", "-U", "liveband", "-A", "trust", "-E", "UTF8", "--no-sync")
        self.options = f"-p {self.port} -h 127.0.0.1 -k {self.folder} -c fsync={fsync}"
        self.start()

    def _run(self, program, *arguments):
        command = [self.binaries / program, "-D", self.folder / "data", *arguments]
        subprocess.run(command, user=self.user, cwd=self.folder, check=True, capture_output=True)

    def start(self):
        self._run("pg_ctl", "start", "-w", "-l", self.folder / "log", "-o", self.options)

    def stop(self, mode="fast"):
        self._run("pg_ctl", "stop", "-w", "-m", mode)

    def promote(self):
        self._run("pg_ctl", "promote", "-w")

    def url(self, database):
        return f"postgresql://liveband@127.0.0.1:{self.port}/{database}"

    def new_database(self, options=""):
        self.databases += 1
        if int((self.folder / "data" / "PG_VERSION").read_text()) >= 15:
            options += " STRATEGY FILE_COPY"  # quicker, and all that older versions do
        self._administer(f"CREATE DATABASE test{self.databases} {options}")
        return self.url(f"test{self.databases}")

    def drop_database(self, url):
        self._administer(f"DROP DATABASE {url.rpartition('/')[2]} WITH (FORCE)")

    def _administer(self, command):
        import psycopg

        with psycopg.connect(self.url("postgres"), autocommit=True) as connection:
            connection.execute(command)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        if (self.folder / "data" / "postmaster.pid").exists():
            self.stop("immediate")
        shutil.rmtree(self.folder)


def take_in(tracker, chances, counts, totals, squares, served=None):
    """Give a tracker one block. Shapes are (runs, arms), or (runs, allocations, arms)."""
    runs, arms = len(tracker.decisions), tracker.pairs.arms
    served = counts if served is None else served
    chances, *columns = (
        np.reshape(part, (runs, -1, arms)).transpose(1, 2, 0).astype(float)
        for part in (chances, counts, totals, squares, served)
    )
    tracker.add(weigh(tracker.pairs, chances, columns[3].sum(axis=1), np.array(columns)))
