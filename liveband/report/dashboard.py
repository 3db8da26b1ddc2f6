"""Live, read-only pages for every experiment in a database."""

import ipaddress
import socket
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from urllib.parse import urlencode, urlsplit

import htpy as h

from liveband.errors import InvalidInput, LivebandError, MissingExtra, UnknownExperiment
from liveband.experiment import Experiment, ledger_of
from liveband.inputs.system_errors import raise_if_interrupt
from liveband.operations.overview import listing_table, overview
from liveband.report import layout
from liveband.report.experiment_page import page
from liveband.store import urls

try:
    import flask
    from waitress.server import create_server
except ImportError as error:
    raise MissingExtra.naming("dashboard", "The dashboard") from error

REFRESH = 15
# A page that took over a second of work is reused, so that watching it takes a tenth of a core.
_COSTLY, _REUSE = 1.0, 10


def create_app(
    db: urls.Source = None, *, allowed_hosts: Iterable[str] = (), refresh: int = REFRESH
) -> flask.Flask:
    """A WSGI application with no login. It answers to loopback names and `allowed_hosts`."""
    app = flask.Flask(__name__, static_folder=None)
    locks: dict[str, threading.Lock] = {}
    costly: dict[tuple[str, int], tuple[float, str]] = {}
    names = [allowed_hosts] if isinstance(allowed_hosts, str) else allowed_hosts
    allowed = {"localhost", *(_hostname(name) or name.lower() for name in names)}

    @app.before_request
    def refuse_foreign_hosts() -> flask.Response | None:
        # Another site can point its own name at this machine. Flask's TRUSTED_HOSTS would stop
        # that too, but cannot list an IPv6 address.
        name = _hostname(flask.request.headers.get("Host", ""))
        if name and (name in allowed or is_loopback(name)):
            return None
        refusal = "This host name is not allowed. Allow it when you start the dashboard.\n"
        return flask.Response(refusal, 400, mimetype="text/plain")

    @app.after_request
    def protect(response: flask.Response) -> flask.Response:
        response.headers.update(
            {
                "Content-Security-Policy": f"{layout.CONTENT_POLICY}; frame-ancestors 'none'",
                "X-Content-Type-Options": "nosniff",
                "Referrer-Policy": "no-referrer",
                "Cache-Control": "no-store",
            }
        )
        return response

    @app.errorhandler(LivebandError)
    def explain(error: LivebandError) -> tuple[str, int]:
        missing = isinstance(error, UnknownExperiment | InvalidInput)
        banner = layout.banner("warn", "Not found" if missing else "Unavailable", str(error))
        body = layout.document("liveband", "", banner, home=True, refresh=refresh)
        return body, 404 if missing else 503

    @app.get("/")
    def listing() -> str:
        return layout.document("Experiments", "Live and read-only", _listing(db), refresh=refresh)

    @app.get("/experiment")
    def experiment() -> str:
        shown = Experiment(flask.request.args.get("name", ""), db=db, create=False)
        key = (shown.name, ledger_of(shown).id)  # a deleted experiment's name can be used again
        with locks.setdefault(shown.name, threading.Lock()):
            until, made = costly.get(key, (0.0, ""))
            if time.monotonic() >= until:
                started = time.thread_time()
                made = page(shown, refresh)
                if (cost := time.thread_time() - started) > _COSTLY:
                    costly[key] = (time.monotonic() + _REUSE * cost, made)
            return made

    return app


def serve(app: flask.Flask, host: str, port: int, ready: Callable[[str], None]) -> None:
    """Until Ctrl-C. `ready` gets the address once it is open; port 0 takes any free one."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except (OSError, TypeError) as error:  # TypeError: a name that cannot be encoded
        raise_if_interrupt(error)
        raise InvalidInput(
            f"Cannot listen on {host}, port {port}: {error}. Try another host= or port="
        ) from error
    with listener:
        server = create_server(app, sockets=[listener], ident="liveband")
        bound, port = listener.getsockname()[:2]
        shown = "localhost" if ipaddress.ip_address(bound).is_unspecified else host
        ready(f"http://{f'[{shown}]' if ':' in shown else shown}:{port}/")
        server.run()


def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"


def _hostname(header: str) -> str | None:
    with suppress(ValueError):
        parts = urlsplit(f"//{header}")
        if parts.netloc == header and "@" not in header and parts.port != 0:
            return parts.hostname
    return None


def _listing(db: urls.Source) -> h.Node:
    header, cells, _, left = listing_table(overview(db))
    if not cells:
        hint = "Start one with: liveband create"
        return layout.banner("plain", "Empty", "There are no experiments here yet.", hint)
    # A name goes in the query, since a browser would resolve one such as ".." in a path.
    rows: list[list[h.Node]] = [
        [h.a(href="experiment?" + urlencode({"name": name}))[h.bdi[name]], *rest]
        for name, *rest in cells
    ]
    return h.section[layout.cards(list(map(str.title, header)), rows, left=left, shown=len(rows))]
