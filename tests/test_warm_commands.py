"""A forked command, as most tests run it, behaves like one that starts a new interpreter."""

import os
import subprocess

import pytest
from support import liveband, warm_program

from liveband import Experiment


@pytest.mark.parametrize(
    "arguments, code", [(["choose", "café"], 0), (["delete", "café"], 1), (["stats", "-?"], 2)]
)
def test_errors_and_exit_code_are_those_of_a_cold_start(monkeypatch, arguments, code):
    monkeypatch.setenv("LIVEBAND_DB", "elsewhere.db")
    Experiment("café", ["thé"])
    warm, cold = (
        liveband(*arguments, "--json", check=False, input="n\n", **options)
        for options in ({}, {"env": os.environ})
    )
    assert warm.returncode == cold.returncode == code
    assert warm.stderr == cold.stderr
    assert ("probability" in warm.stdout) == ("probability" in cold.stdout) == (code == 0)


def test_forks_do_not_share_their_random_numbers():
    arms = [str(number) for number in range(1000)]
    drawn = set()
    for db in ("a.db", "b.db", "c.db", "d.db"):
        Experiment("x", arms, policy="fixed", db=db)
        drawn.add(liveband("choose", "x", "--db", db).stdout.split()[0])
    assert len(drawn) > 1


def test_a_command_ends_when_its_caller_is_killed():
    Experiment("x", ["a"])
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen([warm_program(), "delete", "x"], **pipes) as asking:
        assert asking.stdout.read(1)
        asking.kill()
        assert b"Aborted" not in asking.stdout.read()  # returns once no process holds the pipe
