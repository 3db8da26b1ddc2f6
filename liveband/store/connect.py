"""Hand out one Database for each address in a process, and keep them safe across fork."""

import atexit
import collections
import logging
import os
import threading
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, suppress

import sqlalchemy as sa

from liveband.errors import InvalidInput, StoreUnavailable
from liveband.inputs import checks
from liveband.store import urls
from liveband.store.database import Database
from liveband.store.scope import holding, scope
from liveband.store.sqlite.database import Sqlite
from liveband.store.sqlite.engines import file_of

TIMEOUT = 10.0

_logger = logging.getLogger("liveband")
_lock = threading.RLock()
_open: weakref.WeakValueDictionary[object, Database] = weakref.WeakValueDictionary()
# An Experiment that is made for each request should not have to connect for each request.
_recent: collections.OrderedDict[object, Database] = collections.OrderedDict()
# A database in memory lasts as long as the Engine that stands for it.
_in_memory: weakref.WeakKeyDictionary[sa.Engine, Database] = weakref.WeakKeyDictionary()
_held_for_fork = ExitStack()


def open_database(source: urls.Source, *, timeout: float = TIMEOUT, sync: bool = False) -> Database:
    """Nothing is connected to or created until it is used."""
    timeout = checks.number("timeout", timeout, 0, 86_400, above=True)
    url, sync = urls.parse(source), checks.flag("sync", sync) or _sync_by_default()
    if isinstance(source, sa.Engine) and url.get_backend_name() == "sqlite":
        url = url.set(database=file_of(source))
    place: str | sa.URL | sa.Engine
    if url.get_backend_name() != "sqlite":
        place = source if isinstance(source, sa.Engine) else url
    elif url.database in (None, "", ":memory:"):
        memory = Sqlite(None, timeout, sync=sync)
        with holding(_lock):
            _open[object()] = memory
            return (
                _in_memory.setdefault(source, memory) if isinstance(source, sa.Engine) else memory
            )
    elif url.query.get("uri"):
        raise InvalidInput("Give the SQLite file's plain path, not a file: URI")
    else:
        # Every spelling of a path must share one lock file.
        place = os.path.realpath(url.database or "")
    return _shared(place, timeout, sync)


def synced(database: Database) -> Database:
    """The same database, with commits that wait for the disk. One in memory has none."""
    with holding(_lock):
        key = next((key for key, one in _open.items() if one is database), None)
    return _shared(key[0], key[1], sync=True) if isinstance(key, tuple) else database


def _shared(place: str | sa.URL | sa.Engine, timeout: float, sync: bool) -> Database:
    key = (place, timeout, sync)
    with holding(_lock):
        if (database := _open.get(key)) is None:
            database = _open[key] = _new(place, timeout, sync)
        _recent[key] = database
        _recent.move_to_end(key)
        evicted = _recent.popitem(last=False) if len(_recent) > 8 else None
    del evicted  # closing it may wait for the disk, so not under the lock
    return database


@scope
def private(shared: Database) -> Iterator[Database]:
    """A `Database.twin`, for as long as the job takes."""
    if (database := shared.twin()) is shared:
        yield shared
        return
    with holding(_lock):
        _open[object()] = database
    try:
        yield database
    finally:
        database.dispose()


def _new(place: str | sa.URL | sa.Engine, timeout: float, sync: bool) -> Database:
    if isinstance(place, str):
        return Sqlite(place, timeout, sync=sync)
    from liveband.store.postgres.database import Postgres

    return Postgres(place, timeout, sync=sync)


def _sync_by_default() -> bool:
    given = os.environ.get("LIVEBAND_SYNC", "").lower()
    if given not in ("", "0", "false", "1", "true"):
        raise InvalidInput(f"LIVEBAND_SYNC must be 1 or 0, got {given!r}")
    return given in ("1", "true")


def note_default_file(database: Database) -> None:
    """Call before creating: a container would lose a file that nobody asked for by name."""
    if not os.path.exists(database.label):
        _logger.warning(
            "Creating the liveband database %s. To keep it elsewhere, pass db= or set LIVEBAND_DB",
            database.label,
        )


def _before_fork() -> None:
    _held_for_fork.enter_context(_lock)
    for database in list(_open.values()):
        _held_for_fork.enter_context(database.suspended())


def _after_fork() -> None:
    _held_for_fork.pop_all().close()


def _after_fork_in_child() -> None:
    for database in list(_open.values()):
        database.forked()
    _after_fork()


@atexit.register
def _close_files() -> None:
    """While it is still safe to look at what has become of each file."""
    for database in list(_open.values()):
        with suppress(StoreUnavailable), database.suspended(timeout=1):
            pass


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork_in_child
    )
