"""serve, and the keys that it asks for."""

from typing import Any

import click

import liveband
from liveband.cli.common import command
from liveband.cli.output import say, show
from liveband.display.blocks import Table
from liveband.inputs import limits
from liveband.inputs.durations import iso


@command()
@click.option("--host", default="127.0.0.1", show_default=True, help="Any other needs a key.")
@click.option(
    "--port", type=click.IntRange(0, 65_535), default=8000, show_default=True, help="0 for any."
)
@click.option(
    "--workers", type=click.IntRange(1, 256), default=1, show_default=True, help="Processes."
)
@click.option(
    "--allow-host",
    "allowed_hosts",
    multiple=True,
    metavar="NAME",
    help="Another name to answer to. Repeatable.",
)
@click.option(
    "--allow-origin",
    "allowed_origins",
    multiple=True,
    metavar="URL",
    help="A site whose pages may call, such as https://shop.example. Repeatable.",
)
@click.option(
    "--rate",
    type=float,
    default=limits.RATE,
    show_default=True,
    help="Calls a second that a worker takes from one address.",
)
@click.option(
    "--client-rate",
    type=float,
    default=limits.CLIENT_RATE,
    show_default=True,
    help="The same for calls with a client key.",
)
def serve(db: str | None, **options: Any) -> None:
    """Serve choose, record and results over HTTP, until Ctrl-C or SIGTERM.

    \b
    liveband serve --port 8000
    """
    from liveband.web.server import run

    def ready(url: str) -> None:
        if not liveband.experiments(db):
            say("No experiments here yet. Is --db the right database?", err=True)
        show({"url": url}, f"Serving {url} until Ctrl-C")

    run(db, ready=ready, **options)


@command()
@click.argument("name")
@click.option(
    "--kind",
    type=click.Choice(["client", "server"]),
    required=True,
    help="A client key is fit to put in a page: it can choose, and record by decision id. "
    "A server key can also record by unit, and read results.",
)
def create(name: str, kind: Any, db: str | None) -> None:
    """Make a key and print it, this once. From then on, every caller needs a key.

    \b
    liveband key create shop-page --kind client
    """
    secret = liveband.operations.create_key(name, kind, db=db)
    show({"name": name, "kind": kind, "key": secret}, secret)


@command("list")
def list_keys(db: str | None) -> None:
    """List the keys. Their secrets are not stored, and so cannot be shown.

    \b
    liveband key list
    """
    found = liveband.operations.list_keys(db)
    rows = [[k.name, k.kind, iso(k.created), iso(k.revoked) if k.revoked else ""] for k in found]
    table = Table(["key", "kind", "created", "revoked"], rows, left=range(4))
    hint = "No keys here. Make one with: liveband key create NAME --kind server"
    show({"keys": found}, table if found else hint, err=not found)


@command()
@click.argument("name")
def revoke(name: str, db: str | None) -> None:
    """Revoke a key. Running servers refuse it at once.

    \b
    liveband key revoke shop-page
    """
    liveband.operations.revoke_key(name, db=db)
    show({"name": name, "revoked": True}, f"Revoked {name}.")


key = click.Group(
    "key",
    [create, list_keys, revoke],
    help="Make, list or revoke the keys of the HTTP service.\n\n\b\nliveband key list",
)
