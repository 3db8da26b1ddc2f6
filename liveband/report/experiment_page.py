"""The page of a live experiment."""

from typing import Any

import htpy as h

from liveband.display.text import moment
from liveband.experiment import Experiment, ledger_of
from liveband.inputs import durations
from liveband.report import arms, conclusion, events, layout, trends
from liveband.report.timeline import timeline
from liveband.report.trial import trial_sections


def page(experiment: Experiment, refresh: int | None = None, **asked: Any) -> str:
    """Only a page of the dashboard has a `refresh`. `asked` is for the verdict."""
    verdict = experiment.verdict(**asked)
    problems, log = experiment.check(), experiment.history()
    service, happened = ledger_of(experiment), events.events(log)
    snapshot, stats = service.snapshot(), experiment.stats()

    trial = service.settings.trial
    labels = ("Patients", "Outcomes") if trial else ("Decisions", "Rewards reported")
    counts = sum(arm.decisions for arm in stats), sum(arm.rewards for arm in stats)
    figures: dict[str, h.Node] = {k: f"{n:,}" for k, n in zip(labels, counts, strict=True)}
    body: list[h.Node] = []
    if stats.blinded:
        hidden = "Results and allocation by arm stay hidden until someone runs: liveband unblind"
        body.append(layout.section("This trial is blinded", hidden))
    elif len(stats) != len(snapshot.config.settings.arms):  # an arm was added meanwhile
        return page(experiment, refresh, **asked)
    elif not snapshot.count:
        empty = layout.section("No decisions yet", "Charts appear once the experiment has traffic.")
        body += [arms.arms_section(stats), empty]
    else:
        line = timeline(service, snapshot)
        track = events.Track(line, happened)
        gained = line.tally.result("equal", problems)
        figures["Gain over equal split"], gain = trends.gain(gained, line, track)
        figures["Time span"] = durations.roughly(round(line.times[-1] - line.start))
        body += [
            arms.arms_section(stats),
            trial_sections(verdict, stats),
            trends.estimates(stats, line, track),
            trends.traffic(stats, line, track),
            conclusion.against_control(verdict, stats),
            h.div(".pair")[gain, trends.delay(snapshot)],
        ]
    return layout.document(
        stats.name,
        f"{stats.status.capitalize()} · {stats.policy} · as of {moment(stats.time)}",
        conclusion.banner(verdict, stats, problems),
        h.dl(".tiles")[(h.div[h.dt[label], h.dd[value]] for label, value in figures.items())],
        body,
        conclusion.notes(verdict),
        conclusion.health(problems),
        events.history(happened, len(log)),
        home=refresh is not None,
        refresh=refresh or 0,
    )
