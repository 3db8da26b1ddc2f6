import asyncio
from pathlib import Path

import pytest

from liveband import Experiment, InvalidInput, InvalidReward, Metric, Trial
from liveband.testing import Recorded, override


def test_it_serves_the_arm_and_keeps_what_is_recorded(sqlite_db):
    metrics = {"revenue": Metric("number")}
    shop = Experiment("shop", ["a", "b", "c"], db=sqlite_db, exposure=0.5, metrics=metrics)
    with override(shop, "b") as seen:
        made = shop.choose("ann", context={"country": "DE"})
        others = [*shop.choose_many(units=range(20)), asyncio.run(shop.achoose())]
        made.record(1)
        shop.record_many([9.5, 3], units=["ann", "bob"], metric="revenue", keys=["x", "y"])
        with pytest.raises(InvalidReward):
            made.record(7)
        assert shop.stats().of("b").total == 1
    assert {decision.arm for decision in [made, *others]} == {"b"}
    assert len(seen.choices) == 22 and seen.choices[0].context == {"country": "DE"}
    assert seen.rewards == [1]
    assert seen.records == [
        Recorded(1, "ann", made.id, None, None, None, "recorded"),
        Recorded(9.5, "ann", None, "revenue", "x", None, "recorded"),
        Recorded(3, "bob", None, "revenue", "y", None, "unknown"),
    ]
    assert sum(row.decisions for row in shop.stats()) == 0


def test_by_name_it_needs_no_database_at_all():
    with override("shop", 2) as seen:
        shop = Experiment("shop", [1, 2], within={"holdout": "live"}, ends="1h")
        assert shop.choose("ann").arm == 2
        shop.link("ann", "ann@example.com")
        assert Experiment("shop").record(1, unit="ann@example.com").status == "recorded"
    assert seen.rewards == [1] and not list(Path().iterdir())


def test_overrides_nest_and_leave_other_experiments_alone(sqlite_db):
    shop, other = (Experiment(name, ["a", "b"], db=sqlite_db) for name in ("shop", "other"))
    with override(shop, "a"):
        with pytest.raises(KeyError), override("shop", "b"):
            assert shop.choose("ann").arm == "b"
            raise KeyError
        assert shop.choose("ann").arm == "a"
        logged = other.choose("ann")
    assert other.assignment("ann") == logged and shop.assignment("ann") is None


def test_a_misspelt_arm_and_a_trial_are_refused(sqlite_db):
    shop = Experiment("shop", ["blue", "green"], db=sqlite_db)
    trial = Experiment("trial", ["a", "b"], db=sqlite_db, trial=Trial("14d"))
    for experiment, arm, message in [(shop, "gren", "Did you mean"), (trial, "a", "unlogged")]:
        with pytest.raises(InvalidInput, match=message), override(experiment, arm):
            pass


def test_by_name_it_reads_the_stored_settings(db):
    real = Experiment("shop", ["blue", "green"], db=db, metrics={"revenue": Metric("number")})
    for arms in (None, ["blue", "green"], ["blue", "green", "red"]):
        with override("shop", "green") as seen:
            shop = Experiment("shop", arms, db=db)
            assert shop.choose("ann").arm == "green"
            assert shop.arms == tuple(arms or ["blue", "green"])
            shop.record(9.5, unit="ann", metric="revenue")
            with pytest.raises(InvalidReward):
                shop.record(7, unit="ann")
        assert [(each.metric, each.status) for each in seen.records] == [("revenue", "recorded")]
    with pytest.raises(InvalidInput, match="Did you mean 'green'"), override("shop", "gren"):
        Experiment("shop", db=db)
    assert len(real.history()) == 1 and sum(row.decisions for row in real.stats()) == 0
