"""list, stats and history."""

import time
from typing import TYPE_CHECKING, Any

import click

from liveband.cli.common import (
    command,
    console,
    db_option,
    json_option,
    name_argument,
    open_experiment,
    print_json,
    say,
    table,
)

if TYPE_CHECKING:
    from liveband.experiment import Experiment


@command("list")
@db_option
@json_option
def list_experiments(db: str | None, as_json: bool) -> None:
    """List the experiments.

    \b
    liveband list
    """
    from liveband.operations.overview import overview

    rows = overview(db)
    if as_json:
        print_json({"experiments": rows})
    elif rows:
        header = ["experiment", "status", "arms", "decisions", "rewards", "policy", "estimator"]
        cells = [
            [
                r.name,
                r.status,
                len(r.arms),
                f"{r.decisions:,}",
                f"{r.rewards:,}",
                r.policy,
                r.estimator,
            ]
            for r in rows
        ]
        console().print(table(header, cells, left=(0, 1, 5, 6)))
    else:
        say("No experiments here. Start one with: liveband create NAME --arm A --arm B", err=True)


@command()
@name_argument
@click.option("--watch", is_flag=True, help="Redraw every second, until Ctrl-C.")
@db_option
@json_option
def stats(name: str, watch: bool, db: str | None, as_json: bool) -> None:
    """Show each arm's counts, estimate, interval, chance of best and share of traffic.

    \b
    liveband stats checkout --watch
    """
    if watch and as_json:
        raise click.UsageError("--json prints one document, so it cannot be used with --watch.")
    experiment = open_experiment(name, db)
    if as_json:
        print_json(experiment.stats())
    elif watch:
        _watch(experiment)
    else:
        from liveband.cli.stats_table import render

        screen = console()
        screen.print(render(experiment.stats(), screen))


def _watch(experiment: "Experiment") -> None:
    from rich.live import Live

    from liveband.cli.stats_table import render
    from liveband.errors import StoreUnavailable

    screen = console()
    show = screen.print
    with Live(console=screen, auto_refresh=False) as live:
        try:
            while True:
                try:
                    frame: Any = render(experiment.stats(), screen)
                except StoreUnavailable as error:
                    frame = str(error)
                if screen.is_terminal:
                    live.update(frame, refresh=True)
                else:
                    show(frame)
                time.sleep(1)
        except KeyboardInterrupt:
            return


@command()
@name_argument
@click.option(
    "--limit",
    "-n",
    type=click.IntRange(0, 100_000),
    default=10,
    show_default=True,
    help="How many of the latest decisions to show.",
)
@db_option
@json_option
def history(name: str, limit: int, db: str | None, as_json: bool) -> None:
    """Show the log of changes, the estimator's memory, and the latest decisions.

    \b
    liveband history checkout
    """
    from liveband.display import phrases
    from liveband.inputs.durations import iso
    from liveband.operations.overview import latest_decisions

    experiment = open_experiment(name, db)
    log, now = experiment.history(), experiment.stats()
    latest = latest_decisions(experiment, limit)
    if as_json:
        memory = {"memory": now.memory, "changed_at": now.changed_at}
        print_json({"name": name, "log": log, "decisions": latest, **memory})
        return
    screen = console()
    lines = [[iso(e.time), e.action, phrases.detail(e), e.reason or ""] for e in log]
    screen.print(table(["time", "event", "detail", "reason"], lines, left=range(4)))
    if latest:
        cells = [
            [
                iso(d.time),
                d.id,
                d.unit or "",
                d.arm,
                phrases.percent(d.probability),
                phrases.figure(d.reward),
            ]
            for d in latest
        ]
        screen.print()
        header = ["time", "decision", "unit", "arm", "chance", "reward"]
        screen.print(table(header, cells, left=range(4)))
    if sentence := phrases.memory(now):
        say("")
        say(sentence)
