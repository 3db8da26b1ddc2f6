"""Waiting for more traffic does not help an experiment that no newcomer can enter."""

from liveband.analysis.outlook import Advice
from liveband.config.audience import arms_of
from liveband.display.text import quoted
from liveband.serving.handle import Handle
from liveband.serving.verdict_cache import Measured


def unless_shut_out(advice: Advice, handle: Handle, measured: Measured) -> Advice:
    needs_traffic = advice.action == "wait" and not measured.sums.unsettled.any()
    if needs_traffic and handle.view.enrols and (cause := _shut_out(handle.for_metric(None))):
        return Advice("fix", f"No newcomer can take part, since {cause}. Change that, or close it.")
    return advice


def _shut_out(handle: Handle) -> str | None:
    settings = handle.settings
    if not settings.exposure and handle.lineup.rollout is None:
        return f"{quoted(handle.name)} has an exposure of 0"
    for name in settings.within:
        outer, wanted = handle.other(name), arms_of(settings.within, name)
        view = outer.reload()
        served = view.offered if view.enrols else [view.unlogged]
        if wanted.isdisjoint(str(view.names[arm]) for arm in served):
            return f"{quoted(name)} does not give them {' or '.join(map(quoted, sorted(wanted)))}"
        if cause := _shut_out(outer):
            return cause
    return None
