"""Draw arms and log the decisions."""

from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from liveband.errors import ExperimentClosed
from liveband.evidence.arrays import Arm, Floats, Ints
from liveband.inputs import unit_types
from liveband.policies.allocation import draw
from liveband.results import Unserved
from liveband.serving import (
    allocation_cache,
    context_model,
    detected_changes,
    guarding,
    ids,
    own_chances,
    stand_ins,
    verdict_cache,
)
from liveband.serving.handle import Handle, View
from liveband.store import catalog, lookup, schema, writer
from liveband.store.database import SMALL_BATCH, Raced, Session
from liveband.store.lookup import Logged

# The arm, the id (None if unlogged) and the probability (None if imported without one).
Choice = tuple[Arm, str | None, float | None]
_NO_UNIT: dict[str, Any] = {}


class Request(NamedTuple):
    """A batch of decisions to make."""

    size: int  # the number of `units`, if there are any
    units: Sequence[str] | None = None
    strata: Sequence[str] | None = None
    at: float | None = None
    round: str | None = None  # units draw afresh in a new one
    pinned: bool = False  # they keep an arm that is withdrawn, and are never served unlogged
    contexts: Sequence[str | None] | None = None  # as `inputs.contexts.stored` gives them

    @property
    def is_from_list(self) -> bool:
        return self.pinned or self.at is not None or self.round is not None

    def only(self, rows: Sequence[int]) -> "Request":
        """These of its items."""
        fields: list[Any] = [
            [field[row] for row in rows] if isinstance(field, list | tuple) else field
            for field in self[1:]
        ]
        return Request(len(rows), *fields)


class Unscreened(Exception):
    """The experiment has come to choose who takes part, so the call belongs in `audience`."""


class Choices(NamedTuple):
    """Columns, in the order of the request."""

    arms: list[Arm]
    ids: list[str | None]
    probabilities: list[float | None]
    new: int  # how many decisions were logged


class _SortedOut(NamedTuple):
    """Who in a batch needs a new decision, and who has one."""

    new: int
    columns: dict[str, Sequence[Any]]  # of the new ones
    repeated: dict[str, Choice]  # by unit


def choose(
    handle: Handle, unit: str | None, context: str | None = None, screened: bool = False
) -> Choice:
    view, own = handle.view, _NO_UNIT
    while True:
        if unit is not None:
            with handle.database.read() as session:
                held = lookup.of_units(session, view.id, [unit]).get(unit)
                if held:
                    view = handle.reload(session)
                if view.screens and not screened:
                    raise Unscreened
                if held and (kept := _kept(view, held)):
                    return repeat(session, view, [kept])[0]
            kind, turn = unit_types.CODES.get(type(unit)), _next_turn(held)
            own = {"unit": unit, "unit_type": kind, "turn": turn}
            context = held[0].context if held else context
        elif view.screens and not screened:
            raise Unscreened
        now = handle.clock()
        if lease := allocation_cache.current(handle, view, now):
            row = lease.guard | own
        else:
            seen, (view, lease) = view, allocation_cache.renew(handle)
            if view.stamp != seen.stamp:
                continue
            if lease is None:
                return _unlogged(view)
            # It was fresh during this call. Checking again could starve us under load.
            row = lease.guard | own | allocation_cache.UNLIMITED
        if lease.chooser:
            arm, chance, row["chances"] = own_chances.draw(lease.chooser, context, handle.uniform())
        else:
            arm = bisect_right(lease.cumulative, handle.uniform() * lease.cumulative[-1])
            chance = lease.chances[arm]
        row["arm"], row["time"], row["context"] = arm, float(now), context
        row["token"] = token = ids.new_token()
        statement = writer.decision(unit is not None, bool(context), lease.chooser is not None)
        if logged := handle.database.commit(statement, row):
            lease.decisions_left -= 1
            return view.names[arm], ids.write(logged, token), chance
        lease.end()


def choose_many(handle: Handle, request: Request, screened: bool = False) -> Choices:
    # A lease that was issued inside a transaction would reach other threads before its commit.
    if request.size <= SMALL_BATCH and not (request.is_from_list or handle.database.is_held_here()):
        with suppress(Raced):
            if made := _on_lease(handle, request, screened):
                return made

    def work(session: Session) -> Choices:
        view = handle.reload(session)
        if view.screens and not screened:
            raise Unscreened
        sorted_out = _sort_out(session, view, request, _held(session, view, request))
        return _in_order(request, sorted_out, _enrol(handle, session, view, request, sorted_out))

    # All before the lock, which others wait for.
    marks = handle.summarise()
    guarding.watch(handle, marks.decision)
    verdict_cache.recent_needs(handle, marks)
    context_model.standing(handle, handle.view, marks)
    return handle.database.transact(work, handle.id)


