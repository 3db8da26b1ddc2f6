"""The page of a live experiment."""

import htpy as h

from liveband.analysis import wording
from liveband.experiment import Experiment, ledger_of
from liveband.inputs import durations
from liveband.report import arms, conclusion, events, layout, trends
from liveband.report.timeline import timeline
from liveband.results import Stats


def page(
    experiment: Experiment,
    *,
    alpha: float = 0.05,
    margin: float | None = None,
    home: bool = False,
    refresh: int = 0,
) -> str:
    verdict = experiment.verdict(alpha, margin)
    problems, log = experiment.check(), experiment.history()
    service, happened = ledger_of(experiment), events.events(log)
    snapshot, stats = service.snapshot(), experiment.stats()

    figures = _totals(stats, trial=bool(service.settings.trial))
    body: list[h.Node] = []
    if stats.blinded:
        hidden = "Results and allocation by arm stay hidden until someone runs: liveband unblind"
        body.append(layout.section("This trial is blinded", hidden))
    elif len(stats) != len(snapshot.config.settings.arms):  # an arm was added meanwhile
        return page(experiment, alpha=alpha, margin=margin, home=home, refresh=refresh)
    elif not snapshot.count:
        empty = layout.section("No decisions yet", "Charts appear once the experiment has traffic.")
        body += [arms.arms_section(stats), empty]
    else:
        line = timeline(service, snapshot)
        track = events.Track(line, happened)
        gained, gain = trends.gain(
            stats, line, track, sound=all(p.kind != "ratio" for p in problems)
        )
        figures.append(("Gain over equal split", gained))
        figures.append(("Time span", durations.roughly(round(line.times[-1] - line.start))))
        body += [
            arms.arms_section(stats),
            trends.estimates(stats, line, track),
            trends.traffic(stats, line, track),
            conclusion.against_control(verdict, stats),
            h.div(".pair")[gain, trends.delay(snapshot)],
        ]
    return layout.document(
        stats.name,
        " · ".join(
            [stats.status.capitalize(), stats.policy, f"as of {wording.moment(stats.time)}"]
        ),
        conclusion.banner(verdict, stats, problems),
        layout.tiles(figures),
        body,
        conclusion.health(problems),
        events.history(happened, len(log)),
        home=home,
        refresh=refresh,
    )


def _totals(stats: Stats, *, trial: bool) -> list[tuple[str, h.Node]]:
    labels = ("Patients", "Outcomes") if trial else ("Decisions", "Rewards reported")
    counts = (sum(arm.decisions for arm in stats), sum(arm.rewards for arm in stats))
    return [(label, f"{count:,}") for label, count in zip(labels, counts, strict=True)]
