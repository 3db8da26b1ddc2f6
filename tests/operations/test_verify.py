import json
import sqlite3
from contextlib import closing

import numpy as np
import pytest
from operations.ledgers import counts, shop, sql, traffic
from support import liveband

from liveband import Experiment
from liveband.evidence.summary import DECISIONS, REPORTED, SQUARES, TOTAL
from liveband.experiment import ledger_of
from liveband.operations import verify
from liveband.serving.summary_cache import recipe_for


def damage_summary(experiment, db, change):
    own = f"WHERE recipe = '{recipe_for(experiment.settings)}'"
    ((state,),) = sql(db, f"SELECT state FROM liveband_summaries {own}")
    summary = experiment.settings.new_summary().load(bytes(state))
    change(summary)
    sql(db, f"UPDATE liveband_summaries SET state = :state {own}", state=summary.to_bytes())


def add(array, place, amount):
    array[place] += amount


def test_a_sound_database_passes_under_traffic(db):
    shop(db)
    with traffic(db, "shop"):
        results = [verify(db) for _ in range(3)]
    assert [(result.faults, result.summaries) for result in results] == [((), 1)] * 3


@pytest.mark.parametrize(
    "change",
    [
        lambda s: add(s.cells, (TOTAL, 0, 1), 0.01),
        lambda s: add(s.cells, (SQUARES, 0, 1), 1),
        lambda s: add(s.cells, (DECISIONS, 2, 0), 1),
        lambda s: add(s.cells, (-2, 0, 0), 0.01),
        lambda s: add(s.cells, (TOTAL, 0, 0), np.nan),
        lambda s: add(s.cells, (SQUARES, 0, 0), np.inf),
        lambda s: add(s.state, (0, 0), 1),
        lambda s: add(s.arrivals.table, (0, 0), 1),
        lambda s: add(s.latest, 0, 60),
        lambda s: setattr(s, "origin", 1.0),
        lambda s: add(s.cells, (REPORTED, 0, 0), 1),
        lambda s: s.widen(4),
    ],
)
def test_any_change_to_a_summary_is_found(sqlite_db, change):
    experiment, _ = shop(sqlite_db, policy="gradient", estimator="constant-alpha:alpha=0.01")
    assert verify(sqlite_db).ok
    damage_summary(experiment, sqlite_db, change)
    assert [fault.kind for fault in verify(sqlite_db).faults] == ["summary"]


def test_a_damaged_summary_fails_and_is_repaired(db):
    experiment, _ = shop(db)
    right = counts(experiment)
    damage_summary(experiment, db, lambda s: add(s.cells, (TOTAL, 0, 0), 1000))
    ledger_of(experiment).database.cache.clear()
    assert counts(experiment) != right

    done = liveband("db", "verify", "--db", db, "--json", check=False)
    assert (done.returncode, json.loads(done.stdout)["ok"]) == (1, False)
    assert "--repair" in done.stderr
    assert "Repaired" in liveband("db", "verify", "--db", db, "--repair").stdout
    assert (verify(db).faults, verify(db).summaries) == ((), 1)
    assert counts(experiment) == right, "a running service must drop the damaged summary too"


@pytest.mark.parametrize(
    ("statement", "said", "repairable"),
    [
        ("UPDATE liveband_summaries SET state = substr(state, 1, 80)", "cannot be read", True),
        ("UPDATE liveband_summaries SET reward_mark = 99999", "do not exist", True),
        ("UPDATE liveband_rewards SET value = value + 1 WHERE revision = 0", "sums differ", True),
        ("DELETE FROM liveband_experiments", "deletion has not finished", True),
        ("DELETE FROM liveband_decisions WHERE unit = 'visitor-5'", "decision is missing", False),
        ("DELETE FROM liveband_rewards WHERE revision = 0", "follow a missing one: 2", False),
        ("UPDATE liveband_rewards SET value = 1e200 WHERE key = 'order-1'", "impossible", False),
        ("UPDATE liveband_decisions SET arm = 3 WHERE unit IS NULL", "does not exist: 1", False),
        ("DELETE FROM liveband_allocations", "chances are missing: 601", False),
        ("UPDATE liveband_allocations SET chances = substr(chances, 1, 8)", "sum to 1", False),
        ("UPDATE liveband_experiments SET config = '{'", "cannot be read", False),
        ("DELETE FROM liveband_log", "last ones in its log", False),
    ],
)
def test_each_kind_of_damage_is_named(db, statement, said, repairable):
    shop(db)
    sql(db, statement)
    result = verify(db)
    assert not result.ok
    assert [(said in f.message, f.repairable) for f in result.faults] == [(True, repairable)]
    assert verify(db, repair=True).ok == verify(db).ok == repairable


def test_a_sequence_that_was_reset_is_raised(postgres_db):
    shop(postgres_db, count=10)
    sql(postgres_db, "SELECT setval('liveband_ids', 1)")
    assert [fault.kind for fault in verify(postgres_db, repair=True).faults] == ["sequence"]
    assert verify(postgres_db).ok


def test_a_damaged_file_fails(sqlite_db):
    shop(sqlite_db)[0].dispose()
    with closing(sqlite3.connect(sqlite_db)) as connection:
        query = "SELECT rootpage FROM sqlite_master WHERE name = 'liveband_decisions_unit'"
        ((page,),) = connection.execute(query)
    with open(sqlite_db, "r+b") as file:
        file.seek((page - 1) * 1024)
        file.write(bytes(1024))
    done = liveband("db", "verify", "--db", sqlite_db, check=False)
    assert done.returncode == 1
    assert "restore a backup" in done.stderr


@pytest.mark.parametrize("estimator", ["auto", "constant-alpha:alpha=0.1", "half-life:duration=1m"])
@pytest.mark.parametrize(("centre", "spread"), [(0, 1e-12), (1e9, 1), (-1e90, 1e90)])
def test_rounding_is_no_fault_at_any_scale(sqlite_db, clock, estimator, centre, spread):
    options = {"estimator": estimator, "policy": "gradient", "clock": clock, "seed": 1}
    experiment = Experiment("x", ["a", "b"], db=sqlite_db, rewards="number", **options)
    random, decisions = np.random.default_rng(1), []
    for step in range(250):
        decisions.append(experiment.choose())
        clock.advance(random.uniform(-2, 5))
        old = decisions[random.integers(len(decisions))]
        typo = 1e6 if step % 50 == 7 else 1
        old.record((centre + spread * random.normal()) * typo, replace=True)
    result = verify(sqlite_db)
    assert (result.faults, result.summaries) == ((), 1)
