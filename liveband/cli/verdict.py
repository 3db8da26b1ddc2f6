"""Commands that judge an experiment: its result, and its health."""

from typing import TYPE_CHECKING

import click

from liveband.cli import common
from liveband.cli.common import advise, command
from liveband.cli.spelling import respell

if TYPE_CHECKING:
    from liveband.results import Verdict


@command()
@common.name_argument
@click.option("--alpha", default=0.05, show_default=True, help="The chance of a false winner.")
@click.option(
    "--margin",
    type=float,
    help="The smallest difference that matters, in the rewards' units: 0.01 is one percentage "
    "point. With it, arms can be found equivalent.",
)
@common.db_option
@common.json_option
def verdict(name: str, alpha: float, margin: float | None, db: str | None, as_json: bool) -> None:
    """Say whether an arm has won, the arms are equivalent, or the experiment should continue.

    Ask as often as you like: the error rate holds.

    \b
    Example:
      liveband verdict checkout --margin 0.005
    """
    result = common.open_experiment(name, db).verdict(alpha, margin)
    if as_json:
        common.print_json(result)
    else:
        _print(result)


def _print(result: "Verdict") -> None:
    screen = common.console()
    winner = "" if result.winner is None else f" {result.winner}"
    screen.print(common.printable(f"{result.name}: {result.status}{winner}"), style="bold")
    if result.differences:
        screen.print(common.table(*result.table()))
    screen.print(common.printable(respell(result.reason)))


@command()
@common.name_argument
@common.db_option
@common.json_option
def check(name: str, db: str | None, as_json: bool) -> None:
    """List health problems, and exit with the status 1 if there are any.

    It looks for counts that disagree with the logged chances, rewards that have stopped arriving,
    outcomes missing unevenly between arms, a window that is too short, and a change in the arms.

    \b
    Example:
      liveband check checkout || echo "checkout needs attention"
    """
    problems = common.open_experiment(name, db).check()
    if as_json:
        common.print_json({"name": name, "healthy": not problems, "problems": problems})
    else:
        for line in [f"{p.kind}: {p.message}" for p in problems] or [f"{name}: no problems found."]:
            advise(line)
    if problems:
        raise click.exceptions.Exit(1)
