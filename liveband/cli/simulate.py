"""The `simulate` command."""

import importlib
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from liveband.cli.common import (
    command,
    console,
    json_option,
    print_json,
    progress,
    say,
    table,
)

if TYPE_CHECKING:
    from liveband.sim import Comparison


def _read_sweep(_: click.Context, __: click.Parameter, given: tuple[str, ...]) -> object:
    from liveband.inputs.textform import scalar

    sweep = {}
    for axis in given:
        key, equals, values = axis.partition("=")
        if not equals:
            raise click.BadParameter("write it as KEY=VALUE,VALUE, such as alpha=0.01,0.1")
        sweep[key.strip()] = [scalar(value) for value in values.split(",") if value.strip()]
    return sweep or None


@command("simulate")
@click.argument("source", metavar="SPEC.toml|WORLD")
@click.option("--policy", "policies", multiple=True, help="Compare these instead. Repeatable.")
@click.option("--estimator", help="The estimator, such as constant-alpha:alpha=0.1.")
@click.option("--floor", type=float, help="The share of traffic split equally among the arms.")
@click.option("--warmup", type=int, help="Decisions split equally before the policy starts.")
@click.option(
    "--sweep",
    metavar="KEY=A,B,...",
    multiple=True,
    callback=_read_sweep,
    help="Try each value of a parameter. Repeat it for a grid.",
)
@click.option("--runs", type=int, help="How many runs of each design.")
@click.option("--horizon", help="Decisions in each run, or a duration such as 28d.")
@click.option("--batch", type=int, help="Report rewards only after every so many decisions.")
@click.option("--stop", type=click.Choice(["verdict"]), help="End each run at its verdict.")
@click.option("--seed", type=int, help="The same seed gives the same result.")
@click.option("--workers", type=int, help="How many processes. [default: all cores]")
@click.option(
    "--plot",
    metavar="[FILE]",
    is_flag=False,
    flag_value="",
    help="Draw the curves to a .png or .svg file. [default: the source's name, as .png]",
)
@click.option("--report", metavar="FILE.html", help="Write a self-contained HTML page.")
# Scripts pass it to every command, though a simulation touches no database.
@click.option("--db", hidden=True, expose_value=False)
@json_option
def simulate(
    source: str,
    policies: tuple[str, ...],
    horizon: str | None,
    plot: str | None,
    report: str | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Simulate a spec, or a built-in world, with the policies that would serve it.

    The built-in worlds are testbed, medicines, headache, seasonal-medicine and random-walk,
    and the benchmarks steady, steady-low, switch, switch-low, seasonal, riser, tide and fatigue.

    \b
    Examples:
      liveband simulate examples/campaign.toml --plot
      liveband simulate medicines --policy thompson --policy ucb:c=1
      liveband simulate seasonal --estimator constant-alpha --sweep alpha=0.001,0.01,0.1
    """
    from liveband.config.spec import read_spec
    from liveband.inputs.textform import scalar
    from liveband.sim import NAMES, simulate_spec

    options |= {"rivals": policies or None, "horizon": horizon and scalar(horizon)}
    given = {key: value for key, value in options.items() if value is not None}
    plot = f"{Path(source).stem}.png" if plot == "" else plot
    if source not in NAMES and Path(source).is_file() and "trial" in read_spec(source).declared:
        _simulate_trial(source, plot, report, as_json, given)
        return

    # Refuse now what could not be written after a long wait.
    if plot:
        importlib.import_module("liveband.sim.plots").check_path(plot)
    page_for = report and importlib.import_module("liveband.report").page_for
    for output in filter(None, (plot, report)):
        if Path(output).is_dir() or not Path(output).parent.is_dir():
            raise click.UsageError(f"Cannot write {output!r}; name a file in an existing folder")
    if report and Path(report).suffix.lower() not in (".html", ".htm"):
        raise click.UsageError(f"A report's file name must end in .html, got {report!r}")

    with progress("Simulating") as advance:
        comparison = simulate_spec(source, progress=advance, **given)
    if as_json:
        print_json(comparison)
    else:
        _show(comparison)
    if plot:
        comparison.plot(plot)
        say(f"Wrote {plot}", err=True)
    if report and page_for:
        Path(report).write_text(page_for(comparison), encoding="utf-8")
        say(f"Wrote {report}", err=True)


def _simulate_trial(
    spec: str, plot: str | None, report: str | None, as_json: bool, given: dict[str, Any]
) -> None:
    """A trial follows its own looks and stopping rule, which are the business of `design`."""
    from liveband.cli.design import design

    given.pop("workers", None)
    if given.keys() - {"runs", "seed"}:
        raise click.UsageError(
            "A trial's design comes from its spec alone, so edit the spec. "
            "Here it takes --runs, --seed, --plot, --report and --json"
        )
    say(f"This spec is a trial, so this runs: liveband design {spec}", err=True)
    files = {"plot": plot and Path(plot), "report": report and Path(report)}
    click.get_current_context().invoke(design, spec=spec, as_json=as_json, **files, **given)


def _show(comparison: "Comparison") -> None:
    for title, header, rows in comparison.tables():
        say(f"{comparison.name}: {title}")
        console().print(table(header, rows))
        say("")
    for sentence in comparison.findings:
        say(sentence)
