"""The ASGI application: admit a request, find its route, read its body, and send the answer.

It uses no web framework, whose own work for each request would cost more than the decision.
"""

import re
from collections.abc import Awaitable, Callable, Iterable, MutableMapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import sqlalchemy as sa

from liveband.errors import InvalidInput, MissingExtra

try:
    import msgspec
    import prometheus_client  # noqa: F401  (here, so that the error names this extra)
except ImportError as error:
    raise MissingExtra.naming("server", "The HTTP service") from error

from liveband.inputs import limits
from liveband.store import connect, urls
from liveband.web import bodies, ofrep, openapi
from liveband.web.access import PREFLIGHT, Callers, Sites
from liveband.web.messages import Headers, Request, Response, as_json
from liveband.web.reader import Reader
from liveband.web.refusals import Explainer, Refusal, needs_server_key
from liveband.web.routes import Route, routes
from liveband.web.served import Catalog

Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]

_ALWAYS = [(b"cache-control", b"no-store"), (b"x-content-type-options", b"nosniff")]
_WITHOUT_BODY = (204, 304)
# Every request waits for the keys. With a timeout of their own they get a connection of their
# own, and so do not queue behind a write.
_KEYS_TIMEOUT = 5.0


def create_app(
    db: urls.Source = None,
    *,
    allowed_hosts: Iterable[str] = (),
    allowed_origins: Iterable[str] = (),
    require_key: bool = False,
    rate: float = limits.RATE,
    client_rate: float = limits.CLIENT_RATE,
) -> "Application":
    """The HTTP service for every experiment in `db`, as an ASGI application.

    It answers to loopback names, its own address and `allowed_hosts`, and to pages of
    `allowed_origins`. Callers need a key, except those on this machine while no key has been made
    and `require_key` is false. `rate` is the calls a second that it takes from one address, and
    `client_rate` the same for a client key.
    """
    database = connect.open_database(db, timeout=_KEYS_TIMEOUT)
    if not isinstance(db, sa.Engine):
        if database.label == ":memory:":
            raise InvalidInput("A database in memory cannot be served; give db= a file")
        db = database.url  # whatever becomes of the working folder and the environment
    threads = ThreadPoolExecutor(thread_name_prefix="liveband-lookup")
    callers = Callers(
        database, threads, require_key=require_key, rate=rate, client_rate=client_rate
    )
    return Application(
        Sites(allowed_hosts, allowed_origins),
        callers,
        Catalog(db, threads),
        Reader(db, database.label),
        Explainer(database.label),
    )


class Application:
    def __init__(
        self, sites: Sites, callers: Callers, catalog: Catalog, reader: Reader, explainer: Explainer
    ) -> None:
        self._sites, self._callers = sites, callers
        self._reader, self._explainer = reader, explainer
        self._routes = [
            *routes(catalog, reader, callers, explainer),
            Route("openapi", "/openapi.json", "This document", self._describe, None),
        ]
        self._patterns = [(_pattern(route.path), route) for route in self._routes]

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            await self._answer(scope, receive, send)
        elif scope["type"] == "lifespan":
            await receive()
            await send({"type": "lifespan.startup.complete"})
            await receive()
            self._reader.close()
            await send({"type": "lifespan.shutdown.complete"})
        else:
            await send({"type": "websocket.close"})

    async def _answer(self, scope: Message, receive: Receive, send: Send) -> None:
        prefix = scope.get("root_path", "")
        path, headers = scope["path"].removeprefix(prefix), dict(scope["headers"])
        route, name = self._find(path)
        request = Request(name, headers, scope["query_string"], prefix)
        cross_origin: Headers = ()
        try:
            cross_origin = self._sites.admit(headers, _address(scope.get("server")))
            if cross_origin and scope["method"] == "OPTIONS":
                response = Response(b"", 204, PREFLIGHT)
            else:
                response = await self._handle(route, request, scope, receive)
        except Exception as error:
            refusal = self._explainer.refusal(error, trusted=request.trusted)
            if path.startswith(ofrep.PREFIX):
                body = ofrep.failure(refusal, name)
            else:
                body = bodies.Error(refusal.code, refusal.message, refusal.index)
            response = as_json(body, refusal.status, refusal.headers)
        sent = [*_ALWAYS, *cross_origin, *response.headers]
        if response.status not in _WITHOUT_BODY:
            sent.append((b"content-type", response.content_type))
            sent.append((b"content-length", b"%d" % len(response.body)))
        await send({"type": "http.response.start", "status": response.status, "headers": sent})
        await send({"type": "http.response.body", "body": response.body})

    def _find(self, path: str) -> tuple[Route | None, str]:
        for pattern, route in self._patterns:
            if found := pattern.fullmatch(path):
                return route, found[1] if found.lastindex else ""
        return None, ""

    async def _handle(
        self, route: Route | None, request: Request, scope: Message, receive: Receive
    ) -> Response:
        if route is None:
            raise Refusal(404, "not_found", "There is no such path. /openapi.json lists them")
        if route.method != ("GET" if scope["method"] == "HEAD" else scope["method"]):
            allow = [(b"allow", route.method.encode())]
            raise Refusal(405, "method_not_allowed", f"This path takes {route.method}", allow)
        if route.key:
            caller = await self._callers.admit(request.headers, _address(scope.get("client")) or "")
            request.trusted, request.count_batch = caller.trusted, caller.count_batch
            if route.key == "server" and not caller.trusted:
                raise needs_server_key("use this path")
        if route.body:
            if request.query:
                raise InvalidInput("This path takes no query. Put every field in the JSON body")
            request.body = _decoded(await _body(request.headers, receive), route.body)
        return await route.handle(request)

    async def _describe(self, request: Request) -> Response:
        return as_json(openapi.document(self._routes, request.prefix))


def _pattern(path: str) -> re.Pattern[str]:
    """A name may hold any character. A slash in it arrives plain, even if it was sent escaped."""
    return re.compile("(.+)".join(map(re.escape, re.split(r"{\w+}", path))), re.DOTALL)


def _address(end: tuple[str, int] | None) -> str | None:
    return end[0] if end else None


async def _body(headers: dict[bytes, bytes], receive: Receive) -> bytes:
    # Any page can make a browser post a form. For JSON the browser asks us first.
    if headers.get(b"content-type", b"").partition(b";")[0].strip().lower() != b"application/json":
        raise Refusal(415, "not_json", "Send the body as JSON, with Content-Type: application/json")
    parts, size = [], 0
    while True:
        message = await receive()
        if message["type"] == "http.disconnect":
            raise Refusal(400, "invalid_json", "The body was cut short")
        parts.append(message.get("body", b""))
        if (size := size + len(parts[-1])) > limits.HTTP_BODY:
            raise Refusal(413, "too_large", f"A body can hold at most {limits.HTTP_BODY:,} bytes")
        if not message.get("more_body"):
            return b"".join(parts)


def _decoded(body: bytes, kind: type) -> Any:
    try:
        return msgspec.json.decode(body or b"{}", type=kind)
    except msgspec.ValidationError as error:
        raise InvalidInput(str(error)) from None
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise Refusal(400, "invalid_json", f"The body cannot be read: {error}") from None
