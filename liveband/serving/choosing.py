"""Draw arms and log the decisions."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from liveband.errors import ExperimentClosed
from liveband.evidence.arrays import Arm, Floats, Ints
from liveband.policies.allocation import draw
from liveband.results import Unserved
from liveband.serving import (
    allocation_cache,
    detected_changes,
    guarding,
    ids,
    stand_ins,
    verdict_cache,
)
from liveband.serving.handle import Handle, View
from liveband.store import catalog, lookup, writer
from liveband.store.database import Session
from liveband.store.lookup import Logged

# The arm, the id (None if unlogged) and the probability (None if imported without one).
Choice = tuple[Arm, str | None, float | None]


class Request(NamedTuple):
    """A batch of decisions to make."""

    size: int  # the number of `units`, if there are any
    units: Sequence[str] | None = None
    strata: Sequence[str] | None = None
    at: float | None = None
    round: str | None = None  # units draw afresh in a new one
    pinned: bool = False  # they keep an arm that is withdrawn, and are never served unlogged
    contexts: Sequence[str | None] | None = None  # as `inputs.contexts.stored` gives them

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


def choose(
    handle: Handle, unit: str | None, context: str | None = None, screened: bool = False
) -> Choice:
    row: dict[str, Any] = {"unit": unit, "turn": None, "context": context}
    view = handle.view
    while True:
        if unit is not None:
            with handle.database.read() as session:
                held = lookup.of_units(session, view.id, [unit]).get(unit)
                if held:
                    view = handle.reload()
                if view.screens and not screened:
                    raise Unscreened
                if held and (kept := _kept(view, held)):
                    return repeat(session, view, [kept])[0]
            row["turn"] = _next_turn(held)
            row["context"] = held[0].context if held else context
        elif view.screens and not screened:
            raise Unscreened
        now = handle.clock()
        if lease := allocation_cache.current(handle, view, now):
            row |= lease.guard
        else:
            seen, (view, lease) = view, allocation_cache.renew(handle)
            if view.stamp != seen.stamp:
                continue
            if lease is None:
                return _unlogged(view)
            # It was fresh during this call. Checking again could starve us under load.
            row |= lease.guard | allocation_cache.UNLIMITED
        arm = bisect_right(lease.cumulative, handle.uniform() * lease.cumulative[-1])
        row["arm"], row["time"], row["token"] = arm, float(now), ids.new_token()
        if logged := handle.database.commit(writer.decision, row):
            allocation_cache.note_row(handle, view, "decision_limit", logged[0][0])
            return view.names[arm], ids.write(logged[0][0], row["token"]), lease.chances[arm]
        lease.spent = True


def choose_many(handle: Handle, request: Request, screened: bool = False) -> Choices:
    count, units, _, at, round, pinned, contexts = request
    shared = {"pinned": 1 if pinned else None, "round": round}

    def work(session: Session) -> Choices:
        view = handle.reload()
        if view.screens and not screened:
            raise Unscreened
        time = {"time": float(handle.clock() if at is None else at)}
        if units is None:
            return _enrol(
                handle,
                session,
                view,
                count,
                shared | time,
                {"context": contexts} if contexts else {},
            )
        distinct = list(dict.fromkeys(units))
        held = lookup.of_units(session, view.id, distinct)
        kept = {}
        for unit, rows in held.items():
            if pinned:
                # A list that is assigned again gets its own earlier rows, whatever came since.
                same = [row for row in rows if row.round == round]
                if same and (own := [row for row in same if row.pinned]):
                    kept[unit] = own[0]
                elif same and (standing := _kept(view, same)):
                    kept[unit] = standing
            elif round in (None, rows[-1].round) and (standing := _kept(view, rows)):
                kept[unit] = standing
        fresh = [unit for unit in distinct if unit not in kept] if kept else distinct
        turns = [_next_turn(held.get(unit)) for unit in fresh] if held else [0] * len(fresh)
        columns: dict[str, Sequence[Any]] = {"unit": fresh, "turn": turns}
        if contexts or held:
            columns["context"] = _first_contexts(request, fresh, held)
        made = _enrol(handle, session, view, len(fresh), shared | time, columns)
        if len(fresh) == len(units):
            return made
        repeated = repeat(session, view, list(kept.values()), as_logged=pinned)
        by_unit = dict(zip([*fresh, *kept], [*zip(*made[:3], strict=True), *repeated], strict=True))
        arms, public, chances = map(list, zip(*map(by_unit.__getitem__, units), strict=True))
        return Choices(arms, public, chances, made.new)

    # All before the lock, which others wait for.
    marks = handle.summarise()
    guarding.watch(handle, marks.decision)
    verdict_cache.recent_needs(handle, marks)
    return handle.database.transact(work, handle.id)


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


def _enrol(
    handle: Handle,
    session: Session,
    view: View,
    count: int,
    shared: dict[str, Any],
    columns: dict[str, Sequence[Any]],
) -> Choices:
    if not count or not view.enrols:
        if count and shared["pinned"]:
            raise ExperimentClosed(
                f"The experiment {handle.name!r} is {view.config.lineup.status}, and cannot assign "
                f"new units, such as {columns['unit'][0]!r}. Reopen it, or leave them out"
            )
        arm, _, chance = _unlogged(view)
        return Choices([arm] * count, [None] * count, [chance] * count, 0)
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
    handle.summary_cache(view).offer("decisions", rows, arms, shared["time"])
    public: list[Any] = ids.write_many(rows, tokens)
    names = list(map(view.names.__getitem__, own["arm"]))
    return Choices(names, public, tables[drawn_from, arms].tolist(), len(rows))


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
