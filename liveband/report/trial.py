"""The sections that only a trial has, and the closed report for its monitoring committee."""

import htpy as h
import numpy as np

from liveband.display.text import moment
from liveband.report import arms, axes, charts, comparison, conclusion, events, layout
from liveband.results import ClosedReport, Stats, Verdict
from liveband.trials.results import TrialVerdict


def trial_sections(verdict: Verdict, stats: Stats) -> h.Node:
    if not isinstance(verdict, TrialVerdict):
        return None
    return [_analyses(verdict), _survival(verdict, stats)]


def closed(report: ClosedReport) -> str:
    stats, verdict = report.stats, report.verdict
    warning = "For the monitoring committee only. Whoever reads it is no longer blinded."
    return layout.document(
        stats.name,
        f"Closed report · {stats.status} · as of {moment(stats.time)}",
        layout.banner("warn", "Closed report", warning, ["Logged as: ", h.bdi[report.reason]]),
        layout.banner(
            "plain", f"Verdict: {verdict.action}", verdict.reason, verdict.about_winner()
        ),
        arms.arms_section(stats),
        comparison.against_control(verdict, stats),
        trial_sections(verdict, stats),
        conclusion.notes(verdict),
        conclusion.warnings(report.problems) or layout.section("Health", "No faults found."),
        events.history(events.events(report.history), len(report.history)),
    )


def _analyses(verdict: TrialVerdict) -> h.Node:
    if not (verdict.looks or verdict.final):
        return None
    header, rows, title, left = verdict.analyses()
    note = (
        "An arm wins when its chance passes the threshold. Conditional power is the chance of "
        "passing the last look's threshold, if the effect is as it seemed at this one."
    )
    return layout.section(title, note, layout.cards(header, rows, left=tuple(left), shown=30))


def _survival(verdict: TrialVerdict, stats: Stats) -> h.Node:
    if not verdict.survival:
        return None
    styles = arms.styles_by_arm(stats)
    series = [
        # Level from each point to the next.
        charts.Series(
            str(curve.arm),
            styles.get(curve.arm, charts.REST),
            np.repeat(curve.times, 2)[1:] / 86_400,
            np.repeat(curve.without_event, 2)[:-1],
        )
        for curve in verdict.survival
    ]
    x = axes.numbers(series[0].x, title="days since randomisation")
    y = axes.numbers(np.concatenate([one.y for one in series]), percent=True)
    header, rows, *_ = verdict.survival_table()
    note = "Kaplan-Meier curves of the share without an event, with the patients still at risk. "
    note += "Unlike the hazard ratios, they pool all periods."
    chart = charts.lines("Survival", series, x, y)
    return layout.section("Survival", note, chart, layout.cards(header, rows))
