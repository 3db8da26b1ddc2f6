"""What tests do to PostgreSQL servers, and put in front of them."""

import os
import shutil
import signal
import subprocess
import time
from contextlib import contextmanager, suppress

from operations.ledgers import sql
from support import free_port, need

from liveband import StoreUnavailable, experiments


def patiently(call, *arguments, **options):
    deadline = time.monotonic() + 100
    while True:
        try:
            return call(*arguments, **options)
        except StoreUnavailable:
            assert time.monotonic() < deadline
            time.sleep(0.05)


def until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@contextmanager
def frozen(server):
    listed = sql(server.url("postgres"), "SELECT pid FROM pg_stat_activity")
    postmaster = int((server.folder / "data" / "postmaster.pid").read_text().split()[0])

    def send(number):
        for pid in (postmaster, *(pid for (pid,) in listed)):
            with suppress(ProcessLookupError):
                os.kill(pid, number)

    send(signal.SIGSTOP)
    try:
        yield
    finally:
        send(signal.SIGCONT)


@contextmanager
def pooler(server, db):
    """The URL of `db` through PgBouncer, with three connections to share, a transaction at a time.

    The second value points PgBouncer at another server.
    """
    program = need(shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin"), "PgBouncer")
    port, settings = free_port(), server.folder / "pgbouncer.ini"
    name = db.rpartition("/")[2]

    def write_settings(target):
        settings.write_text(
            f"[databases]\n{name} = host=127.0.0.1 port={target.port} user=liveband\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            "auth_type = any\npool_mode = transaction\ndefault_pool_size = 3\n"
            "server_round_robin = 1\n"
        )

    def point_at(target):
        write_settings(target)
        process.send_signal(signal.SIGHUP)
        until(lambda: sql(pooled, "SHOW port") == [(str(target.port),)])

    write_settings(server)
    with subprocess.Popen(
        [program, "-q", settings], user=server.user, cwd=server.folder
    ) as process:
        try:
            pooled = db.replace(f":{server.port}/", f":{port}/")
            patiently(experiments, pooled)
            yield pooled, point_at
        finally:
            process.kill()
