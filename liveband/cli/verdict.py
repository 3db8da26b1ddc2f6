"""Commands that judge an experiment: its result, and its health."""

from typing import Any

import click

import liveband
from liveband.cli.common import by_option, experiment_command, metric_option, option_group
from liveband.cli.output import show
from liveband.display.blocks import Advice

verdict_options = option_group(
    click.option("--alpha", default=0.05, show_default=True, help="The chance of a false winner."),
    click.option(
        "--margin",
        type=float,
        help="The smallest difference that matters, in the rewards' units: 0.01 is one percentage "
        "point. With it, arms can be found equivalent.",
    ),
)


@experiment_command()
@verdict_options
@metric_option
@by_option
def verdict(experiment: "liveband.Experiment", **options: Any) -> None:
    """Say what is proven, and what to do: ship, wait, fix or stop, or keep personalising.

    Ask as often as you like: the error rate holds.

    \b
    liveband verdict checkout --margin 0.005
    liveband verdict checkout --by country
    """
    result = experiment.verdict(**options)
    show(result, *result.blocks())


@experiment_command()
def best(experiment: "liveband.Experiment") -> None:
    """Print the arm to pick if you must pick now. Only `verdict` says whether it is proven.

    \b
    liveband best checkout
    """
    arm = experiment.best()
    show({"name": experiment.name, "arm": arm}, str(arm))


@experiment_command()
@click.option(
    "--vs",
    type=click.Choice(["control", "equal", "best"]),
    default="control",
    show_default=True,
    help="Always the control, an equal split, or always the best single arm.",
)
@metric_option
def gain(experiment: "liveband.Experiment", **options: Any) -> None:
    """Estimate how much more the experiment earned than a baseline would have.

    \b
    liveband gain checkout --vs equal
    """
    result = experiment.gain(**options)
    show(result, *result.blocks())


@experiment_command()
@metric_option
def explain(experiment: "liveband.Experiment", **options: Any) -> None:
    """Say which features of the context change the best arm, who does best on which, and how sure
    that is. It works under any policy.

    \b
    liveband explain checkout
    """
    result = experiment.explain(**options)
    show(result, *result.blocks())


@experiment_command()
def check(experiment: "liveband.Experiment") -> None:
    """List health problems, and exit with the status 1 if there are any.

    It looks for counts that disagree with the logged chances, rewards that have stopped arriving,
    outcomes missing unevenly between arms, a window that is too short, and a change in the arms.

    \b
    liveband check checkout || echo "checkout needs attention"
    """
    name, problems = experiment.name, experiment.check()
    healthy = f"{name}: no problems found."
    lines: list[str] = [Advice(f"{p.kind}: {p.message}") for p in problems]
    show({"name": name, "healthy": not problems, "problems": problems}, *lines or [healthy])
    if problems:
        raise click.exceptions.Exit(1)