def _on_lease(handle: Handle, request: Request, screened: bool) -> Choices | None:
    """Draw a small batch as `choose` draws one. None if it needs allocations of its own."""
    view = handle.view
    while True:
        sorted_out = _SortedOut(request.size, _anonymous(request), {})
        if request.units is not None:
            with handle.database.read() as session:
                if held := _held(session, view, request):
                    view = handle.reload(session)
                sorted_out = _sort_out(session, view, request, held)
        if view.screens and not screened:
            raise Unscreened
        if not (count := sorted_out.new):
            return _in_order(request, sorted_out, _all_unlogged(view, 0))
        now = handle.clock()
        if lease := allocation_cache.current(handle, view, now):
            guard = lease.guard
        else:
            seen, (view, lease) = view, allocation_cache.renew(handle)
            if view.stamp != seen.stamp:
                continue
            if lease is None:
                return _in_order(request, sorted_out, _all_unlogged(view, count))
            guard = lease.guard | allocation_cache.UNLIMITED
        # No reward arrives within a batch, so it is enough that the lease stands as it begins.
        # But where decisions themselves move the chances, the lease must have room for all.
        settings = view.config.settings
        if strict := settings.policy.counts_decisions or settings.warmup > 0:
            guard = lease.guard | {"decision_limit": lease.guard["decision_limit"] - count + 1}
            if guard["decision_limit"] < guard["decision_mark"]:
                return None
        columns, chances = _drawn(lease, sorted_out.columns, handle.uniforms(count))
        stored = writer.with_unit_types(columns) if request.units else columns
        statement = writer.several_decisions(tuple(stored))
        if rows := handle.database.commit_all(statement, guard | {"time": float(now)}, stored):
            lease.decisions_left -= count
            names = [view.names[arm] for arm in columns["arm"]]
            made = Choices(
                names, list(map(ids.write, rows, columns["token"])), list(chances), count
            )
            return _in_order(request, sorted_out, made)
        lease.end()
        if strict:
            return None


def _drawn(
    lease: allocation_cache.Lease, columns: dict[str, Sequence[Any]], uniforms: Floats
) -> tuple[dict[str, Sequence[Any]], list[float]]:
    """The columns with the draws added, and the chance of each arm that was drawn."""
    if lease.chooser:
        return own_chances.draw_many(lease.chooser, columns, uniforms)
    edges = lease.cumulative
    arms = [bisect_right(edges, each * edges[-1]) for each in uniforms.tolist()]
    drawn = columns | {"token": ids.new_tokens(len(arms)), "arm": arms}
    return drawn, [lease.chances[arm] for arm in arms]


def _held(session: Session, view: View, request: Request) -> dict[str, list[Logged]]:
    return lookup.of_units(session, view.id, request.units) if request.units else {}


def _anonymous(request: Request) -> dict[str, Sequence[Any]]:
    return {"context": request.contexts} if request.contexts else {}


def _sort_out(
    session: Session, view: View, request: Request, held: dict[str, list[Logged]]
) -> _SortedOut:
    if request.units is None:
        return _SortedOut(request.size, _anonymous(request), {})
    round, kept = request.round, {}
    for unit, rows in held.items():
        if request.pinned:
            # A list that is assigned again gets its own earlier rows, whatever came since.
            same = [row for row in rows if row.round == round]
            if same and (own := [row for row in same if row.pinned]):
                kept[unit] = own[0]
            elif same and (standing := _kept(view, same)):
                kept[unit] = standing
        elif round in (None, rows[-1].round) and (standing := _kept(view, rows)):
            kept[unit] = standing
    distinct = list(dict.fromkeys(request.units))
    fresh = [unit for unit in distinct if unit not in kept] if kept else distinct
    turns = [_next_turn(held.get(unit)) for unit in fresh] if held else [0] * len(fresh)
    columns: dict[str, Sequence[Any]] = {"unit": fresh, "turn": turns}
    if request.contexts or held:
        columns["context"] = _first_contexts(request, fresh, held)
    repeated = repeat(session, view, list(kept.values()), as_logged=request.pinned) if kept else []
    return _SortedOut(len(fresh), columns, dict(zip(kept, repeated, strict=True)))


def _in_order(request: Request, sorted_out: _SortedOut, made: Choices) -> Choices:
    """The new decisions and the repeated ones, as they were asked for."""
    if request.units is None or sorted_out.new == request.size:
        return made
    new = zip(sorted_out.columns["unit"], zip(*made[:3], strict=True), strict=True)
    by_unit = dict(new) | sorted_out.repeated
    arms, public, chances = map(list, zip(*map(by_unit.__getitem__, request.units), strict=True))
    return Choices(arms, public, chances, made.new)


def _first_contexts(
    request: Request, fresh: Sequence[str], held: dict[str, list[Logged]]
) -> list[str | None]:
    """A unit that moves to another arm keeps its first context, which no arm can have touched.

    A new round is a new occasion, with its own.
    """
    pairs = zip(request.units or (), request.contexts or (), strict=False)
    given = dict(reversed(list(pairs)))
    if request.round is None:
        given |= {unit: rows[0].context for unit, rows in held.items()}
    return list(map(given.get, fresh))


