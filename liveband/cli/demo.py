"""demo."""

import os
import tempfile

import click

from liveband.cli.common import (
    command,
    console,
    json_option,
    print_json,
    progress,
    say,
    table,
)


@command()
@click.option("--workers", type=click.IntRange(1, 64), default=4, show_default=True)
@click.option(
    "--patients",
    type=click.IntRange(1, 10_000),
    default=15,
    show_default=True,
    help="For each worker and week.",
)
@click.option("--db", metavar="PATH|URL", help="Keep the experiments here. [default: discard them]")
@json_option
def demo(workers: int, patients: int, db: str | None, as_json: bool) -> None:
    """Watch several processes treat patients with medicines that work only in season.

    \b
    liveband demo --db demo.db
    """
    from liveband.demos import seasonal_medicine as clinic
    from liveband.display.phrases import percent

    say(f"{workers} processes share one database, and treat patients week by week.", err=True)
    weeks, length = [], (clinic.SEASONS - 1) * clinic.WEEKS_PER_SEASON + 1
    scratch = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
    with scratch as folder, progress("Treating patients") as show:
        for week in clinic.run(db or os.path.join(folder, "demo.db"), workers, patients):
            weeks.append(week)
            show(len(weeks), length)
    peaks = weeks[:: clinic.WEEKS_PER_SEASON]
    if as_json:
        print_json({"workers": workers, "medicines": clinic.MEDICINES, "seasons": peaks})
        return

    def versus(rates: "list[float | None] | tuple[float, ...]") -> str:
        return " / ".join(percent(rate, 0) for rate in rates[:2])

    rows = [
        [f"{('winter', 'summer')[i % 2]} {i // 2 + 1}", versus(week.rates)]
        + [versus(estimates) for estimates in week.estimates.values()]
        for i, week in enumerate(peaks)
    ]
    rows.append(["patients cured", "", *map(percent, weeks[-1].cured.values())])
    say("")
    say("Cure rates of the winter pill / the summer pill, and what each estimator believed:")
    header = ["season", "truth", "sample average", "constant α = 0.05", "auto (default)"]
    console().print(table(header, rows))
    say("")
    say("A sample average never forgets, so it goes stale. A constant α follows the season.")
    say("Auto finds out by itself how much to forget.")
    if db:
        say("Look closer, with the same --db: liveband stats demo-auto")
