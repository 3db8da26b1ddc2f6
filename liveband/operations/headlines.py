"""One sentence on what to do about an experiment, for the list and for its page."""

from enum import IntEnum
from typing import NamedTuple

from liveband.display.text import day, elapsed
from liveband.evidence.arrays import Arm
from liveband.operations.listing import Listing

# Each kind of health problem, in two words and as a headline.
_FAULTS = {
    "ratio": ("Wrong split", "The split of traffic looks wrong: check the data before you decide."),
    "rewards_stopped": (
        "Rewards stopped",
        "Rewards have stopped arriving: check how they are recorded.",
    ),
    "missing_outcomes": ("Lost outcomes", "Outcomes are missing unevenly: find them first."),
    "short_window": ("Short window", "Rewards come too late to be counted: lengthen the window."),
    "shut_out": ("Shut out", "No newcomer can get in: check the experiments that it is within."),
    "metric": ("Faulty metric", "A metric's data has a fault: check how it is recorded."),
    "guardrail": ("Harmful arm paused", ""),
}
_OTHER_FAULT = "Fault", "The data has a fault: fix it before you decide."
_ENDINGS = {
    "equivalent": "The arms are equally good: keep whichever you like.",
    "futile": "No arm is likely to beat the control by enough.",
    "inconclusive": "The trial ended without a winner.",
    "ended": "The trial has ended.",
}


class Urgency(IntEnum):
    """The order of the list."""

    FIX = 0
    SHIP = 1
    WINNER_WAITING = 2
    WARNING = 3  # the verdict asks for nothing, but someone should look
    KEEP = 4
    WAIT = 5
    OVER = 6


class Headline(NamedTuple):
    urgency: Urgency
    text: str


def headline(row: Listing, now: float) -> Headline:
    if row.rolled_out is not None and row.action != "fix":
        return _rolled_out(row, row.rolled_out)
    if row.action == "fix":
        return Headline(Urgency.FIX, _fault(row, now) or _first_sentence(row.reason or ""))
    if row.action == "ship":
        exception = f", but not {row.worse_where}" if row.worse_where else ""
        return Headline(Urgency.SHIP, f"{_ship(row).removesuffix('.')}{exception}.")
    if row.action == "keep":
        better = "beats" if row.lift is None else f"does about {_size(row)} better than"
        return Headline(Urgency.KEEP, f"Keep personalising: it {better} the best single arm.")
    if row.action == "stop":
        return Headline(Urgency.OVER, _stopped(row))
    if warning := _fault(row, now):
        return Headline(Urgency.WARNING if row.winner is None else Urgency.WINNER_WAITING, warning)
    until = "" if row.ready_at is None else f" until about {day(row.ready_at)}"
    if row.winner is not None:
        wait = f"wait{until} before you ship it" if until else "it is too soon to ship it"
        return Headline(Urgency.WINNER_WAITING, f"{named(row.winner)} is winning, but {wait}.")
    if row.verdict == "personalise":
        return Headline(Urgency.WINNER_WAITING, f"Personalising is winning: watch it{until}.")
    if not row.decisions:
        return Headline(Urgency.WAIT, "Nobody has taken part yet.")
    if row.status != "open":
        return Headline(Urgency.WAIT, f"Closed to newcomers: wait{until} for the last outcomes.")
    if row.trial:
        return Headline(Urgency.WAIT, "The trial goes on to its next look.")
    if not row.live:
        return Headline(Urgency.WAIT, "There is no winner in the data so far.")
    return Headline(Urgency.WAIT, f"No winner yet: keep it running{_forecast(row, now)}.")


def named(arm: Arm) -> str:
    return f"“{arm}”"


def health(row: Listing, now: float) -> str:
    """A few words; empty if all is well."""
    found = [_FAULTS.get(kind, _OTHER_FAULT)[0] for kind in row.problems]
    found += ["No traffic"] * row.is_idle(now)
    return ", ".join(found).capitalize()


def silence(row: Listing, now: float) -> str:
    """Empty unless its traffic has stopped."""
    if row.last_decision is None or not row.is_idle(now):
        return ""
    return f"No decisions for {elapsed(now - row.last_decision)}: check that it is still served."


def _fault(row: Listing, now: float) -> str:
    if row.cause is None:
        return "" if row.action == "fix" else silence(row, now)
    if row.cause == "rewards_stopped" and not row.rewards:
        return "No rewards have arrived: check how they are recorded."
    return _FAULTS.get(row.cause, _OTHER_FAULT)[1]


def _first_sentence(reason: str) -> str:
    return reason.partition(". ")[0].removesuffix(".") + "."


def _forecast(row: Listing, now: float) -> str:
    if row.ready_at is None:
        return ""
    if row.ready_at - now > 365 * 86_400:
        return ", though a winner may take over a year"
    return f", and look again on {day(row.ready_at)}"


def _ship(row: Listing) -> str:
    if row.winner is None:
        return _first_sentence(row.reason or "")
    winner = named(row.winner)
    if row.non_inferior:
        return f"{winner} was found non-inferior to the control, which does not show it better."
    if row.trial:
        return f"{winner} was found superior."
    if row.winner == row.arms[0]:
        return f"Keep {winner}, the control: it beats every other arm."
    # A control that was withdrawn need not have been beaten.
    if row.lift is None or (row.lift > 0) != (row.goal == "max"):
        return f"Ship {winner}: it beats every other active arm."
    return f"Ship {winner}: it does about {_size(row)} better than the control."


def _size(row: Listing) -> str:
    """Of the lift, without its sign."""
    return row.lift_cells()[0][1:]


def _stopped(row: Listing) -> str:
    if row.verdict in _ENDINGS:
        return _ENDINGS[row.verdict]
    if row.status != "open" and not row.trial and row.verdict != "personalise":
        found = "no winner" if row.winner is None else f"{named(row.winner)} ahead"
        return f"Closed to newcomers, with {found}."
    return row.reason or ""


def _rolled_out(row: Listing, arm: Arm) -> Headline:
    when = "" if row.rolled_out_at is None else f" on {day(row.rolled_out_at)}"
    done = f"{named(arm)} was rolled out{when}"
    if row.rolled_out_worse:
        but = "it is proven worse" if row.winner is None else f"the winner is {named(row.winner)}"
        return Headline(Urgency.WARNING, f"{done}, but {but}.")
    if row.verdict == "personalise":
        return Headline(Urgency.WARNING, f"{done}, but personalising is proven better.")
    proof = "before any arm had won" if row.winner is None else "and it is the proven winner"
    return Headline(Urgency.OVER, f"{done}, {proof}.")
