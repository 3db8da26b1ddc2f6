"""What the model of delay tells the verdict and the health checks, against known curves."""

from dataclasses import dataclass, field

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import norm

from liveband import Experiment
from liveband.experiment import ledger_of
from liveband.serving.summary_update import SummaryUpdate

HOUR, DAY = 3600.0, 86400.0


@dataclass
class Shop:
    """Two arms. `events(rng, arm)` gives one visitor's rewards, as (delay, value) pairs."""

    clock: object
    events: object
    settings: dict = field(default_factory=dict)
    visitors: int = 500
    tick: float = 6 * HOUR

    def __post_init__(self):
        settings = {"policy": "fixed", "seed": 0} | self.settings
        self.experiment = Experiment("x", [0, 1], db=":memory:", clock=self.clock, **settings)
        self.rng, self.post = np.random.default_rng(0), []

    def run(self, ticks, *, enrol=True, load_every=1):
        for tick in range(1, ticks + 1):
            for decision in self.experiment.choose_many(self.visitors * enrol):
                for part, (delay, value) in enumerate(self.events(self.rng, decision.arm)):
                    key = f"{decision.id}/{part}"
                    self.post.append((self.clock.now + delay, value, decision.id, key))
            self.clock.advance(self.tick)
            if load_every and tick % load_every == 0:
                self.load()
        return self.delay

    def load(self):
        if came := [letter for letter in self.post if letter[0] <= self.clock.now]:
            self.post = [letter for letter in self.post if letter[0] > self.clock.now]
            at, values, ids, keys = zip(*came, strict=True)
            self.experiment.record_many(values, decisions=ids, at=at, keys=keys)

    @property
    def delay(self):
        return ledger_of(self.experiment).snapshot().delay

    @property
    def estimates(self):
        return [row.estimate for row in self.experiment.stats()]

    @property
    def changes(self):
        return [entry for entry in self.experiment.history() if entry.action == "change_detected"]


def converting(rates, medians):
    def events(rng, arm):
        return [(medians[arm] * rng.lognormal(), 1)] * (rng.random() < rates[arm])

    return events


def ordering(later):
    """An order of 60 within the hour. In arm 1, half are followed by `later` after three days."""

    def events(rng, arm):
        further = [(3 * DAY, later)] * (arm == 1 and rng.random() < 0.5)
        return [(HOUR * rng.random(), 60), *further] * (rng.random() < 0.2)

    return events


def test_each_arm_has_its_own_curve(clock):
    shop = Shop(clock, converting([0.2, 0.2], [HOUR, DAY]))
    ages = np.geomspace(600, 7 * DAY, 20)
    arrived = shop.run(60).arrived(ages)[0]
    assert arrived == pytest.approx(norm.cdf(np.log(ages[:, None] / [HOUR, DAY])), abs=0.03)
    assert [row.mean for row in shop.experiment.stats()] == pytest.approx([0.2, 0.2], rel=0.05)
    assert not shop.changes


def test_a_rising_rate_is_not_taken_for_maturity_when_rewards_have_times(clock):
    start = clock.now

    def events(rng, arm):
        rate = 0.1 + 0.1 * (clock.now - start) / DAY
        return [(rng.exponential(16 * HOUR), 1)] * (rng.random() < rate)

    shop = Shop(clock, events, visitors=400, tick=4 * HOUR)
    ages = 4 * HOUR * np.arange(1, 25)
    by_curve = 400 * shop.run(24).arrived(ages)[0].mean(axis=1).sum()
    weight = ledger_of(shop.experiment).snapshot().history.sums.weight.sum()
    assert weight == pytest.approx(by_curve, rel=0.01)
    assert weight == pytest.approx(400 * (1 - np.exp(-ages / (16 * HOUR))).sum(), rel=0.1)


def test_a_slower_and_better_arm_gets_the_traffic(clock):
    def events(rng, arm):
        return [(rng.uniform(0, [3 * DAY, HOUR][arm]), 1)] * (rng.random() < [0.07, 0.05][arm])

    shop = Shop(clock, events, {"policy": "thompson", "window": "3d"}, visitors=400)
    shop.run(80)
    slow = shop.experiment.stats()[0]
    assert slow.estimate == pytest.approx(0.07, rel=0.1)
    assert slow.probability > 0.85


