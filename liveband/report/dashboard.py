"""Live, read-only pages for every experiment in a database."""

import logging
import threading
import time
from collections.abc import Callable, Iterable
from functools import partial

from liveband.errors import InvalidInput, LivebandError, MissingExtra, UnknownExperiment
from liveband.experiment import Experiment, ledger_of
from liveband.inputs import checks, limits
from liveband.inputs.hosts import AllowedHosts, listen
from liveband.report import layout, list_page
from liveband.report.experiment_page import page
from liveband.report.list_page import Query
from liveband.report.live_list import LiveList
from liveband.store import urls

try:
    import flask
    from waitress.server import create_server
except ImportError as error:
    raise MissingExtra.naming("dashboard", "The dashboard") from error

_logger = logging.getLogger("liveband")
REFRESH = 15
# A page that took over a second of work is reused, so that watching it takes a tenth of a core.
_COSTLY, _REUSE = 1.0, 10


def create_app(
    db: urls.Source = None, *, allowed_hosts: Iterable[str] = (), refresh: int = REFRESH
) -> flask.Flask:
    """A WSGI application with no login. It answers to loopback names and `allowed_hosts`."""
    app = flask.Flask(__name__, static_folder=None)
    locks: dict[str, threading.Lock] = {}
    costly: dict[tuple[str, bool], tuple[int, float, str]] = {}
    experiments = LiveList(db)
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
                "Content-Security-Policy": f"{layout.live_policy()}; frame-ancestors 'none'",
                "X-Content-Type-Options": "nosniff",
                "Referrer-Policy": "no-referrer",
                "Cache-Control": "no-store",
            }
        )
        return response

    @app.errorhandler(LivebandError)
    def explain(error: LivebandError) -> tuple[str, int]:
        # An error's own words name the database, which a reader need not know.
        if missing := isinstance(error, UnknownExperiment):
            banner = layout.banner("warn", "Not found", "There is no experiment of that name.")
        else:
            _logger.warning("No page for %s. %s", flask.request.full_path, error)
            hint = "The dashboard's own log says why."
            banner = layout.banner("bad", "Unavailable", "Cannot use the database.", hint)
        body = layout.document("liveband", "", banner, home=True, refresh=refresh)
        return body, 404 if missing else 503

    @app.get("/")
    def listing() -> str:
        asked = flask.request.args
        query = Query(asked.get("q", ""), asked.get("show", ""), asked.get("page", 1, int))
        draw = partial(list_page.page, query=query, refresh=refresh)
        return experiments.shown(draw, archived=query.show == list_page.ARCHIVED)

    @app.get("/experiment")
    def experiment() -> str:
        name, full = flask.request.args.get("name", ""), "full" in flask.request.args
        try:
            checks.text("name", name, limits.NAME_LENGTH)
        except InvalidInput as error:
            raise UnknownExperiment(str(error)) from error
        shown = Experiment(name, db=db, create=False)
        stamp = ledger_of(shown).view.stamp  # new with each change, and each reuse of the name
        with locks.setdefault(name, threading.Lock()):
            version, until, made = costly.get((name, full), (None, 0.0, ""))
            if version != stamp or time.monotonic() >= until:
                started = time.thread_time()
                made = page(shown, refresh, full=full)
                if (cost := time.thread_time() - started) > _COSTLY:
                    costly[name, full] = (stamp, time.monotonic() + _REUSE * cost, made)
            return made

    return app


def serve(app: flask.Flask, host: str, port: int, ready: Callable[[str], None]) -> None:
    """Until Ctrl-C. `ready` gets the address once it is open; port 0 takes any free one."""
    listener, url = listen(host, port)
    with listener:
        server = create_server(app, sockets=[listener], ident="liveband")
        ready(url)
        server.run()
