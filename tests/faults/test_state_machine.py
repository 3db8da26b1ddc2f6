"""Random sequences of calls, each compared with the model."""

import copy
import os

import pytest
from faults.model import Model, Refused
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)
from support import Clock

from liveband import ConfigConflict, Experiment, InvalidReward, RewardConflict, UnknownDecision
from liveband.experiment import ledger_of
from liveband.operations import delete, forget, verify

ALPHA, START = 0.25, 2.0
POLICIES = ["thompson", "epsilon-greedy:epsilon=0.3", "ucb", "gradient", "fixed", "top-two"]
ESTIMATORS = ["sample-average", f"constant-alpha:alpha={ALPHA},initial={START}", "auto"]
units = st.sampled_from(["ann", "bob", "cy", 42, "42"])
picks = st.integers(0, 10_000)
amounts = st.sampled_from([0, 1, 1, 0, 2.5, -3, 1e6, 0.1])
# No sum of these is ever a whole window, whose very edge is promised neither way.
jumps = st.sampled_from([0.25, 1.5, 70.0, 4000.0, 90_000.0, -3.0, -500.0, -90_000.0])
windows = st.sampled_from([60.1, 3600.1])
has_decisions = precondition(lambda self: self.model.decisions)


class Machine(RuleBasedStateMachine):
    def __init__(self, db):
        super().__init__()
        self.db, self.clock, self.handles = db, Clock(), []

    @initialize(
        binary=st.booleans(),
        window=windows,
        policy=st.sampled_from(POLICIES),
        estimator=st.sampled_from(ESTIMATORS),
        head_start=st.sampled_from([0, 3, 300]),
    )
    def declare(self, binary, window, policy, estimator, head_start):
        kind = "binary" if binary else "number"
        options = {"rewards": kind, "window": window, "policy": policy, "estimator": estimator}
        Experiment("x", ["a", "b"], db=self.db, clock=self.clock, **options)
        self.model = Model(binary, window, {"a": "active", "b": "active"})
        self.estimator = estimator
        # Different timeouts give each its own connection and caches, as in two processes.
        self.handles = [self.open(0), self.open(1)]
        self.choose_many(0, head_start)

    def open(self, which):
        return Experiment("x", db=self.db, clock=self.clock, seed=1, timeout=30 + which)

    def on(self, pick):
        return self.handles[pick % 2]

    def value(self, amount):
        return int(amount == 1) if self.model.binary else amount

    def both(self, in_model, for_real, error):
        before = copy.deepcopy(self.model)
        try:
            expected = in_model()
        except Refused:
            self.model = before
            with pytest.raises(error):
                for_real()
        else:
            assert for_real() == expected

    def chosen(self, decision, unit):
        unit = None if unit is None else str(unit)
        if expected := self.model.expect(unit):
            assert (decision.arm, decision.id) == expected
            return
        assert decision.arm in self.model.active
        assert 0 < decision.probability <= 1
        assert decision.id not in [None, *(made.id for made in self.model.decisions)]
        self.model.enrol(decision.id, decision.arm, self.clock.now, unit)

    @rule(pick=picks, unit=st.none() | units)
    def choose(self, pick, unit):
        self.chosen(self.on(pick).choose(unit), unit)

    @rule(pick=picks, count=st.sampled_from([0, 1, 5, 40]))
    def choose_many(self, pick, count):
        decisions = self.on(pick).choose_many(count)
        assert len(decisions) == count
        for decision in decisions:
            self.chosen(decision, None)

    @rule(pick=picks, some=st.lists(units, min_size=1, max_size=4))
    def choose_for_units(self, pick, some):
        for decision, unit in zip(self.on(pick).choose_many(units=some), some, strict=True):
            self.chosen(decision, unit)

    def target(self, pick, key):
        """A decision, often a recent one, and a key. Only numbers add up, and nothing is promised
        for a reward without a key that follows one with a key."""
        count = len(self.model.decisions)
        index = pick % count if pick % 3 == 2 else count - 1 - pick % min(count, 3)
        keyed = self.model.decisions[index].parts.keys() - {None}
        return index, None if self.model.binary else key or ("k1" if keyed else None)

    @has_decisions
    @rule(pick=picks, amount=amounts, key=st.sampled_from([None, "k1", "k2"]), fix=st.booleans())
    def record(self, pick, amount, key, fix):
        (index, key), value = self.target(pick, key), self.value(amount)
        id = self.model.decisions[index].id
        self.both(
            lambda: self.model.record(index, value, self.clock.now, key, fix),
            lambda: self.on(pick).record(value, decision=id, key=key, replace=fix).status,
            RewardConflict,
        )
        self.clock.advance(0.25)  # so that the order of events is never in doubt

    @has_decisions
    @rule(pick=picks, amount=amounts, delay=st.sampled_from([0.125, 59.125, 61.125, 9999.125]))
    def record_dated(self, pick, amount, delay):
        (index, key), value = self.target(pick, None), self.value(amount)
        made = self.model.decisions[index]
        self.both(
            lambda: self.model.record(index, value, made.time + delay, key, dated=True),
            lambda: (
                self.on(pick).record(value, decision=made.id, key=key, at=made.time + delay).status
            ),
            RewardConflict,
        )

    @rule(pick=picks, unit=units, amount=amounts)
    def record_for_unit(self, pick, unit, amount):
        index, value = self.model.held(str(unit)), self.value(amount)
        if str(unit) not in self.model.units:
            assert self.on(pick).record(value, unit=unit).status == "unknown"
        elif index is not None and not self.model.decisions[index].parts.keys() - {None}:
            self.both(
                lambda: self.model.record(index, value, self.clock.now),
                lambda: self.on(pick).record(value, unit=unit).status,
                RewardConflict,
            )

    @has_decisions
    @rule(items=st.lists(st.tuples(picks, amounts), min_size=1, max_size=5), fix=st.booleans())
    def record_many(self, items, fix):
        rows = [(*self.target(pick, None), self.value(amount)) for pick, amount in items]
        self.send(self.on(len(items)), rows, fix)

    def send(self, handle, rows, fix):
        indexes, keys, values = zip(*rows, strict=True)
        given = {"decisions": [self.model.decisions[i].id for i in indexes], "keys": keys}
        self.both(
            lambda: [
                self.model.record(i, value, self.clock.now, key, fix) for i, key, value in rows
            ],
            lambda: [got.status for got in handle.record_many(values, **given, replace=fix)],
            RewardConflict,
        )

    @has_decisions
    @rule(pick=picks)
    def reward_everyone(self, pick):
        silent = [i for i, made in enumerate(self.model.decisions) if not made.parts]
        if silent:
            rows = [(i, None, self.value((i + pick) % 3)) for i in reversed(silent)]
            self.send(self.on(pick), rows, False)

    @has_decisions
    @rule(pick=picks)
    def send_nonsense(self, pick):
        id = self.model.decisions[-1].id
        with pytest.raises(InvalidReward):
            self.on(pick).record_many([1, float("nan")], decisions=[id, id])
        with pytest.raises(UnknownDecision):
            self.on(pick).record_many([1, 1], decisions=[id, "d" + "0" * 28])

    @rule(pick=picks, verb=st.sampled_from(["add", "pause", "resume", "resume", "retire"]))
    def change_arm(self, pick, verb):
        if verb == "add":
            arm = f"arm {len(self.model.arms)}"
            self.on(pick).add_arm(arm)
            self.model.arms[arm] = "active"
            return
        arm = list(self.model.arms)[pick // 2 % len(self.model.arms)]
        status = {"pause": "paused", "resume": "active", "retire": "retired"}[verb]
        change = getattr(self.on(pick), f"{verb}_arm")
        self.both(lambda: self.model.set_status(arm, status), lambda: change(arm), ConfigConflict)

    @rule(pick=picks, verb=st.sampled_from(["reopen", "reopen", "reopen", "close", "rollout"]))
    def change_status(self, pick, verb):
        if verb == "rollout":
            arm, ship = list(self.model.arms)[pick % len(self.model.arms)], self.on(pick).rollout
            self.both(
                lambda: self.model.roll_out(arm, self.clock.now), lambda: ship(arm), ConfigConflict
            )
            return
        getattr(self.on(pick), "close_enrolment" if verb == "close" else verb)()
        if verb == "close":
            self.model.closed = True
        else:
            self.model.reopen(self.clock.now)

    @rule(pick=picks, window=windows, estimator=st.sampled_from(ESTIMATORS))
    def configure(self, pick, window, estimator):
        self.on(pick).configure(window=window, estimator=estimator)
        self.model.window, self.estimator = window, estimator

    @rule(seconds=jumps)
    def jump(self, seconds):
        self.clock.advance(seconds)

    @rule(pick=picks)
    def restart(self, pick):
        self.on(pick).dispose()
        ledger_of(self.on(pick)).database.cache.clear()
        self.handles[pick % 2] = self.open(pick % 2)

    @precondition(lambda self: self.model.units)
    @rule(unit=units)
    def forget(self, unit):
        known = self.model.forget(str(unit))
        assert forget("x", unit, db=self.db).units == known

    @invariant()
    def stats_agree(self):
        if not self.handles:
            return
        model = self.model
        stats = self.on(len(model.decisions)).stats()
        settled = all(made.parts for made in model.decisions)
        assert [row.arm for row in stats] == list(model.arms)
        assert sum(row.probability for row in stats) == pytest.approx(1)
        for row in stats:
            rewards = model.rewards(row.arm)
            counted = (row.status, row.decisions, row.rewards, row.pending)
            assert counted == model.row(row.arm, self.clock.now)
            assert row.total == pytest.approx(sum(rewards), abs=1e-6)
            if settled and rewards:
                assert row.mean == pytest.approx(sum(rewards) / len(rewards), abs=1e-6)
                if self.estimator != "auto":
                    assert row.estimate == pytest.approx(self.textbook(rewards), abs=1e-6)

    def textbook(self, rewards):
        estimate = START
        for count, reward in enumerate(rewards, 1):
            step = 1 / count if self.estimator == "sample-average" else ALPHA
            estimate += step * (reward - estimate)
        return estimate

    def teardown(self):
        if self.handles:
            faults = verify(self.db).faults
            delete("x", db=self.db)
            assert faults == ()


def test_any_sequence_of_calls_agrees_with_the_model(db):
    runs = int(os.environ.get("LIVEBAND_TEST_RUNS", 25))
    chosen = settings(max_examples=runs, stateful_step_count=40)
    run_state_machine_as_test(lambda: Machine(db), settings=chosen)