@pytest.mark.parametrize(("later", "mean"), [(-60, 6.0), (100, 22.0)], ids=["refund", "repeat"])
def test_further_rewards_to_come_are_counted_and_look_like_no_change(clock, later, mean):
    shop = Shop(clock, ordering(later), {"rewards": "number"})
    delay = shop.run(28)
    assert shop.estimates == pytest.approx([12.0, mean], rel=0.1)
    assert not shop.changes
    # Of the 25 mail-outs that are a day old, 8 are less than three days old.
    outstanding, truth = delay.outstanding(DAY), 0.1 * later * 8 / 25
    assert outstanding.mean[0] == pytest.approx([0, truth], abs=0.15 * abs(truth))
    assert delay.wait[0] >= 3 * DAY


@pytest.mark.parametrize("days", [3, 7, 14])
def test_what_is_outstanding_allows_for_a_curve_that_still_rises(clock, days):
    shop = Shop(clock, converting([0.2, 0.2], [HOUR, 2 * DAY]))
    mean, error = shop.run(4 * days).outstanding(DAY)
    ages = np.arange(4, 4 * days + 1) * 6 * HOUR
    truth = 0.2 * norm.sf(np.log(ages / (2 * DAY))).mean()
    assert abs(mean[0, 1] - truth) < 2 * error[0, 1] < 2 * max(truth, 0.1)
    assert mean[0, 1] > truth / 2
    assert abs(mean[0, 0]) < 0.002


def test_the_wait_is_never_short_while_a_slow_arm_still_converts(clock):
    shop = Shop(clock, converting([0.05, 0.06], [HOUR, 2 * DAY]))
    assert [shop.run(1).wait[0] for _ in range(40)] == [7 * DAY] * 40


def test_the_wait_is_not_short_before_a_slow_arm_has_begun(clock):
    shop = Shop(clock, lambda rng, arm: [([60, 3 * DAY][arm], 1)] * (rng.random() < 0.1))
    assert shop.run(8).wait[0] == 7 * DAY
    assert 3 * DAY <= shop.run(32).wait[0] < 4.5 * DAY


def test_prompt_conversions_need_a_few_times_their_delay(clock):
    wait = Shop(clock, converting([0.05, 0.06], [600, 600])).run(4).wait[0]
    assert 600 * np.exp(norm.ppf(0.95)) < wait < 600 * 20


@pytest.mark.parametrize("still", [True, False], ids=["a still clock", "the real clock"])
@pytest.mark.parametrize("silence", [True, False], ids=["conversions", "every outcome"])
def test_reports_at_once_need_no_wait(clock, still, silence):
    experiment = Experiment("x", [0, 1], db=":memory:", **{"clock": clock} if still else {})
    for count in range(600):
        decision = experiment.choose()
        if (converts := count % 3 == 0) or not silence:
            decision.record(int(converts))
    assert ledger_of(experiment).snapshot().delay.wait[0] < (0.001 if still else 1)


@pytest.mark.parametrize(
    ("reports", "lost", "wait"), [("auto", 0, 2 * DAY), ("all", 0, 0), ("all", 0.2, 2 * DAY)]
)
def test_only_final_reports_that_are_in_shorten_a_given_window(clock, reports, lost, wait):
    def events(rng, arm):
        return [(0, int(rng.random() < 0.3))] * (rng.random() >= lost * arm)

    assert Shop(clock, events, {"window": "2d", "reports": reports}).run(2).wait[0] == wait


def test_before_any_report_the_ledger_is_silent(clock):
    delay = Shop(clock, lambda rng, arm: []).run(2)
    assert (delay.silent[0], delay.wait[0], delay.overdue[0]) == (True, 7 * DAY, False)


@pytest.mark.parametrize("window", ["auto", "1h"])
def test_nightly_loads_bias_nothing_and_look_like_no_change(clock, window):
    shop = Shop(clock, converting([0.2, 0.2], [300, 300]), {"window": window}, tick=4 * HOUR)
    for _ in range(4):
        shop.run(6, load_every=6)
        loaded, before = clock.now, shop.estimates
        delay = shop.run(5, load_every=0)
        assert loaded - 4 * HOUR <= delay.heard_until[0] <= loaded
        assert not delay.overdue[0]
        assert shop.estimates == pytest.approx(before, rel=0.04)
        shop.run(1)
    assert shop.estimates == pytest.approx([0.2, 0.2], rel=0.05)
    assert not shop.changes


def test_reports_are_overdue_after_longer_than_any_gap_between_loads(clock):
    shop = Shop(clock, converting([0.2, 0.2], [300, 300]), visitors=100, tick=DAY)
    shop.run(21, load_every=7)
    assert not shop.run(8, load_every=0).overdue[0]
    assert shop.run(1, load_every=0).overdue[0]
    shop.load()
    assert not shop.delay.overdue[0]


