"""choose and record, one at a time or in batches; assignment and link.

An Idempotency-Key needs no table of its own. It is turned into what the ledger already counts
once: a unit for a decision, and a key for a reading. So it is committed with them, and holds
across workers, restarts and kills.
"""

import asyncio
import hashlib
import time
from datetime import datetime

from msgspec import UNSET

from liveband import results
from liveband.config.settings import DAY, Settings
from liveband.errors import InvalidInput
from liveband.inputs import checks, limits, times
from liveband.inputs.values import is_placeholder, missing_id
from liveband.web import bodies
from liveband.web.messages import Request, Response, as_json
from liveband.web.refusals import needs_server_key
from liveband.web.served import Catalog


async def choose(catalog: Catalog, request: Request) -> Response:
    body: bodies.Choose = request.body
    experiment, settings = await catalog.get(request.name)
    unit = body.unit
    if unit is None and (ids := _stand_in_units(settings, request, 1)):
        unit = ids[0]
    return as_json(_decision(await experiment.achoose(unit, context=body.context)))


async def choose_many(catalog: Catalog, request: Request) -> Response:
    body: bodies.ChooseMany = request.body
    n, units, contexts = body.n, body.units, body.contexts
    size = max(n or 0, len(units or ()), len(contexts or ()))
    request.count_batch(size)
    experiment, settings = await catalog.get(request.name)
    if units is None and (ids := _stand_in_units(settings, request, size if n is None else n)):
        n, units = None, [*ids]
    made = await asyncio.to_thread(experiment.choose_many, n, units=units, contexts=contexts)
    return as_json(bodies.Decisions(list(map(_decision, made))))


async def record(catalog: Catalog, request: Request) -> Response:
    body: bodies.Record = request.body
    _check_rights(request, by_unit=body.unit is not None, replace=body.replace)
    experiment = (await catalog.get(request.name)).experiment
    key = body.key
    if key is None and (keys := await _reading_keys(catalog, request, 1)):
        key = keys[0]
    receipt = await experiment.arecord(
        body.reward,
        decision=... if body.decision is UNSET else body.decision,
        unit=body.unit,
        metric=body.metric,
        key=key,
        at=_time(body.at),
        replace=body.replace,
    )
    return as_json(bodies.Receipt(receipt.status))


async def record_many(catalog: Catalog, request: Request) -> Response:
    body: bodies.RecordMany = request.body
    _check_rights(request, by_unit=body.units is not None, replace=body.replace)
    request.count_batch(len(body.rewards))
    experiment = (await catalog.get(request.name)).experiment
    keys = body.keys
    if derived := await _reading_keys(catalog, request, len(keys or body.rewards)):
        given = keys or [None] * len(derived)
        keys = [ours if own is None else own for own, ours in zip(given, derived, strict=True)]
    receipts = await asyncio.to_thread(
        experiment.record_many,
        body.rewards,
        decisions=body.decisions,
        units=body.units,
        metric=body.metric,
        keys=keys,
        at=_times(body.at) if isinstance(body.at, list) else _time(body.at),
        replace=body.replace,
    )
    return as_json(bodies.Receipts([receipt.status for receipt in receipts]))


async def assignment(catalog: Catalog, request: Request) -> Response:
    experiment = (await catalog.get(request.name)).experiment
    found = await asyncio.to_thread(experiment.assignment, request.body.unit)
    return as_json(_decision(found) if found else bodies.Assigned())


async def link(catalog: Catalog, request: Request) -> Response:
    experiment = (await catalog.get(request.name)).experiment
    await asyncio.to_thread(experiment.link, request.body.old, request.body.new)
    return as_json(bodies.Done("linked"))


def _decision(made: results.Decision) -> bodies.Decision:
    return bodies.Decision(made.arm, made.id, made.probability)


def _check_rights(request: Request, *, by_unit: bool, replace: bool) -> None:
    if not request.trusted and (by_unit or replace):
        raise needs_server_key("record by unit" if by_unit else "replace a reward")


def _repeatable_ids(request: Request, count: int) -> list[str] | None:
    """An id for each item, the same whenever this Idempotency-Key is sent. None without one."""
    if (given := request.headers.get(b"idempotency-key")) is None:
        return None
    # The same checks as for an order's key: all who send "undefined" would share one decision.
    text = given.decode("latin-1").strip('"')
    if is_placeholder(checks.text("Idempotency-Key", text, limits.UNIT_LENGTH)):
        raise missing_id("Idempotency-Key", text)
    digest = hashlib.sha256(text.encode()).hexdigest()[:32]
    return [f"request-{digest}-{place}" for place in range(count)]


def _stand_in_units(settings: Settings, request: Request, count: int) -> list[str] | None:
    """None for an experiment `within` another: there a made-up unit could show an arm to someone
    who is held out, so the library must go on refusing a call that names nobody."""
    return None if settings.within else _repeatable_ids(request, count)


async def _reading_keys(catalog: Catalog, request: Request, count: int) -> list[str] | None:
    """Only a mean takes each call without a key for a new reading. Any other reward is safe to
    repeat as it is, and a key would make it add up where it should be a duplicate."""
    metric, replace = request.body.metric, request.body.replace
    if metric is None or replace or (ids := _repeatable_ids(request, count)) is None:
        return None
    metrics = (await catalog.get(request.name)).settings.metrics
    if metric not in metrics:  # it may have been added a moment ago
        metrics = (await catalog.get(request.name, anew=True)).settings.metrics
    return ids if metric in metrics and metrics[metric].kind == "mean" else None


def _times(given: list[str | float | None]) -> list[str | float | None]:
    for place, at in enumerate(given):
        try:
            _time(at)
        except InvalidInput as error:
            raise error.at_item(place, len(given)) from None
    return given


def _time(at: str | float | None) -> str | float | None:
    """A day's grace covers a local time that is sent without its zone, and a fast clock."""
    if isinstance(at, str):
        _require_iso(at)
    if at is not None and times.span("at", at).start > time.time() + DAY:
        raise InvalidInput(
            f"at is {checks.brief(at)}, which is over a day ahead of the server's clock. Send the "
            "time at which the event happened, or leave at out to mean now"
        )
    return at


def _require_iso(at: str) -> None:
    """The library reads many more forms, but a program that sends one has probably slipped."""
    if at.replace(".", "", 1).isdecimal():
        raise InvalidInput(f"at is {checks.brief(at)}. Send Unix seconds as a number, not as text")
    try:
        datetime.fromisoformat(at)
    except ValueError:
        raise InvalidInput(
            f"at must be ISO text, such as 2026-03-31T14:05:00Z, or Unix seconds; "
            f"got {checks.brief(at)}"
        ) from None
