"""Run the application on uvicorn."""

import gc
import multiprocessing
import os
import signal
import socket
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import Any

from liveband.errors import InvalidInput, MissingExtra
from liveband.inputs.hosts import is_loopback, listen
from liveband.operations import list_keys
from liveband.store import connect, urls
from liveband.web.app import Application, create_app

try:
    import uvicorn
    from uvicorn.supervisors import Multiprocess
except ImportError as error:
    raise MissingExtra.naming("server", "The HTTP service") from error

# Seconds that a shutdown waits for requests under way: longer than one can wait for the database.
_GRACE = int(connect.TIMEOUT) + 5
# Longer than the minute for which proxies keep an idle connection, so that they close it first.
_KEEP_ALIVE = 75
# A worker that is silent for so many seconds is replaced. On a busy machine it is slow to start.
_SILENCE = 30


def run(
    db: urls.Source,
    *,
    host: str,
    port: int,
    workers: int,
    ready: Callable[[str], None],
    allowed_hosts: Iterable[str] = (),
    **options: Any,
) -> None:
    """Until Ctrl-C or SIGTERM. `ready` gets the address once it is open. `options` are those of
    `create_app`."""
    options |= {"allowed_hosts": [host, *allowed_hosts], "require_key": not is_loopback(host)}
    create_app(db, **options)  # so that a bad option is one message, not a failure in each worker
    has_key = any(key.revoked is None for key in list_keys(db))
    if options["require_key"] and not has_key:
        raise InvalidInput(
            f"Other machines can reach {host or 'every address'}, so callers need a key, and there "
            "is none. Make one with: liveband key create"
        )
    config = uvicorn.Config(
        partial(_worker_app, db, options),
        factory=True,
        workers=workers,
        ws="none",
        lifespan="on",
        log_level="warning",
        access_log=False,
        server_header=False,
        timeout_keep_alive=_KEEP_ALIVE,
        timeout_graceful_shutdown=_GRACE,
        timeout_worker_healthcheck=_SILENCE,
    )
    listener, url = listen(host, port)
    with listener, suppress(KeyboardInterrupt):
        # Or an answer's body would wait 40 ms for its headers to be acknowledged.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        # Once it has shut down, uvicorn raises the signal again. Both then end as a success.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        ready(url)
        if workers == 1:
            uvicorn.Server(config).run([listener])
        else:
            Multiprocess(config, sockets=[listener]).run()


def _worker_app(db: urls.Source, options: dict[str, Any]) -> Application:
    def end_with(parent: multiprocessing.process.BaseProcess) -> None:
        parent.join()
        os.kill(os.getpid(), signal.SIGTERM)

    # A worker that outlived a killed server would keep the port from the next one.
    if parent := multiprocessing.parent_process():
        threading.Thread(target=end_with, args=[parent], daemon=True).start()
    # A full collection would otherwise go through every imported module while callers wait.
    gc.freeze()
    return create_app(db, **options)
