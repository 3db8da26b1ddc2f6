"""What all commands share: their database, their `--json`, and how they fail."""

import functools
from collections.abc import Callable
from typing import Any

import click

import liveband
from liveband.cli.output import json_option
from liveband.cli.spelling import respell
from liveband.display.text import printable_lines

Callback = Callable[..., None]


def _complete_name(ctx: click.Context, _: click.Parameter, typed: str) -> list[str]:
    try:
        names = liveband.experiments(ctx.params.get("db"), archived=True)
    except liveband.LivebandError:
        return []
    return [name for name in names if name.startswith(typed)]


name_argument = click.argument("name", shell_complete=_complete_name)
reason_option = click.option("--reason", help="Why, for the log. A trial needs one.")
metric_option = click.option("--metric", metavar="NAME", help="One of the metrics, not the reward.")
by_option = click.option("--by", metavar="KEY", help="A result for each value of a context's key.")
db_option = click.option(
    "--db", metavar="PATH|URL", help="The database. [default: $LIVEBAND_DB, else ./liveband.db]"
)


class _Command(click.Command):
    """Ends with a message in the command line's own words, in place of a traceback."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise  # click ends quietly, as `| head` expects
        except (liveband.LivebandError, OSError) as error:
            raise click.ClickException(printable_lines(respell(str(error)))) from error


def command(
    name: str | None = None, *, db: Callable[[Any], Any] = db_option, **settings: Any
) -> Callable[[Callback], click.Command]:
    """A command with `--db` and `--json`."""
    return lambda callback: json_option(db(click.command(name, _Command, **settings)(callback)))


def experiment_command(name: str | None = None, **more: Any) -> Callable[[Callback], click.Command]:
    """A command that takes a NAME. Its callback gets that experiment first."""

    def decorate(callback: Callback) -> click.Command:
        @functools.wraps(callback)
        def run(name: str, db: str | None, **options: Any) -> None:
            callback(open_experiment(name, db), **options)

        return command(name, **more)(name_argument(run))

    return decorate


def open_experiment(name: str, db: str | None) -> "liveband.Experiment":
    """Never creates anything."""
    return liveband.Experiment(name, db=db, create=False)


def option_group(*options: Callable[[Any], Any]) -> Callable[[Callback], Callback]:
    return lambda callback: functools.reduce(lambda c, add: add(c), reversed(options), callback)


def pairs(_: click.Context, option: click.Parameter, given: tuple[str, ...]) -> dict[str, str]:
    """The callback of a repeatable KEY=VALUE option."""
    found = dict(text.split("=", 1) for text in given if "=" in text)
    if len(found) < len(given):
        raise click.BadParameter(f"write it as {option.metavar}, and name each one once")
    return found
