"""What an experiment's contexts have looked like lately."""

from typing import Any

from liveband.serving.ledger import Ledger
from liveband.store import lookup, reader

_SAMPLE = 1_000


def latest_contexts(service: Ledger) -> list[dict[str, Any]]:
    with service.database.read() as session:
        marks = service.heads(session)[1].marks
        after = lookup.before_latest(session, service.id, _SAMPLE)
    pages = reader.pages(service.database, service.id, service.settings, marks, after=after)
    return [context for page in pages for context in page.contexts]
