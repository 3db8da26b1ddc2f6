"""What an experiment's methods return."""

import dataclasses
import math
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol, overload

from liveband.display.blocks import Advice, Block, Described, Heading, Table
from liveband.display.text import counted, moment, percent, percents, quoted, settings_line, signed
from liveband.evidence.arrays import Arm
from liveband.inputs import checks, durations

Action = Literal["ship", "wait", "fix", "stop", "keep"]
Status = Literal["recorded", "duplicate", "late", "unknown", "unlogged"]
Baseline = Literal["control", "equal", "best"]


def _titled(name: str, metric: str | None) -> str:
    return name if metric is None else f"{name}, {metric}"


class _Plain:
    def to_dict(self: Any) -> dict[str, Any]:
        return dataclasses.asdict(self)


@dataclass(frozen=True, slots=True)
class Receipt:
    status: Status


class _Recorder(Protocol):
    """The experiment that made a decision."""

    @property
    def record(self) -> Callable[..., Receipt]: ...
    @property
    def arecord(self) -> Callable[..., Awaitable[Receipt]]: ...


class Unserved(str):
    """The id of a unit's decision, whose arm this process does not know and so did not serve."""


@dataclass(init=False, unsafe_hash=True)
class Decision:
    __slots__ = ("_experiment", "arm", "credited", "id", "probability")

    arm: Arm
    id: str | None  # None if it was served without being logged
    probability: float | None  # the chance with which this arm was drawn; None while blinded
    is_fallback = False

    def __init__(self, arm: Arm, id: str | None, probability: float | None, experiment: _Recorder):
        self.arm, self.probability, self._experiment = arm, probability, experiment
        self.id = None if type(id) is Unserved else id
        self.credited = id  # the decision that its rewards go to

    def record(self, reward: float, **options: Any) -> Receipt:
        """`Experiment.record` for this decision."""
        return self._experiment.record(reward, decision=self.credited, **options)

    async def arecord(self, reward: float, **options: Any) -> Receipt:
        return await self._experiment.arecord(reward, decision=self.credited, **options)


class Fallback(Decision):
    """What is served in place of a decision that could not be made."""

    __slots__ = ()
    is_fallback = True


@dataclass(frozen=True, slots=True)
class ArmStats:
    """One arm. A figure is None while nothing supports it."""

    arm: Arm
    status: str  # "active", "paused" or "retired"
    decisions: int
    rewards: int  # decisions with a recorded reward
    total: float | None  # the sum of those rewards
    pending: int  # decisions without a reward, whose window is still open
    mean: float | None = None  # over all history, allowing for delay
    estimate: float | None = None  # the estimator's
    interval: tuple[float, float] | None = None  # 95% credible; a description, not a test
    chance_of_best: float | None = None  # among active arms; not a verdict
    probability: float | None = None  # of being chosen next

    def __post_init__(self) -> None:
        # Near a rate of 0 or 1, a central interval leaves out the likeliest value: stretch it.
        if self.interval and self.estimate is not None:
            low, high = min(self.interval[0], self.estimate), max(self.interval[1], self.estimate)
            object.__setattr__(self, "interval", (low, high))


