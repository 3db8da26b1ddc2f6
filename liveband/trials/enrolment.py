"""Randomise patients, each once, by the protocol's shares or in permuted blocks."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from liveband.config.protocol import Trial, whole_ratio
from liveband.config.protocol_values import stratum_name
from liveband.errors import ConfigConflict, ExperimentClosed, InvalidInput
from liveband.evidence.arrays import Floats
from liveband.inputs import checks
from liveband.policies.allocation import draw
from liveband.serving.choosing import Choices, Request, log_draws, repeat
from liveband.serving.handle import Handle
from liveband.store import lookup, trials
from liveband.store.database import Session
from liveband.trials.state import State


def enrol(handle: Handle, session: Session, state: State, request: Request) -> Choices:
    """Needs the experiment's lock. A patient who is already in gets their decision back."""
    view, (count, units, strata, at, round, *_) = state.view, request
    shared = {"time": state.now if at is None else float(at), "round": round}
    given = [None] * count if strata is None else list(map(stratum_name, strata))
    if units is None:
        return _randomise(handle, session, state, given, shared, {})
    held = {unit: rows[0] for unit, rows in lookup.of_units(session, view.id, units).items()}
    earlier = repeat(session, view, list(held.values()), as_logged=True)
    choices: dict[str, Any] = dict(zip(held, earlier, strict=True))
    fresh: dict[str, str | None] = {}
    for unit, stratum in zip(units, given, strict=True):
        if unit not in choices and fresh.setdefault(unit, stratum) != stratum:
            raise ConfigConflict(f"The patient {unit!r} is listed in two strata; keep one")
    own = {"unit": list(fresh), "turn": [0] * len(fresh)}
    made = _randomise(handle, session, state, list(fresh.values()), shared, own)
    choices.update(zip(fresh, zip(*made[:3], strict=True), strict=True))
    arms, public, chances = ([choices[unit][n] for unit in units] for n in range(3))
    return Choices(arms, public, chances, made.new)


def _randomise(
    handle: Handle,
    session: Session,
    state: State,
    strata: Sequence[str | None],
    shared: dict[str, Any],
    own: dict[str, Any],
) -> Choices:
    if not strata:
        return Choices([], [], [], 0)
    view, rules, enrolled = state.view, state.rules, len(state.roster)
    _check_room(handle.name, state, len(strata))
    _check_arms(handle.name, session, state)
    _check_strata(rules.trial, strata)
    warming, draws = min(max(rules.warmup - enrolled, 0), len(strata)), []
    for stretch in filter(None, (strata[:warming], strata[warming:])):
        shares = state.shares(enrolled)
        if rules.blocked:
            drawn = np.array(_from_blocks(handle, session, rules.trial, shares, stretch))
        else:
            drawn = draw(shares, handle.uniforms(len(stretch)))
        draws.append((shares, drawn))
        enrolled += len(stretch)
    own = own | {"stratum": strata}
    current = None if state.starts_period else state.heads
    return log_draws(handle, session, view, draws, shared | {"pinned": 1}, own, current)


def _check_room(name: str, state: State, count: int) -> None:
    if why := state.closed_because:
        raise ExperimentClosed(f"The trial {name!r} enrols nobody new: {why}")
    sizes = state.rules.trial.sizes
    if sizes and (room := sizes[-1] - len(state.roster)) < count:
        raise ExperimentClosed(
            f"The trial {name!r} has room for {room:,} more patients, not {count:,}; "
            "nobody was enrolled"
        )


def _check_arms(name: str, session: Session, state: State) -> None:
    """Code from before an amendment keeps to its arms. Leaving out an original one is a mistake."""
    view = state.view
    if unknown := set(view.config.active) - view.known:
        created = trials.latest(session, view.id, "create") or {}
        if min(unknown) < len(created.get("arms", ())):
            raise ConfigConflict(
                f"The trial {name!r} also randomises to {view.names[min(unknown)]!r}, which this "
                "process did not declare. Name all of its arms, or leave arms out"
            )


def _check_strata(trial: Trial, strata: Sequence[str | None]) -> None:
    for stratum in set(strata).difference(trial.strata) if trial.strata else ():
        problem = "needs a stratum" if stratum is None else f"has no stratum {stratum!r}"
        raise InvalidInput(f"This trial {problem}. {checks.suggest(stratum or '', trial.strata)}")


def _from_blocks(
    handle: Handle, session: Session, trial: Trial, shares: Floats, strata: Sequence[str | None]
) -> list[int]:
    """Draw each patient from what is left of their stratum's block.

    That is a random permutation, dealt one place at a time, so no list of future arms exists.
    At every place an arm's chance is its share. The chance given the block's earlier places
    is never logged or shown, since it would give away the block's size and its last arms.
    """
    ratio = list(whole_ratio(shares))
    names = [stratum or "" for stratum in strata]
    stored = trials.read_blocks(session, handle.id, list(set(names)))
    # A change of shares, as when an arm is dropped, ends the unfinished blocks.
    left = {name: block["left"] for name, block in stored.items() if block["ratio"] == ratio}
    uniforms: Iterator[float] = iter(handle.uniforms(2 * len(names)).tolist())
    arms = []
    for name in names:
        if not any(left.get(name, ())):
            repeats = trial.block_repeats[int(next(uniforms) * len(trial.block_repeats))]
            left[name] = [repeats * part for part in ratio]
        arms.append(int(draw(np.array(left[name]), next(uniforms))))
        left[name][arms[-1]] -= 1
    trials.write_blocks(
        session, handle.id, {k: {"ratio": ratio, "left": v} for k, v in left.items()}
    )
    return arms
