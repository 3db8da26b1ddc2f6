"""All that files, pages and operations may use of an experiment, beyond its public methods."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, Protocol

from liveband.config.lineup import Config, Lineup
from liveband.config.settings import Settings
from liveband.results import Status
from liveband.serving.choosing import Choices
from liveband.serving.handle import Clock, View
from liveband.serving.recording import RewardBatch, Rewards
from liveband.serving.snapshot import Snapshot
from liveband.store import reader, tail
from liveband.store.database import Database, Session


class Ledger(Protocol):
    """An experiment's rows, to read and write in bulk. `experiment.ledger_of` gives one."""

    database: Database
    name: str
    clock: Clock
    view: View

    @property
    def id(self) -> int: ...
    @property
    def settings(self) -> Settings: ...
    @property
    def lineup(self) -> Lineup: ...

    def visible(self, fields: Sequence[str]) -> Sequence[str]: ...
    def require_results(self) -> None: ...
    def reload(self) -> View: ...
    def heads(self, session: Session) -> tuple[View, tail.Heads]: ...
    def snapshot(self) -> Snapshot: ...
    def pages(self) -> Iterator[reader.Page]: ...
    def summarise(self) -> None: ...
    def choose_many(
        self,
        count: int,
        units: Sequence[str] | None = None,
        *,
        at: float | None = None,
        round: str | None = None,
        strata: Sequence[str] | None = None,
        pinned: bool = False,
    ) -> Choices: ...
    def record_many(self, rewards: Rewards, *, dry_run: bool = False) -> list[Status]: ...
    def write_rewards(self, session: Session, planned: RewardBatch) -> None: ...
    def set_through(self, through: float) -> None: ...
    def change(
        self,
        action: str,
        detail: dict[str, Any],
        reason: str | None,
        edit: Callable[[Config], Config],
    ) -> None: ...
