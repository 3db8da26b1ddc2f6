"""report and dashboard."""

from typing import Any

import click

import liveband
from liveband.cli.common import command, experiment_command
from liveband.cli.output import file_or_stdout, output_option, say, show
from liveband.cli.verdict import verdict_options


@experiment_command()
@output_option
@verdict_options
@click.option("--full", is_flag=True, help="Every chart, even above 100,000 decisions. Slower.")
@click.option(
    "--closed", metavar="REASON", help="A blinded trial's results, for its committee. It is logged."
)
def report(
    experiment: "liveband.Experiment", output: str, closed: str | None, **options: Any
) -> None:
    """Write one page to send on: what to do, the lift, the metrics, and their history.

    It needs no network, and names no unit.

    \b
    liveband report checkout -o checkout.html
    """
    from liveband.files.tables.output import replacing

    target = file_or_stdout(output)
    if closed is None:
        page = liveband.report.report(experiment, **options)
    else:
        page = liveband.report.page_for(experiment.closed_report(closed))
    if isinstance(target, str):
        with replacing(target) as stream:
            stream.write(page)
        show({"name": experiment.name, "output": output}, f"Wrote {output}", err=True)
    else:
        click.echo(page.encode(), nl=False)


@command()
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option(
    "--port", type=click.IntRange(0, 65_535), default=8050, show_default=True, help="0 for any."
)
@click.option(
    "--allow-host", multiple=True, metavar="NAME", help="Another name to answer to. Repeatable."
)
@click.option(
    "--refresh",
    type=click.IntRange(0, 86_400),
    default=15,
    show_default=True,
    help="Seconds between reloads; 0 for none.",
)
def dashboard(
    host: str, port: int, allow_host: tuple[str, ...], refresh: int, db: str | None
) -> None:
    """Serve every experiment's report, live and read-only, until Ctrl-C.

    \b
    liveband dashboard
    """
    from liveband.inputs.hosts import is_loopback
    from liveband.report.dashboard import create_app, serve

    if not liveband.experiments(db):
        say("No experiments here yet. Is --db the right database?", err=True)

    def ready(url: str) -> None:
        if not is_loopback(host):
            say("There is no login: whoever can reach this port can read every result.", err=True)
        show({"url": url}, f"Serving {url} until Ctrl-C")

    serve(create_app(db, allowed_hosts=[host, *allow_host], refresh=refresh), host, port, ready)
