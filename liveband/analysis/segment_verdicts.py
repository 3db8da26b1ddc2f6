"""A verdict for each segment, by the same test and gates as the plain one."""

from dataclasses import replace

from liveband.analysis import verdict, wording
from liveband.analysis.segments import where
from liveband.analysis.verdict import Hearing
from liveband.display.text import counted, quoted
from liveband.inference import gates
from liveband.inference.sequential.attrition import Grade
from liveband.results import Verdict
from liveband.segment_results import Segments
from liveband.serving import segments, verdict_cache
from liveband.serving.handle import Handle
from liveband.serving.verdict_cache import Measured


def verdicts(handle: Handle, key: str, alpha: float, margin: float | None) -> Segments[Verdict]:
    """The segments share the risk `alpha` equally."""
    alpha, margin = verdict.checked(handle, alpha, margin)
    whole = verdict.hear(handle, alpha, margin)
    split = segments.split_of(handle, whole.snapshot, key)
    parts, results = segments.by_key(handle, whole.snapshot, split), {}
    for value, summed in parts.items():
        measured = verdict_cache.weigh_up(summed, whole.snapshot, alpha / len(parts))
        found = verdict.written(handle, _within(whole, measured, margin), alpha, margin)
        these = where(split, value)
        if found.action == "ship":
            reason = f"{quoted(found.winner)} beats every other active arm {these}"
            found = replace(found, reason=f"{reason}: roll it out there.")
        found.notes.append(
            f"Only visitors {these} count{', except for the guardrails' * bool(found.guardrails)}. "
            f"The risk of error holds over {counted(len(parts), 'segment')} together."
        )
        results[value] = found
    return Segments(split.key, results)


def _within(whole: Hearing, measured: Measured, margin: float | None) -> Hearing:
    """A fault of the whole touches every segment. What Auto sees of the whole may not hold here."""
    case, faults, losses = measured.case, whole.faults, whole.measured.case.losses
    if losses is not None and case.losses is not None:
        if losses.grade[0] >= case.losses.grade[0]:
            case.losses = losses
        elif case.losses.grade[0] > Grade.UNPROVEN.value:
            faults = faults | {"missing_outcomes": wording.missing(case)}
    health = whole.health._replace(
        moved=whole.moved and whole.moved.against(case.leader),
        unlinked=whole.uneven and whole.uneven.without.against(case.leader),
    )
    ruling = gates.rule(case, margin, health, lambda _: None, whole.guardrails.standings)
    return whole._replace(
        present=None, measured=measured, faults=faults, ruling=ruling, overtaker=None
    )
