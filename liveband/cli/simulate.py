"""simulate and design."""

from pathlib import Path
from typing import Any

import click

import liveband
from liveband.cli.common import command, pairs
from liveband.cli.output import progress, say, show
from liveband.inputs.textform import scalar

# Scripts pass it to every command, though a simulation touches no database.
_ignored_db = click.option("--db", hidden=True, expose_value=False)
_report_option = click.option("--report", metavar="FILE.html", help="Write a self-contained page.")


def _check_outputs(plot: str | None, report: str | None) -> None:
    """Refuse now what could not be written after a long wait."""
    if plot:
        from liveband.sim.plots import check_path

        check_path(plot)
    for output in filter(None, (plot, report)):
        if Path(output).is_dir() or not Path(output).parent.is_dir():
            raise click.UsageError(f"Cannot write {output!r}; name a file in an existing folder")
    if report and Path(report).suffix.lower() not in (".html", ".htm"):
        raise click.UsageError(f"A report's file name must end in .html, got {report!r}")


def _present(result: Any, plot: str | None, report: str | None) -> None:
    show(result, *result.blocks())
    if plot:
        if isinstance(result, liveband.sim.Comparison):
            result.plot(plot)
        else:
            from liveband.sim.design.plot import save

            save(result, plot)
        say(f"Wrote {plot}", err=True)
    if report:
        Path(report).write_text(liveband.report.page_for(result), encoding="utf-8")
        say(f"Wrote {report}", err=True)


@command(db=_ignored_db)
@click.argument("source", metavar="SPEC.toml|WORLD")
@click.option("--policy", "rivals", multiple=True, help="Compare these instead. Repeatable.")
@click.option("--estimator", help="The estimator, such as constant-alpha:alpha=0.1.")
@click.option("--floor", type=float, help="The share of traffic split equally among the arms.")
@click.option("--warmup", type=int, help="Decisions split equally before the policy starts.")
@click.option(
    "--sweep",
    metavar="KEY=A,B,...",
    multiple=True,
    callback=pairs,
    help="Try each value of a parameter. Repeat it for a grid.",
)
@click.option("--runs", type=int, help="How many runs of each design.")
@click.option(
    "--horizon", type=scalar, metavar="N", help="Decisions in each run, or a duration such as 28d."
)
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
@_report_option
def simulate(source: str, plot: str | None, report: str | None, **options: Any) -> None:
    """Simulate a spec, or a built-in world, with the policies that would serve it.

    A spec is a TOML file with an experiment's settings. Its world is the truth to simulate, such
    as each arm's conversion rate. Built-in worlds include testbed, medicines, seasonal and switch.

    \b
    liveband simulate examples/campaign.toml --plot
    liveband simulate medicines --policy thompson --policy ucb:c=1
    liveband simulate seasonal --estimator constant-alpha --sweep alpha=0.001,0.01,0.1
    """
    from liveband.config.spec import read_spec

    given = {key: value for key, value in options.items() if value not in (None, (), {})}
    for key, listed in options["sweep"].items():
        given["sweep"][key] = [scalar(value) for value in listed.split(",") if value.strip()]
    plot = f"{Path(source).stem}.png" if plot == "" else plot
    is_spec = source not in liveband.sim.NAMES and Path(source).is_file()
    if is_spec and "trial" in read_spec(source).declared:
        _simulate_trial(source, plot, report, given)
        return

    _check_outputs(plot, report)
    with progress("Simulating") as advance:
        comparison = liveband.sim.simulate_spec(source, progress=advance, **given)
    _present(comparison, plot, report)


def _simulate_trial(spec: str, plot: str | None, report: str | None, given: dict[str, Any]) -> None:
    """A trial follows its own looks and stopping rule, which are the business of `design`."""
    given.pop("workers", None)
    if given.keys() - {"runs", "seed"}:
        raise click.UsageError(
            "A trial's design comes from its spec alone, so edit the spec. "
            "Here it takes --runs, --seed, --plot, --report and --json"
        )
    say(f"This spec is a trial, so this runs: liveband design {spec}", err=True)
    click.get_current_context().invoke(design, spec=spec, plot=plot, report=report, **given)


@command(db=_ignored_db)
@click.argument("spec", metavar="SPEC.toml")
@click.option(
    "--runs", type=int, help="Simulations of each scenario. [default: 2000; 200 without a trial]"
)
@click.option("--seed", type=int, help="[default: 1]")
@click.option(
    "--alpha",
    type=float,
    help="The type I error that you want. [default: what the protocol spends, or 0.05]",
)
@click.option("--calibrate", is_flag=True, default=None, help="Find the thresholds for alpha.")
@click.option("--power", type=float, help="Find the size for this power, such as 0.8.")
@click.option("--plot", metavar="FILE.png", help="Draw the results: PNG, SVG or PDF.")
@_report_option
def design(spec: str, plot: str | None, report: str | None, **options: Any) -> None:
    """Simulate a trial or a campaign before it starts: its errors, size and cost.

    Options override the spec's [design] table.

    \b
    liveband design examples/trial.toml
    liveband design examples/trial.toml --calibrate --power 0.8 --plot design.png
    """
    from liveband.sim.design import design as work_out

    _check_outputs(plot, report)
    with progress("Simulating") as advance:
        result = work_out(spec, progress=lambda done: advance(done, 1), **options)
    _present(result, plot, report)
