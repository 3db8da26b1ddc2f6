"""Short listings: a database's experiments, and an experiment's latest decisions."""

from dataclasses import dataclass

from liveband.evidence import scoring
from liveband.evidence.arrays import Arm
from liveband.experiment import Experiment, experiments, ledger_of
from liveband.serving import ids
from liveband.store import lookup, urls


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


def overview(db: urls.Source = None) -> list[Listing]:
    rows = []
    for name in experiments(db):
        experiment = Experiment(name, db=db, create=False)
        stats = experiment.stats()
        counts = sum(row.decisions for row in stats), sum(row.rewards for row in stats)
        rules = stats.policy, stats.estimator
        rows.append(Listing(name, stats.status, experiment.arms, *counts, *rules))
    return rows


def latest_decisions(experiment: Experiment, count: int) -> list[PastDecision]:
    """Oldest first. None while a trial is blinded."""
    service = ledger_of(experiment)
    if not service.visible(["reward"]):
        return []
    with service.database.read() as session:
        rows = lookup.latest(session, service.id, count)
        chances = lookup.probabilities(session, service.id, rows)
        entries = lookup.entries(session, service.id, [row.id for row in rows])
    view = service.reload()
    window, binary = view.config.settings.window, view.config.settings.binary
    return [
        PastDecision(
            ids.write(row.id, row.token),
            row.time,
            row.unit,
            view.names[row.arm],
            chance,
            scoring.score(entries[row.id], row.time + window, binary=binary).value
            if row.id in entries
            else None,
        )
        for row, chance in zip(rows, chances, strict=True)
    ]
