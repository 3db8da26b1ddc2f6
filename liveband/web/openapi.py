"""The OpenAPI document, made from the table of routes and the types of the bodies."""

import re
from collections.abc import Sequence
from typing import Any

import msgspec

import liveband
from liveband.web import bodies, ofrep
from liveband.web.routes import Route

_REFERENCE = "#/components/schemas/{name}"
_FAILURES = {
    400: "The request breaks a rule, or its Host is not allowed. Nothing was written",
    401: "The key is missing, unknown or revoked",
    403: "The key or the origin may not do this, or the experiment is a trial",
    404: "There is no such experiment or decision",
    409: "It conflicts with what is stored. Nothing was written",
    413: "The body or the batch is too large",
    415: "The body is not application/json",
    429: "Too many calls. Wait for as many seconds as Retry-After says",
    503: "The database cannot be used now. It is safe to retry",
}
_IDEMPOTENCY = "A random text for each call. However often the call is sent, it counts once"


def document(routes: Sequence[Route], prefix: str) -> dict[str, Any]:
    """`prefix` is the path at which the application is mounted."""
    used = (kind for route in routes for kind in (route.body, route.answer, *route.query.values()))
    types = list(dict.fromkeys([bodies.Error, *filter(None, used)]))
    found, components = msgspec.json.schema_components(types, ref_template=_REFERENCE)
    schemas = dict(zip(types, found, strict=True))
    return {
        "openapi": "3.1.0",
        "info": {"title": "liveband", "version": liveband.__version__},
        "servers": [{"url": prefix or "/"}],
        "paths": {r.path: {r.method.lower(): _operation(r, schemas)} for r in routes},
        "components": {
            "schemas": components,
            "securitySchemes": {
                "bearer": {"type": "http", "scheme": "bearer"},
                "header": {"type": "apiKey", "in": "header", "name": "X-API-Key"},
            },
        },
    }


def _operation(route: Route, schemas: dict[type, Any]) -> dict[str, Any]:
    def content(kind: type) -> dict[str, Any]:
        media = "text/plain" if kind is str else "application/json"
        return {"content": {media: {"schema": schemas[kind]}}}

    text = {"type": "string", "minLength": 1}
    parameters: list[dict[str, Any]] = [
        {"name": name, "in": "path", "required": True, "schema": text}
        for name in re.findall(r"{(\w+)}", route.path)
    ]
    for name, kind in route.query.items():
        parameters.append({"name": name, "in": "query", "schema": schemas[kind]})
    if route.body and not route.path.startswith(ofrep.PREFIX):
        header = {"name": "Idempotency-Key", "in": "header", "description": _IDEMPOTENCY}
        parameters.append({**header, "schema": text})
    responses = {"200": {"description": "Done", **content(route.answer)}}
    if route.answer is bodies.Flags:
        responses["304"] = {"description": "The flags still match the ETag in If-None-Match"}
    for status, meaning in _FAILURES.items():
        responses[str(status)] = {"description": meaning, **content(bodies.Error)}
    operation = {
        "operationId": route.id,
        "summary": route.summary,
        "parameters": parameters,
        "responses": responses,
    }
    if route.key:
        operation["description"] = f"Needs a {route.key} key, except on loopback until one is made."
        operation["security"] = [{"bearer": []}, {"header": []}, {}]
    if route.body:
        operation["requestBody"] = content(route.body)
    return operation
