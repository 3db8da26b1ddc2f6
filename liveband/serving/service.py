"""Everything that one live experiment can do. A trial overrides parts of it."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from liveband.config import changes
from liveband.config.changes import Change
from liveband.errors import (
    InvalidInput,
    LivebandError,
    RewardConflict,
    StoreUnavailable,
    UnknownDecision,
)
from liveband.results import LogEntry, Stats, Status
from liveband.serving import (
    audience,
    changing,
    choosing,
    detected_changes,
    guarding,
    links,
    recording,
    standing,
    stats,
)
from liveband.serving.choosing import Choice, Choices, Request
from liveband.serving.handle import Handle
from liveband.serving.recording import Rewards
from liveband.serving.verdict_cache import recent_needs
from liveband.store import catalog, reader
from liveband.store.database import SMALL_BATCH, Raced, Session

_REWARDS_PER_SUMMARY = 2000
# The next choose can add so many rows to the verdict's sums itself, and then reads each only once.
_QUICK_TO_READ = 10_000
_BAD_REWARDS = (InvalidInput, RewardConflict, UnknownDecision)


class Service(Handle):
    """Units, keys and times arrive checked (see `values`); rewards and ids are checked here."""

    # Whether a timely first reward may be written without going through `plan`.
    has_shortcut = True
    _unsummarised = _unread = 0

    @property
    def rows_at_once(self) -> int:
        """A larger batch may be committed in parts: see `batches`."""
        return self.database.pacing.rows_at_once

    def visible(self, fields: Sequence[str], arms_because: str | None = None) -> Sequence[str]:
        """Those of the ledger's fields that may be shown. With a reason, the arm always may."""
        return fields

    def require_results(self) -> None:
        """Raise unless results by arm may be shown."""

    def allow_unlogged(self, remedy: str) -> None:
        """Raise, with this remedy, unless an arm may be served without being logged."""

    def choose(
        self, unit: str | None, stratum: str | None = None, context: str | None = None
    ) -> Choice:
        if stratum is not None:
            raise _no_strata()
        try:
            if not self.view.screens:
                return choosing.choose(self, unit, context)
        except choosing.Unscreened:
            pass
        return audience.choose(self, unit, context)

    def choose_many(self, request: Request) -> Choices:
        if request.strata is not None:
            raise _no_strata()
        choose = audience.choose_many if self.view.screens else choosing.choose_many
        try:
            made = choose(self, request)
        except choosing.Unscreened:
            made = audience.choose_many(self, request)
        self._wrote(made.new)
        return made

    def assignment(self, unit: str) -> Choice | None:
        with self.database.read() as session:
            if (held := standing.assigned(self, session, unit)) is None:
                return None
            ((arm, id, chance),) = choosing.repeat(session, self.view, [held], as_logged=True)
        return arm, id, chance if self.visible(["probability"]) else None

    def left_out(self, units: Sequence[str], rows: Sequence[int]) -> set[int]:
        with self.database.read() as session:
            return standing.left_out(self, session, units, rows)

    def link(self, old: str, new: str) -> None:
        """Here and in every experiment that this one is within, or a login could move a person."""
        config = self.reload().config
        if config.settings.trial:
            raise InvalidInput("A trial's patient has one id, under which they were randomised")
        for name in config.settings.within:
            self.other(name).link(old, new)
        if old == new:
            return
        if not config.lineup.linked:
            self.change(Change("first_link", {}, changes.first_link))
        with self.database.read() as session:
            if links.are_joined(session, self.id, old, new):  # as at most logins
                return
        now = float(self.clock())
        self.database.transact(lambda session: links.join(session, self.id, old, new, now), self.id)

    def record(
        self,
        value: object,
        decision: object,
        unit: str | None,
        at: float | None,
        key: str | None,
        replace: bool,
    ) -> Status:
        if self.has_shortcut and recording.record_timely(
            self, value, decision, unit, at, key, replace
        ):
            self._wrote(1)
            return "recorded"
        target: dict[str, Any] = {"decisions": [decision]} if unit is None else {"units": [unit]}
        return self.record_many(
            Rewards([value], **target, times=[at], keys=[key], replace=replace)
        )[0]

    def record_many(self, rewards: Rewards, *, dry_run: bool = False) -> list[Status]:
        """All or nothing. An error's `index` is the item at fault."""
        if dry_run:
            with self.database.read() as session:
                return self.plan(session, rewards).statuses

        def work(session: Session) -> recording.RewardBatch | LivebandError:
            try:
                planned = self.plan(session, rewards)
            except _BAD_REWARDS as error:
                return error  # a rollback would make the process forget its summaries
            self.write_rewards(session, planned)
            return planned

        planned, count = None, len(rewards.values)
        if self.has_shortcut and 1 < count <= SMALL_BATCH:
            if recording.record_all_timely(self, rewards):
                self._wrote(count)
                return ["recorded"] * count
            with suppress(Raced):
                planned = self.database.attempt(work)
        # Two batches could deadlock on each other's rows; a single reward cannot.
        unlocked = self.has_shortcut and count <= 1
        planned = planned or self.database.transact(work, None if unlocked else self.id)
        if isinstance(planned, LivebandError):
            raise planned
        self._wrote(len(planned.columns[0]))
        return planned.statuses

    def plan(self, session: Session, rewards: Rewards) -> recording.RewardBatch:
        return recording.plan(self, session, rewards)

    def write_rewards(self, session: Session, planned: recording.RewardBatch) -> None:
        recording.write(self, session, planned)

    def pages(self) -> Iterator[reader.Page]:
        """Every decision so far."""
        with self.database.read() as session:
            marks = self.heads(session)[1].marks
        return reader.pages(self.database, self.id, self.settings, marks)

    def stats(self) -> Stats:
        return stats.stats(self)

    def history(self) -> list[LogEntry]:
        snapshot = self.snapshot()
        with self.database.read() as session:
            log = catalog.read_log(session, self.id)
        return detected_changes.completed(snapshot, log)

    def change(self, change: Change) -> None:
        changing.apply(self, change)

    def set_through(self, through: float) -> None:
        """Count silence only up to this time, or up to the latest reward if that is later."""
        edit = partial(changes.outcomes_loaded, through=through, metric=self.metric)
        detail: dict[str, Any] = {"through": through}
        detail |= {"metric": self.metric} if self.metric else {}
        self.for_metric(None).change(Change("outcomes_loaded", detail, edit))
        self.reload()

    def _wrote(self, rows: int) -> None:
        """Single decisions summarise as their leases end; batches and rewards do it here."""
        self._unsummarised += rows
        self._unread += rows * (rows > SMALL_BATCH)  # a huge batch comes in parts of any size
        if self._unsummarised >= _REWARDS_PER_SUMMARY:
            self._unsummarised = 0
            with suppress(StoreUnavailable):  # the rows are committed, and the caller must hear so
                marks = self.summarise()
                if (unread := self._unread) > _QUICK_TO_READ:
                    self._unread = 0
                    recent_needs(self, marks, unread)
                if self.metric:  # a breach may show without any new visitor
                    guarding.watch(self.for_metric(None), marks.decision, rows * (rows > 1))


def _no_strata() -> InvalidInput:
    return InvalidInput("Only a trial has strata; declare it with trial=Trial(...)")