def test_the_clock_runs_on_once_enrolment_has_ended_and_no_more_is_expected(clock):
    shop = Shop(clock, converting([0.2, 0.2], [HOUR, HOUR]))
    shop.run(8)
    delay = shop.run(40, enrol=False)
    assert (delay.heard_until[0], delay.overdue[0]) == (clock.now, False)


def test_the_share_after_the_window_is_known_for_each_arm(clock):
    late = Shop(clock, converting([0.2, 0.2], [HOUR, DAY]), {"window": "1d"}).run(80).late
    assert late.share[0] == pytest.approx([0, 0.5], abs=0.03)
    assert late.proven[0].tolist() == [False, True]
    assert 0.95 < norm.cdf(np.log(late.window[0] / DAY)) < 0.999


def test_conversions_corrected_to_nothing_are_not_reported_failures(clock):
    experiment = Experiment("x", ["a"], db=":memory:", rewards="number", clock=clock)
    buyers = experiment.choose_many(1000)[::10]
    experiment.record_many([60] * 100, decisions=buyers)
    experiment.record_many([0] * 50, decisions=buyers[::2], replace=True)
    assert experiment.stats()["a"].estimate == pytest.approx(3.0)


@pytest.mark.parametrize("days", [30, 365])
def test_one_decision_from_a_clock_that_is_ahead_barely_matters(clock, days):
    settings = {"estimator": "half-life:duration=2d"}
    shop = Shop(clock, converting([0.1, 0.2], [60, 60]), settings, visitors=200)
    shop.run(10)
    clock.advance(days * DAY)
    shop.experiment.choose()
    clock.advance(-days * DAY)
    shop.run(10)
    stats = shop.experiment.stats()
    assert stats.memory > 1500
    assert stats[1].chance_of_best > 0.999


def test_one_decision_from_a_clock_that_is_far_behind_leaves_the_curves_alone(clock):
    shop, now = Shop(clock, converting([0.2, 0.2], [DAY, DAY])), clock.now
    clock.now = 0.0
    shop.experiment.choose()
    clock.now = now
    shop.run(40)
    assert shop.estimates == pytest.approx([0.2, 0.2], rel=0.06)


STEPS = st.tuples(
    st.sampled_from([0, 3, 60]),  # new decisions
    st.sampled_from([-HOUR, 0, 0.01, HOUR, 30 * DAY]),
    st.sampled_from([0, 0.1, 1]),  # the share of all decisions that then get a reward
    st.sampled_from([0, 25.0, -25.0, 1e90]),
    st.booleans(),  # whether it corrects the earlier ones
)


@settings(max_examples=40)
@given(
    steps=st.lists(STEPS, min_size=1, max_size=6),
    default=st.sampled_from([0, 25, None]),
    reports=st.sampled_from(["auto", "all"]),
)
def test_any_course_of_orders_gives_finite_answers_and_one_summary(steps, default, reports):
    rng, now, made = np.random.default_rng(0), 1e9, []
    options = {"rewards": "number", "default_reward": default, "reports": reports, "seed": 0}
    experiment = Experiment("x", [0, 1], db=":memory:", clock=lambda: now, **options)
    ledger = ledger_of(experiment)
    for step, (count, wait, share, value, corrects) in enumerate(steps):
        made += experiment.choose_many(count)
        now += wait
        told = [decision for decision in made if rng.random() < share]
        keys = None if corrects else [f"{step}/{decision.id}" for decision in told]
        experiment.record_many([value] * len(told), decisions=told, keys=keys, replace=corrects)
        snapshot = ledger.snapshot()
        delay = snapshot.delay
        assert 0 <= delay.wait[0] <= 7 * DAY and delay.heard_until[0] <= now
        answers = *delay.outstanding(0), *delay.late, delay.overdue, snapshot.evidence.mean
        assert all(np.isfinite(answer).all() for answer in answers)
    rebuilt = experiment.settings.new_summary()
    with ledger.database.read() as session:
        source = ledger.database, session, ledger.id, experiment.settings
        SummaryUpdate(*source, rebuilt, snapshot.marks).apply(type(snapshot.marks)(0, 0))
    assert snapshot.summary.arrivals.agrees(rebuilt.arrivals)
    assert np.array_equal(snapshot.summary.loads, rebuilt.loads)
