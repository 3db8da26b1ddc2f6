"""Equal arms must look equal, and right, however and whenever their rewards are reported."""

import tempfile
from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import norm

from liveband import Experiment
from liveband.experiment import ledger_of

HOUR, DAY = 3600.0, 86400.0


@dataclass
class Service:
    reports: str  # "conversions" or "all"
    delay: float  # the median
    spread: float = 0.0
    rate: float = 0.3
    values: str = "binary"  # or "revenue" or "score"; the mean is `rate` in each case
    tick: float = 4 * HOUR  # between batches of visitors
    flush: int = 1  # rewards are sent once in so many ticks
    dated: bool = True
    dropout: float = 0.0
    prompt_failures: bool = False
    estimator: str = "auto"

    def rewards(self, rng, count):
        if self.values == "score":
            return rng.normal(self.rate, self.rate / 4, count)
        bought = (rng.random(count) < self.rate) * 1.0
        return bought * rng.lognormal(-0.045, 0.3, count) if self.values == "revenue" else bought

    def run(self, db, clock, ticks=60, size=400):
        """A second arm joins halfway."""
        rng, post = np.random.default_rng(0), []
        kind = "binary" if self.values == "binary" else "number"
        options = {"rewards": kind, "policy": "fixed", "estimator": self.estimator, "seed": 0}
        experiment = Experiment("x", ["old"], db=db, clock=clock, **options)
        for tick in range(1, ticks + 1):
            if tick == ticks // 2:
                experiment.add_arm("new")
            ids = [decision.id for decision in experiment.choose_many(size)]
            values = self.rewards(rng, size)
            due = clock.now + self.delay * rng.lognormal(0, self.spread, size)
            due[(values == 0) & self.prompt_failures] = clock.now
            sent = (rng.random(size) >= self.dropout) & ((values != 0) | (self.reports == "all"))
            post += [(due[i], ids[i], values[i]) for i in np.flatnonzero(sent)]
            clock.advance(self.tick)
            came = [letter for letter in post if letter[0] <= clock.now]
            if came and tick % self.flush == 0:
                post = [letter for letter in post if letter[0] > clock.now]
                at, ids, values = zip(*came, strict=True)
                experiment.record_many(values, decisions=ids, at=at if self.dated else None)
        return experiment


WEEKS = {"delay": 21 * DAY, "tick": 2 * DAY}
SERVICES = {
    "conversions at once": Service("conversions", 0),
    "conversions on a frozen clock": Service("conversions", 0, tick=0),
    "conversions in a fast loop": Service("conversions", 2e-4, 1, tick=0.003),
    "conversions after a day or so": Service("conversions", DAY, 0.7),
    "conversions that are the rule": Service("conversions", DAY, 0.7, rate=0.9),
    "conversions after a fixed time": Service("conversions", 21 * HOUR),
    "conversions exactly a tick later": Service("conversions", 4 * HOUR, dated=False),
    "conversions weeks later": Service("conversions", spread=0.3, **WEEKS),
    "orders after a day or so": Service("conversions", DAY, 0.7, values="revenue"),
    "conversions in a batch to come": Service("conversions", 60, 1, tick=2 * HOUR, flush=11),
    "conversions in an undated batch": Service("conversions", 60, 1, flush=6, dated=False),
    "conversions, averaged": Service("conversions", DAY, 0.7, estimator="sample-average"),
    "conversions, fading": Service("conversions", DAY, 0.7, estimator="half-life:duration=5d"),
    "outcomes at once": Service("all", 0),
    "outcomes after hours": Service("all", 6 * HOUR, 1),
    "outcomes with a few drop-outs": Service("all", HOUR, 1, values="score", dropout=0.07),
    "outcomes with many drop-outs": Service("all", HOUR, 1, dropout=0.3),
    "failures at once, successes later": Service("all", DAY, 0.7, prompt_failures=True),
    "outcomes in an undated batch": Service("all", 6 * HOUR, 1, flush=6, dated=False),
    "outcomes exactly weeks later": Service("all", dated=False, **WEEKS),
    "outcomes some weeks later": Service("all", spread=0.5, **WEEKS),
    "successes some weeks later": Service("all", spread=0.5, rate=0.95, **WEEKS),
    "scores exactly weeks later": Service("all", values="score", **WEEKS),
    "scores some weeks later": Service("all", spread=0.5, values="score", **WEEKS),
    "revenue some weeks later": Service("all", spread=0.5, values="revenue", **WEEKS),
}


@pytest.mark.parametrize("name", SERVICES)
@pytest.mark.long
def test_old_and_new_arms_get_the_true_mean(sqlite_db, clock, name):
    service = SERVICES[name]
    with service.run(sqlite_db, clock) as experiment:
        stats, log = experiment.stats(), experiment.history()
    truth = service.rate * (1 - service.dropout)
    tolerance = 0.025 if service.values == "score" or service.rate > 0.8 else 0.08
    assert [row.estimate for row in stats.arms] == pytest.approx([truth] * 2, rel=tolerance)
    assert "change_detected" not in [entry.action for entry in log]


