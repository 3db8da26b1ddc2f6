"""The pages of simulations and designs."""

import numpy as np

from liveband.errors import InvalidInput
from liveband.evidence.arrays import Floats
from liveband.inputs import checks
from liveband.report import axes, charts, layout
from liveband.report.charts import Series
from liveband.report.markup import Html, join, table, tag
from liveband.sim.design.results import Design
from liveband.sim.results import Comparison, Figure, Simulation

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
    ranked = sorted(comparison, key=lambda result: result.regret.mean())
    drawn = [result for result in comparison if result in ranked[: len(charts.STYLES)]]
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
    plots = [_curves(title, note, styles, key, percent) for title, key, percent in curves]
    return layout.document(
        comparison.name,
        facts,
        layout.banner("plain", "Simulation", *findings),
        _regrets(comparison, styles) if len(comparison) > 1 else None,
        tag("div.pair", plots, _allocation(best)),
        (
            layout.section(title, "", layout.cards(header, rows))
            for title, header, rows in comparison.tables()
        ),
    )


def _regrets(comparison: Comparison, styles: dict[Simulation, str]) -> Html:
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


def _curves(title: str, note: str, styles: dict[Simulation, str], key: str, percent: bool) -> Html:
    series = [
        Series(result.name, style, *_averaged(getattr(result, key)))
        for result, style in styles.items()
    ]
    x = charts.counts(np.array([result.stopped_at.max() for result in styles]), "decisions")
    y = axes.numbers(np.concatenate([one.y for one in series]), percent=percent)
    return layout.section(title, note, charts.lines(title, series, x, y))


def _averaged(curve: Floats) -> tuple[Floats, Floats]:
    """The middle step and the mean of each stretch."""
    starts = np.unique(np.linspace(0, len(curve), _POINTS, endpoint=False).astype(int))
    sizes = np.diff(starts, append=len(curve))
    return starts + (sizes + 1) / 2, np.add.reduceat(curve, starts) / sizes


def _allocation(result: Simulation) -> Html:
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
            title,
            "",
            tag("div.beside", tag("div.scroll", table(header, rows)), _concluded(design, name)),
        )
        for name, (title, header, rows) in zip(
            dict.fromkeys(row.scenario for row in design.performance), design.tables(), strict=True
        )
    ]
    changes = tag("pre", map(_line, ["[trial]", *design.changes.splitlines()]))
    return layout.document(
        design.name,
        f"Simulated with seed {design.seed}. A figure after ± is one Monte Carlo standard error.",
        (layout.banner("warn", "Warning", warning) for warning in design.warnings),
        layout.banner("plain", "Design", headline, *details),
        layout.section("Put this in the spec", "", changes) if design.changes else None,
        scenarios,
    )


def _concluded(design: Design, scenario: str) -> Html:
    series = []
    rows = [row for row in design.performance if row.scenario == scenario]
    for row, style in zip(rows, charts.STYLES, strict=False):
        sizes, shares = np.array([(0, 0.0), *row.stopped_by]).T
        series.append(Series(row.design, style, sizes.repeat(2)[1:], shares.repeat(2)[:-1]))
    people = "patients" if design.trial else "visitors"
    x = charts.counts(np.concatenate([one.x for one in series]), people)
    title = "Share of runs concluded so far"
    chart = charts.lines(title, series, x, axes.numbers([0, 1], percent=True))
    return tag("div", tag("p.finding", title), chart)


def _line(text: str) -> Html:
    return join(text, Html("\n"))
