"""Migration 0002 reads from the log when each arm was withdrawn."""

import json

import pytest
import sqlalchemy as sa
from alembic.migration import MigrationContext
from alembic.operations import Operations
from alembic.script import ScriptDirectory
from formats.make_sample import DAY, START
from formats.test_samples import load
from operations.ledgers import sql

from liveband import Experiment
from liveband.experiment import ledger_of
from liveband.operations import upgrade, verify
from liveband.store import migrate, schema, urls

STAMPS = "SELECT name, stamp FROM liveband_experiments"


def withdrawals(name, db):
    return ledger_of(Experiment(name, db=db)).lineup.withdrawals


def test_the_sample_gets_its_withdrawals():
    db = load("0001")
    stamps = set(sql(db, STAMPS))
    shop = Experiment("shop", db=db)
    retired = list(shop.arm_statuses.values()).index("retired")
    # It was paused a day before it was retired.
    assert withdrawals("shop", db) == ((retired, START, None),)
    assert withdrawals("mail", db) == ((None, START + DAY, None),)
    assert withdrawals("past", db) == withdrawals("trial", db) == ()
    # Running processes look again only where the stamp is new.
    assert {name for name, _ in set(sql(db, STAMPS)) - stamps} == {"shop", "mail"}


def test_a_running_process_of_0001_cannot_log_a_change_without_its_date():
    upgrade(db := load("0001"))
    columns = "experiment, id, time, action, detail, reason, config"
    with pytest.raises(Exception, match="no column named config"):
        sql(
            db, f"INSERT INTO liveband_log ({columns}) VALUES (1, 99, 0, 'rollout', '{{}}', '', '')"
        )


def store_as_0001(db, changes):
    """An experiment with a version for each change, made at the times 0, 1, 2, ..."""
    sample = sql(load("0001"), "SELECT config FROM liveband_experiments WHERE name = 'past'")
    version = json.loads(sample[0][0])
    with sa.create_engine(urls.parse(db), poolclass=sa.NullPool).begin() as connection:
        options = {"version_table": schema.VERSION_TABLE}
        context = MigrationContext.configure(connection, opts=options)
        scripts = ScriptDirectory(str(migrate.folder()))
        with Operations.context(context):
            scripts.get_revision("0001").module.upgrade()
        context.stamp(scripts, "0001")
        for time, change in enumerate(changes):
            for key, value in change.items():
                version["settings" if key == "policy" else "lineup"][key] = value
            row = {"id": time + 1, "time": time, "config": json.dumps(version)}
            logged = "INSERT INTO liveband_log VALUES (1, :id, :time, 'x', '{}', NULL, :config)"
            connection.execute(sa.text(logged), row)
        stored = "INSERT INTO liveband_experiments VALUES (1, 'x', :config, 7, 0)"
        connection.execute(sa.text(stored), row)


def test_every_kind_of_change_is_dated(db):
    changes = [
        {},
        {"paused": [1]},
        {"paused": [1, 2]},
        {"paused": [2], "rollout": 0},
        {"paused": [], "rollout": 1},
        {"rollout": None, "policy": "fixed:weights=1/0/1"},  # b kept its visitors
        {"policy": "fixed"},
        {"policy": "fixed:weights=a:1/b:1/c:0"},
        {"closed": True},
    ]
    store_as_0001(db, changes)
    assert withdrawals("x", db) == ((1, 1, 3), (2, 2, 4), (None, 3, 5), (2, 7, None))
    assert verify(db).faults == ()


def test_a_damaged_log_does_not_stop_the_upgrade():
    db = load("0001")
    sql(db, "UPDATE liveband_log SET config = '{' WHERE experiment = 1 AND id = 1")
    assert len(withdrawals("mail", db)) == 1