def _next_turn(held: list[Logged] | None) -> int:
    return (held[-1].turn or 0) + 1 if held else 0


def _kept(view: View, turns: list[Logged]) -> Logged | None:
    """The unit's decision, unless it needs a new one."""
    held = stand_ins.in_force(view.config.lineup, turns)
    return held if held.pinned or held.arm in view.config.active else None


def _unlogged(view: View) -> Choice:
    return view.names[view.unlogged], None, 1.0


def repeat(
    session: Session, view: View, held: list[Logged], *, as_logged: bool = False
) -> list[Choice]:
    """Earlier decisions, unless a rollout overrides them or this process cannot render them."""
    if view.config.lineup.rollout is not None and not as_logged:
        # Even for those who had drawn that arm, or only their rewards would have an id.
        return [_unlogged(view)] * len(held)
    return [
        (view.names[row.arm], ids.write(row.id, row.token), chance)
        if as_logged or row.arm in view.known
        # Its rewards must count, or old code would lose those of the new arm alone.
        else (view.names[view.unlogged], Unserved(ids.write(row.id, row.token)), 1.0)
        for row, chance in zip(held, lookup.probabilities(session, view.id, held), strict=True)
    ]


def _all_unlogged(view: View, count: int) -> Choices:
    arm, _, chance = _unlogged(view)
    return Choices([arm] * count, [None] * count, [chance] * count, 0)


def _enrol(
    handle: Handle, session: Session, view: View, request: Request, sorted_out: _SortedOut
) -> Choices:
    count, columns, _ = sorted_out
    if not count or not view.enrols:
        if count and request.pinned:
            raise ExperimentClosed(
                f"The experiment {handle.name!r} is {view.config.lineup.status}, and cannot assign "
                f"new units, such as {columns['unit'][0]!r}. Reopen it, or leave them out"
            )
        return _all_unlogged(view, count)
    time = float(handle.clock() if request.at is None else request.at)
    shared = {"time": time, "pinned": 1 if request.pinned else None, "round": request.round}
    if chooser := context_model.known_chooser(handle, view):
        own, chances = own_chances.draw_many(chooser, columns, handle.uniforms(count))
        rows = writer.many(session, schema.decisions, view.id, shared, own)
        return _logged(handle, view, rows, own, time, chances)
    draws = list(_draws(handle, session, view, handle.uniforms(count)))
    return log_draws(handle, session, view, draws, shared, columns)


def log_draws(
    handle: Handle,
    session: Session,
    view: View,
    draws: Sequence[tuple[Floats, Ints]],
    shared: dict[str, Any],
    columns: dict[str, Sequence[Any]],
    heads: catalog.Heads | None = None,
) -> Choices:
    """Inside a write. Each of `draws` holds chances, and the arms that were drawn with them."""
    tables, drawn = np.array([own for own, _ in draws], "<f8"), [arms for _, arms in draws]
    drawn_from = np.repeat(np.arange(len(draws)), list(map(len, drawn)))
    arms, tokens = np.concatenate(drawn), ids.new_tokens(len(drawn_from))
    own = {"token": tokens, "arm": arms.tolist(), **columns}
    stored = [table.tobytes() for table in tables]
    rows = writer.add_decisions(session, view.id, stored, drawn_from, shared, own, heads)
    return _logged(handle, view, rows, own, shared["time"], tables[drawn_from, arms].tolist())


def _logged(
    handle: Handle,
    view: View,
    rows: Sequence[int],
    columns: Mapping[str, Any],
    time: float,
    probabilities: list[Any],
) -> Choices:
    handle.summary_cache(view).offer("decisions", rows, columns["arm"], time)
    public: list[Any] = ids.write_many(rows, columns["token"])
    names = list(map(view.names.__getitem__, columns["arm"]))
    return Choices(names, public, probabilities, len(rows))


def _draws(
    handle: Handle, session: Session, view: View, uniforms: Floats
) -> Iterator[tuple[Floats, Ints]]:
    """Stretches of a batch: the chances, and the arms drawn with them.

    No reward arrives within a batch, so there is one stretch unless decisions move the chances.
    """
    settings = view.config.settings
    snapshot = handle.snapshot_at(session, view, handle.heads(session)[1].marks)
    snapshot.needs = guarding.steered(handle, view, verdict_cache.known_needs(handle, view))
    detected_changes.keep(handle, snapshot)
    extra, done = np.zeros(len(view.names)), 0
    while done < len(uniforms):
        situation = snapshot.situation(view.offered, extra)
        if snapshot.count + done < settings.warmup:
            size = settings.warmup - snapshot.count - done
        elif settings.policy.counts_decisions:
            size = max(snapshot.lifetime(situation), done // 50)
        else:
            size = len(uniforms)
        table = snapshot.allocate(situation)
        drawn = draw(table[None], uniforms[None, done : done + size])[0]
        yield table, drawn
        extra += np.bincount(drawn, minlength=len(extra))
        done += size
