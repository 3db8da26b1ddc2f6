"""Bring a database up to today's schema."""

import os
import threading
from pathlib import Path

import sqlalchemy as sa

from liveband.errors import IncompatibleDatabase
from liveband.store import schema

# Alembic keeps its context in module globals, even across databases.
_alembic_lock = threading.Lock()


def _reset_after_fork() -> None:
    global _alembic_lock
    _alembic_lock = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_after_fork)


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


def upgrade(connection: sa.Connection, label: str) -> None:
    """Alembic takes no lock: the caller holds one, and commits."""
    from alembic import command
    from alembic.config import Config

    # Another version of liveband may have got the lock first.
    if sa.inspect(connection).has_table(schema.VERSION_TABLE):
        stored = connection.exec_driver_sql(f"SELECT version_num FROM {schema.VERSION_TABLE}")
        refuse_newer(stored.scalar(), label)
    config = Config()
    config.set_main_option("script_location", str(folder()).replace("%", "%%"))
    config.attributes["connection"] = connection
    with _alembic_lock:
        command.upgrade(config, "head")
