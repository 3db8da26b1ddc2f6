"""Back a database up, or move it to another."""

import os
import secrets
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import accumulate
from pathlib import Path

from liveband.errors import ConfigConflict, InvalidInput, StoreUnavailable
from liveband.inputs import checks
from liveband.inputs.system_errors import failing_quietly, raise_if_interrupt
from liveband.operations.upgrading import existing
from liveband.store import catalog, connect, urls
from liveband.store.database import Database
from liveband.store.maintenance import transfer

Progress = Callable[[float, float | None], None]


@dataclass(frozen=True, slots=True)
class Copied:
    source: str
    target: str
    experiments: tuple[str, ...]
    decisions: int
    rewards: int  # rows of the ledger, corrections and further keys included


def backup(
    path: str | os.PathLike[str],
    *,
    db: urls.Source = None,
    overwrite: bool = False,
    progress: Progress | None = None,
) -> Copied:
    """Write one SQLite file that holds the database as of one moment, while services go on.

    The file appears only when it is whole and on the disk. Of a SQLite database it holds the host
    application's tables too; of PostgreSQL, only liveband's.
    """
    database = existing(db)
    target = _backup_path(path, database, checks.flag("overwrite", overwrite))
    # Named before it exists, so that it is removed wherever a signal strikes.
    folder = target.parent / f".liveband-{secrets.token_hex(8)}"
    try:
        folder.mkdir(0o700)
        draft = folder / "backup.db"
        draft.touch(0o600)
        made = _write_backup(database, draft, progress)
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        draft.replace(target)
        _remove(folder)  # if a signal cuts this short, `finally` does it again
        _sync_folder(target.parent)
    except OSError as error:
        raise_if_interrupt(error)
        raise InvalidInput(f"Cannot write {target}: {error.strerror}") from error
    except StoreUnavailable as error:
        raise StoreUnavailable(f"No backup was written to {target}. {error}") from error
    finally:
        _remove(folder)
    return replace(made, target=str(target))


def _remove(folder: Path) -> None:
    """`shutil.rmtree` would take a signal's TimeoutError for a file that it cannot remove."""
    with failing_quietly():
        for file in folder.iterdir():
            file.unlink()
        folder.rmdir()


def copy(
    target: urls.Source,
    *,
    db: urls.Source = None,
    live: bool = False,
    progress: Progress | None = None,
) -> Copied:
    """Copy every experiment to another database, all or nothing. Decision ids stay valid.

    The target may hold other experiments. If anything is written to the source meanwhile, nothing
    is copied, since that would be left behind; with `live`, the copy is of the moment it began.
    """
    if target is None:
        raise InvalidInput("Name the database to copy to")
    source, destination = existing(db), connect.open_database(target)
    if source.label == destination.label:
        raise InvalidInput(f"{source.label} is both the source and the target; name another target")
    with connect.private(destination) as writer:
        return _copy(source, writer, checks.flag("live", live), progress)


def _copy(source: Database, target: Database, live: bool, progress: Progress | None) -> Copied:
    source.prepare(create=False)
    target.prepare(create=True)
    with connect.private(source) as reader, target.write(0) as written:
        with reader.frozen() as session:
            extents = transfer.extents(session)
            if taken := sorted(set(extents).intersection(catalog.names(written))):
                raise ConfigConflict(
                    f"{target.label} already has an experiment called {taken[0]!r}, so nothing was "
                    "copied. Delete it there, or copy to another database"
                )
            made = _summed(source.label, target.label, extents)
            for done in accumulate(transfer.copy_rows(session, written)):
                if progress:
                    progress(done, made.decisions + made.rewards)
        written.adopt_rows(max((extent.highest_id for extent in extents.values()), default=0))
        with reader.unhurried() as session:
            if not live and transfer.extents(session) != extents:
                raise ConfigConflict(
                    f"{source.label} was written to during the copy, so nothing was copied. Stop "
                    "the services that use it, or pass live=True to leave the new rows behind"
                )
    return made


def _summed(source: str, target: str, extents: dict[str, transfer.Extent]) -> Copied:
    decisions, rewards = (sum(extent[i] for extent in extents.values()) for i in (0, 1))
    return Copied(source, target, tuple(sorted(extents)), decisions, rewards)


def _write_backup(database: Database, draft: Path, progress: Progress | None) -> Copied:
    with connect.private(connect.open_database(draft)) as written, connect.private(database) as own:
        if own.copy_file(draft):
            with written.read() as session:
                made = _summed(database.label, written.label, transfer.extents(session))
        else:
            made = _copy(database, written, True, progress)
        written.make_standalone()
        return made


def _backup_path(path: str | os.PathLike[str], database: Database, overwrite: bool) -> Path:
    if not isinstance(path, str | os.PathLike) or "://" in str(path):
        raise InvalidInput("A backup goes to a file. To copy to a URL, use: liveband db copy")
    target = Path(os.path.realpath(checks.path("The backup", path)))
    if str(target) in (
        database.label + end for end in ("", "-wal", "-shm", "-lock", "-pin", "-logpin")
    ):
        raise InvalidInput(f"{target} belongs to the database itself; name another file")
    if os.path.exists(target) and not target.is_file():
        raise InvalidInput(f"{target} is not a file; name a file to write")
    if os.path.exists(target) and not overwrite:
        raise InvalidInput(f"{target} exists. Name another file, or pass overwrite=True")
    return target


def _sync_folder(folder: Path) -> None:
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
