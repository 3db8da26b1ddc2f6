"""demo."""

import os
import shlex
import shutil
import sys
import tempfile
import time
from importlib.util import find_spec

import click

import liveband
from liveband.cli.common import command
from liveband.cli.output import progress, say, show, show_long, wants_json
from liveband.display.blocks import Heading, Table
from liveband.display.text import percent, quoted

_SHOP_FILE = "liveband-demo.db"
_WORKERS, _PATIENTS = 4, 15
_db = click.option(
    "--db",
    metavar="PATH|URL",
    help=f"Keep the experiments here. [default: {_SHOP_FILE} for the shop, else nowhere]",
)


@command(db=_db)
@click.argument("which", type=click.Choice(["shop", "medicine"]), required=False)
@click.option("--seed", type=click.IntRange(0), default=1, help="For the shop's visitors.")
@click.option(
    "--workers", type=click.IntRange(1, 64), help=f"For the medicine. [default: {_WORKERS}]"
)
@click.option(
    "--patients",
    type=click.IntRange(1, 10_000),
    help=f"For the medicine, each worker and week. [default: {_PATIENTS}]",
)
def demo(
    which: str | None, seed: int, workers: int | None, patients: int | None, db: str | None
) -> None:
    """Run a web shop for a simulated fortnight, or treat patients with seasonal medicines.

    \b
    liveband demo
    liveband demo medicine --db demo.db
    """
    if which == "shop" and (workers or patients):
        raise click.UsageError("--workers and --patients are for: liveband demo medicine")
    if which == "medicine" or workers or patients:
        _medicine(workers or _WORKERS, patients or _PATIENTS, db)
    else:
        _shop(seed, db)


def _shop(seed: int, db: str | None) -> None:
    from liveband.demos import shop
    from liveband.operations.overview import listing_table, overview

    names = [test.name for test in shop.TESTS]
    if db is None:  # the demo's own file, where an earlier run makes way
        db = _SHOP_FILE
        for name in set(names) & set(liveband.experiments(db, archived=True)):
            liveband.operations.delete(name, db=db)
    say(f"A web shop runs {len(names)} experiments for {shop.DAYS} simulated days.", err=True)
    with progress("Serving visitors") as advance:
        for step in shop.run(db, seed):
            advance(step, shop.STEPS)
    rows = [row for row in overview(db) if row.name in names]
    checkout = liveband.Experiment(names[0], db=db)
    verdict, problems = checkout.verdict(), checkout.check()
    if not wants_json():
        show_long(listing_table(rows, time.time()))
        say("")
    show(
        {"db": checkout.database, "experiments": rows},
        Heading(f"Inside {quoted(checkout.name)}:"),
        *(f"- {sentence}" for sentence in (verdict.reason, *problems)),
        Heading("To see it all in your browser:"),
        ""
        if find_spec("flask") and find_spec("waitress")
        else '  pip install "liveband[dashboard]"',
        f"  {_program()} dashboard --db {shlex.quote(checkout.database if '://' in db else db)}",
    )


def _program() -> str:
    """As it must be typed. `make demo` installs it where the shell does not look."""
    unlisted = os.path.basename(sys.argv[0]) == "liveband" and not shutil.which("liveband")
    return shlex.quote(sys.argv[0]) if unlisted else "liveband"


def _medicine(workers: int, patients: int, db: str | None) -> None:
    from liveband.demos import seasonal_medicine as clinic

    say(f"{workers} processes share one database, and treat patients week by week.", err=True)
    peaks = []
    scratch = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
    with scratch as folder, progress("Treating patients") as advance:
        for peak in clinic.run(db or os.path.join(folder, "demo.db"), workers, patients):
            peaks.append(peak)
            advance(len(peaks), clinic.SEASONS)

    def versus(rates: "list[float | None] | tuple[float, ...]") -> str:
        return " / ".join(percent(rate, 0) for rate in rates[:2])

    rows = [
        [f"{('winter', 'summer')[i % 2]} {i // 2 + 1}", versus(week.rates)]
        + [versus(estimates) for estimates in week.estimates.values()]
        for i, week in enumerate(peaks)
    ]
    rows.append(["patients cured", "", *map(percent, peaks[-1].cured.values())])
    header = ["season", "truth", "sample average", "constant α = 0.05", "auto (default)"]
    title = "Cure rates of the winter pill / the summer pill, and what each estimator believed:"
    show(
        {"workers": workers, "medicines": clinic.MEDICINES, "seasons": peaks},
        Table(header, rows, title),
        "A sample average never forgets, so it goes stale. A constant α follows the season.",
        "Auto finds out by itself how much to forget.",
        f"It is now summer, and the default settings pick {quoted(peaks[-1].best)}.",
        "Look closer, with the same --db: liveband stats demo-auto" if db else "",
    )
