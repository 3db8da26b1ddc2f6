"""Print results. Data goes to stdout, and messages to stderr."""

import io
import json
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TextIO

import click

from liveband.cli.spelling import respell
from liveband.display.blocks import Advice, Block, Heading, Table
from liveband.display.documents import jsonable
from liveband.display.text import printable

if TYPE_CHECKING:  # rich loads late: `choose` and `record` have no use for it
    from rich.console import Console, RenderableType

json_option = click.option(
    "--json",
    is_flag=True,
    expose_value=False,
    callback=lambda ctx, _, given: ctx.meta.update(json=given),
    help="Print one JSON document.",
)
output_option = click.option(
    "-o", "--output", required=True, type=click.Path(), help="The file to write; - for stdout."
)


def wants_json() -> bool:
    return bool(click.get_current_context().meta["json"])


def show(document: object, *blocks: Block, err: bool = False) -> None:
    """Print `document` under `--json`, and otherwise those of `blocks` that are not empty."""
    if wants_json():
        click.echo(json.dumps(jsonable(document), indent=2, allow_nan=False))
        return
    for place, block in enumerate(filter(None, blocks)):
        if isinstance(block, Table) and block.title and place:
            click.echo(err=err)
        if isinstance(block, Table | Heading | Advice):
            console(stderr=err).print(drawn(block))
        else:
            say(block, err=err)


def show_long(table: Table) -> None:
    """For thousands of rows, over which rich would take seconds.

    Where a terminal is too narrow, each row's last cell goes on a line of its own.
    """
    from rich.cells import cell_len

    by_column = zip(table.header, *table.rows, strict=True)
    *columns, last = (list(map(printable, cells)) for cells in by_column)
    for place, cells in enumerate(columns):
        sizes = [len(cell) if cell.isascii() else cell_len(cell) for cell in cells]
        widest = max(sizes)
        pad = str.ljust if place in table.left else str.rjust
        cells[:] = (pad(c, widest + len(c) - n) for c, n in zip(cells, sizes, strict=True))
    starts = ["  ".join(cells) for cells in zip(*columns, strict=True)]
    gap = "  "
    if sys.stdout.isatty() and len(starts[0]) + 2 + max(map(cell_len, last)) > console().width:
        gap, last[0] = "\n  ", ""
    click.echo("\n".join((a + gap + b).rstrip() for a, b in zip(starts, last, strict=True)))


def say(text: str, *, err: bool = False) -> None:
    """One line, which may hold users' text."""
    click.echo(printable(text), err=err)


def file_or_stdout(output: str) -> str | TextIO:
    if output == "-" and wants_json():
        raise click.UsageError("--json needs standard output; give -o a file.")
    if output == "-" and isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # as in a file, whatever the locale
    return sys.stdout if output == "-" else output


def console(*, stderr: bool = False) -> "Console":
    """It reads no markup. In a pipe it does not wrap, so no figure is cut short."""
    from rich.console import Console

    width = None if (sys.stderr if stderr else sys.stdout).isatty() else 10_000
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, width=width)


def drawn(block: Block) -> "RenderableType":
    from rich import box, console, table, text

    if isinstance(block, str):
        line = respell(block) if isinstance(block, Advice) else block
        return text.Text(printable(line), "bold" if isinstance(block, Heading) else "")
    grid = table.Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for index, title in enumerate(block.header):
        justify: Any = "left" if index in block.left else "right"
        grid.add_column(drawn(title), justify=justify, overflow="fold")
    for row in block.rows:
        grid.add_row(*map(drawn, row))
    return console.Group(drawn(Heading(block.title)), grid) if block.title else grid


@contextmanager
def progress(label: str) -> Iterator[Callable[[float, float | None], None]]:
    """A bar on stderr, if that is a terminal. Call the result with (done, total or None)."""
    if not sys.stderr.isatty():
        yield lambda done, total: None
        return
    from rich.progress import Progress

    with Progress(console=console(stderr=True), transient=True) as bar:
        task = bar.add_task(label, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)
