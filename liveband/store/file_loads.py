"""How far each file has been loaded, so that loading it again adds nothing twice."""

import sqlalchemy as sa

from liveband.store.database import Session
from liveband.store.schema import imports
from liveband.store.statement import mine


def loads(session: Session, experiment: int) -> dict[str, int]:
    """What `note_load` stored."""
    noted = sa.select(imports.c.digest, imports.c.rows_done).where(mine(imports))
    return dict(session.rows(noted, experiment=experiment))


def loaded_at(session: Session, experiment: int, digest: str) -> float | None:
    noted = sa.select(imports.c.time).where(mine(imports), imports.c.digest == digest)
    row = session.first(noted, experiment=experiment)
    return row[0] if row else None


def note_load(
    session: Session, experiment: int, digest: str, number: int, time: float | None = None
) -> None:
    """Raises Raced if the digest is there already."""
    shared = {"experiment": experiment, "rows_done": number}
    session.insert(imports, shared, {"digest": [digest], "time": [time]})
