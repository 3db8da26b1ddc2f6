"""design and unblind."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from liveband.cli.common import (
    advise,
    command,
    console,
    db_option,
    json_option,
    name_argument,
    open_experiment,
    print_json,
    progress,
    say,
    table,
)

if TYPE_CHECKING:
    from liveband.sim.design.results import Design

_OUTPUT = click.Path(dir_okay=False, writable=True, path_type=Path)


@command()
@click.argument("spec", metavar="SPEC.toml")
@click.option(
    "--runs", type=int, help="Simulations of each scenario. [default: 2000; 200 without a trial]"
)
@click.option("--seed", type=int, help="[default: 1]")
@click.option("--alpha", type=float, help="The type I error that you want. [default: 0.05]")
@click.option("--calibrate", is_flag=True, default=None, help="Find the thresholds for alpha.")
@click.option("--power", type=float, help="Find the size for this power, such as 0.8.")
@click.option("--plot", type=_OUTPUT, metavar="FILE.png", help="Draw the results: PNG, SVG or PDF.")
@click.option("--report", type=_OUTPUT, metavar="FILE.html", help="Write a self-contained page.")
@click.option("--db", hidden=True, expose_value=False)
@json_option
def design(
    spec: str, plot: Path | None, report: Path | None, as_json: bool, **options: Any
) -> None:
    """Simulate a trial or a campaign before it starts: its errors, size and cost.

    Options override the spec's [design] table.

    \b
    liveband design examples/trial.toml
    liveband design examples/trial.toml --calibrate --power 0.8 --plot design.png
    """
    from liveband.sim.design import design as work_out

    # A missing extra or folder should not show only after the simulations.
    for path in filter(None, (plot, report)):
        if not path.parent.is_dir():
            raise click.UsageError(f"There is no folder {str(path.parent)!r}; create it first.")
    if plot:
        from liveband.sim.design.plot import save
        from liveband.sim.plots import check_path

        check_path(plot)

    with progress("Simulating") as advance:
        result = work_out(spec, progress=lambda done: advance(done, 1), **options)
    if as_json:
        print_json(result)
    else:
        _show(result)
    if plot:
        save(result, plot)
        say(f"Wrote {plot}", err=True)
    if report:
        from liveband.report import page_for

        report.write_text(page_for(result), encoding="utf-8")
        say(f"Wrote {report}", err=True)


def _show(result: "Design") -> None:
    for warning in result.warnings:
        advise(f"Warning: {warning}")
    if result.changes:
        click.echo(f"\n[trial]\n{result.changes}")
    if result.warnings:
        click.echo()
    for finding in result.findings:
        advise(finding)
    for title, header, rows in result.tables():
        click.echo()
        say(title)
        console().print(table(header, rows))


@command()
@name_argument
@click.option("--reason", required=True, help="Why, for the log.")
@db_option
@json_option
def unblind(name: str, reason: str, db: str | None, as_json: bool) -> None:
    """Show a trial's results by arm, to everyone and for good. It is logged.

    \b
    liveband unblind stroke --reason "Final analysis"
    """
    open_experiment(name, db).unblind(reason)
    if as_json:
        print_json({"name": name, "blinded": False, "reason": reason})
    else:
        say(f"Unblinded {name}. Its stats, history and verdict now show results by arm.")
