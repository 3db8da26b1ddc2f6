"""How far each file has been loaded, so that loading it again adds nothing twice."""

import sqlalchemy as sa

from liveband.store.database import Session
from liveband.store.schema import imports
from liveband.store.statement import mine


def loads(session: Session, experiment: int) -> dict[str, int]:
    """What `note_load` stored."""
    noted = sa.select(imports.c.digest, imports.c.rows_done).where(mine(imports))
    return dict(session.rows(noted, experiment=experiment))


def note_load(session: Session, experiment: int, digest: str, number: int) -> None:
    """Raises Raced if the digest is there already."""
    session.insert(imports, {"experiment": experiment}, {"digest": [digest], "rows_done": [number]})
