"""Look after a database: upgrade, back up, verify and copy it, and take things out of it."""

from liveband.operations.access_keys import Key, create_key, list_keys, revoke_key
from liveband.operations.copying import Copied, backup, copy
from liveband.operations.erasing import Deleted, Forgotten, delete, forget
from liveband.operations.upgrading import Upgraded, upgrade
from liveband.operations.verifying import Fault, Verification, verify

__all__ = [
    "Copied",
    "Deleted",
    "Fault",
    "Forgotten",
    "Key",
    "Upgraded",
    "Verification",
    "backup",
    "copy",
    "create_key",
    "delete",
    "forget",
    "list_keys",
    "revoke_key",
    "upgrade",
    "verify",
]
