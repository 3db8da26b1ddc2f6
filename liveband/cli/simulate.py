"""The `simulate` command."""

from pathlib import Path
from typing import Any

import click

import liveband
from liveband.cli.common import command
from liveband.cli.design import design
from liveband.cli.output import progress, say, show
from liveband.cli.planning import check_outputs, ignored_db, report_option, write_report
from liveband.inputs.textform import scalar


def _read_sweep(_: click.Context, __: click.Parameter, given: tuple[str, ...]) -> object:
    sweep = {}
    for axis in given:
        key, equals, values = axis.partition("=")
        if not equals:
            raise click.BadParameter("write it as KEY=VALUE,VALUE, such as alpha=0.01,0.1")
        sweep[key.strip()] = [scalar(value) for value in values.split(",") if value.strip()]
    return sweep or None


@command(db=ignored_db)
@click.argument("source", metavar="SPEC.toml|WORLD")
@click.option("--policy", "rivals", multiple=True, help="Compare these instead. Repeatable.")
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
@report_option
def simulate(source: str, plot: str | None, report: str | None, **options: Any) -> None:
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

    given = {key: value for key, value in options.items() if value not in (None, ())}
    plot = f"{Path(source).stem}.png" if plot == "" else plot
    if (
        source not in liveband.sim.NAMES
        and Path(source).is_file()
        and "trial" in read_spec(source).declared
    ):
        _simulate_trial(source, plot, report, given)
        return

    check_outputs(plot, report)
    with progress("Simulating") as advance:
        comparison = liveband.sim.simulate_spec(source, progress=advance, **given)
    show(comparison, *comparison.blocks())
    if plot:
        comparison.plot(plot)
        say(f"Wrote {plot}", err=True)
    write_report(comparison, report)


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
