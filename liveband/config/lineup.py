"""Which arms an experiment serves now, and its whole stored configuration."""

import functools
import json
from dataclasses import asdict, dataclass

from liveband.config.settings import Settings
from liveband.config.unregistered import stored_policy
from liveband.errors import InvalidInput
from liveband.inputs import checks


@dataclass(frozen=True)
class Lineup:
    """Arms are named by their place in `Settings.arms`, which only ever grows."""

    paused: frozenset[int] = frozenset()
    retired: frozenset[int] = frozenset()
    closed: bool = False
    rollout: int | None = None
    through: float | None = None  # the time up to which loaded outcomes are complete

    @property
    def status(self) -> str:
        return "rolled out" if self.rollout is not None else "closed" if self.closed else "open"

    def status_of(self, place: int) -> str:
        return (
            "retired" if place in self.retired else "paused" if place in self.paused else "active"
        )


@dataclass(frozen=True)
class Config:
    settings: Settings
    lineup: Lineup = Lineup()

    @functools.cached_property
    def active(self) -> tuple[int, ...]:
        withdrawn = self.lineup.paused | self.lineup.retired
        return tuple(place for place in range(len(self.settings.arms)) if place not in withdrawn)

    @functools.cached_property
    def places(self) -> dict[str, int]:
        """By name as text, since 10 and "10" are one arm."""
        return {str(arm): place for place, arm in enumerate(self.settings.arms)}

    def place_of(self, arm: object) -> int:
        if str(arm) not in self.places:
            raise InvalidInput(
                f"There is no arm {checks.brief(arm)}. {checks.suggest(arm, self.places)}"
            )
        return self.places[str(arm)]

    def to_json(self) -> str:
        stored = {"settings": self.settings.to_dict(), "lineup": asdict(self.lineup)}
        return json.dumps(stored, default=sorted)

    @staticmethod
    def from_json(text: str) -> "Config":
        stored = json.loads(text)
        lineup = stored["lineup"]
        lineup |= {key: frozenset(lineup[key]) for key in ("paused", "retired")}
        policy = stored_policy(stored["settings"]["policy"])
        return Config(Settings.declare(stored["settings"] | {"policy": policy}), Lineup(**lineup))
