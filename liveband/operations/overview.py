"""Short listings: a database's experiments, and an experiment's latest decisions."""

import math
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

from liveband.display.blocks import Table
from liveband.display.text import elapsed
from liveband.evidence.arrays import Arm
from liveband.experiment import Experiment, ledger_of
from liveband.operations.headlines import Headline, Urgency, headline, health
from liveband.operations.listing import Listing, current_listing, first_listings
from liveband.operations.shelf import Item, Shelf
from liveband.serving import ids
from liveband.serving.handle import Clock
from liveband.store import lookup, reader, urls

# Raise this when a `Listing` or a verdict changes its meaning: stored ones are then made again.
_RECIPE = "listing/4"
# A row takes about 30 ms, so more experiments than these could keep a reader waiting for
# minutes. They get so many seconds.
_ALWAYS_CURRENT, _PATIENCE = 1_000, 0.5


class Row(NamedTuple):
    """A line of the list. It has no `listing` if the experiment could not be read."""

    name: str
    headline: Headline
    listing: Listing | None
    item: Item[Listing]

    def to_dict(self) -> dict[str, Any]:
        figures = self.listing.to_dict() if self.listing else {}
        checked: dict[str, Any] = {"current": not self.item.due}
        if self.item.due:
            checked["checked_at"] = self.item.made or None
        return {"name": self.name, "headline": self.headline.text, **checked, **figures}

    def staleness(self, now: float) -> str:
        """Empty unless the figures may be out of date."""
        stale = self.item.due and self.listing
        return f"As of {elapsed(now - self.item.made)} ago." if stale else ""


@dataclass(frozen=True, slots=True)
class PastDecision:
    id: str
    time: float
    unit: str | None
    arm: Arm
    probability: float | None
    reward: float | None


def listings(db: urls.Source = None, clock: Clock = time.time) -> Shelf[Listing]:
    return Shelf(db, _RECIPE, Listing, current_listing, first_listings, clock=clock)


def overview(
    db: urls.Source = None,
    *,
    archived: bool = False,
    trials: bool = True,
    wait: bool = True,
    clock: Clock = time.time,
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> list[Row]:
    """Every experiment as it stands now, the urgent first.

    Without `wait`, a very long list may have rows that are still `item.due`.
    """
    shelf = listings(db, clock)
    items = shelf.items(archived=archived, trials=trials)
    due = sum(item.due for item in items)
    seconds = math.inf if wait or len(items) <= _ALWAYS_CURRENT else _PATIENCE
    for done, _ in enumerate(shelf.renew_for(items, seconds), 1):
        progress(done, due)
    return ranked(items, clock())


def ranked(items: Iterable[Item[Listing]], now: float) -> list[Row]:
    """Of those that are equally urgent, the one with the latest activity comes first."""
    rows = []
    for item in items:
        if item.value:
            rows.append(Row(item.name, headline(item.value, now), item.value, item))
        elif item.error:
            rows.append(Row(item.name, Headline(Urgency.FIX, str(item.error)), None, item))
        elif item.due:
            rows.append(Row(item.name, Headline(Urgency.WAIT, "Not checked yet."), None, item))

    def order(row: Row) -> tuple[int, float]:
        return row.headline.urgency, -((row.listing and row.listing.last_activity) or 0.0)

    return sorted(rows, key=order)


def last_active(row: Listing, now: float) -> str:
    return "-" if row.last_activity is None else f"{elapsed(now - row.last_activity)} ago"


def listing_table(found: Iterable[Row], now: float) -> Table:
    header = ["experiment", "action", "winner", "lift", "health", "decisions", "last active"]
    rows = []
    for line in found:
        cells = ["?"] * (len(header) - 1)
        if row := line.listing:
            winner = "-" if row.winner is None else str(row.winner)
            cells = [row.action + " (archived)" * (row.status == "archived"), winner]
            cells += [row.lift_cells()[0]]
            cells += [health(row, now).lower() or "ok", f"{row.decisions:,}", last_active(row, now)]
        rows.append([line.name, *cells, f"{line.staleness(now)} {line.headline.text}".lstrip()])
    return Table([*header, "what to do"], rows, left=(0, 1, 2, 4, 7))


def latest_decisions(experiment: Experiment, count: int) -> list[PastDecision]:
    """Oldest first. None while a trial is blinded."""
    service = ledger_of(experiment)
    if not service.visible(["reward"]):
        return []
    with service.database.read() as session:
        view, heads = service.heads(session)
        after = lookup.before_latest(session, view.id, count)
    listed: list[PastDecision] = []
    for page in reader.pages(
        service.database, view.id, view.config.settings, heads.marks, after=after
    ):
        tokens, times, units = page.stored("token", "time", "unit")
        public, arms = ids.write_many(page.id.tolist(), tokens), [view.names[a] for a in page.arm]
        numbers = map(reader.with_none, (page.probability, page.reward))
        listed += map(PastDecision, public, times, units, arms, *numbers)
    return listed
