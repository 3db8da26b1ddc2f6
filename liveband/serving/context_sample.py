"""Keep the sample that the model of contexts is fitted to level with the ledger."""

import math
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from liveband.config.settings import Settings
from liveband.errors import StoreUnavailable
from liveband.evidence.contexts import columns
from liveband.evidence.sample import Sample
from liveband.serving.handle import Handle, View
from liveband.store import catalog, reader, summaries
from liveband.store.cache import Kind
from liveband.store.database import Database, Marks, Session

# Raise the number when a sample's layout or meaning changes: stored ones are then rebuilt.
SAMPLE_RECIPE = "context sample/2"
# Reading this many rows costs about as much as loading a stored sample.
_ROWS_PER_LOAD = 2_000
# It is stored again once the rows read since amount to this share of it.
_UNSAVED = 0.5
ANY_MARKS = Marks(0, -1)  # whatever is stored lies beyond them


class Sampled(NamedTuple):
    """A sample, which is shared and never changes, and the ledger that it covers."""

    sample: Sample
    marks: Marks
    unsaved: int = 0  # rows read since it was stored

    def advanced(
        self, database: Database, ledger: int, settings: Settings, upto: Marks, budget: float
    ) -> "Sampled":
        """It stops early once it has read about `budget` rows."""
        if (upto := upto.or_later(self.marks)) == self.marks:
            return self
        sample, (decision, reward), read = self.sample.copy(), self.marks, 0
        for page in reader.pages(database, ledger, settings, upto, after=decision):
            if read >= budget:
                return Sampled(sample, Marks(decision, reward), self.unsaved + read)
            sample.add(page.id, page.arm, page.probability, columns(page.contexts), page.time)
            decision, read = int(page.id[-1]), read + len(page.id)
        with database.read() as session:
            for new in reader.changes(session, ledger, settings, upto, after=reward):
                if read >= budget:
                    return Sampled(sample, Marks(upto.decision, reward), self.unsaved + read)
                sample.score(
                    new.decision.astype(np.int64), new.after.whole, new.after.at - new.time
                )
                reward, read = int(new.id[-1]), read + len(new.id)
        return Sampled(sample, upto, self.unsaved + read)


_SAMPLES = Kind[int, tuple[int, Sampled]]()  # by ledger, with its version's stamp


def sample_at(handle: Handle, view: View, heads: Marks, budget: float = math.inf) -> Sample | None:
    """Of every row up to `heads` at least. None if that takes over `budget` rows of reading, and
    the next call then reads on."""
    database, cache = handle.database, handle.database.cache.of(_SAMPLES)
    stamp, kept = cache.get(view.id, (None, None))
    # Each version starts from the stored one, from which contexts may have been erased.
    if kept is None or stamp != view.stamp:
        kept = Sampled(Sample(), Marks(0, 0))
    with database.read() as session:
        final = Marks(*map(min, session.final(view.id, heads), heads)).or_later(kept.marks)
        if heads.rows_since(kept.marks) > _ROWS_PER_LOAD:
            kept = stored(session, view.id, kept.marks) or kept
    source = database, view.id, view.config.settings
    kept = kept.advanced(*source, final, budget)
    if kept.unsaved >= max(_UNSAVED * len(kept.sample), _ROWS_PER_LOAD):
        with suppress(StoreUnavailable):  # that costs only time, and a reader may have no right
            save(handle, view, SAMPLE_RECIPE, kept.marks, kept.sample.to_bytes())
        kept = kept._replace(unsaved=0)
    cache[view.id] = view.stamp, kept
    if kept.marks.or_later(final) != kept.marks:
        return None
    # Rows may yet commit between those beyond `final`, so they are read again next time.
    return kept.advanced(*source, heads, math.inf).sample


def stored(session: Session, ledger: int, beyond: Marks) -> Sampled | None:
    with suppress(ValueError):  # a damaged one is rebuilt from the ledger
        if found := summaries.load(session, ledger, SAMPLE_RECIPE, beyond):
            return Sampled(Sample.from_bytes(found[1]), found[0])
    return None


def difference(database: Database, session: Session, ledger: int, settings: Settings) -> str | None:
    """How the stored sample differs from one that is drawn afresh, if it does."""
    if (kept := stored(session, ledger, ANY_MARKS)) is None:
        return None
    empty = Sampled(Sample(), Marks(0, 0))
    ours, fresh = (
        kept.sample,
        empty.advanced(database, ledger, settings, kept.marks, math.inf).sample,
    )
    if not all(
        np.array_equal(getattr(ours, name), getattr(fresh, name), equal_nan=True)
        for name in ("ids", "arms", "scores")
    ):
        return "the sample behind its model has other decisions or rewards"
    # Which of hundreds of rare keys it keeps depends on how the ledger was read.
    given, due = ours.contexts(), fresh.contexts()
    if any((given[key].astype(str) != due[key].astype(str)).any() for key in given.keys() & due):
        return "the sample behind its model has other contexts"
    return None


def erase(session: Session, ledger: int, decision_ids: list[int]) -> None:
    """Take these decisions' contexts out of the stored sample. Rebuilding it would take long."""
    if kept := stored(session, ledger, ANY_MARKS):
        kept.sample.forget(np.array(decision_ids))
        summaries.replace(session, ledger, SAMPLE_RECIPE, kept.marks, kept.sample.to_bytes())
    else:
        summaries.remove(session, ledger, SAMPLE_RECIPE)  # a damaged one may hold them


def save(handle: Handle, view: View, recipe: str, marks: Marks, state: bytes) -> None:
    """Unless the version is outdated: it may hold a context that has been erased since."""
    with handle.database.write(view.stored.id) as session:
        if (heads := catalog.heads(session, view.id)) and heads.stamp == view.stamp:
            summaries.replace(session, view.id, recipe, marks, state)
