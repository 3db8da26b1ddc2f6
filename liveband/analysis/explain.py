"""Say which features change the best arm, and who does best on which."""

from dataclasses import replace

from liveband.analysis.explanation import Explanation, Feature, Group
from liveband.errors import InvalidInput
from liveband.serving.context_findings import findings, ignored_keys, served_otherwise
from liveband.serving.handle import Handle


def explain(handle: Handle) -> Explanation:
    if parts := handle.settings.ratio:
        raise InvalidInput(
            f"{handle.metric!r} is a ratio, which no single visitor has. Explain one of its parts, "
            f"{parts[0]!r} or {parts[1]!r}"
        )
    snapshot, view = handle.snapshot(), handle.view
    if view.config is not snapshot.config:  # another thread saw a change meanwhile
        return explain(handle)
    whole, settings = handle.for_metric(None).reload(), view.config.settings
    nothing = Explanation(
        name=handle.name,
        ignored=ignored_keys(handle, snapshot),
        served=whole.config.settings.policy.reads_context and whole.config.lineup.status == "open",
        reward_kind=settings.rewards,
        goal=settings.goal,
        metric=handle.metric,
    )
    if (found := findings(handle, snapshot)) is None:
        return nothing
    if nothing.served and handle.metric is None and not found.features:
        share = served_otherwise(handle, snapshot, found.groups[0].arm)
        nothing = replace(nothing, served_otherwise=share)
    groups = tuple(
        Group(
            conditions, share, view.names[arm], None if rival == arm else view.names[rival], *lead
        )
        for conditions, share, arm, rival, *lead in found.groups
    )
    features = tuple(Feature(*each) for each in found.features)
    return replace(
        nothing, features=features, groups=groups, decisions=found.decisions, changed=found.changed
    )
