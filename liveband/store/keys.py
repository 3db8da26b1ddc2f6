"""The keys of the HTTP service. Only their hashes are stored."""

from typing import NamedTuple

import sqlalchemy as sa

from liveband.store.database import Session
from liveband.store.schema import keys
from liveband.store.statement import Statement


class StoredKey(NamedTuple):
    digest: str
    name: str
    kind: str
    created: float
    revoked: float | None


_all = Statement(lambda _: sa.select(keys).order_by(keys.c.created, keys.c.digest))


def read(session: Session) -> list[StoredKey]:
    """Oldest first, with those that are revoked."""
    return [StoredKey(*row) for row in session.rows(_all)]


def add(session: Session, key: StoredKey) -> None:
    session.run(keys.insert().values(**key._asdict()))


def revoke(session: Session, name: str, time: float) -> None:
    standing = keys.update().where(keys.c.name == name, keys.c.revoked.is_(None))
    session.run(standing.values(revoked=time))


def copy(source: Session, target: Session) -> None:
    """A key that the target has already stays as it is there."""
    present = {key.digest for key in read(target)}
    for key in read(source):
        if key.digest not in present:
            add(target, key)
