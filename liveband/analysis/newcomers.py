"""An experiment that no newcomer can enter gains nothing by waiting, and its rollout is idle."""

from liveband.analysis.outlook import Advice
from liveband.config.audience import arms_of
from liveband.display.text import quoted
from liveband.serving.handle import Handle
from liveband.serving.verdict_cache import Measured


def unless_shut_out(
    advice: Advice, handle: Handle, measured: Measured, faults: dict[str, str]
) -> Advice:
    # Rewards stop when units leave, so that fault is only a symptom.
    if advice.action == "fix" and advice.reason != faults.get("rewards_stopped"):
        return advice
    if reason := shut_out(handle):
        return Advice("fix", reason, (advice.reason,) if advice.action == "ship" else ())
    whole = handle.for_metric(None)
    needs_traffic = advice.action == "wait" and not measured.sums.unsettled.any()
    if needs_traffic and whole.view.enrols and (cause := _unexposed(whole)):
        return Advice("fix", f"No newcomer can take part, since {cause}. Change that, or close it.")
    return advice


def shut_out(handle: Handle) -> str | None:
    """What is wrong, if the experiments that it is within, at any depth, let no newcomer in."""
    whole = handle.for_metric(None)
    if not whole.settings.within or whole.lineup.status == "closed":
        return None
    if (cause := _barred(whole, {})) is None:
        return None
    loss = "can take part" if whole.lineup.rollout is None else "gets the arm that is rolled out"
    return f"No newcomer {loss}, since {cause}"


def _barred(handle: Handle, needed: dict[str, set[str]]) -> str | None:
    """`needed` gathers the arms that will do, since two paths can lead to one experiment."""
    within = handle.settings.within
    for name in within:
        outer, wanted = handle.other(name), arms_of(within, name)
        view = outer.reload()
        needed[name] = wanted = wanted & needed.get(name, wanted)
        if not wanted:
            return f"they would have to be on two arms of {quoted(name)}. Configure another within."
        served = view.offered if view.enrols else [view.unlogged]
        if wanted.isdisjoint(str(view.names[arm]) for arm in served):
            state = "" if view.enrols else f" is {view.config.lineup.status}, and"
            remedy = "Serve that arm again" if view.enrols else "Reopen it or roll that arm out"
            arms = " or ".join(map(quoted, sorted(wanted)))
            return (
                f"{quoted(name)}{state} does not give them {arms}. "
                f"{remedy}, or configure another within."
            )
        if cause := _unexposed(outer):
            return f"{cause}. Raise that, or configure another within."
        if cause := _barred(outer, needed):
            return cause
    return None


def _unexposed(handle: Handle) -> str | None:
    nobody = not handle.settings.exposure and handle.lineup.rollout is None
    return f"{quoted(handle.name)} has an exposure of 0" if nobody else None
