"""Live, read-only pages for every experiment in a database."""

import threading
import time
from collections.abc import Callable, Iterable
from urllib.parse import urlencode

import htpy as h

from liveband.errors import InvalidInput, LivebandError, MissingExtra, UnknownExperiment
from liveband.experiment import Experiment, ledger_of
from liveband.inputs.hosts import AllowedHosts, listen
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
    allowed = AllowedHosts(allowed_hosts)

    @app.before_request
    def refuse_foreign_hosts() -> flask.Response | None:
        # Flask's TRUSTED_HOSTS cannot list an IPv6 address.
        if flask.request.headers.get("Host", "") in allowed:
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
    listener, url = listen(host, port)
    with listener:
        server = create_server(app, sockets=[listener], ident="liveband")
        ready(url)
        server.run()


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
