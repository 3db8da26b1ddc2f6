"""Fit the rows of a history to an experiment, or a new experiment to them."""

import re
from collections.abc import Iterator, Mapping
from operator import itemgetter
from typing import Any

import numpy as np

from liveband.config.settings import Settings
from liveband.evidence import undated
from liveband.files.history import splits
from liveband.files.history.rows import HistoryRows
from liveband.files.history.splits import Split
from liveband.files.tables.spool import Columns, Spool, length, objects
from liveband.inputs import checks, values

_CHUNK = 5_000
_CONTROLS = ("control", "placebo", "baseline", "original")


def new_settings(rows: HistoryRows, given: Mapping[str, Any]) -> Settings:
    """An export brings its own settings. Those `given` come first."""
    if rows.config:
        stored = rows.config.settings.to_dict() | {"trial": None}
        return Settings.declare(stored | dict(given))
    if not rows.arms and "arms" not in given:
        raise rows.table.no_rows()
    spelled: dict[str, str] = {}
    for arm, line in () if "arms" in given else rows.arms.items():
        first = spelled.setdefault(values.spelling(arm), arm)
        if first != arm:
            problem = f"higher up it is spelled {first!r}. If they differ, declare the arms"
            raise rows.table.fault(line, "arm", arm, problem)
    inferred: dict[str, Any] = {
        "arms": sorted(rows.arms, key=_control_first),
        "rewards": "binary" if rows.binary else "number",
    }
    if given.get("goal") == "min":
        inferred["default_reward"] = None
    return Settings.declare(inferred | dict(given))


def _control_first(arm: str) -> tuple[bool, list[str]]:
    """Then by name, with 2 before 10."""
    parts = re.split(r"(\d+)", arm.lower())
    return arm.lower() not in _CONTROLS, [p.zfill(200) if p.isdigit() else p for p in parts]


def with_arms(settings: Settings, rows: HistoryRows, *, may_add: bool) -> Settings:
    """A name that the experiment lacks is more often a typo than a new arm."""
    known = dict.fromkeys(map(str, settings.arms))
    new = [arm for arm in rows.arms if arm not in known]
    if new and not may_add:
        hint = checks.suggest(new[0], known)
        problem = f"the experiment has no such arm. {hint} To add it, pass add_arms=True"
        raise rows.table.fault(rows.arms[new[0]], "arm", new[0], problem)
    return Settings.declare(settings.to_dict() | {"arms": [*settings.arms, *new]})


def prepare(
    rows: HistoryRows, spool: Spool, settings: Settings, split: Split | None, now: float
) -> Iterator[Columns]:
    """Chunks in the order of time, with the experiment's arms and every column that is stored."""
    names = list(map(str, settings.arms))
    places = np.array([names.index(arm) for arm in rows.arms], np.int64)
    fixed = None
    if split is not None:
        fixed = splits.declared(split, list(rows.arms), settings)
    elif not rows.config:
        fixed = splits.evident(spool, len(places))
    paired = fixed is None and not rows.config and splits.complementary(spool, len(places))

    def stored(chances: Any) -> bytes:
        table = np.zeros(len(names), "<f8")
        table[places[: len(chances)]] = chances
        return table.tobytes()

    # Estimators that forget go by the order of rows, and many reports list the newest first.
    ordered = rows.config or rows.counted or "time" not in rows.table
    for chunk in spool if ordered else spool.sorted_by(itemgetter("time"), _CHUNK):
        blank = np.full(length(chunk), np.nan)
        own = chunk.setdefault("probability", blank)
        if fixed is not None:
            if (differs := np.abs(own - fixed[chunk["arm"]]) > 0.005).any():
                line, value = chunk["line"][differs][0], float(own[differs][0])
                raise rows.table.fault(line, "probability", value, "it contradicts split=")
            tables = [tuple(fixed.tolist())] * len(blank)
        elif paired:
            pairs = zip(chunk["arm"].tolist(), own.tolist(), strict=True)
            tables = [(1 - p, p) if arm else (p, 1 - p) for arm, p in pairs]
        else:
            tables = list(chunk.get("chances", [()] * len(blank)))
        known = {each: stored(each) for each in set(tables) if each}
        chunk["chances"] = objects(map(known.get, tables))
        chunk["arm"] = places[chunk["arm"]]
        chunk["time"] = np.nan_to_num(
            chunk["time"], nan=undated.decision_time(now, settings.window)
        )
        at = chunk.pop("reward_time", blank)
        chunk["at"] = np.where(np.isnan(at), chunk["time"] + undated.UNKNOWN_DELAY, at)
        yield chunk
