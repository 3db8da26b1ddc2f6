"""The cells of an export that let `import` restore its experiment, from any subset of its rows."""

import json
from typing import Any

from liveband.config.lineup import Config
from liveband.config.settings import Settings
from liveband.errors import InvalidInput

FIELDS = ("pinned", "allocation", "chances", "experiment")
# With more arms than this, the last two would dwarf the rest, and are written only once a page.
MOST_ARMS = 100
# The settings that are written even if they are the defaults, which a later release may change.
_ALWAYS = ("arms", "policy", "window")


def describe(config: Config) -> dict[str, Any]:
    """Every row repeats this, so it leaves out what goes without saying."""
    whole = json.loads(config.to_json())
    bare = json.loads(Config(Settings.declare({"arms": config.settings.arms})).to_json())
    brief = {
        part: {k: v for k, v in own.items() if k in _ALWAYS or v != bare[part].get(k)}
        for part, own in whole.items()
    }
    try:
        # Some settings change the defaults of others.
        return brief if json.loads(_filled(brief).to_json()) == whole else whole
    except InvalidInput:
        return whole  # type: ignore[no-any-return]


def read_config(cell: str) -> Config:
    return _filled(json.loads(cell))


def _filled(described: dict[str, Any]) -> Config:
    lineup = {"paused": [], "retired": []} | described["lineup"]
    settings = {"trial": None} | described["settings"]
    return Config.from_json(json.dumps({"settings": settings, "lineup": lineup}))
