"""The one table of endpoints, which both the application and its OpenAPI document follow."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any
from urllib.parse import parse_qsl

from liveband.errors import InvalidInput
from liveband.inputs import checks
from liveband.operations.access_keys import Kind
from liveband.web import bodies, decisions, ofrep, readings
from liveband.web.access import Callers
from liveband.web.messages import Request, Response, as_json
from liveband.web.reader import Reader
from liveband.web.refusals import Explainer
from liveband.web.served import Catalog

_STATS_QUERY: dict[str, type] = {"metric": str, "by": str}
_VERDICT_QUERY: dict[str, type] = {**_STATS_QUERY, "alpha": float, "margin": float}


@dataclass(frozen=True, slots=True)
class Route:
    id: str  # the name of its method in a generated client
    path: str  # a part in braces is an experiment's name
    summary: str
    handle: Callable[[Request], Awaitable[Response]]
    key: Kind | None  # the least that it needs
    body: type | None = None  # with one it is a POST, and otherwise a GET
    answer: type = dict
    query: Mapping[str, type] = field(default_factory=dict)

    @property
    def method(self) -> str:
        return "POST" if self.body else "GET"


def routes(catalog: Catalog, reader: Reader, callers: Callers, explainer: Explainer) -> list[Route]:
    async def health(_: Request) -> Response:
        await callers.keys.get()  # fails if the database does
        return as_json(bodies.Done("ok"))

    def reading(
        read: Callable[..., Response], path: str, summary: str, answer: type = dict, **query: type
    ) -> Route:
        async def handle(request: Request) -> Response:
            named = {"name": request.name} if "{" in path else {}
            return await reader.read(read, **named, **_options(request.query, query))

        return Route(read.__name__, path, summary, handle, "server", None, answer, query)

    def call(
        handle: Callable[..., Any], summary: str, body: type, answer: type, key: Kind = "client"
    ) -> Route:
        path = f"/v1/experiments/{{name}}/{handle.__name__}"
        bound = partial(handle, catalog)
        return Route(handle.__name__, path, summary, bound, key, body, answer)

    return [
        call(decisions.choose, "Draw an arm", bodies.Choose, bodies.Decision),
        call(decisions.record, "Record a reward", bodies.Record, bodies.Receipt),
        Route(
            "evaluate_flag",
            "/ofrep/v1/evaluate/flags/{key}",
            "OpenFeature: evaluate one flag",
            partial(ofrep.evaluate, catalog),
            "client",
            bodies.Evaluation,
            bodies.Flag,
        ),
        Route(
            "evaluate_flags",
            "/ofrep/v1/evaluate/flags",
            "OpenFeature: evaluate the flags that `experiments` in the context names",
            partial(ofrep.evaluate_named, catalog, explainer),
            "client",
            bodies.Evaluation,
            bodies.Flags,
        ),
        call(decisions.choose_many, "Draw a batch", bodies.ChooseMany, bodies.Decisions),
        call(decisions.record_many, "Record a batch", bodies.RecordMany, bodies.Receipts),
        call(decisions.assignment, "Look a unit up", bodies.Assignment, bodies.Assigned, "server"),
        call(decisions.link, "Say that two ids are one person", bodies.Link, bodies.Done, "server"),
        reading(
            readings.listing, "/v1/experiments", "The experiments, as `liveband list` has them"
        ),
        reading(
            readings.stats,
            "/v1/experiments/{name}/stats",
            "Each arm's figures, as `liveband stats` has them",
            **_STATS_QUERY,
        ),
        reading(
            readings.verdict,
            "/v1/experiments/{name}/verdict",
            "What is proven and what to do, as `liveband verdict` has it",
            **_VERDICT_QUERY,
        ),
        reading(readings.metrics, "/metrics", "Metrics for Prometheus", str),
        Route(
            "health", "/healthz", "Whether the database answers", health, None, answer=bodies.Done
        ),
    ]


def _options(query: bytes, kinds: Mapping[str, type]) -> dict[str, Any]:
    given = dict(parse_qsl(query.decode(errors="replace"), keep_blank_values=True))
    checks.known_keys(given, kinds, "the query")
    options = {}
    for name, text in given.items():
        try:
            options[name] = kinds[name](text)
        except ValueError:
            raise InvalidInput(f"{name} must be a number, got {checks.brief(text)}") from None
    return options
