"""report and dashboard."""

import sys

import click

from liveband.cli.common import (
    command,
    db_option,
    json_option,
    name_argument,
    open_experiment,
    print_json,
    say,
)


@command()
@name_argument
@click.option(
    "--output",
    "-o",
    required=True,
    metavar="FILE.html",
    help="Where to write it; - for standard output.",
)
@click.option("--alpha", type=float, default=0.05, show_default=True, help="As for verdict.")
@click.option("--margin", type=float, help="As for verdict.")
@db_option
@json_option
def report(
    name: str, output: str, alpha: float, margin: float | None, db: str | None, as_json: bool
) -> None:
    """Write one page to send on: the verdict, the arms, their history, and health.

    It needs no network, and names no unit.

    \b
    liveband report checkout -o checkout.html
    """
    from liveband.files.writing import replacing
    from liveband.report import report as render

    if as_json and output == "-":
        raise click.UsageError("--json and -o - would both use standard output; name a file.")
    experiment = open_experiment(name, db)
    if output == "-":
        sys.stdout.buffer.write(render(experiment, alpha=alpha, margin=margin).encode())
        return
    with replacing(output) as stream:
        stream.write(render(experiment, alpha=alpha, margin=margin))
    if as_json:
        print_json({"name": name, "output": output})
    else:
        say(f"Wrote {output}", err=True)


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
@db_option
@json_option
def dashboard(
    host: str, port: int, allow_host: tuple[str, ...], refresh: int, db: str | None, as_json: bool
) -> None:
    """Serve every experiment's report, live and read-only, until Ctrl-C.

    \b
    liveband dashboard
    """
    from liveband.experiment import experiments
    from liveband.report.dashboard import create_app, is_loopback, serve

    if not experiments(db):
        say("No experiments here yet. Is --db the right database?", err=True)

    def ready(url: str) -> None:
        if not is_loopback(host):
            say("There is no login: whoever can reach this port can read every result.", err=True)
        if as_json:
            print_json({"url": url})
        else:
            say(f"Serving {url} until Ctrl-C")

    serve(create_app(db, allowed_hosts=[host, *allow_host], refresh=refresh), host, port, ready)
