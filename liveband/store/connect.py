"""Hand out one Database for each address in a process, and keep them safe across fork."""

import collections
import logging
import os
import threading
import weakref

import sqlalchemy as sa

from liveband.errors import InvalidInput
from liveband.store import urls
from liveband.store.database import Database
from liveband.store.sqlite import Sqlite

TIMEOUT = 10.0

_logger = logging.getLogger("liveband")
_lock = threading.RLock()
_open: weakref.WeakValueDictionary[object, Database] = weakref.WeakValueDictionary()
# An Experiment that is made for each request should not have to connect for each request.
_recent: collections.OrderedDict[object, Database] = collections.OrderedDict()
_held_for_fork: list[Sqlite] = []


def open_database(source: urls.Source, *, timeout: float = TIMEOUT, sync: bool = False) -> Database:
    """Nothing is connected to or created until it is used."""
    url = urls.parse(source)
    place: object
    if url.get_backend_name() != "sqlite":
        place = source if isinstance(source, sa.Engine) else url
    elif url.database in (None, "", ":memory:"):
        place = source if isinstance(source, sa.Engine) else None
    elif url.query.get("uri"):
        raise InvalidInput("Give the SQLite file's plain path, not a file: URI")
    else:
        # Every spelling of a path must share one lock file.
        place = os.path.realpath(url.database or "")
    key = (place, timeout, sync) if place is not None else None
    with _lock:
        if (database := _open.get(key)) is None:
            if url.get_backend_name() == "sqlite":
                database = Sqlite(place if isinstance(place, str) else None, timeout, sync=sync)
            else:
                from liveband.store.postgres import Postgres

                database = Postgres(source if isinstance(source, sa.Engine) else url, timeout)
            _open[key] = database
        if place is not None:
            _recent[key] = database
            _recent.move_to_end(key)
            if len(_recent) > 8:
                _recent.popitem(last=False)
    return database


def note_default_file(database: Database) -> None:
    """Call before creating: a container would lose a file that nobody asked for by name."""
    if not os.path.exists(database.label):
        _logger.warning(
            "Creating the liveband database %s. To keep it elsewhere, pass db= or set LIVEBAND_DB",
            database.label,
        )


def _before_fork() -> None:
    # A child that inherits an open SQLite connection loses its commits, even on a new connection.
    _lock.acquire()
    for database in list(_open.values()):
        if isinstance(database, Sqlite):
            database.threads.acquire()
            _held_for_fork.append(database)
            database.dispose()


def _after_fork() -> None:
    while _held_for_fork:
        _held_for_fork.pop().threads.release()
    _lock.release()


def _after_fork_in_child() -> None:
    for database in list(_open.values()):
        database.cache = {}
        if database.postgres:
            database.after_fork()  # type: ignore[attr-defined]
    _after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork_in_child
    )
