"""Simulate many trials at once, under the rules that serving follows.

Shares change only at looks and amendments, so the patients between them are drawn together.
"""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from liveband.config.settings import DAY
from liveband.errors import InvalidInput
from liveband.evidence.arrays import Bools, Floats, Ints
from liveband.inference.trial.analysis import LEAST_REPORTED, Belief, unevenly_missing
from liveband.inference.trial.rules import Rules, Status
from liveband.sim.design.trial_blocks import Blocks
from liveband.sim.design.trial_outcomes import Counted, Timed, Truth

_CHUNK = 1_000
_MOST_TIMED = 500_000  # patients with a time to an event who are in memory at once
_TREND_STEPS = 20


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
    differences: Floats  # (runs, arms), as `Analysis.against_control` gives them
    waited: Bools  # (runs,), whether outcomes were missing unevenly at a look
    truths: Floats  # (runs, arms), the true mean over the period of enrolment


def patients_ahead(rules: Rules, truth: Truth) -> int:
    """How many more patients enrol while a look waits for its outcomes."""
    if truth.per_day is None:
        return 0
    ahead = truth.per_day * rules.trial.follow_up_seconds / DAY
    if (dropout := float(truth.dropout.mean())) and not rules.analysis.timed:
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
    parts, size = [], rules.trial.sizes[-1]
    chunk = min(_CHUNK, _MOST_TIMED // size) if rules.analysis.timed else _CHUNK
    if not chunk:
        raise InvalidInput(
            f"Times to an event can be simulated for at most {_MOST_TIMED:,} patients, not "
            f"{size:,}; lower the last look, or ask for less power"
        )
    for done in range(0, runs, chunk):
        parts.append(_simulate(rules, truth, min(chunk, runs - done), random))
        advance(len(parts[-1].status))
    names = [field.name for field in dataclasses.fields(TrialRuns)]
    return TrialRuns(*(np.concatenate([getattr(part, name) for part in parts]) for name in names))


def _simulate(rules: Rules, truth: Truth, runs: int, random: np.random.Generator) -> TrialRuns:
    sizes, arms = rules.trial.sizes, truth.means.shape[1]
    size, ahead = sizes[-1], patients_ahead(rules, truth)
    held_at = [min(look + ahead, size) for look in sizes]
    (pauses, pause_at), (joins, join_at) = (c or (-1, size) for c in (truth.pause, truth.add))
    period_ends = {min(at, size) for at in (*held_at, rules.warmup, pause_at, join_at)}
    cuts = {*sizes, *period_ends}
    if len(truth.means) > 1:
        cuts |= {size * step // _TREND_STEPS for step in range(_TREND_STEPS)}

    ended = TrialRuns(
        status=np.full(runs, Status.CONTINUE),
        winner=np.full(runs, -1),
        selected=np.zeros(runs, dtype=np.int64),
        last_look=np.full(runs, len(sizes) - 1),
        patients=np.zeros((runs, arms), dtype=np.int64),
        expected_total=np.zeros(runs),
        estimates=np.empty((runs, arms)),
        differences=np.empty((runs, arms)),
        waited=np.zeros(runs, dtype=bool),
        truths=np.empty((runs, arms)),
    )
    active = np.tile(np.arange(arms) != joins, (runs, 1))
    paused = np.zeros((runs, arms), dtype=bool)
    dropped = np.zeros((runs, arms), dtype=np.int64)
    best = np.full((runs, arms), 1 / arms)
    outcomes = (Timed if rules.analysis.timed else Counted)(rules.analysis, truth, runs)
    sums = np.zeros((2, runs, arms))  # the count and the sum of the outcomes
    shifts = np.array(truth.strata.shifts)[:, None]
    blocks = Blocks(runs, len(shifts), arms, rules.trial.block_repeats)
    # By look: the runs that were going when its last patient came, and what it will see of them.
    awaiting: dict[int, tuple[Ints, Belief, Ints, Ints]] = {}
    going, enrolled = np.arange(runs), 0
    for cut in sorted(cuts - {0}):
        shares = rules.shares(best[going], (active & ~paused)[going], enrolled)
        means = truth.between(enrolled / size, cut / size) + shifts  # (strata, arms)
        arrived = random.multinomial(cut - enrolled, truth.strata.shares, len(going))
        if rules.blocked:
            counts = blocks.deal(going, arrived, shares, random)
        else:
            counts = random.multinomial(arrived, shares[:, None])
        sums[:, going] += outcomes.add(going, counts, means, random)
        ended.patients[going] += counts.sum(axis=1)
        ended.expected_total[going] += (counts * means).sum(axis=(1, 2))
        ended.truths[going] = truth.between(0, cut / size)
        enrolled = cut
        if cut in sizes:
            seen = going, outcomes.belief(going), ended.patients.copy(), sums[0].astype(int)
            awaiting[sizes.index(cut)] = seen
        for number in [number for number in awaiting if held_at[number] == cut]:
            then, belief, patients, known = awaiting.pop(number)
            held = going[known[going].sum(axis=1) >= LEAST_REPORTED * sizes[number]]
            if truth.dropout.any():  # they never report, so someone holds such a look by hand
                compared = rules.compared(active[held], paused[held])
                ended.waited[held] |= unevenly_missing(patients[held], known[held], compared)
            belief = belief.rows(then.searchsorted(held))
            look = rules.look(number, belief, active[held], dropped[held], paused[held])
            active[held], best[held] = look.active, look.best
            dropped[held] += look.dropped
            ended.status[held], ended.winner[held] = look.status, look.winner
            ended.last_look[held[look.status != Status.CONTINUE]] = number
            going = going[ended.status[going] == Status.CONTINUE]
        if not len(going):
            break
        if cut in period_ends:
            outcomes.end_period(going)
        if cut == pause_at < size:
            paused[:, pauses] = True
        if cut == join_at < size:
            active[going, joins], best[going] = True, 1 / arms
    ended.status[going] = Status.INCONCLUSIVE
    ended.selected = np.where(ended.winner >= 0, ended.winner, (best * ~paused).argmax(axis=1))
    ended.estimates = outcomes.origin + sums[1] / np.where(sums[0] > 0, sums[0], np.nan)
    ended.differences = rules.analysis.against_control(outcomes.belief(np.arange(runs)))[0]
    if rules.analysis.plain:
        ended.differences = ended.estimates - ended.estimates[:, :1]
    return ended
