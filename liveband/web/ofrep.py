"""OpenFeature's remote evaluation protocol, OFREP 0.3. Evaluating a flag is `choose`."""

import asyncio
import functools
import hashlib
from typing import Any

import msgspec

from liveband.errors import InvalidInput
from liveband.evidence.arrays import Arm
from liveband.inputs import checks, limits, values
from liveband.inputs.flags import context_of, flag_value
from liveband.web import bodies
from liveband.web.messages import Request, Response, as_json
from liveband.web.refusals import Explainer, Refusal
from liveband.web.served import Catalog

PREFIX = "/ofrep/"
_UNIT, _NAMED = "targetingKey", "experiments"
_ERROR_CODES = {
    "invalid_json": "PARSE_ERROR",
    "targeting_key_missing": "TARGETING_KEY_MISSING",
    "invalid_input": "INVALID_CONTEXT",
    "unknown_experiment": "FLAG_NOT_FOUND",
}


async def evaluate(catalog: Catalog, request: Request) -> Response:
    return as_json(await _flag(catalog, request.name, request.body.context))


async def evaluate_named(catalog: Catalog, explainer: Explainer, request: Request) -> Response:
    """A browser asks for every flag as it starts. To answer with all would enrol each visitor in
    experiments that they never see, so only those that the context names are evaluated."""
    context = request.body.context
    names = _names(context.get(_NAMED, []))
    request.count_batch(len(names))
    if names:
        _unit(context)

    async def flag_or_error(name: str) -> bodies.Flag | bodies.Error:
        try:
            return await _flag(catalog, name, context)
        except Exception as error:
            refusal = explainer.refusal(error, trusted=request.trusted)
            if refusal.status >= 500:  # so that the provider keeps the flags that it has
                raise refusal from error
            return failure(refusal, name)

    body = msgspec.json.encode(bodies.Flags(await asyncio.gather(*map(flag_or_error, names))))
    tag = f'"{hashlib.sha256(body).hexdigest()[:32]}"'.encode()
    if tag in request.headers.get(b"if-none-match", b""):
        return Response(b"", 304, [(b"etag", tag)])
    return Response(body, 200, [(b"etag", tag)])


def failure(refusal: Refusal, flag: str) -> bodies.Error:
    code, message = refusal.code, refusal.message
    protocols = _ERROR_CODES.get(code, "GENERAL")
    return bodies.Error(code, message, None, flag or None, protocols, message)


async def _flag(catalog: Catalog, name: str, context: dict[str, Any]) -> bodies.Flag:
    experiment, settings = await catalog.get(name)
    attributes = {key: own for key, own in context.items() if key not in (_UNIT, _NAMED)}
    decision = await experiment.achoose(_unit(context), context=context_of(attributes))
    if decision.arm not in settings.arms:  # it was added a moment ago
        settings = (await catalog.get(name, anew=True)).settings
    variant = str(decision.arm)
    value = flag_value(variant, _flag_type(settings.arms))
    if decision.id is None:
        return bodies.Flag(name, value, variant, "STATIC", {})
    metadata: dict[str, str | float] = {"decision": decision.id}
    if decision.probability is not None:  # an imported decision may have none
        metadata["probability"] = decision.probability
    return bodies.Flag(name, value, variant, "SPLIT", metadata)


@functools.lru_cache(maxsize=1024)
def _flag_type(arms: tuple[Arm, ...]) -> type:
    """A request does not say which type it wants, so it is the first that fits every arm.

    >>> [_flag_type(arms).__name__ for arms in [("off", "on"), (0, 1), ("1", "1.5"), ("1", "b")]]
    ['bool', 'int', 'float', 'str']
    """
    kinds = (int, float, bool, dict, str)
    return next(k for k in kinds if all(flag_value(str(arm), k) is not None for arm in arms))


def _unit(context: dict[str, Any]) -> str:
    given = context.get(_UNIT)
    if given in (None, "") or values.is_placeholder(str(given)):
        message = "Set a targeting key, such as a user or session id; rewards are matched by it"
        raise Refusal(400, "targeting_key_missing", message)
    return values.label(_UNIT, given)


def _names(given: object) -> list[str]:
    names = [given] if isinstance(given, str) else given
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise InvalidInput(f"{_NAMED} must be a list of names, got {checks.brief(given)}")
    if len(names) > limits.CLIENT_BATCH:
        raise InvalidInput(f"{_NAMED} can name at most {limits.CLIENT_BATCH} experiments")
    return list(dict.fromkeys(names))