@dataclass(frozen=True)
class Stats(Sequence[ArmStats], Described, _Plain):
    """A sequence with a row for each arm, in order. `of` finds one by its arm."""

    name: str
    arms: tuple[ArmStats, ...]
    status: str  # "open", "closed" or "rolled out"
    policy: str
    estimator: str
    reward_kind: str
    goal: str
    time: float
    memory: float | None = None  # how many rewards the estimator remembers
    changed_at: float | None = None  # when the latest change that the estimator sees began
    # If outcomes come from files: silence counts only up to this time.
    known_through: float | None = None
    blinded: bool = False  # if so, one row with a blank `arm` stands for every arm
    metric: str | None = None  # None for the reward

    def __len__(self) -> int:
        return len(self.arms)

    @overload
    def __getitem__(self, index: int | str) -> ArmStats: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[ArmStats]: ...
    def __getitem__(self, index: int | str | slice) -> ArmStats | Sequence[ArmStats]:
        if isinstance(index, str):
            return self.of(index)
        return self.arms[index]

    def of(self, arm: Arm) -> ArmStats:
        rows = {str(row.arm): row for row in self.arms}
        return rows["" if self.blinded else checks.one_of("arm", str(arm), rows)]

    def reward_format(self) -> Callable[[float | None], str]:
        """Writes means with enough digits to show the narrowest interval."""
        scale = 100 if self.reward_kind == "binary" else 1
        widths = [arm.interval[1] - arm.interval[0] for arm in self if arm.interval]
        sizes = widths or [abs(arm.estimate) / 10 for arm in self if arm.estimate]
        finest = min((size * scale for size in sizes if size > 0), default=1.0)
        digits = max(1 - math.floor(math.log10(finest)), 0)

        def write(value: float | None) -> str:
            if value is None:
                return "-"
            if scale == 100:
                return f"{value:.{min(max(digits, 1), 5)}%}"
            return f"{value:,.{digits}f}" if digits <= 6 and abs(value) < 1e12 else f"{value:.4g}"

        return write

    def table(self) -> Table:
        show, shares = self.reward_format(), percents([arm.probability for arm in self])
        header = ["arm", "estimate", "95% interval", "chance of best", "traffic"]
        # The plain mean is left out: under a ramp or a trend it compares different times.
        rows = [
            [
                str(arm.arm) or "all",
                show(arm.estimate),
                " to ".join(map(show, arm.interval)) if arm.interval else "-",
                percent(arm.chance_of_best, 0),
                traffic if arm.status == "active" else arm.status,
                *(f"{count:,}" for count in (arm.decisions, arm.rewards, arm.pending)),
            ]
            for arm, traffic in zip(self, shares, strict=True)
        ]
        title = (
            f"{_titled(self.name, self.metric)} ({self.status}): {self.policy}, {self.estimator}"
        )
        title += ", lower is better" * (self.goal == "min")
        return Table([*header, "decisions", "rewards", "pending"], rows, title)

    def about_memory(self) -> str:
        if not self.memory:
            return ""
        sentence = f"The estimates remember about {counted(round(self.memory), 'outcome')}."
        if self.changed_at is not None:
            sentence += f" The arms changed at about {durations.iso(self.changed_at)}."
        return sentence

    def blocks(self) -> list[Block]:
        if self.blinded:
            hidden = "This trial is blinded. To see results by arm, run: liveband unblind"
            return [self.table(), hidden]
        coverage = ""
        if self.known_through is not None and any(arm.pending for arm in self):
            coverage = (
                f"Outcomes are known up to {durations.iso(self.known_through)}. "
                "To extend that, load more, or use outcomes(through=)."
            )
        caution = "The chance of best steers traffic and is not a verdict. To decide, run: "
        return [self.table(), self.about_memory(), Advice(coverage), caution + "liveband verdict"]


@dataclass(frozen=True, slots=True)
class LogEntry:
    """One line of an experiment's history."""

    time: float
    action: str  # "create", "configure", "add_arm", "close", "change_detected", "look", ...
    detail: dict[str, Any]
    reason: str | None = None

    def detail_line(self) -> str:
        unset = ("cap", "trial", "floor") if self.action == "create" else ()
        return settings_line(
            {k: v for k, v in self.detail.items() if v is not None or k not in unset}
        )


@dataclass(frozen=True, slots=True)
class Difference:
    """An arm's mean reward minus the control's. None until the two have shared traffic."""

    arm: Arm
    difference: float | None
    interval: tuple[float, float] | None
    status: str = "active"  # or "paused" or "retired"
    # The same, relative to the control's mean: 0.2 is a fifth more. The interval is None while
    # that mean could be 0.
    lift: float | None = None
    lift_interval: tuple[float, float] | None = None

    def cells(self, scale: float) -> list[str]:
        """The arm, the difference and its interval."""
        name = str(self.arm) if self.status == "active" else f"{self.arm} ({self.status})"
        return [name, *_with_ends(self.difference, self.interval, scale)]

    def lift_cells(self) -> list[str]:
        return _with_ends(self.lift, self.lift_interval, 100, "%")