@pytest.mark.parametrize("values", ["binary", "score"])
def test_the_first_of_many_slow_outcomes_are_not_diluted(sqlite_db, clock, values):
    service = Service("all", 21 * DAY, 0.5, rate=0.9, values=values, tick=DAY / 2)
    with service.run(sqlite_db, clock, ticks=28) as experiment:
        assert experiment.stats().arms[0].estimate == pytest.approx(0.9, rel=0.05)


def test_the_delay_curve_is_learnt_despite_the_rewards_still_to_come(sqlite_db, clock):
    with Service("conversions", DAY, 0.7).run(sqlite_db, clock) as experiment:
        delays, arrived = ledger_of(experiment).snapshot().delay_curve()
    assert arrived == pytest.approx(norm.cdf(np.log(delays / DAY) / 0.7), abs=0.03)


@pytest.mark.parametrize("wait", [0, HOUR, 5 * DAY])
@pytest.mark.parametrize("value", [1, 25.0])
def test_one_mail_out_gives_conversions_over_recipients(sqlite_db, clock, wait, value):
    kind = "binary" if value == 1 else "number"
    with Experiment("x", ["a"], db=sqlite_db, clock=clock, rewards=kind) as experiment:
        decisions = experiment.choose_many(1_000)
        clock.advance(wait)
        experiment.record_many([value] * 50, decisions=decisions[::20])
        assert experiment.stats().arms[0].estimate == pytest.approx(value / 20)


def test_silence_takes_a_default_of_any_value_once_the_window_ends(sqlite_db, clock):
    options = {"rewards": "number", "goal": "min", "default_reward": 30, "window": "1h"}
    with Experiment("x", ["a"], db=sqlite_db, clock=clock, **options) as experiment:
        experiment.record_many([10, 20], decisions=experiment.choose_many(4)[:2])
        assert experiment.stats().arms[0].estimate == 15
        clock.advance(HOUR + 1)
        assert experiment.stats().arms[0].estimate == 22.5


STEPS = st.tuples(
    st.sampled_from([0, 3, 40, 500]),  # new decisions
    st.sampled_from([-HOUR, 0, 0.01, HOUR, 0.9 * DAY, 30 * DAY]),
    st.sampled_from([0, 0.05, 0.6, 1]),  # the share of silent decisions that then report
    st.sampled_from([0, 0.3, 1]),  # the share of those that succeed
)


@settings(max_examples=60)
@given(
    steps=st.lists(STEPS, min_size=2, max_size=8),
    value=st.sampled_from([1, 1, 1e-9, 25.0, -1e90]),
    default=st.sampled_from([0, 1]),
)
def test_any_course_of_reports_gives_finite_estimates_and_chances(steps, value, default):
    rng, now, silent = np.random.default_rng(0), 1e9, np.zeros(0, dtype=object)
    options = {"rewards": "binary" if value == 1 else "number", "default_reward": default}
    with (
        tempfile.TemporaryDirectory() as folder,
        Experiment("x", [0, 1, 2], db=f"{folder}/x.db", clock=lambda: now, seed=0, **options) as x,
    ):
        for count, wait, reporting, succeeding in steps:
            silent = np.append(silent, [decision.id for decision in x.choose_many(count)])
            now += wait
            came = rng.random(len(silent)) < reporting
            rewards = value * (rng.random(came.sum()) < succeeding)
            x.record_many(rewards.tolist(), decisions=silent[came].tolist())
            silent, rows = silent[~came], x.stats().arms
            assert sum(row.probability for row in rows) == pytest.approx(1)
            assert np.isfinite([row.estimate or 0.0 for row in rows]).all()


@pytest.mark.parametrize(("count", "value", "at"), [(300, 1e6, 61.125), (40, 1, 0.125)])
def test_a_lone_reward_from_the_future_breaks_nothing(sqlite_db, clock, count, value, at):
    options = {"rewards": "number", "window": 60.1, "policy": "top-two", "seed": 5}
    with Experiment("x", ["a", "b"], db=sqlite_db, clock=clock, **options) as experiment:
        decision = experiment.choose_many(count)[count * 3 // 4]
        decision.record(value, at=clock.now + at)
        clock.advance(0.25)
        assert 0 < experiment.stats()[decision.arm].estimate <= value


@pytest.mark.parametrize("pace", [0, 1, 30])
@pytest.mark.parametrize("count", [30, 200])
@pytest.mark.parametrize("oldest_first", [True, False])
def test_late_conversions_leave_expired_silence_counting(clock, count, pace, oldest_first):
    options = {"window": "1h", "policy": "fixed", "estimator": "sample-average"}
    with Experiment("x", ["a"], db="x.db", clock=clock, **options) as experiment:
        decisions = []
        for _ in range(count):
            decisions.append(experiment.choose())
            clock.advance(pace)
        clock.advance(2 * HOUR)
        order = np.arange(count) if oldest_first else np.random.default_rng(0).permutation(count)
        for converted, place in enumerate(order[:25], 1):
            decisions[place].record(1)
            assert experiment.stats()["a"].mean == pytest.approx(converted / count)
