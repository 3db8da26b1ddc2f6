"""design and unblind."""

from typing import Any

import click

import liveband
from liveband.cli.common import (
    command,
    experiment_command,
)
from liveband.cli.output import progress, say, show
from liveband.cli.planning import check_outputs, ignored_db, report_option, write_report


@command(db=ignored_db)
@click.argument("spec", metavar="SPEC.toml")
@click.option(
    "--runs", type=int, help="Simulations of each scenario. [default: 2000; 200 without a trial]"
)
@click.option("--seed", type=int, help="[default: 1]")
@click.option("--alpha", type=float, help="The type I error that you want. [default: 0.05]")
@click.option("--calibrate", is_flag=True, default=None, help="Find the thresholds for alpha.")
@click.option("--power", type=float, help="Find the size for this power, such as 0.8.")
@click.option("--plot", metavar="FILE.png", help="Draw the results: PNG, SVG or PDF.")
@report_option
def design(spec: str, plot: str | None, report: str | None, **options: Any) -> None:
    """Simulate a trial or a campaign before it starts: its errors, size and cost.

    Options override the spec's [design] table.

    \b
    liveband design examples/trial.toml
    liveband design examples/trial.toml --calibrate --power 0.8 --plot design.png
    """
    from liveband.sim.design import design as work_out

    check_outputs(plot, report)
    with progress("Simulating") as advance:
        result = work_out(spec, progress=lambda done: advance(done, 1), **options)
    show(result, *result.blocks())
    if plot:
        from liveband.sim.design.plot import save

        save(result, plot)
        say(f"Wrote {plot}", err=True)
    write_report(result, report)


@experiment_command()
@click.option("--reason", required=True, help="Why, for the log.")
def unblind(experiment: "liveband.Experiment", reason: str) -> None:
    """Show a trial's results by arm, to everyone and for good. It is logged.

    \b
    liveband unblind stroke --reason "Final analysis"
    """
    experiment.unblind(reason)
    done = f"Unblinded {experiment.name}. Its stats, history and verdict now show results by arm."
    show({"name": experiment.name, "blinded": False, "reason": reason}, done)
