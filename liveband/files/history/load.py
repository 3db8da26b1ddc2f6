"""Commit a history in turns, so that one which is killed or repeated adds each row once."""

from collections import Counter
from collections.abc import Iterable, Iterator

import numpy as np

from liveband.config.settings import Settings
from liveband.errors import InvalidInput
from liveband.evidence.arrays import Ints
from liveband.files.history.additions import Additions
from liveband.files.history.earnings import Earnings
from liveband.files.history.order import in_order
from liveband.files.history.people import People
from liveband.files.history.repeats import Overlap, hashed
from liveband.files.history.rows import HistoryRows
from liveband.files.tables.options import Progress
from liveband.files.tables.spool import Columns, Spool, length, regroup, take
from liveband.serving.ledger import Ledger
from liveband.serving.pacing import Pace
from liveband.store import file_loads
from liveband.store.database import Session

_MOST_ROWS, _CHECKED_ROWS = 30_000, 5_000
_BEGUN = "import "


class Load:
    """The table of imports notes the ledger's last decision when a file was begun, and with each
    commit how many of its rows are done. A file is known by its rows, in any order and form."""

    def __init__(self, rows: HistoryRows, spool: Spool, chunks: Iterable[Columns]) -> None:
        self._rows, self._spool = rows, spool
        self._unweighted = contents = order = 0
        for chunk in chunks:
            spool.add(chunk)
            contents += int(chunk["content"].sum())
            order += int(hashed(chunk["content"], chunk["row"]).sum())
            self._unweighted += length(chunk) - int(np.count_nonzero(chunk["chances"]))
        self._digest = f"{contents % 2**64:016x}"
        self._in_this_order = f"{self._digest} {order % 2**64:016x}"
        self._loads: dict[str, int] | None = None

    def check(self, service: Ledger, settings: Settings) -> None:
        """Raise whatever writing would."""
        rows, table = self._rows, self._rows.table
        self._earnings = [Earnings(rows, settings, metric) for metric in rows.outcomes]
        numeric = [each for each in self._earnings if not each.settings.binary]
        merged = not ("decision" in table or rows.draws_each_time)
        summed = [each.metric for each in numeric if merged and not each.settings.averaged]
        self._people = People(table, self._spool, amounts=summed)
        self._look(service)
        self._refuse_new_metrics(service)
        if numeric and table.used.keys() & {"unit", "decision"} and self._left:
            additions = Additions(service, rows, self._spool, self._live, self._earnings)
            for chunk in self._spool.sorted_by(_decision_of, _CHECKED_ROWS, by_text=True):
                additions.check(chunk)

    def write(self, service: Ledger, progress: Progress) -> Counter[str]:
        """Add the rows that remain, and count the decisions and rewards."""
        added = Counter[str]()
        while self._look(service) and not self._commit_all(service, added, progress):
            pass  # another process has loaded rows meanwhile, perhaps the same ones
        return added

    def notes(self, added: Counter[str]) -> Iterator[str]:
        yield from self._people.notes()
        if (
            self._people.repeated
            and not self._rows.draws_each_time
            and "decision" not in self._rows.table
        ):
            yield (
                "Some units have several rows. Each counts once, from its first, and an equal "
                "reward in another row is taken for the same one."
            )
        if added["again"]:
            yield (
                f"Rows whose unit had a decision already ({added['again']:,}) are left out of the "
                "verdict, which counts each person once. If they are separate sends, name those "
                "in a column 'round'."
            )
        if self._unweighted:
            yield (
                f"{self._unweighted:,} rows do not give every arm's probability, so they inform "
                "the estimates but never a verdict. If a fixed split produced them, import them "
                'under a new name with split="equal", or such as split="9/1".'
            )
        if self._overlap.assumed_separate:
            yield "Rows without ids are taken to be other visitors than those that were there."

    def _refuse_new_metrics(self, service: Ledger) -> None:
        """The rows that were there would count as silent for a metric that they lack."""
        for metric in filter(None, self._rows.outcomes if self._overlap.holds_any else ()):
            if metric in service.settings.metrics:
                with service.database.read() as session:
                    if service.for_metric(metric).heads(session)[1].marks.reward:
                        continue
            if self._rows.outcomes[metric].blanks < self._spool.rows:
                raise InvalidInput(
                    f"Rows of {self._rows.table.path} were imported before, and without ids they "
                    f"cannot be given the metric {metric!r}. Import the file under a new name"
                )

    def _look(self, service: Ledger) -> bool:
        """Read how far this and other imports have come. False if no rows are left."""
        with service.database.read() as session:
            loads, head = file_loads.loads(session, service.id), service.heads(session)[1].marks
        mark = loads.get(_BEGUN + self._digest, head.decision)
        if loads != self._loads:
            self._loads, self._mark = loads, mark
            self._live = min([mark, *(n for name, n in loads.items() if name.startswith(_BEGUN))])
            done = {name: n for name, n in loads.items() if name.startswith(self._digest)}
            self._left = self._spool.rows - max(done.values(), default=0)
            if self._left and not all(name.startswith(self._in_this_order) for name in done):
                raise InvalidInput(
                    f"The rows of {self._rows.table.path} were partly imported in another order. "
                    "Import that file again, to finish"
                )
            compared = mark if self._left else 0
            self._overlap = Overlap(service, self._rows, self._spool, compared)
        return self._left > 0

    def _commit_all(self, service: Ledger, added: Counter[str], progress: Progress) -> bool:
        """False if it was overtaken."""
        assert self._loads is not None
        additions = Additions(service, self._rows, self._spool, self._live, self._earnings)
        loads, pace, total = dict(self._loads), Pace(_MOST_ROWS), self._spool.rows

        def work(session: Session) -> tuple[Ints, Counter[str]] | None:
            if file_loads.loads(session, service.id) != loads:
                return None
            for name, number in noted.items():
                file_loads.note_load(session, service.id, name, number)
            return additions.write(session, new)

        done = total - self._left
        for chunk in regroup(self._remaining(), pace.rows):
            done += length(chunk)
            noted = {f"{self._in_this_order} {done}": done}
            if _BEGUN + self._digest not in loads:
                noted[_BEGUN + self._digest] = self._mark
            chunk["chances"][self._people.in_two_arms(chunk)] = None
            held = chunk.pop("held")
            new = take(chunk, ~held) if held.any() else chunk
            with pace.commit(length(new)):
                written = service.database.transact(work, service.id)
            if written is None:
                return False
            loads |= noted
            if "token" in new:
                additions.remember(written[0], new["token"])
            added.update(written[1])
            for each in self._earnings:
                service.for_metric(each.metric).summarise()
            progress(done / total, 1)
        return True

    def _remaining(self) -> Iterator[Columns]:
        passed = self._spool.rows - self._left
        for chunk in in_order(self._rows, self._spool):
            chunk["held"] = self._overlap.holds(chunk)
            if passed < length(chunk):
                yield take(chunk, slice(passed, None))
            passed = max(passed - length(chunk), 0)


def _decision_of(part: Columns) -> Ints:
    """A number that rows share if they may be one decision."""
    units = part.get("unit", np.full(length(part), None))
    by_unit = np.where(units.astype(bool), np.fromiter(map(hash, units), np.int64), part["line"])
    return np.where(part["token"], part["token"], by_unit) if "token" in part else by_unit
