"""A live trial. Every write holds the experiment's lock."""

from collections.abc import Sequence
from typing import NoReturn

from liveband.analysis import health
from liveband.analysis.service import AnalysedService
from liveband.config.changes import Change
from liveband.config.lineup import Config
from liveband.errors import ConfigConflict, InvalidInput
from liveband.evidence.arrays import Arm
from liveband.inputs import limits
from liveband.results import ClosedReport, LogEntry, Problem, Stats, Verdict
from liveband.serving import recording
from liveband.serving.choosing import Choice, Choices, Request
from liveband.serving.recording import Rewards
from liveband.store import catalog, trials
from liveband.store.database import Session
from liveband.trials import amendments, blinding, enrolment, looks, outcomes, progress, stats
from liveband.trials.state import State
from liveband.trials.verdict import best, verdict

_ASKED_AGAIN = "A batch named patients who were already randomised"


class TrialService(AnalysedService):
    """A look that is due is held by the next call that depends on it: no job has to run.

    Recording never holds one, so a backlog of outcomes is not cut in two by a look.
    """

    has_shortcut = False  # every outcome must meet the trial's rules, under its lock
    rows_at_once = limits.BATCH  # a batch of patients is never committed in parts

    @property
    def _blinded(self) -> bool:
        with self.database.read() as session:
            return trials.latest(session, self.id, "unblind") is None

    def visible(self, fields: Sequence[str], arms_because: str | None = None) -> Sequence[str]:
        if not self._blinded:
            return fields
        if arms_because is not None:
            self._note("show_arms", arms_because)
        return [name for name in fields if blinding.shows(name, arms=arms_because is not None)]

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
        self._note("unblind", reason)

    def closed_report(self, reason: str) -> ClosedReport:
        self._note("closed_report", reason)
        state = self.state()
        log = self._log()
        results = verdict(self.name, state, log), stats.stats(self.name, state)
        return ClosedReport(reason, *results, self._problems(state), log)

    def hold_look(self, reason: str) -> None:
        def work(session: Session) -> None:
            state = State.read(self, session)
            if looks.hold_due(session, state) is state:
                looks.hold_waiting(session, state, reason)

        self.database.transact(work, self.id)

    def state(self) -> State:
        """After the looks that are due. It takes the lock only if there are any."""
        with self.database.read() as session:
            state = State.read(self, session)
        if looks.due(state) is None:
            return state
        return self.database.transact(lambda s: looks.hold_due(s, State.read(self, s)), self.id)

    def choose(
        self, unit: str | None, stratum: str | None = None, context: str | None = None
    ) -> Choice:
        units, strata, contexts = (None if x is None else [x] for x in (unit, stratum, context))
        made = self.choose_many(Request(1, units, strata, contexts=contexts))
        return made.arms[0], made.ids[0], made.probabilities[0]

    def choose_many(self, request: Request) -> Choices:
        """A patient keeps their arm for good, whatever the `round`."""
        if request.contexts and any(request.contexts):
            raise InvalidInput("A trial takes no context; to balance a trait, make it a stratum")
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
            made = enrolment.enrol(self, session, state, request)
            # One patient's arm is needed to treat them. A list of earlier ones can be tallied.
            earlier = len(set(made.ids)) - made.new
            if earlier > 1 and self._blinded:
                entry = LogEntry(state.now, "show_arms", {"patients": earlier}, _ASKED_AGAIN)
                catalog.append_log(session, self.id, entry)
            return made

        while (made := self.database.transact(work, self.id)) is None:
            pass
        return made._replace(probabilities=[None] * request.size) if self._blinded else made

    def write_rewards(self, session: Session, planned: recording.RewardBatch) -> None:
        super().write_rewards(session, planned)
        outcomes.log_corrections(self, session, planned)

    def plan(self, session: Session, rewards: Rewards) -> recording.RewardBatch:
        return outcomes.plan(self, session, rewards)

    def context_keys(self) -> list[str]:
        return []

    def stats_by(self, key: str) -> NoReturn:
        raise InvalidInput(
            f"{self.name!r} is a trial, whose protocol plans no subgroups; leave out by=. For an "
            "exploratory analysis, export it once it is unblinded"
        )

    def verdict_by(self, key: str, alpha: float, margin: float | None) -> NoReturn:
        self.stats_by(key)

    def stats(self) -> Stats:
        state = self.state()
        full = stats.stats(self.name, state)
        return blinding.stats(full, state) if self._blinded else full

    def verdict(self, alpha: float, margin: float | None) -> Verdict:
        state = self.state()
        found = verdict(self.name, state, self._log())
        found = blinding.verdict(found, state) if self._blinded else found
        if (alpha, margin) != (0.05, None):
            found.notes.append("alpha and margin play no part: the protocol's rule alone decides.")
        return found

    def best(self) -> Arm:
        self.require_results()
        state = self.state()
        return best(state, verdict(self.name, state, self._log()))

    def check(self) -> list[Problem]:
        state = self.state()
        found = self._problems(state)
        return [blinding.problem(one, state) for one in found] if self._blinded else found

    def history(self) -> list[LogEntry]:
        state, log = self.state(), self._log()
        return [blinding.log_entry(entry, state) for entry in log] if self._blinded else log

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

    def _problems(self, state: State) -> list[Problem]:
        # A trial's outcomes are meant to follow its window, and its protocol allows for drift.
        found = health.check(self, every_arm=True)
        by_kind = {one.kind: one for one in found if one.kind not in ("short_window", "change")}
        if advice := progress.held_up(state):
            by_kind["missing_outcomes"] = Problem("missing_outcomes", advice)
        return list(by_kind.values())

    def _log(self) -> list[LogEntry]:
        with self.database.read() as session:
            return catalog.read_log(session, self.id)

    def _note(self, action: str, reason: str) -> None:
        """Log that someone was shown more, after the looks that are due."""

        def work(session: Session) -> None:
            state = looks.hold_due(session, State.read(self, session))
            entry = LogEntry(state.now, action, {"enrolled": len(state.roster)}, reason)
            catalog.append_log(session, self.id, entry)

        self.database.transact(work, self.id)
