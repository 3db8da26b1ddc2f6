"""Which units are inside an experiment's exposure."""

import hashlib
from collections.abc import Sequence


def places(experiment: str, units: Sequence[str]) -> list[float]:
    """Each unit's place from 0 up to 1. It is inside if that is below the exposure.

    It depends on the two names alone, so every process and every copy of the database agrees, and
    a unit's places in two experiments are independent. Never change it: it decides who is inside.

    >>> places("checkout", ["ann"])
    [0.9034558431532957]
    """
    salted = hashlib.blake2b(f"{experiment}\0".encode(), digest_size=6)
    found = []
    for unit in units:
        digest = salted.copy()
        digest.update(unit.encode())
        found.append(int.from_bytes(digest.digest()) / 2**48)
    return found
