"""Simulate many trials at once, under the rules that serving follows.

Shares change only at looks, so the patients between two looks are drawn as counts. The cost
of a trial depends on its looks, and not on its size.
"""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from liveband.config.settings import DAY
from liveband.evidence.arrays import Floats, Ints, Sums
from liveband.inference.trial.rules import LEAST_REPORTED, Rules, Status
from liveband.sim.design.trial_blocks import Blocks
from liveband.sim.design.trial_strata import Strata

_CHUNK = 1_000
_TREND_STEPS = 20


@dataclass(frozen=True)
class Truth:
    """The world that a trial meets."""

    means: Floats  # (steps, arms), spread evenly from the first patient to the last possible one
    noise: Floats | None  # (arms,), the deviation of a numeric outcome
    dropout: Floats  # (arms,), the share of patients who never have an outcome
    per_day: float | None  # patients enrolled; None if nobody enrols during a follow-up
    strata: Strata = dataclasses.field(default_factory=Strata)

    def between(self, start: float, end: float) -> Floats:
        """Each arm's mean over a part of the trial, given as fractions of its size."""
        edges = np.linspace(0, 1, len(self.means) + 1)
        overlap = np.diff(np.clip(edges, start, end))
        result: Floats = overlap @ self.means / overlap.sum()
        return result


@dataclass(slots=True)
class TrialRuns:
    """How each simulated trial ended. Figures cover everyone who was randomised."""

    status: Ints  # (runs,)
    winner: Ints  # (runs,), or -1
    selected: Ints  # (runs,), the winner, or else the active arm most likely to be best
    last_look: Ints  # (runs,), counted from 0
    patients: Ints  # (runs, arms)
    expected_total: Floats  # (runs,), the sum of the true means that the patients met
    estimates: Floats  # (runs, arms), the plain mean outcome; NaN without outcomes
    truths: Floats  # (runs, arms), the true mean over the period of enrolment


def patients_ahead(rules: Rules, truth: Truth) -> int:
    """How many more patients enrol while a look waits for its outcomes."""
    if truth.per_day is None:
        return 0
    ahead = truth.per_day * rules.trial.follow_up_seconds / DAY
    if dropout := float(truth.dropout.mean()):
        # The look also waits out the grace of its last drop-out.
        ahead += max(truth.per_day * rules.trial.grace_seconds / DAY - 1 / dropout, 0)
    return round(min(ahead, rules.trial.sizes[-1]))


def simulate_trials(
    rules: Rules,
    truth: Truth,
    runs: int,
    random: np.random.Generator,
    advance: Callable[[int], None] = lambda runs: None,
) -> TrialRuns:
    parts = []
    for done in range(0, runs, _CHUNK):
        parts.append(_simulate(rules, truth, min(_CHUNK, runs - done), random))
        advance(len(parts[-1].status))
    names = [field.name for field in dataclasses.fields(TrialRuns)]
    return TrialRuns(*(np.concatenate([getattr(part, name) for part in parts]) for name in names))


def _simulate(rules: Rules, truth: Truth, runs: int, random: np.random.Generator) -> TrialRuns:
    sizes, arms = rules.trial.sizes, truth.means.shape[1]
    size, ahead = sizes[-1], patients_ahead(rules, truth)
    held_at = [min(look + ahead, size) for look in sizes]
    cuts = {*sizes, *held_at, min(rules.warmup, size)}
    if len(truth.means) > 1:
        cuts |= {size * step // _TREND_STEPS for step in range(_TREND_STEPS)}
    # Measuring numbers from one of the means keeps their squares precise.
    origin = 0.0 if rules.binary else float(truth.means[0, 0])

    ended = TrialRuns(
        status=np.full(runs, Status.CONTINUE),
        winner=np.full(runs, -1),
        selected=np.zeros(runs, dtype=np.int64),
        last_look=np.full(runs, len(sizes) - 1),
        patients=np.zeros((runs, arms), dtype=np.int64),
        expected_total=np.zeros(runs),
        estimates=np.empty((runs, arms)),
        truths=np.empty((runs, arms)),
    )
    active = np.ones((runs, arms), dtype=bool)
    dropped = np.zeros((runs, arms), dtype=np.int64)
    best = np.full((runs, arms), 1 / arms)
    sums = np.zeros((3, runs, arms))
    shifts = np.array(truth.strata.shifts)[:, None]
    blocks = Blocks(runs, len(shifts), arms, rules.trial.block_repeats)
    awaiting_look: dict[int, Floats] = {}
    going, enrolled = np.arange(runs), 0
    for cut in sorted(cuts - {0}):
        shares = rules.shares(best[going], active[going], enrolled)
        means = truth.between(enrolled / size, cut / size) + shifts  # (strata, arms)
        arrived = random.multinomial(cut - enrolled, truth.strata.shares, len(going))
        if rules.blocked:
            counts = blocks.deal(going, arrived, shares, random)
        else:
            counts = random.multinomial(arrived, shares[:, None])
        sums[:, going] += _outcomes(counts, means - origin, truth, random).sum(axis=2)
        ended.patients[going] += counts.sum(axis=1)
        ended.expected_total[going] += (counts * means).sum(axis=(1, 2))
        ended.truths[going] = truth.between(0, cut / size)
        enrolled = cut
        if cut in sizes:
            awaiting_look[sizes.index(cut)] = sums.copy()
        for number in [number for number in awaiting_look if held_at[number] == cut]:
            seen = awaiting_look.pop(number)
            held = going[seen[0, going].sum(axis=1) >= LEAST_REPORTED * sizes[number]]
            look = rules.look(number, Sums(*seen[:, held]), active[held], dropped[held])
            active[held], best[held] = look.active, look.best
            dropped[held] += look.dropped
            ended.status[held], ended.winner[held] = look.status, look.winner
            ended.last_look[held[look.status != Status.CONTINUE]] = number
            going = going[ended.status[going] == Status.CONTINUE]
        if not len(going):
            break
    ended.status[going] = Status.INCONCLUSIVE
    ended.selected = np.where(ended.winner >= 0, ended.winner, best.argmax(axis=1))
    ended.estimates = origin + sums[1] / np.where(sums[0] > 0, sums[0], np.nan)
    return ended


def _outcomes(patients: Ints, means: Floats, truth: Truth, random: np.random.Generator) -> Floats:
    """The count, sum and sum of squares of the outcomes, shape (3, runs, strata, arms)."""
    count = random.binomial(patients, 1 - truth.dropout)
    if truth.noise is None:
        events = random.binomial(count, means)
        return np.stack([count, events, events]).astype(float)
    total = random.normal(count * means, np.sqrt(count) * truth.noise)
    scatter = truth.noise**2 * random.gamma(np.maximum(count - 1, 0) / 2, 2)
    return np.stack([count, total, scatter + total * total / np.maximum(count, 1)])
