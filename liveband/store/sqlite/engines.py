"""Find the file behind a user's SQLAlchemy Engine."""

import sqlite3
import weakref

import sqlalchemy as sa

from liveband.errors import InvalidInput

_files: weakref.WeakKeyDictionary[sa.Engine, str] = weakref.WeakKeyDictionary()


def file_of(engine: sa.Engine) -> str:
    """Empty for a database in memory. With `creator=`, the URL says nothing, so ask SQLite."""
    if engine not in _files:
        try:
            # Not through the pool, which would roll back a connection that the host is using.
            # Nor is it closed: a creator may hand out the same one again.
            raw = engine.pool._creator()  # type: ignore[call-arg]
            files = {name: file for _, name, file in raw.execute("PRAGMA database_list")}
        except sqlite3.Error as error:
            if engine.url.database:  # connecting will say what is wrong, or find that it is mended
                return engine.url.database
            raise InvalidInput(
                f"Cannot tell which file the Engine uses: {error}. Give the file's path as db="
            ) from error
        _files[engine] = files["main"]
    return _files[engine]
