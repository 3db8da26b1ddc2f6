"""Bring a database up to today's schema."""

import threading
from pathlib import Path

import sqlalchemy as sa

from liveband.errors import IncompatibleDatabase
from liveband.store import schema

# Alembic keeps its context in module globals, even across databases.
_alembic_lock = threading.Lock()


def folder() -> Path:
    """Inside the package in a wheel, and beside it in a checkout."""
    package = Path(__file__).parent.parent
    return (
        package / "migrations"
        if (package / "migrations").is_dir()
        else package.parent / "migrations"
    )


def refuse_newer(revision: str | None, label: str) -> None:
    if revision in (None, schema.REVISION):
        return
    known = {script.name[1:].partition("_")[0] for script in folder().glob("versions/v*.py")}
    if revision not in known:
        raise IncompatibleDatabase(
            f"{label} was written by a newer liveband (format {revision!r}; this one reads up to "
            f"{schema.REVISION!r}). Upgrade liveband. The database was left untouched"
        )


def load_alembic() -> None:
    """Importing Alembic is slow, so do it before taking a lock that others wait for."""
    import alembic.command  # noqa: F401


def upgrade(connection: sa.Connection) -> None:
    """Alembic takes no lock: the caller holds one, and commits."""
    from alembic import command
    from alembic.config import Config

    config = Config()
    config.set_main_option("script_location", str(folder()).replace("%", "%%"))
    config.attributes["connection"] = connection
    with _alembic_lock:
        command.upgrade(config, "head")
