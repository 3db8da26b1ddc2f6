"""demo."""

import os
import tempfile

import click

from liveband.cli.common import command
from liveband.cli.output import progress, say, show
from liveband.display.blocks import Table
from liveband.display.text import percent

_db = click.option("--db", metavar="PATH|URL", help="Keep the experiments here. [default: nowhere]")


@command(db=_db)
@click.option("--workers", type=click.IntRange(1, 64), default=4, show_default=True)
@click.option(
    "--patients",
    type=click.IntRange(1, 10_000),
    default=15,
    show_default=True,
    help="For each worker and week.",
)
def demo(workers: int, patients: int, db: str | None) -> None:
    """Watch several processes treat patients with medicines that work only in season.

    \b
    liveband demo --db demo.db
    """
    from liveband.demos import seasonal_medicine as clinic

    say(f"{workers} processes share one database, and treat patients week by week.", err=True)
    weeks, length = [], (clinic.SEASONS - 1) * clinic.WEEKS_PER_SEASON + 1
    scratch = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
    with scratch as folder, progress("Treating patients") as advance:
        for week in clinic.run(db or os.path.join(folder, "demo.db"), workers, patients):
            weeks.append(week)
            advance(len(weeks), length)
    peaks = weeks[:: clinic.WEEKS_PER_SEASON]

    def versus(rates: "list[float | None] | tuple[float, ...]") -> str:
        return " / ".join(percent(rate, 0) for rate in rates[:2])

    rows = [
        [f"{('winter', 'summer')[i % 2]} {i // 2 + 1}", versus(week.rates)]
        + [versus(estimates) for estimates in week.estimates.values()]
        for i, week in enumerate(peaks)
    ]
    rows.append(["patients cured", "", *map(percent, weeks[-1].cured.values())])
    header = ["season", "truth", "sample average", "constant α = 0.05", "auto (default)"]
    title = "Cure rates of the winter pill / the summer pill, and what each estimator believed:"
    show(
        {"workers": workers, "medicines": clinic.MEDICINES, "seasons": peaks},
        Table(header, rows, title),
        "A sample average never forgets, so it goes stale. A constant α follows the season.",
        "Auto finds out by itself how much to forget.",
        "Look closer, with the same --db: liveband stats demo-auto" if db else "",
    )
