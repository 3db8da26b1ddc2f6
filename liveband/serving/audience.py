"""Who takes part: the screen in front of `choosing`, for `within`, `exposure`, links and `ends`.

Nothing here looks at the arm that a unit has drawn or would draw, so it favours no arm.
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from liveband.config.audience import arms_of
from liveband.errors import InvalidInput, StoreUnavailable
from liveband.serving import choosing, exposure, headcount
from liveband.serving.choosing import Choice, Choices, Request
from liveband.serving.handle import Handle, View
from liveband.store import links, lookup
from liveband.store.database import Session
from liveband.store.lookup import Logged


class _Served(NamedTuple):
    choices: list[Choice]
    outside: set[int]  # the places of those who do not take part
    new: int


def choose_many(handle: Handle, request: Request) -> Choices:
    served = _serve(handle, request)
    arms, ids, chances = ([choice[part] for choice in served.choices] for part in range(3))
    return Choices(arms, ids, chances, served.new)  # type: ignore[arg-type]


def choose(handle: Handle, unit: str | None, context: str | None) -> Choice:
    units, contexts = (None if one is None else [one] for one in (unit, context))
    return _serve(handle, Request(1, units, contexts=contexts)).choices[0]


def _serve(handle: Handle, request: Request) -> _Served:
    view = handle.current()
    outside = _off_their_arms(handle, view, request)
    if request.units and view.config.lineup.linked:
        request = request._replace(units=_people(handle, request.units))
    outside |= _unexposed(handle, view, request, outside)
    if view.config.settings.within:
        outside -= _pinned(handle, view, request, outside)
    inside = [row for row in range(request.size) if row not in outside]
    choices, new = _take_in(handle, view, request.only(inside) if outside else request)
    if outside:
        drawn, control = iter(choices), (view.names[_control(view)], None, 1.0)
        choices = [control if row in outside else next(drawn) for row in range(request.size)]
    return _Served(choices, outside, new)


def _people(handle: Handle, units: Sequence[str]) -> list[str]:
    """The id that stands for each unit that is being served. The links note that they were used."""
    with handle.database.read() as session:
        people = links.people(session, handle.id, units)
        others = [unit for unit, person in zip(units, people, strict=True) if unit != person]
        times = dict.fromkeys(others, float(handle.clock()))
        news = times and links.first_uses(session, handle.id, times)
    if news:
        # A returning visitor gets their arm even from a database that takes no writes.
        with suppress(StoreUnavailable), handle.database.write() as session:
            links.note_uses(session, handle.id, news)
    return people


def _control(view: View) -> int:
    """Even with a weight of 0, which says only who gets what inside; but not while withdrawn."""
    return next((arm for arm in view.config.available if arm in view.known), view.unlogged)


def _off_their_arms(handle: Handle, view: View, request: Request) -> set[int]:
    """Enrols everyone in each experiment of `within`, whatever the others say."""
    within, outside = view.config.settings.within, set[int]()
    if within and request.units is None:
        raise InvalidInput(
            f"{handle.name!r} is within {next(iter(within))!r}, so it must know who is on which "
            "arm there. Pass a unit"
        )
    there = Request(request.size, request.units, at=request.at, contexts=request.contexts)
    for name in within:
        served, wanted = _serve(handle.other(name), there), arms_of(within, name)
        outside |= served.outside
        outside |= {row for row, (arm, _, _) in enumerate(served.choices) if str(arm) not in wanted}
    return outside


def _unexposed(handle: Handle, view: View, request: Request, known: set[int]) -> set[int]:
    """Those who have a decision stay, or lowering the exposure would cut their windows short."""
    share = view.config.settings.exposure
    if share == 1 or (view.config.lineup.rollout is not None and not request.pinned):
        return set()
    if request.units is None:
        return set((handle.uniforms(request.size) >= share).nonzero()[0].tolist())
    places = exposure.places(handle.name, request.units)
    rows = [row for row, place in enumerate(places) if place >= share and row not in known]
    return {row for row, held in _held(handle, view, request, rows).items() if not held}


def _pinned(handle: Handle, view: View, request: Request, rows: set[int]) -> set[int]:
    """Those who were on a list. It has been sent, so nothing can change their arm."""
    found = _held(handle, view, request, list(rows))
    return {row for row, held in found.items() if any(turn.pinned for turn in held)}


def _held(
    handle: Handle, view: View, request: Request, rows: Sequence[int]
) -> dict[int, list[Logged]]:
    """The decisions that these items have already, in the request's round if it has one."""
    if not rows or not (units := request.units):
        return {row: [] for row in rows}
    with handle.database.read() as session:
        held = lookup.of_units(session, view.id, [units[row] for row in rows])
    if request.pinned or request.round is not None:
        held = {u: [turn for turn in own if turn.round == request.round] for u, own in held.items()}
    return {row: held.get(units[row], []) for row in rows}


def _take_in(handle: Handle, view: View, request: Request) -> tuple[list[Choice], int]:
    """Newcomers for whom the end leaves no room get what every later visitor gets."""
    ended_list = request.pinned and view.config.lineup.ending and not view.enrols
    if not ended_list and not headcount.may_fill(handle, view, request.size):
        return _draw(handle, request)

    def work(session: Session) -> tuple[list[int], list[Choice], int]:
        rows = _with_room(handle, view, request, headcount.room(handle, session))
        return rows, *_draw(handle, request.only(rows), alone=False)

    rows, choices, new = handle.database.transact(work, view.id)
    if len(rows) < request.size or not handle.snapshot().rewarded:
        view = handle.current()
    drawn, late = dict(zip(rows, choices, strict=True)), (view.names[view.unlogged], None, 1.0)
    return [drawn.get(row, late) for row in range(request.size)], new


def _with_room(handle: Handle, view: View, request: Request, room: float) -> list[int]:
    """The items that need no new decision, and the first of those that do."""
    admitted, rows = set[object](), []
    for row, held in _held(handle, view, request, range(request.size)).items():
        who = request.units[row] if request.units else row
        if not held and len(admitted) < room:
            admitted.add(who)
        if held or who in admitted:
            rows.append(row)
    return rows


def _draw(handle: Handle, request: Request, *, alone: bool = True) -> tuple[list[Choice], int]:
    if not request.size:
        return [], 0
    unit, context = (own[0] if own else None for own in (request.units, request.contexts))
    if alone and request == Request(1, request.units, contexts=request.contexts):
        return [choosing.choose(handle, unit, context, screened=True)], 0
    made = choosing.choose_many(handle, request, screened=True)
    return list(zip(*made[:3], strict=True)), made.new