@dataclass(frozen=True, slots=True)
class Guardrail:
    """Whether an arm stays within a metric's limit."""

    metric: str
    arm: Arm
    status: Literal["held", "open", "breached"]  # "open" while neither of the others is proven
    limit: float  # how much worse than the control it may be: 0.05 is 5%
    lift: float | None = None  # as in `Difference`
    lift_interval: tuple[float, float] | None = None


@dataclass(frozen=True, slots=True)
class WorseSegment:
    """Visitors for whom another arm is proven better than the winner."""

    key: str
    value: str | bool | float  # as in `verdict(by=key)`
    better: Arm
    where: str  # in words: "where country is 'DE'"


def _with_ends(
    value: float | None, ends: tuple[float, float] | None, scale: float, unit: str = ""
) -> list[str]:
    """With digits enough to show the interval's width. A lift may have no interval."""
    if value is None:
        return ["-", "-"]
    middle, low, high = (scale * each for each in (value, *(ends or (0, value))))
    write = signed(abs(high - low) / (1 if unit else 10), abs(middle))
    # A trace below 0 would read as "-0". An interval's end keeps that sign, which matters there.
    middle = abs(middle) if write(abs(middle)) == write(0) else middle
    return [write(middle) + unit, f"{write(low)}{unit} to {write(high)}{unit}" if ends else "-"]


@dataclass(frozen=True, kw_only=True)
class Verdict(Described, _Plain):
    """What to do, and the evidence for it."""

    name: str
    # "continue", "winner", "equivalent" or "personalise"; a trial has "futile" and "inconclusive"
    status: str
    action: Action = "wait"
    winner: Arm | None = None
    since: float | None = None  # when the winner was first proven
    reason: str
    notes: list[str] = dataclasses.field(default_factory=list)
    control: Arm | None = None
    differences: tuple[Difference, ...] = ()  # of every arm but the control
    alpha: float | None = None
    margin: float | None = None
    reward_kind: str = "binary"
    goal: str = "max"
    # What was measured: the reward within `window` seconds, held between `lower_cap` and `cap`
    # (None if binary), averaged over the `decisions` made in `period` (Unix seconds).
    window: float | None = None
    cap: float | None = None
    lower_cap: float | None = None
    period: tuple[float, float] | None = None
    decisions: int = 0
    waiting: int = 0  # decisions left out until their outcome is settled
    more_decisions: int | None = None  # a rough guess at how many more a verdict needs
    ready_at: float | None = None  # and at when the wait will be over, where traffic is steady
    metric: str | None = None  # None for the reward
    guardrails: tuple[Guardrail, ...] = ()
    worse_in: WorseSegment | None = None
    # Under `contextual`: each visitor's favourite arm, minus the best single arm, which it names.
    personalising: Difference | None = None

    def table(self) -> Table:
        binary = self.reward_kind == "binary"
        level = "" if self.alpha is None else f"{100 - 100 * self.alpha:g}% "
        header = ["arm", f"minus {self.control}{' (points)' * binary}", f"{level}interval"]
        header += ["lift", "its interval"]
        rows = [row.cells(100 if binary else 1) + row.lift_cells() for row in self.differences]
        shown = None if any(row.lift is not None for row in self.differences) else -2
        return Table(header[:shown], [row[:shown] for row in rows])

    def guardrail_table(self) -> Table:
        rows = [
            [
                *(row.metric, str(row.arm), row.status, f"{100 * row.limit:g}% worse"),
                *_with_ends(row.lift, row.lift_interval, 100, "%"),
            ]
            for row in self.guardrails
        ]
        return Table(["guardrail", "arm", "status", "limit", "lift", "its interval"], rows)

    def about_winner(self) -> str:
        """Its lift over the control, or what personalising adds, and when it was first proven."""
        sentences = []
        for row in self.differences:
            if row.arm == self.winner and row.lift is not None:
                lift, ends = row.lift_cells()
                within = f" ({ends})" if row.lift_interval else ""
                sentences.append(f"The winner's lift over the control is {lift}{within}.")
        if (own := self.personalising) is not None:
            binary = self.reward_kind == "binary"
            _, amount, ends = own.cells(100 if binary else 1)
            sentences.append(
                f"Personalising minus the best single arm, {quoted(own.arm)}, is {amount}"
                f"{' points' * binary} for each visitor ({ends})."
            )
        if self.since is not None:
            sentences.append(f"Its lead was first proven at {moment(self.since)}.")
        return " ".join(sentences)

    def __str__(self) -> str:
        return self.reason

    def blocks(self) -> list[Block]:
        winner = "" if self.winner is None else f" {self.winner}"
        return [
            Heading(
                f"{_titled(self.name, self.metric)}: {self.status}{winner}. Action: {self.action}"
            ),
            Advice(self.reason),
            self.about_winner(),
            self.table() if self.differences else "",
            self.guardrail_table() if self.guardrails else "",
            *(Advice(f"- {note}") for note in self.notes),
        ]


