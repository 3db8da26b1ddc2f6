"""Short listings: a database's experiments, and an experiment's latest decisions."""

from dataclasses import dataclass

from liveband.display.blocks import Table
from liveband.evidence.arrays import Arm
from liveband.experiment import Experiment, experiments, ledger_of
from liveband.serving import ids
from liveband.store import lookup, reader, urls


@dataclass(frozen=True, slots=True)
class Listing:
    name: str
    status: str
    arms: tuple[Arm, ...]
    decisions: int
    rewards: int
    policy: str
    estimator: str


@dataclass(frozen=True, slots=True)
class PastDecision:
    id: str
    time: float
    unit: str | None
    arm: Arm
    probability: float | None
    reward: float | None


def overview(db: urls.Source = None, *, archived: bool = False) -> list[Listing]:
    rows = []
    for name in experiments(db, archived=archived):
        experiment = Experiment(name, db=db, create=False)
        stats = experiment.stats()
        counts = sum(row.decisions for row in stats), sum(row.rewards for row in stats)
        rules = stats.policy, stats.estimator
        status = "archived" if experiment.archived else stats.status
        rows.append(Listing(name, status, experiment.arms, *counts, *rules))
    return rows


def listing_table(found: list[Listing]) -> Table:
    header = ["experiment", "status", "arms", "decisions", "rewards", "policy", "estimator"]
    rows = []
    for row in found:
        counts = (f"{count:,}" for count in (len(row.arms), row.decisions, row.rewards))
        rows.append([row.name, row.status, *counts, row.policy, row.estimator])
    return Table(header, rows, left=(0, 1, 5, 6))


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
