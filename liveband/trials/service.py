"""A live trial. Every write holds the experiment's lock."""

from collections.abc import Sequence

from liveband.analysis import health
from liveband.analysis.service import AnalysedService
from liveband.config.changes import Change
from liveband.config.lineup import Config
from liveband.errors import ConfigConflict, InvalidInput
from liveband.results import LogEntry, Problem, Stats, Verdict
from liveband.serving import recording
from liveband.serving.choosing import Choice, Choices, Request
from liveband.serving.recording import Rewards
from liveband.store import catalog, trials
from liveband.store.database import Session
from liveband.trials import amendments, blinding, enrolment, looks, outcomes, readout
from liveband.trials.state import State
from liveband.trials.verdict import verdict


class TrialService(AnalysedService):
    """A look that is due is held by the next call that depends on it: no job has to run.

    Recording never holds one, so a backlog of outcomes is not cut in two by a look.
    """

    has_shortcut = False  # every outcome must meet the trial's rules, under its lock

    @property
    def _blinded(self) -> bool:
        with self.database.read() as session:
            return trials.latest(session, self.id, "unblind") is None

    def visible(self, fields: Sequence[str]) -> Sequence[str]:
        return [f for f in fields if f in blinding.LEDGER_FIELDS] if self._blinded else fields

    def require_results(self) -> None:
        if self._blinded:
            raise ConfigConflict(
                f"The trial {self.name!r} is blinded, and this would show results by arm. "
                "Unblind it first"
            )

    def allow_unlogged(self, remedy: str) -> None:
        raise InvalidInput(f"A trial cannot treat a patient unlogged; {remedy}")

    def unblind(self, reason: str) -> None:
        """Show results by arm from now on, in every process. Each call is logged."""

        def work(session: Session) -> None:
            state = looks.hold_due(session, State.read(self, session))
            entry = LogEntry(state.now, "unblind", {"enrolled": len(state.roster)}, reason)
            catalog.append_log(session, self.id, entry)

        self.database.transact(work, self.id)

    def state(self) -> State:
        """After the looks that are due. It takes the lock only if there are any."""
        with self.database.read() as session:
            state = State.read(self, session)
        if looks.due(state) is None:
            return state
        return self.database.transact(lambda s: looks.hold_due(s, State.read(self, s)), self.id)

    def choose(self, unit: str | None, stratum: str | None = None) -> Choice:
        units, strata = (None if item is None else [item] for item in (unit, stratum))
        made = self.choose_many(Request(1, units, strata))
        return made.arms[0], made.ids[0], made.probabilities[0]

    def choose_many(self, request: Request) -> Choices:
        """A patient keeps their arm for good, whatever the `round`."""
        if request.at is not None and request.at < self.clock():
            raise InvalidInput(
                "A trial cannot date a randomisation in the past, which would cut its follow-up "
                "short; leave out sent_at="
            )

        def work(session: Session) -> Choices | None:
            state = State.read(self, session)
            if looks.due(state) is not None:
                # On its own, so that a look which ends the trial is not undone by the refusal.
                looks.hold_due(session, state)
                return None
            return enrolment.enrol(self, session, state, request)

        while (made := self.database.transact(work, self.id)) is None:
            pass
        return made._replace(probabilities=[None] * request.size) if self._blinded else made

    def write_rewards(self, session: Session, planned: recording.RewardBatch) -> None:
        super().write_rewards(session, planned)
        outcomes.log_corrections(self, session, planned)

    def plan(self, session: Session, rewards: Rewards) -> recording.RewardBatch:
        return outcomes.plan(self, session, rewards)

    def stats(self) -> Stats:
        state = self.state()
        full = readout.stats(self.name, state)
        return blinding.stats(full, state) if self._blinded else full

    def verdict(self, alpha: float, margin: float | None) -> Verdict:
        asked_more = (alpha, margin) != (0.05, None)
        state = self.state()
        full = verdict(self.name, state, asked_more=asked_more)
        return blinding.verdict(full, state) if self._blinded else full

    def check(self) -> list[Problem]:
        # A trial's outcomes are meant to follow its window, and its protocol allows for drift.
        found = health.check(self, every_arm=True)
        found = [problem for problem in found if problem.kind not in ("short_window", "change")]
        return list(map(blinding.problem, found)) if self._blinded else found

    def history(self) -> list[LogEntry]:
        self.state()
        with self.database.read() as session:
            log = catalog.read_log(session, self.id)
        return list(map(blinding.log_entry, log)) if self._blinded else log

    def change(self, change: Change) -> None:
        def amend(config: Config) -> Config:
            new = change.edit(config)
            with self.database.read() as session:
                amendments.check(self.name, State.read(self, session), new, change.reason)
            return new

        self.state()  # a look that is due belongs to the protocol as it was
        super().change(change._replace(edit=amend))

    def set_through(self, through: float) -> None:
        """Silence is never an outcome in a trial, so there is nothing to mark."""