@dataclass(frozen=True, kw_only=True)
class Gain(Described, _Plain):
    """The reward earned, minus what a baseline would have earned from the same visitors.

    Above 0 is better: with goal="min" it is the amount saved. The figures are None, with a
    `reason`, where the data cannot support them.
    """

    name: str
    vs: Baseline
    arm: Arm | None = None  # the baseline, if that is one arm
    total: float | None
    per_decision: float | None
    interval: tuple[float, float] | None  # 95%, of the total
    decisions: int  # those that the total covers
    left_out: int = 0  # too young, still awaiting a report, or without logged chances
    reason: str | None = None
    reward_kind: str = "binary"
    goal: str = "max"

    def __str__(self) -> str:
        if self.total is None or self.interval is None:
            return self.reason or ""
        named = "" if self.arm is None else f", {quoted(self.arm)},"
        baseline = {"control": "the control", "equal": "an equal split", "best": "the best arm"}
        rival, (low, high) = f"{baseline[self.vs]}{named}", self.interval
        if low == high == 0:
            return f"No gain: it has served just as {rival} would have."
        write, lower_is_better = signed((high - low) / 2, abs(self.total)), self.goal == "min"
        if low <= 0 <= high:
            gain = "saving" if lower_is_better else "gain"
            return (
                f"It is unclear whether it did better than {rival} would have. The {gain}'s "
                f"estimate is {write(self.total)}, and its 95% interval is {write(low)} to "
                f"{write(high)}."
            )
        less, what = "less", "in total reward"
        if self.reward_kind == "binary":
            less, what = "fewer", "events" if lower_is_better else "successes"
        way = less if (self.total < 0) != lower_is_better else "more"
        about = f"About {write(self.total)[1:]} {way} {what} than {rival} would have had."
        if lower_is_better:  # a plus sign would contradict "less"
            least, most = (write(end)[1:] for end in sorted((low, high), key=abs))
            return f"{about} The 95% interval is {least} to {most} {way}."
        return f"{about} The gain's 95% interval is {write(low)} to {write(high)}."

    def about_decisions(self) -> str:
        if self.per_decision is None:
            return ""
        of_all = f" of {self.decisions + self.left_out:,}" * bool(self.left_out)
        each = f"{self.per_decision:+.3g}"
        if self.goal == "min":
            each = f"{each[1:]} {'more' if self.per_decision < 0 else 'less'}"
        return f"That is {each} each, over {self.decisions:,}{of_all} decisions."

    def blocks(self) -> list[Block]:
        return [Advice(self), self.about_decisions()]


@dataclass(frozen=True, slots=True)
class Problem(_Plain):
    """Something that needs attention."""

    kind: str  # "ratio", "rewards_stopped", "short_window", "missing_outcomes", "change", ...
    message: str  # what was seen, and what to do

    def __str__(self) -> str:
        return self.message


@dataclass(frozen=True)
class ClosedReport:
    """A trial's results by arm, for its monitoring committee. Everyone else stays blinded."""

    reason: str
    verdict: Verdict
    stats: Stats
    problems: list[Problem]
    history: list[LogEntry]

    def to_dict(self) -> dict[str, Any]:
        return dataclasses.asdict(self)
