"""list, stats and history."""

import time
from contextlib import suppress
from typing import Any

import click

import liveband
from liveband.cli.common import by_option, command, experiment_command, metric_option
from liveband.cli.output import console, drawn, progress, say, show, show_long, wants_json
from liveband.display.blocks import Advice, Block, Table
from liveband.display.text import percent
from liveband.inputs.durations import iso

_BAR = 10


@command("list")
@click.option("--archived", is_flag=True, help="Include the archived ones.")
@click.option("--wait", is_flag=True, help="Check every row, even among over 1,000 experiments.")
def list_experiments(db: str | None, archived: bool, wait: bool) -> None:
    """List the experiments and what to do about each, the urgent first.

    \b
    liveband list
    """
    import msgspec

    from liveband.operations.overview import listing_table, overview

    with progress("Checking experiments") as advance:
        found = overview(db, archived=archived, wait=wait, progress=advance)
    hint = "No experiments here. Start one with: liveband create NAME --arm A --arm B"
    if not found and liveband.experiments(db, archived=True):
        hint = "Every experiment here is archived. To see them, run: liveband list --archived"
    if wants_json():  # `show` would take half a second over ten thousand rows
        document = msgspec.json.encode({"experiments": [row.to_dict() for row in found]})
        click.echo(msgspec.json.format(document, indent=2))
    elif found:
        show_long(listing_table(found, time.time()))
    else:
        say(hint, err=True)
    if behind := sum(row.item.due for row in found):
        say(f"{behind:,} rows are not up to date. To check them all, add --wait.", err=True)


@experiment_command()
@click.option("--watch", is_flag=True, help="Redraw every second, until Ctrl-C.")
@metric_option
@by_option
def stats(experiment: "liveband.Experiment", watch: bool, **options: Any) -> None:
    """Show each arm's counts, estimate, interval, chance of best and share of traffic.

    \b
    liveband stats checkout --watch
    """
    if not watch:
        now = experiment.stats(**options)
        show(now, *_fitted(now))
    elif wants_json():
        raise click.UsageError("--json prints one document, so it cannot be used with --watch.")
    else:
        _watch(experiment, options)


def _fitted(stats: "liveband.Stats | liveband.Segments[liveband.Stats]") -> list[Block]:
    """With a bar for each arm's traffic, and no more columns than the screen holds."""
    if isinstance(stats, dict):
        return stats.blocks()
    screen, table = console(), stats.table()
    full, empty = "#." if screen.options.ascii_only else "█░"
    header, rows = list(table.header), [list(row) for row in table.rows]
    traffic = header.index("traffic")
    for arm, row in zip(stats, rows, strict=True):
        if arm.status == "active" and arm.probability is not None:
            bar = (full * round(arm.probability * _BAR)).ljust(_BAR, empty)
            row[traffic] = f"{bar} {row[traffic]:>4}"
    if screen.width < 100:
        # Leave out the column that the others nearly repeat, before any figure is folded.
        header[header.index("chance of best")], cut = "P(best)", header.index("rewards")
        header, *rows = (row[:cut] + row[cut + 1 :] for row in [header, *rows])
    return [Table(header, rows, table.title, (0, traffic)), *stats.blocks()[1:]]


def _watch(experiment: "liveband.Experiment", options: dict[str, Any]) -> None:
    from rich.console import Group
    from rich.live import Live

    with Live(console=console(), auto_refresh=False) as live, suppress(KeyboardInterrupt):
        while True:
            try:
                frame = Group(*map(drawn, filter(None, _fitted(experiment.stats(**options)))))
            except liveband.StoreUnavailable as error:
                frame = Group(drawn(Advice(error)))
            if live.console.is_terminal:
                live.update(frame, refresh=True)
            else:
                live.console.print(frame)
            time.sleep(1)


@experiment_command()
@click.option(
    "--limit",
    "-n",
    type=click.IntRange(0, 100_000),
    default=10,
    show_default=True,
    help="How many of the latest decisions to show.",
)
def history(experiment: "liveband.Experiment", limit: int) -> None:
    """Show the log of changes, the estimator's memory, and the latest decisions.

    \b
    liveband history checkout
    """
    from liveband.operations.overview import latest_decisions

    log, now = experiment.history(), experiment.stats()
    latest = latest_decisions(experiment, limit)
    memory = {"memory": now.memory, "changed_at": now.changed_at}
    events = [[iso(e.time), e.action, e.detail_line(), e.reason or ""] for e in log]
    rows = []
    for d in latest:
        reward = "-" if d.reward is None else f"{d.reward:,.10g}"
        rows.append([iso(d.time), d.id, d.unit or "", str(d.arm), percent(d.probability), reward])
    header = ["time", "decision", "unit", "arm", "chance", "reward"]
    show(
        {"name": experiment.name, "log": log, "decisions": latest, **memory},
        Table(["time", "event", "detail", "reason"], events, left=range(4)),
        Table(header, rows, "The latest decisions", range(4)) if rows else "",
        now.about_memory(),
    )
