import multiprocessing
import sqlite3
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from itertools import pairwise
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import Clock

from liveband import Experiment, InvalidInput, Metric, Trial, files, operations


def shop_on(db, **options):
    return Experiment("shop", ["a", "b"], db=db, policy="fixed", **options)


def two_decisions(shop, clock):
    """The account draws a, and later a cookie draws b."""
    shop.configure(policy="fixed:weights=1/1e-12")
    first = shop.choose("ann")
    clock.advance(3600)
    shop.configure(policy="fixed:weights=1e-12/1")
    return first, shop.choose("cookie")


def totals(shop, **options):
    return [row.total for row in shop.stats(**options)]


def test_a_login_keeps_the_arm_and_the_rewards_in_every_process(db):
    shop = shop_on(db, metrics={"revenue": Metric("number")})
    other = shop_on(db)
    first = other.choose("cookie")
    assert shop.assignment("ann") is None
    for _ in range(2):
        shop.link("cookie", "ann")
    assert other.record(1, unit="ann").status == "recorded"
    assert other.record(1, unit="cookie").status == "duplicate"
    assert other.record(9, unit="ann", metric="revenue").status == "recorded"
    assert other.choose("ann") == shop.assignment("ann") == first
    assert shop.choose_many(units=["ann", "cookie"]) == [first, first]
    assert sum(row.decisions for row in shop.stats()) == 1
    assert "ann" not in str(shop.history())


def test_the_earlier_of_two_decisions_stands(db, clock):
    shop = shop_on(db, clock=clock)
    stale = shop_on(db, clock=clock)
    first, _ = two_decisions(shop, clock)
    assert stale.choose("cookie").arm == "b"
    shop.link("cookie", "ann")
    stale.record(1, unit="cookie")
    assert stale.choose("cookie") == first and totals(shop) == [1, 0]


def test_an_order_from_before_the_link_stays_with_its_decision(db, clock):
    shop = shop_on(db, clock=clock, rewards="number")
    two_decisions(shop, clock)
    shop.record(50, unit="cookie", key="order-1")
    before = clock.now
    clock.advance(600)
    shop.link("cookie", "ann")
    assert shop.record(50, unit="ann", key="order-1").status == "duplicate"
    shop.record(-20, unit="ann", key="refund-1")
    shop.record(7, unit="cookie", key="order-2", at=before)
    shop.record(100, unit="cookie", key="order-3")
    assert totals(shop) == [100, 37]


IDS = st.sampled_from("uvwxyz")


@settings(max_examples=30)
@given(st.lists(st.tuples(IDS) | st.tuples(IDS, IDS), max_size=14))
def test_a_person_gets_the_earliest_decision_of_all_their_ids(steps):
    clock = Clock()
    shop, groups, drawn = shop_on(":memory:", clock=clock), {id: {id} for id in "uvwxyz"}, {}
    for step in steps:
        clock.advance(1)
        if len(step) == 2:
            shop.link(*step)
            joined = groups[step[0]] | groups[step[1]]
            groups |= dict.fromkeys(joined, joined)
        elif not groups[step[0]] & drawn.keys():
            drawn[step[0]] = shop.choose(step[0])
        for id, group in groups.items():
            assert shop.assignment(id) == next((drawn[u] for u in drawn if u in group), None)


def link_all(shop, pairs):
    for pair in pairs:
        shop.link(*pair)


def test_processes_that_link_one_chain_at_once_make_one_person(db):
    shop = shop_on(db)
    first, *_ = [shop.choose(number) for number in range(40)]
    pairs = list(pairwise(range(40)))
    with ProcessPoolExecutor(3, multiprocessing.get_context("fork")) as pool:
        list(pool.map(link_all, [shop] * 3, [pairs[::-1], pairs[1::2], pairs[::-2]]))
    assert set(shop.choose_many(units=range(40))) == {first}
    assert operations.verify(db).ok


def test_a_login_moves_nobody_into_or_out_of_the_exposure_or_the_holdout(db):
    holdout = Experiment("holdout", ["held", "live"], db=db, policy="fixed")
    shop = shop_on(db, exposure=0.5, within={"holdout": "live"})
    cookies, accounts = ([f"{kind}-{n}" for n in range(40)] for kind in ("cookie", "account"))
    before = [each.choose_many(units=cookies) for each in (shop, holdout)]
    for ids in zip(cookies, accounts, strict=True):
        shop.link(*ids)
    assert [each.choose_many(units=accounts) for each in (shop, holdout)] == before


def test_lists_and_outcome_files_follow_links(sqlite_db):
    shop = shop_on(sqlite_db)
    first = shop.choose("cookie")
    shop.link("cookie", "ann")
    Path("list.csv").write_text("unit\nann\n")
    assert files.assign(shop, "list.csv", "sent.csv").new == 0
    assert files.outcomes(shop, "list.csv").recorded == 1
    assert shop.stats().of(first.arm).total == 1


@pytest.mark.parametrize("asked", ["cookie-81f3", "ann@example.com"])
def test_forgetting_either_id_forgets_both(sqlite_db, asked):
    shop, other = shop_on(sqlite_db), Experiment("other", ["a", "b"], db=sqlite_db)
    shop.choose("cookie-81f3").record(1)
    for experiment in (shop, other):
        experiment.link("cookie-81f3", "ann@example.com")
    assert operations.forget("shop", asked, db=sqlite_db).also_in == ("other",)
    operations.forget("other", asked, db=sqlite_db)
    stored = b"".join(path.read_bytes() for path in Path(sqlite_db).parent.glob("test.db*"))
    assert b"cookie-81f3" not in stored and b"ann@example" not in stored
    assert sum(totals(shop)) == 1


def test_links_are_copied_verified_and_deleted(sqlite_db, postgres_db):
    shop = shop_on(sqlite_db)
    first = shop.choose("cookie")
    shop.link("cookie", "ann")
    operations.copy(postgres_db, db=sqlite_db)
    assert shop_on(postgres_db).choose("ann") == first and operations.verify(postgres_db).ok
    with closing(sqlite3.connect(sqlite_db, isolation_level=None)) as raw:
        raw.execute("INSERT INTO liveband_links VALUES (1, 'cookie', 'bob', NULL, NULL)")
        assert "links" in operations.verify(sqlite_db).faults[0].message
        operations.delete("shop", db=sqlite_db)
        assert not raw.execute("SELECT * FROM liveband_links").fetchall()


def test_assignment_writes_nothing_and_keeps_a_trial_blind(sqlite_db):
    trial = Experiment("trial", ["a", "b"], db=sqlite_db, trial=Trial("14d"))
    assert trial.assignment("P1") is None and sum(row.decisions for row in trial.stats()) == 0
    assert trial.choose("P1") == trial.assignment("P1")
    assert trial.assignment("P1").probability is None
    with pytest.raises(InvalidInput, match="one id"):
        trial.link("P1", "P2")


@pytest.mark.parametrize("missing", [None, "", "null", "undefined"])
def test_a_missing_id_is_not_linked(missing):
    with pytest.raises(InvalidInput):
        shop_on(":memory:").link("cookie", missing)
