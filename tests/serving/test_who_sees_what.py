"""Visitors come and buy while arms are withdrawn and restored, against a diary of what they saw."""

from collections import Counter
from pathlib import Path

from hypothesis import example, given, settings
from hypothesis import strategies as st
from support import Clock

from liveband import ConfigConflict, Experiment, files
from liveband.operations import delete

ARMS, UNITS = "abc", ["ann", "bob", "cy", "di"]
arms = st.sampled_from(ARMS)
changes = st.one_of(
    st.tuples(st.sampled_from(["pause_arm", "resume_arm", "resume_arm", "rollout"]), arms),
    st.tuples(st.just("retire_arm"), st.just("c")),
    st.tuples(st.just("weights"), st.sampled_from(["1/1/1", "1/0/1", "0/1/1", "0/0/1"])),
    st.tuples(st.just("reopen"), st.none()),
)
# After each change: who comes, whether in a batch, and how their orders are reported.
steps = st.tuples(
    changes,
    st.lists(st.sampled_from(UNITS), unique=True),
    st.booleans(),
    st.sampled_from(["unit", "id", "batch", "later", "batch later", "file"]),
)


class Shop:
    """The experiment, beside the rules in plain Python."""

    def __init__(self, db):
        self.clock = Clock()
        options = {"rewards": "number", "window": "7d", "policy": "fixed", "seed": 0}
        self.admin = Experiment("x", list(ARMS), db=db, clock=self.clock, **options)
        # Its own timeout gives it its own caches, so it learns of changes as a process would.
        self.worker = Experiment("x", db=db, clock=self.clock, seed=0, timeout=31)
        self.off, self.weightless, self.rollout = set(), set(), None
        self.drawn = {unit: [] for unit in UNITS}
        self.orders = Counter()  # by the decision that the buyer saw; None during a rollout
        self.queued = {"later": [], "batch later": [], "file": []}

    def change(self, verb, what):
        self.clock.advance(100)
        try:
            if verb == "weights":
                self.admin.configure(policy=f"fixed:weights={what}")
            else:
                getattr(self.admin, verb)(*[what] if what else [])
        except ConfigConflict:
            return
        if verb == "weights":
            self.weightless = {a for a, w in zip(ARMS, what.split("/"), strict=True) if w == "0"}
        elif verb in ("rollout", "reopen"):
            self.rollout = what
        else:
            self.off = self.off - {what} if verb == "resume_arm" else self.off | {what}

    def visit(self, units, in_batch):
        self.clock.advance(100)
        worker, withdrawn = self.worker, self.off | self.weightless
        seen = worker.choose_many(units=units) if in_batch else list(map(worker.choose, units))
        for unit, decision in zip(units, seen, strict=True):
            kept = [made for made in self.drawn[unit] if made.arm not in withdrawn]
            if self.rollout:
                assert (decision.arm, decision.id) == (self.rollout, None)
            elif kept:
                assert decision == kept[0]
            else:
                assert decision.id and decision.arm not in withdrawn
                self.drawn[unit].append(decision)
        return seen

    def buy(self, units, seen, how):
        for unit, decision in zip(units, seen, strict=True):
            if not self.drawn[unit]:
                continue
            self.orders[decision.id] += 1
            key = f"order {self.orders.total()}"
            if how == "unit":
                got = self.worker.record(1, unit=unit, key=key)
            elif how == "id":
                got = self.worker.record(1, decision=decision.id or self.drawn[unit][0], key=key)
            elif how == "batch":
                (got,) = self.worker.record_many([1], units=[unit], keys=[key])
            else:
                self.queued[how].append((unit, key, self.clock.now))
                continue
            assert got.status == ("unlogged" if self.rollout else "recorded")

    def report_the_rest(self):
        for unit, key, at in self.queued["later"]:
            self.worker.record(1, unit=unit, key=key, at=at)
        if queued := self.queued["batch later"]:
            units, keys, times = zip(*queued, strict=True)
            self.worker.record_many([1] * len(units), units=units, keys=keys, at=times)
        if queued := self.queued["file"]:
            rows = "".join(f"{unit},{key},{at}\n" for unit, key, at in queued)
            Path("orders.csv").write_text("unit,key,time\n" + rows)
            files.outcomes(self.worker, "orders.csv", reward=1)


def test_each_order_counts_for_what_its_buyer_saw(db):
    turns = [("pause_arm", "a"), ("pause_arm", "b"), ("resume_arm", "a"), ("pause_arm", "c")]
    turns += [("resume_arm", "b"), ("pause_arm", "a"), ("rollout", "b"), ("reopen", None)]

    @settings(max_examples=20)
    @given(st.lists(steps, min_size=3, max_size=10))
    @example([(change, UNITS, False, "file") for change in turns])
    @example([(change, UNITS, True, "later") for change in turns])
    def check(story):
        shop = Shop(db)
        try:
            shop.visit(UNITS[:3], in_batch=True)
            for change, units, in_batch, how in story:
                shop.change(*change)
                shop.buy(units, shop.visit(units, in_batch), how)
            for _ in range(2):  # which is safe to repeat
                shop.report_the_rest()
                earned = {r["decision"]: r["reward"] for r in files.records(shop.admin)}
                assert {id: total for id, total in earned.items() if total} == {
                    id: count for id, count in shop.orders.items() if id
                }
        finally:
            delete("x", db=db)

    check()
