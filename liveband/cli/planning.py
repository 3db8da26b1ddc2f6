"""What `simulate` and `design` share."""

from pathlib import Path
from typing import Any

import click

import liveband
from liveband.cli.output import say

# Scripts pass it to every command, though a simulation touches no database.
ignored_db = click.option("--db", hidden=True, expose_value=False)
report_option = click.option("--report", metavar="FILE.html", help="Write a self-contained page.")


def check_outputs(plot: str | None, report: str | None) -> None:
    """Refuse now what could not be written after a long wait."""
    if plot:
        from liveband.sim.plots import check_path

        check_path(plot)
    for output in filter(None, (plot, report)):
        if Path(output).is_dir() or not Path(output).parent.is_dir():
            raise click.UsageError(f"Cannot write {output!r}; name a file in an existing folder")
    if report and Path(report).suffix.lower() not in (".html", ".htm"):
        raise click.UsageError(f"A report's file name must end in .html, got {report!r}")


def write_report(result: Any, report: str | None) -> None:
    if report:
        Path(report).write_text(liveband.report.page_for(result), encoding="utf-8")
        say(f"Wrote {report}", err=True)
