import asyncio
import pickle

import numpy as np
import pytest
from scipy import stats

from liveband import ConfigConflict, Experiment, InvalidInput, Trial

UNITS = [f"user-{number}" for number in range(4000)]


def inside(experiment, units=UNITS):
    made = experiment.choose_many(units=units)
    assert all(decision.arm == "a" for decision in made if decision.id is None)
    return {unit: decision for unit, decision in zip(units, made, strict=True) if decision.id}


def test_raising_it_keeps_everyone_on_their_arm_and_lowering_it_turns_nobody_out(db):
    shop = Experiment("shop", ["a", "b"], db=db, exposure=0.05)
    few = inside(shop)
    assert stats.binomtest(len(few), len(UNITS), 0.05).pvalue > 0.001
    shop.configure(exposure=0.5)
    many = inside(shop)
    assert stats.binomtest(len(many), len(UNITS), 0.5).pvalue > 0.001
    assert few.items() <= many.items()
    shop.configure(exposure=0)
    assert inside(shop, [*UNITS, "newcomer"]) == many
    assert sum(row.decisions for row in shop.stats()) == len(many)


def test_single_calls_batches_tasks_and_copies_agree(db):
    shop = Experiment("shop", ["a", "b"], db=db, exposure=0.3)
    copy = pickle.loads(pickle.dumps(shop))
    singly = {unit: made for unit in UNITS[:60] if (made := copy.choose(unit)).id}
    assert singly and inside(shop, UNITS[:60]) == singly

    async def together():
        return await asyncio.gather(*map(shop.achoose, UNITS[60:120]))

    assert asyncio.run(together()) == shop.choose_many(units=UNITS[60:120])


@pytest.mark.parametrize("call", ["unit", "no unit", "batch", "returning"])
def test_another_process_obeys_from_its_next_call(db, call):
    serving = Experiment("shop", ["a", "b"], db=db)
    Experiment("holdout", ["held", "live"], db=db, policy="fixed:weights=1/0")
    for _ in range(3):
        serving.choose("ann")
    narrower = {"within": {"holdout": "live"}} if call == "returning" else {"exposure": 0}
    Experiment("shop", db=db).configure(**narrower)
    units = {"unit": "bob", "no unit": None, "returning": "ann"}
    made = serving.choose_many(1)[0] if call == "batch" else serving.choose(units[call])
    assert made.id is None


def test_experiments_expose_independent_units(sqlite_db):
    names = ["shop", "shop2", "shop-b"]
    found = [inside(Experiment(name, ["a", "b"], db=sqlite_db, exposure=0.5)) for name in names]
    cells = np.bincount([sum(2**i * (u in own) for i, own in enumerate(found)) for u in UNITS])
    assert stats.chisquare(cells).pvalue > 0.001


def test_calls_without_a_unit_take_part_by_chance(sqlite_db):
    shop = Experiment("shop", ["a", "b"], db=sqlite_db, exposure=0.2, seed=1)
    for made in (shop.choose_many(2000), [shop.choose() for _ in range(400)]):
        logged = sum(decision.id is not None for decision in made)
        assert stats.binomtest(logged, len(made), 0.2).pvalue > 0.001


def test_rewards_of_those_outside_count_nowhere(db):
    shop = Experiment("shop", ["a", "b"], db=db, exposure=0.3)
    few = inside(shop, UNITS[:100])
    receipts = shop.record_many([1] * 100, units=UNITS[:100])
    expected = ["recorded" if unit in few else "unlogged" for unit in UNITS[:100]]
    assert [receipt.status for receipt in receipts] == expected
    assert shop.record(1, unit=UNITS[expected.index("unlogged")]).status == "unlogged"
    assert sum(row.total for row in shop.stats()) == len(few)


def test_a_rollout_reaches_everyone_and_a_weight_of_0_does_not(sqlite_db):
    shop = Experiment("shop", ["a", "b"], db=sqlite_db, exposure=0.1, policy="fixed:weights=0/1")
    assert {decision.arm for decision in inside(shop).values()} == {"b"}
    shop.rollout("b")
    assert {decision.arm for decision in shop.choose_many(units=UNITS)} == {"b"}


def test_a_declaration_is_checked_against_what_is_stored(sqlite_db):
    Experiment("shop", ["a", "b"], db=sqlite_db)
    Experiment("shop", ["a", "b"], db=sqlite_db, exposure=1)
    with pytest.raises(ConfigConflict, match=r"configure\(exposure=0.5\)"):
        Experiment("shop", ["a", "b"], db=sqlite_db, exposure=0.5)


@pytest.mark.parametrize(
    "settings",
    [
        {"exposure": 5},
        {"exposure": True},
        {"exposure": float("nan")},
        {"within": "holdout"},
        {"within": {"holdout": []}},
        {"within": {"holdout": None}},
        {"ends": 0},
        {"ends": 1.5},
        {"ends": True},
        {"ends": "soon"},
        {"ends": 1e300},
        {"ends": [1]},
        {"then": "best"},
        {"ends": "6h", "then": "rollout"},
        {"exposure": 0.5, "trial": Trial("14d")},
        {"ends": 100, "trial": Trial("14d")},
    ],
    ids=str,
)
def test_bad_settings_are_refused(settings):
    with pytest.raises(InvalidInput):
        Experiment("shop", ["a", "b"], db=":memory:", **settings)
