"""The top of a page: what to do, the lift, the risk and the date. And health."""

from collections.abc import Iterator, Sequence

import htpy as h

from liveband.display.text import counted, day, moment, short
from liveband.evidence.arrays import Arm
from liveband.operations.headlines import Urgency, headline, named, silence
from liveband.operations.listing import Listing, compared, faults, featured, gains
from liveband.report import layout
from liveband.results import Problem, Verdict
from liveband.trials.results import TrialVerdict

TONES = {
    Urgency.FIX: "bad",
    Urgency.SHIP: "good",
    Urgency.WINNER_WAITING: "plain",
    Urgency.WARNING: "warn",
    Urgency.KEEP: "good",
    Urgency.WAIT: "quiet",
    Urgency.OVER: "quiet",
}
# A label, a figure, and a line that explains it.
_Tile = tuple[h.Node, str, str]


def top(row: Listing, verdict: Verdict, now: float) -> h.Node:
    urgency, sentence = headline(row, now)
    gained = (shown := featured(verdict)) is not None and gains(shown, verdict.goal)[0] > 0
    tiles = [*_lift(verdict), *_risk(row, verdict), *_dates(row), _size(row)]
    return h.section(f".banner.top.{TONES[urgency]}")[
        layout.pill(TONES[urgency], verdict.action),
        h.p(".headline")[sentence],
        h.p(".reason")[verdict.reason] if verdict.reason != sentence else None,
        h.dl(".tiles" + ".gained" * gained)[
            (h.div[h.dt[label], h.dd[h.b[value], " ", h.small[why]]] for label, value, why in tiles)
        ],
    ]


def _lift(verdict: Verdict) -> Iterator[_Tile]:
    if (row := featured(verdict)) is None:
        for own in verdict.differences if isinstance(verdict, TrialVerdict) else ():
            if own.arm == verdict.winner or len(verdict.differences) == 1:
                _, ratio, ends = own.cells(1)
                if ratio != "-":
                    yield ["Hazard ratio of ", _name(own.arm)], ratio, f"Likely range {ends}"
        return
    name, (value, ends) = _name(row.arm), row.lift_cells()
    label: h.Node = ["Lift of ", name]
    if row.lift_interval is None:
        binary = verdict.reward_kind == "binary"
        _, value, ends = row.cells(100 if binary else 1)
        label = [name, " minus the control", ", in points" * binary]
    if verdict.status == "personalise":
        label = ["Personalising against ", name]
    yield label, value, f"Likely range {ends}" + ". Lower is better" * (verdict.goal == "min")


def _name(arm: Arm) -> h.Node:
    return h.bdi[named(short(arm, 28))]


def _risk(row: Listing, verdict: Verdict) -> Iterator[_Tile]:
    """A trial's protocol states its own."""
    shown = compared(verdict)
    if verdict.alpha is None or shown is None:
        return
    if verdict.action == "fix":
        yield "Risk", "Unknown", "Until this is fixed, the lift may be wrong"
    elif verdict.status == "personalise":
        yield (
            "Risk",
            f"At most {100 * verdict.alpha:g}%",
            "Of having named a false gain",
        )
    elif verdict.winner is not None:
        yield "Risk", f"At most {100 * verdict.alpha:g}%", "Of having named a wrong winner"
    elif row.rolled_out is None and shown.lift_interval and gains(shown, verdict.goal)[0] < 0:
        worst = shown.lift_cells()[1].split(" to ")[verdict.goal == "min"]
        yield "Risk", f"Up to {worst[1:]} worse", "Than the control, if you shipped it now"


def _dates(row: Listing) -> Iterator[_Tile]:
    if row.since is not None:
        yield "Proven on", day(row.since), moment(row.since)
    elif row.ready_at is not None:
        yield "Look again on", day(row.ready_at), "A rough forecast"
    elif row.last_decision is not None:
        yield "Last decision", day(row.last_decision), moment(row.last_decision)


def _size(row: Listing) -> _Tile:
    label, noun = ("Patients", "outcome") if row.trial else ("Decisions", "reward")
    return label, f"{row.decisions:,}", f"{counted(row.rewards, noun)} reported"


def warnings(problems: Sequence[Problem], idle: str = "") -> h.Node:
    messages = [problem.message for problem in problems] + [idle] * bool(idle)
    if not messages:
        return None
    tone = "bad" if any(p.kind != "guardrail" for p in faults(problems)) else "warn"
    return h.section(f".banner.{tone}", id="health")[
        h.h2["Health"], h.ul[(h.li[message] for message in messages)]
    ]


def unsaid(row: Listing, verdict: Verdict, problems: Sequence[Problem], now: float) -> h.Node:
    """The warnings that the top of the page does not already give."""
    idle = silence(row, now)
    others = [problem for problem in problems if problem.message not in verdict.reason]
    return warnings(others, idle * (idle != headline(row, now).text))


def notes(verdict: Verdict) -> h.Node:
    listing = h.ul[(h.li[note] for note in verdict.notes)]
    return layout.section("Notes on the verdict", "", listing) if verdict.notes else None
