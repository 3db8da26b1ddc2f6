import threading

import pytest

import liveband
from liveband import ConfigConflict, Experiment, InvalidInput, Trial, UnknownExperiment, operations

UNITS = [f"user-{number}" for number in range(200)]


def split(name, arms, db, **settings):
    return Experiment(name, arms, db=db, policy="fixed", **settings)


def taking_part(experiment, units=UNITS):
    made = experiment.choose_many(units=units)
    return {unit for unit, decision in zip(units, made, strict=True) if decision.id}


def on(experiment, arm):
    return {unit for unit in UNITS if (own := experiment.assignment(unit)) and own.arm == arm}


def test_a_holdout_and_a_layer(db):
    holdout, page = split("holdout", ["held", "live"], db), split("page", ["button", "banner"], db)
    tests = [
        split(name, ["old", "new"], db, within={"holdout": "live", "page": name})
        for name in page.arms
    ]
    singly = {unit for unit in UNITS[:40] if tests[0].choose(unit).id}
    for test in tests:
        assert taking_part(test) == on(holdout, "live") & on(page, test.name)
    assert singly == taking_part(tests[0], UNITS[:40])
    assert sum(row.decisions for row in holdout.stats()) == len(UNITS)
    held = min(on(holdout, "held"))
    assert tests[0].record(1, unit=held).status == "unlogged"
    assert tests[0].record(1, unit="a stranger").status == "unknown"


def test_those_outside_a_layer_are_not_on_its_first_arm(sqlite_db):
    holdout = split("holdout", ["held", "live"], sqlite_db)
    page = split("page", ["button", "banner"], sqlite_db, within={"holdout": "live"}, exposure=0.5)
    button = split("button", ["old", "new"], sqlite_db, within={"page": "button"})
    assert taking_part(button) == on(page, "button") < on(holdout, "live")


def test_a_rollout_spares_the_holdout_until_that_is_rolled_out(sqlite_db):
    holdout = split("holdout", ["held", "live"], sqlite_db)
    shop = split("shop", ["old", "new"], sqlite_db, within={"holdout": "live"})
    shop.rollout("new")
    assert {unit for unit in UNITS if shop.choose(unit).arm == "new"} == on(holdout, "live")
    holdout.rollout("live")
    assert {decision.arm for decision in shop.choose_many(units=UNITS)} == {"new"}


def test_nobody_is_in_two_tests_of_a_layer_through_a_pause(db):
    page = Experiment("page", ["button", "banner"], db=db)
    button, banner = (split(name, ["old", "new"], db, within={"page": name}) for name in page.arms)
    before = button.choose_many(units=UNITS)
    page.pause_arm("button")
    assert not taking_part(button) and taking_part(banner) == set(UNITS)
    page.resume_arm("button")
    assert button.choose_many(units=UNITS) == before
    assert taking_part(banner) == set(UNITS) - taking_part(button)


def test_newcomers_to_a_closed_experiment_are_on_its_control(sqlite_db):
    holdout = split("holdout", ["live", "held"], sqlite_db)
    shop = split("shop", ["old", "new"], sqlite_db, within={"holdout": "live"})
    holdout.close_enrolment()
    assert taking_part(shop) == set(UNITS)


def test_several_arms_and_the_context_reach_the_outer_experiment(sqlite_db):
    page = split("page", [1, 2, 3], sqlite_db)
    shop = split("shop", ["old", "new"], sqlite_db, within={"page": [1, 3]})
    assert taking_part(shop) == on(page, 1) | on(page, 3)
    shop.choose("ann", context={"country": "DE"})
    (rows,) = liveband.experiment.ledger_of(page).pages()
    assert rows.contexts[-1] == {"country": "DE"}


def test_what_cannot_be_within(sqlite_db):
    split("holdout", ["held", "live"], sqlite_db)
    Experiment("trial", ["a", "b"], db=sqlite_db, trial=Trial("14d"))
    for within, error, message in [
        ({"holdot": "live"}, UnknownExperiment, "Did you mean 'holdout'"),
        ({"holdout": "life"}, InvalidInput, "Did you mean 'live'"),
        ({"trial": "a"}, InvalidInput, "is a trial"),
        ({"shop": "old"}, ConfigConflict, "ring"),
    ]:
        with pytest.raises(error, match=message):
            split("shop", ["old", "new"], sqlite_db, within=within)
    assert "shop" not in liveband.experiments(sqlite_db)
    with pytest.raises(InvalidInput, match="Pass a unit"):
        split("shop", ["old", "new"], sqlite_db, within={"holdout": "live"}).choose()


def test_a_ring_is_refused(db):
    first = split("a", ["x", "y"], db)
    split("b", ["x", "y"], db, within={"a": "x"})
    split("c", ["x", "y"], db, within={"b": "x"})
    with pytest.raises(ConfigConflict, match="'a' within 'c' within 'b' within 'a'"):
        first.configure(within={"c": "x"})
    assert not first.settings.within


def test_two_halves_of_a_ring_cannot_both_be_stored(db):
    pair = [split(name, ["x", "y"], db) for name in "ab"]
    start, refused = threading.Barrier(2), []

    def nest(inner, outer):
        start.wait()
        try:
            inner.configure(within={outer.name: "x"})
        except ConfigConflict:
            refused.append(inner.name)

    for done in range(1, 16):
        threads = [threading.Thread(target=nest, args=both) for both in (pair, pair[::-1])]
        for step in ("start", "join"):
            for thread in threads:
                getattr(thread, step)()
        assert len(refused) == done
        for experiment in pair:
            experiment.configure(within=None)


def test_an_experiment_is_not_deleted_while_another_is_within_it(db):
    split("holdout", ["held", "live"], db)
    shop = split("shop", ["old", "new"], db, within={"holdout": "live"})
    with pytest.raises(ConfigConflict, match="'shop' is within 'holdout'"):
        operations.delete("holdout", db=db)
    shop.configure(within=None)
    operations.delete("holdout", db=db)
    assert shop.choose("ann").id
