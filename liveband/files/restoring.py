"""The cells of an export that let `import` restore its experiment, from any subset of its rows."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from liveband.config.lineup import Config
from liveband.config.settings import Settings
from liveband.errors import InvalidInput
from liveband.inputs import checks
from liveband.serving.row_layout import KINDS

# With more arms than this, chances and settings would dwarf the rest, so a page has each once.
MOST_ARMS = 100
# The settings that are written even if they are the defaults, which a later release may change.
_ALWAYS = ("arms", "policy", "window")


def describe(config: Config, features: Mapping[str, str]) -> dict[str, Any]:
    """`features` has the kind of each key that has a column."""
    keys = {kind: [key for key, own in features.items() if own == kind] for kind in KINDS}
    context = {kind: own for kind, own in keys.items() if own}
    return _briefly(config) | ({"context": context} if context else {})


def read(cell: str) -> tuple[Config, dict[str, str]]:
    described = json.loads(cell)
    keys = checks.table("context", described.get("context", {}), KINDS)
    features = {key: kind for kind, own in keys.items() for key in own}
    return _filled(described), dict(sorted(features.items()))


def as_json(column: Sequence[Any]) -> list[str | None]:
    """Rows that share a value share the object, so each is written out only once."""
    distinct = dict(zip(map(id, column), column, strict=True))
    spelled = {key: own and json.dumps(own, separators=(",", ":")) for key, own in distinct.items()}
    return list(map(spelled.__getitem__, map(id, column)))


def _briefly(config: Config) -> dict[str, Any]:
    """Every row repeats this, so it leaves out what goes without saying."""
    whole = json.loads(config.to_json())
    bare = json.loads(Config(Settings.declare({"arms": config.settings.arms})).to_json())
    brief = {
        part: {k: v for k, v in own.items() if k in _ALWAYS or v != bare[part].get(k)}
        for part, own in whole.items()
    }
    if metrics := brief["settings"].get("metrics"):
        shorter = {name: own["kind"] if len(own) == 1 else own for name, own in metrics.items()}
        brief["settings"]["metrics"] = shorter
    try:
        # Some settings change the defaults of others.
        return brief if json.loads(_filled(brief).to_json()) == whole else whole
    except InvalidInput:
        return whole  # type: ignore[no-any-return]


def _filled(described: dict[str, Any]) -> Config:
    lineup = {"paused": [], "retired": []} | described["lineup"]
    settings = {"trial": None} | described["settings"]
    return Config.from_json(json.dumps({"settings": settings, "lineup": lineup}))
