"""Make, list and revoke the keys of the HTTP service."""

import hashlib
import secrets
import time
from dataclasses import dataclass
from typing import Literal, get_args

from liveband.errors import ConfigConflict, InvalidInput
from liveband.inputs import checks, limits
from liveband.operations.upgrading import existing
from liveband.store import connect, urls
from liveband.store import keys as table
from liveband.store.database import Database

Kind = Literal["client", "server"]
# How many seconds a server trusts the keys that it has read. A change waits as long before it
# returns, so that it is then in force everywhere.
KEYS_LIFETIME = 0.25


@dataclass(frozen=True, slots=True)
class Key:
    name: str
    kind: str
    created: float
    revoked: float | None


def create_key(name: str, kind: Kind, *, db: urls.Source = None) -> str:
    """The new key's secret, which cannot be shown again.

    A client key can choose, and record by decision id. A server key can also record by unit, and
    read results. Once a database has had a key, its service answers nobody without one.
    """
    name = checks.text("A key's name", name, limits.NAME_LENGTH)
    secret = f"lb_{checks.one_of('kind', kind, get_args(Kind))}_{secrets.token_hex(24)}"
    database = existing(db)
    database.prepare(create=False)
    with database.write(0) as session:
        if any(key.name == name and key.revoked is None for key in table.read(session)):
            raise ConfigConflict(f"There is a key called {name!r}. Revoke it, or pick another name")
        table.add(session, table.StoredKey(digest(secret.encode()), name, kind, time.time(), None))
    time.sleep(KEYS_LIFETIME)
    return secret


def list_keys(db: urls.Source = None) -> list[Key]:
    """Oldest first, with those that are revoked."""
    return [Key(*key[1:]) for key in stored_keys(connect.open_database(db))]


def revoke_key(name: str, *, db: urls.Source = None) -> None:
    """Running servers refuse the key from now on. It is safe to repeat."""
    database = existing(db)
    names = list(dict.fromkeys(key.name for key in stored_keys(database)))
    if name not in names:
        raise InvalidInput(f"There is no key {checks.brief(name)}. {checks.suggest(name, names)}")
    with database.write(0) as session:
        table.revoke(session, name, time.time())
    time.sleep(KEYS_LIFETIME)


def stored_keys(database: Database) -> list[table.StoredKey]:
    if not database.prepare(create=False):
        return []
    with database.read() as session:
        return table.read(session)


def digest(secret: bytes) -> str:
    """A secret is 192 random bits, which nobody can guess, so a fast hash with no salt will do."""
    return hashlib.sha256(secret).hexdigest()
