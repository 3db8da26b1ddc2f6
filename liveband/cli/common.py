"""Options and output that all commands share. Data goes to stdout, and messages to stderr."""

import dataclasses
import json
import math
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import click

from liveband.cli.spelling import respell
from liveband.errors import LivebandError

if TYPE_CHECKING:
    from rich.console import Console
    from rich.table import Table

    from liveband.experiment import Experiment


def _complete_name(ctx: click.Context, _: click.Parameter, typed: str) -> list[str]:
    from liveband import experiments

    try:
        return [name for name in experiments(ctx.params.get("db")) if name.startswith(typed)]
    except LivebandError:
        return []


name_argument = click.argument("name", shell_complete=_complete_name)
db_option = click.option(
    "--db", metavar="PATH|URL", help="The database. [default: $LIVEBAND_DB, else ./liveband.db]"
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON document.")
reason_option = click.option("--reason", help="Why, for the log. A trial needs one.")


class Command(click.Command):
    """Ends with a message in the command line's own words, in place of a traceback."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise  # click ends quietly, as `| head` expects
        except (LivebandError, OSError) as error:
            lines = map(printable, respell(str(error)).split("\n"))
            raise click.ClickException("\n".join(lines)) from error


def command(name: str | None = None, **settings: Any) -> Callable[[Any], Command]:
    return click.command(name, Command, **settings)


def open_experiment(name: str, db: str | None) -> "Experiment":
    """Never creates anything."""
    from liveband.experiment import Experiment

    return Experiment(name, db=db, create=False)


def print_json(document: object) -> None:
    """Takes dataclasses, objects with `to_dict` and NumPy values. NaN and infinity become null."""
    click.echo(json.dumps(_jsonable(document), indent=2, allow_nan=False))


def _jsonable(value: Any) -> Any:
    if hasattr(value, "to_dict"):
        value = value.to_dict()
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        value = dataclasses.asdict(value)
    elif hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: _jsonable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_jsonable(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def printable(text: object) -> str:
    """Spell out control characters, so that a user's text cannot steer the terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(text))


def say(text: str, *, err: bool = False) -> None:
    """One line, which may hold users' text."""
    click.echo(printable(text), err=err)


def advise(text: str, *, err: bool = False) -> None:
    """A note or a reason from the library, whose keywords become this command's options."""
    say(respell(text), err=err)


def console(*, stderr: bool = False) -> "Console":
    """It reads no markup. In a pipe it does not wrap, so no figure is cut short."""
    from rich.console import Console

    width = None if (sys.stderr if stderr else sys.stdout).isatty() else 1000
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, width=width)


def table(
    header: Sequence[str], rows: Sequence[Sequence[object]], *, left: Sequence[int] = (0,)
) -> "Table":
    """Columns are set to the right, except those in `left`. Print it with `console().print`."""
    from rich import box
    from rich.table import Table
    from rich.text import Text

    grid = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for index, title in enumerate(header):
        justify: Any = "left" if index in left else "right"
        grid.add_column(Text(printable(title)), justify=justify, overflow="fold")
    for row in rows:
        grid.add_row(*(Text(printable(cell)) for cell in row))
    return grid


@contextmanager
def progress(label: str) -> Iterator[Callable[[float, float | None], None]]:
    """A bar on stderr, if that is a terminal. Call the result with (done, total or None)."""
    screen = console(stderr=True) if sys.stderr.isatty() else None
    if screen is None:
        yield lambda done, total: None
        return
    from rich.progress import (
        BarColumn,
        Progress,
        TaskProgressColumn,
        TextColumn,
        TimeRemainingColumn,
    )

    title = TextColumn("{task.description}", markup=False)
    columns = (title, BarColumn(), TaskProgressColumn(), TimeRemainingColumn())
    with Progress(*columns, console=screen, transient=True) as bar:
        task = bar.add_task(printable(label), total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)
