"""Bring a database up to today's schema."""

from collections.abc import Callable
from pathlib import Path

import sqlalchemy as sa

from liveband.errors import IncompatibleDatabase
from liveband.store import schema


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


def creator(label: str) -> Callable[[sa.Connection], None]:
    """Like `upgrader`, for a database that had no tables. It is ten times as quick."""
    number = sa.Column("version_num", sa.String(32), nullable=False)
    key = sa.PrimaryKeyConstraint(number.name, name=f"{schema.VERSION_TABLE}_pkc")
    version = sa.Table(schema.VERSION_TABLE, sa.MetaData(), number, key)  # as Alembic makes it

    def create(connection: sa.Connection) -> None:
        if not sa.inspect(connection).has_table(version.name):
            schema.metadata.create_all(connection, checkfirst=False)
            version.create(connection)
            connection.execute(version.insert().values(version_num=schema.REVISION))
        elif connection.scalar(sa.select(number)) != schema.REVISION:
            upgrader(label)(connection)  # another version of liveband got the lock first

    return create


def upgrader(label: str) -> Callable[[sa.Connection], None]:
    """Importing Alembic is slow, so call this first. Then take a lock, upgrade, and commit."""
    from alembic.migration import MigrationContext
    from alembic.operations import Operations
    from alembic.script import ScriptDirectory

    def upgrade(connection: sa.Connection) -> None:
        context = MigrationContext.configure(
            connection, opts={"version_table": schema.VERSION_TABLE}
        )
        current, scripts = context.get_current_revision(), ScriptDirectory(str(folder()))
        refuse_newer(current, label)  # another version of liveband may have got the lock first
        for script in reversed(list(scripts.iterate_revisions("head", current))):
            # Alembic's own `op` and `context` are global, and another thread or the host
            # application may be in the middle of a migration.
            vars(script.module)["op"] = Operations(context)
            script.module.upgrade()
        context.stamp(scripts, "head")

    return upgrade
