"""Fit the rows of a history to an experiment, or a new experiment to them."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from liveband.config import metrics
from liveband.config.settings import Settings
from liveband.evidence import undated
from liveband.files.addresses import Addresses
from liveband.files.history import balance, splits
from liveband.files.history.repeats import hashed
from liveband.files.history.rows import HistoryRows
from liveband.files.history.splits import Split
from liveband.files.tables.spool import Columns, Spool, length, objects
from liveband.inputs import checks, values
from liveband.inputs.fields import field

# What tells one row from another.
_CONTENT = ("arm", "reward", "token", "unit", "key", "round", "entries", "context")


def new_settings(rows: HistoryRows, given: Mapping[str, Any], control: object) -> Settings:
    """An export brings its own settings. Those `given` come first."""
    if rows.config:
        stored: dict[str, Any] = rows.config.settings.to_dict() | {"trial": None, "metrics": {}}
        return Settings.declare(stored | dict(given))
    if not rows.arms and "arms" not in given:
        raise rows.table.no_rows()
    spelled: dict[str, str] = {}
    for arm, line in () if "arms" in given else rows.arms.items():
        first = spelled.setdefault(values.spelling(arm), arm)
        if first != arm:
            problem = f"higher up it is spelled {first!r}. If they differ, declare the arms"
            raise rows.table.fault(line, "arm", arm, problem)
    arms = sorted(rows.arms, key=_control_first)
    if control is not None and "arms" not in given:
        arms.sort(key=checks.one_of("control", str(control), arms).__ne__)
    inferred: dict[str, Any] = {
        "arms": arms,
        "rewards": "binary" if rows.binary else "number",
    }
    if given.get("goal") == "min":
        inferred["default_reward"] = None
    return Settings.declare(inferred | dict(given))


def _control_first(arm: str) -> tuple[bool, list[str]]:
    """Then by name, with 2 before 10."""
    parts = re.split(r"(\d+)", arm.lower())
    return not splits.is_control(arm), [p.zfill(200) if p.isdigit() else p for p in parts]


def with_arms(settings: Settings, rows: HistoryRows, *, may_add: bool) -> Settings:
    """A name that the experiment lacks is more often a typo than a new arm."""
    known = dict.fromkeys(map(str, settings.arms))
    new = [arm for arm in rows.arms if arm not in known]
    if new and not may_add:
        hint = checks.suggest(new[0], known)
        problem = f"the experiment has no such arm. {hint} To add it, pass add_arms=True"
        raise rows.table.fault(rows.arms[new[0]], "arm", new[0], problem)
    return Settings.declare(settings.to_dict() | {"arms": [*settings.arms, *new]})


def with_metrics(settings: Settings, rows: HistoryRows) -> Settings:
    """Add those that it lacks. Those that it has stay as they are."""
    kept = metrics.amended(settings.metrics, rows.metrics()) | dict(settings.metrics)
    return Settings.declare(settings.to_dict() | {"metrics": kept})


def prepare(
    rows: HistoryRows,
    spool: Spool,
    settings: Settings,
    split: Split | None,
    now: float,
    addresses: Addresses,
) -> Iterator[Columns]:
    """The same chunks, with the experiment's arms and every column that is stored."""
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

    if fixed is not None and rows.context:
        for note in balance.uneven_features(spool):
            rows.table.remark(note)
    respelled = "unit" in rows.table and not rows.table.exact
    if respelled:
        addresses.expect(spool)
    rows.draws_each_time = fixed is None and {"probability", "time"} <= rows.table.used.keys()
    measured = sorted(filter(None, rows.outcomes))
    content = [*_CONTENT, *(field(name, metric) for metric in measured for name in _CONTENT)]
    window = max([settings.window, *(settings.for_metric(m).window for m in settings.metrics)])
    done = 0
    for chunk in spool:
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
        if respelled:
            chunk["unit"] = objects(addresses.respell(chunk["unit"].tolist()))
        telling = (chunk[name] for name in content if name in chunk)
        chunk["content"] = hashed(chunk["time"], *telling)
        chunk["row"] = np.arange(done, done := done + length(chunk))
        chunk["time"] = np.nan_to_num(chunk["time"], nan=undated.decision_time(now, window))
        for metric in rows.outcomes:
            at = chunk.pop(field("reward_time", metric), blank)
            unknown = chunk["time"] + undated.UNKNOWN_DELAY
            chunk[field("at", metric)] = np.where(np.isnan(at), unknown, at)
        yield chunk
