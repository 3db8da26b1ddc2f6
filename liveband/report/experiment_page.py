"""The page of a live experiment."""

from collections.abc import Iterator
from typing import Any

import htpy as h

from liveband.display.text import counted, day, moment, settings_line
from liveband.experiment import Experiment, ledger_of
from liveband.operations.headlines import named
from liveband.operations.listing import Listing, listing
from liveband.report import (
    arms,
    audiences,
    comparison,
    conclusion,
    events,
    layout,
    progress,
    trends,
)
from liveband.report.timeline import timeline
from liveband.report.track import Track
from liveband.report.trial import trial_sections
from liveband.results import Verdict
from liveband.serving.snapshot import Snapshot

_POINTS = 30
# Two charts read every decision, and so many take nearly half a second. The rest of the
# page comes from stored sums.
MOST_TO_REPLAY = 100_000
_STATUSES = {"open": "Running", "closed": "Closed to newcomers"}


def page(
    experiment: Experiment, refresh: int | None = None, *, full: bool = False, **asked: Any
) -> str:
    """Only a page of the dashboard has a `refresh`. `asked` is for the verdict."""
    verdict = experiment.verdict(**asked)
    problems, log = experiment.check(), experiment.history()
    ledger, happened = ledger_of(experiment), events.events(log)
    snapshot, stats = ledger.snapshot(), experiment.stats()
    settings, now = snapshot.config.settings, stats.time
    course = ledger.course(verdict.alpha or 0.05, _POINTS)
    row = listing(experiment, verdict, stats, problems, course)
    if len(row.arms) != len(settings.arms):  # an arm was added meanwhile
        return page(experiment, refresh, full=full, **asked)

    body: list[h.Node] = []
    fine_print: list[h.Node] = []
    if stats.blinded:
        hidden = "Results and allocation by arm stay hidden until someone runs: liveband unblind"
        body.append(layout.section("This trial is blinded", hidden))
    elif not snapshot.count:
        empty = layout.section("No decisions yet", "Charts appear once the experiment has traffic.")
        body += [arms.arms_section(stats), empty]
    else:
        line, track = None, None
        if full or course is None or snapshot.count <= MOST_TO_REPLAY:
            line = timeline(ledger, snapshot)
            track = Track(line.stretches, happened, now)
        elif len(course.stretches.counts):
            track = Track(course.stretches, happened, now)
        metrics = [
            (metric, experiment.verdict(verdict.alpha or 0.05, metric=name))
            for name, metric in settings.metrics.items()
        ]
        body += [
            comparison.against_control(verdict, stats, metrics),
            audiences.personalising(experiment.explain(), verdict, arms.styles_by_arm(stats))
            if settings.policy.reads_context
            else None,
            audiences.segments(experiment, verdict),
            trial_sections(verdict, stats),
        ]
        if course:
            chart = progress.narrowing(verdict, stats, course, track) if track else None
            body.append(
                h.div(".pair.wide-first")[chart, progress.checklist(row, verdict, course, now)]
            )
        body += [arms.arms_section(stats), trends.traffic(stats, track) if track else None]
        if line and track:
            body.append(trends.estimates(stats, line, track))
            fine_print.append(trends.gain(line.tally.result("equal", problems), line, track))
        else:
            fine_print.append(_left_out(row, live=refresh is not None))
        fine_print.append(trends.delay(snapshot))

    return layout.document(
        stats.name,
        " · ".join([*_facts(row, snapshot), f"as of {moment(now)}"]),
        conclusion.top(row, verdict, now),
        conclusion.unsaid(row, verdict, problems, now),
        body,
        events.history(happened, len(log)),
        _method(verdict, fine_print, settings.to_dict()),
        home=refresh is not None,
        refresh=refresh or 0,
    )


def _facts(row: Listing, snapshot: Snapshot) -> Iterator[str]:
    settings, lineup = snapshot.config.settings, snapshot.config.lineup
    yield _STATUSES.get(row.status, row.status.capitalize())
    yield counted(len(row.arms), "arm")
    if settings.exposure < 1:
        yield f"{100 * settings.exposure:g}% of visitors take part"
    if settings.within:
        yield f"within {', '.join(map(named, settings.within))}"
    if snapshot.count:
        yield f"started {day(snapshot.first_time)}"
    if lineup.ends_at is not None and row.status == "open":
        yield f"ends {moment(lineup.ends_at)}"


def _method(verdict: Verdict, charts: list[h.Node], settings: dict[str, Any]) -> h.Node:
    declared = {key: value for key, value in settings.items() if value and key != "arms"}
    return layout.folded(
        "Method and fine print",
        conclusion.notes(verdict),
        h.div(".pair")[charts],
        layout.section("Settings", "", h.pre[settings_line(declared)]),
    )


def _left_out(row: Listing, *, live: bool) -> h.Node:
    how: h.Node = "To include them, make the report with the option full."
    if live:
        how = h.a(href=layout.link_to(row.name, full=1))["Show them"]
    why = f"These two charts read all {row.decisions:,} decisions, which takes a while. "
    return layout.section("Estimates over time, and the gain", [why, how])
