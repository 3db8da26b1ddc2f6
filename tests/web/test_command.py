"""`liveband serve` as a process."""

import random
import runpy
import signal
import socket
import sys
import time
from urllib.parse import urlsplit

import pytest
from click.testing import CliRunner
from service import command, totals
from support import ROOT, need

from liveband import Experiment
from liveband.cli import main


def refuses_connections(address):
    with socket.socket() as probe:
        return probe.connect_ex(address) != 0


def address_of(http):
    return "127.0.0.1", urlsplit(http.url).port


def test_it_refuses_to_start_beyond_loopback_without_a_key():
    Experiment("shop", ["a", "b"])
    done = CliRunner().invoke(main, ["serve", "--host", "0.0.0.0", "--port", "0"])
    assert done.exit_code == 1 and "liveband key create" in done.stderr


def test_a_taken_port_is_one_message():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = CliRunner().invoke(main, ["serve", "--port", str(taken.getsockname()[1])])
    assert done.exit_code == 1 and "--port" in done.stderr


@pytest.mark.parametrize("sent", [signal.SIGTERM, signal.SIGINT])
def test_a_shutdown_finishes_the_request_under_way(sent):
    shop = Experiment("shop", ["a", "b"])
    with command() as (process, http), socket.create_connection(address_of(http), 60) as link:
        link.sendall(
            b"POST /v1/experiments/shop/choose HTTP/1.1\r\nHost: localhost\r\nContent-Length: 2\r\n"
            b"Content-Type: application/json\r\nExpect: 100-continue\r\n\r\n"
        )
        assert b" 100 " in link.recv(1000)
        process.send_signal(sent)
        while not refuses_connections(address_of(http)):
            time.sleep(0.02)
        link.sendall(b"{}")
        assert link.makefile("rb").read().startswith(b"HTTP/1.1 200")
        assert (process.wait(60), process.stderr.read()) == (0, "")
    assert totals(shop)[0] == 1


def test_kills_lose_no_answered_call_and_retries_double_none(sqlite_db):
    need(sys.platform == "linux", "Linux")
    harness = runpy.run_path(str(ROOT / "benchmarks" / "http_kills.py"))
    found = harness["run"](sqlite_db, random.Random(1), of_server=1, of_worker=1)
    assert found["kills"] == 2 and found["calls cut off and sent again"] > 0
    assert found["answered calls"] > 50
    assert (found["lost"], found["doubled"]) == (0, 0)
