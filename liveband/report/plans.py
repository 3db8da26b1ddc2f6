"""The pages of simulations and designs."""

from collections.abc import Sequence

import htpy as h
import numpy as np

from liveband.display.markup import table
from liveband.errors import InvalidInput
from liveband.inputs import checks
from liveband.report import assumptions, axes, charts, glossary, layout
from liveband.report.charts import Series
from liveband.sim.design.results import Design
from liveband.sim.results import Comparison, Simulation
from liveband.sim.runs import Figure, averaged, leaders

_POINTS = 100


def page(result: object) -> str:
    if isinstance(result, Simulation):
        result = result.as_comparison()
    if isinstance(result, Comparison):
        return _simulation(result)
    if isinstance(result, Design):
        return _design(result)
    raise InvalidInput(
        f"page_for takes the result of a simulation or a design, got {checks.brief(result)}. "
        "For an Experiment, call report"
    )


def _simulation(comparison: Comparison) -> str:
    facts, *findings = comparison.findings
    drawn = leaders(comparison.results, len(charts.STYLES))
    styles = dict(zip(drawn, charts.STYLES, strict=False))
    best = comparison.best
    regret = Figure.of(best.regret).text()
    cost = f"{best.name} gave up {regret} in reward, against always serving the best arm."
    findings.insert(1, cost)
    note = f"The {len(drawn)} designs with the least regret. " * (len(drawn) < len(comparison))
    curves = [
        ("Regret so far", "mean_regret", False),
        ("Decisions on the best arm", "optimal_share", True),
        ("Mean reward", "mean_reward", best.settings.binary),
    ]
    plots = [_curves(title, note, styles, key, share) for title, key, share in curves]
    return layout.document(
        comparison.name,
        facts,
        layout.banner("plain", "Simulation", *findings),
        assumptions.of_simulation(comparison),
        _regrets(comparison, styles) if len(comparison) > 1 else None,
        h.div(".pair")[plots, _allocation(best)],
        (
            layout.section(title, "", layout.cards(header, rows), _explained(title, header))
            for header, rows, title, _ in comparison.tables()
        ),
    )


def _explained(title: str, header: Sequence[str]) -> h.Node:
    """Some tables have a column for each arm instead."""
    by_arm = title.endswith("%")
    return None if by_arm else glossary.explained(header)


def _regrets(comparison: Comparison, styles: dict[Simulation, str]) -> h.Node:
    figures = [Figure.of(result.regret) for result in comparison]
    reaches = np.nan_to_num([2 * figure.error for figure in figures])
    axis = axes.numbers([0, *(np.array([figure.value for figure in figures]) + reaches)])
    rows = []
    for result, figure, reach in zip(comparison, figures, reaches, strict=True):
        style, ends = styles.get(result, charts.REST), (figure.value - reach, figure.value + reach)
        name = charts.named(result.name, style)
        rows.append([name, charts.interval(axis, figure.value, ends, style), figure.text()])
    note = "Reward lost to the best arm of each moment; less is better. Bars span two errors."
    listing = layout.cards(["Design", "", "Regret"], rows, left=(0, 1), shown=25)
    return layout.section("Regret", note, listing)


def _curves(title: str, note: str, styles: dict[Simulation, str], key: str, share: bool) -> h.Node:
    series = [
        Series(result.name, style, *averaged(getattr(result, key), _POINTS))
        for result, style in styles.items()
    ]
    x = charts.counts(np.array([result.stopped_at.max() for result in styles]), "decisions")
    y = axes.numbers(np.concatenate([one.y for one in series]), percent=share)
    return layout.section(title, note, charts.lines(title, series, x, y))


def _allocation(result: Simulation) -> h.Node:
    going = result.allocation_steps < result.stopped_at.max()
    steps, shares = result.allocation_steps[going].astype(float), result.allocation[going]
    every = len(steps) // _POINTS + 1
    x = np.append(steps[::every], result.stopped_at.max())
    shares = np.vstack([shares[::every], shares[-1]])
    busiest = sorted((-shares.sum(axis=0)).argsort()[: len(charts.STYLES)].tolist())
    series = charts.shares(
        result.settings.arms, dict(zip(busiest, charts.STYLES, strict=False)), x, shares
    )
    chart = charts.stack("Traffic", series, charts.counts(x, "decisions"))
    return layout.section("Traffic", f"Under {result.name}, averaged over runs.", chart)


def _design(design: Design) -> str:
    headline, *details = design.findings or ("See the scenarios below.",)
    scenarios = [
        layout.section(
            f"Scenario: {name}",
            assumptions.of_scenario(design, name),
            h.div(".beside")[h.div(".scroll")[table(header, rows)], _concluded(design, name)],
        )
        for name, (header, rows, *_) in zip(
            dict.fromkeys(row.scenario for row in design.performance), design.tables(), strict=True
        )
    ]
    titles = [
        title
        for each in design.tables()
        for title in (*each.header, *(row[0] for row in each.rows))
    ]
    changes = h.pre[f"[trial]\n{design.changes}"]
    return layout.document(
        design.name,
        f"Simulated with seed {design.seed}. A figure after ± is one Monte Carlo standard error.",
        (layout.banner("warn", "Warning", warning) for warning in design.warnings),
        layout.banner("plain", "Design", headline, *details),
        layout.section("Put this in the spec", "", changes) if design.changes else None,
        assumptions.of_design(design),
        scenarios,
        layout.section("What the rows mean", "", glossary.explained(titles)),
    )


def _concluded(design: Design, scenario: str) -> h.Node:
    series = []
    rows = [row for row in design.performance if row.scenario == scenario]
    for row, style in zip(rows, charts.STYLES, strict=False):
        sizes, shares = np.array([(0, 0.0), *row.stopped_by]).T
        series.append(Series(row.design, style, sizes.repeat(2)[1:], shares.repeat(2)[:-1]))
    people = "patients" if design.trial else "visitors"
    x = charts.counts(np.concatenate([one.x for one in series]), people)
    title = "Share of runs concluded so far"
    chart = charts.lines(title, series, x, axes.numbers([0, 1], percent=True))
    return h.div[h.p(".finding")[title], chart]
