"""Describe each arm in each segment."""

from liveband.results import Stats
from liveband.segment_results import Segments
from liveband.serving import (
    context_findings,
    ratios,
    segment_summaries,
    segments,
    stats,
    verdict_cache,
)
from liveband.serving.handle import Handle


def by_segment(handle: Handle, key: str) -> Segments[Stats]:
    if handle.settings.ratio:
        return _of_ratio(handle, key)
    snapshot, view = handle.snapshot(), handle.view
    if view.config is not snapshot.config:  # another thread saw a change meanwhile
        return by_segment(handle, key)
    split = segments.split_of(handle, snapshot, key)
    whole, seen = stats.of_the_reward(handle, snapshot)
    steering = stats.steering(whole, seen)
    found = segment_summaries.snapshots(handle, snapshot, split)
    traffic = context_findings.traffic_by_segment(whole, seen, split)

    def steered(place: int) -> stats.Steering:
        if traffic is None or steering.chances is None:
            return steering
        return steering._replace(chances=traffic.get(place))

    results = {
        label: stats.described(handle, view, *own, steered(place), None)
        for place, label in segments.in_order(split)
        if (own := found[place])
    }
    return Segments(split.key, results)


def _of_ratio(handle: Handle, key: str) -> Segments[Stats]:
    snapshot = ratios.snapshot(handle)
    split = segments.split_of(handle, snapshot, key)
    of, per = (by_segment(handle.for_metric(n), key) for n in snapshot.config.settings.ratio or ())
    results = {
        label: stats.ratio_of(
            handle, of[label], per[label], verdict_cache.weigh_up(summed, snapshot, 0.05).case
        )
        for label, summed in segments.by_key(handle, snapshot, split).items()
        if label in of and label in per
    }
    return Segments(split.key, results)
