"""liveband is a harmless guest in a host application's file, process and migrations."""

import random
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
import sqlalchemy as sa
from operations.ledgers import sql

from liveband import Experiment, experiments
from liveband.operations import backup, forget, upgrade, verify

ANN = "ann@example.com"


def host_of(db):
    host = sqlite3.connect(db, isolation_level=None)
    host.create_collation("own", lambda a, b: (a > b) - (a < b))
    host.create_function("fold", 1, str.lower, deterministic=True)
    return closing(host)


HOSTS = {
    "plain": 'CREATE VIEW quoted AS SELECT * FROM notes WHERE body != "apple"',
    "a collation": "CREATE INDEX sorted ON notes (body COLLATE own)",
    "a function": "CREATE INDEX folded ON notes (fold(body))",
}


@pytest.mark.parametrize("kind", HOSTS)
def test_a_hosts_rows_are_never_touched(sqlite_db, kind):
    with host_of(sqlite_db) as host:
        host.executescript(f"CREATE TABLE notes (body TEXT); {HOSTS[kind]}")
        host.execute("INSERT INTO notes (rowid, body) VALUES (7, 'banana'), (9, 'cherry')")
    Experiment("x", ["a"], db=sqlite_db).choose(ANN)
    assert backup("copy.db", db=sqlite_db).decisions == forget("x", ANN, db=sqlite_db).units == 1
    for db in (sqlite_db, "copy.db"):
        assert verify(db).ok
        with host_of(db) as host:
            assert [row for (row,) in host.execute("SELECT rowid FROM notes")] == [7, 9]
            assert (HOSTS[kind],) in host.execute("SELECT sql FROM sqlite_master")


def add_samples(db, units):
    """What ANALYZE leaves in a SQLite that was built with STAT4, which this one may not be."""
    with host_of(db) as host:
        host.executescript("PRAGMA writable_schema = ON; PRAGMA secure_delete = OFF")
        host.execute("CREATE TABLE sqlite_stat4 (tbl, idx, neq, nlt, ndlt, sample)")
        insert = "INSERT INTO sqlite_stat4 (tbl, sample) VALUES (?, ?)"
        for _ in range(2):  # the first time leaves free pages that nothing has cleared
            host.execute("DELETE FROM sqlite_stat4")
            host.executemany(insert, [("liveband_decisions", unit.encode()) for unit in units])
            units = units[:24]
        host.execute(insert, ("notes", b"the host's"))


@pytest.mark.parametrize("shared", [False, True], ids=["alone", "shared"])
def test_no_byte_of_a_forgotten_identifier_remains(sqlite_db, shared):
    upgrade(sqlite_db)  # its small pages are split often, which leaves copies behind
    if shared:
        sql(sqlite_db, "CREATE TABLE notes (body TEXT)")
    draw = random.Random(1)
    units = [f"{draw.getrandbits(64):016x}{'-' * draw.choice([0, 9, 90])}@x" for _ in range(1200)]
    with Experiment("x", ["a", "b"], db=sqlite_db) as experiment:
        for some in (units[start : start + 100] for start in range(0, len(units), 100)):
            experiment.choose_many(units=some)
            experiment.record_many([1] * 100, units=some, keys=[f"{unit}/1" for unit in some])
    add_samples(sqlite_db, leaving := units[::3])
    assert forget("x", units=leaving, db=sqlite_db).units == 400
    stored = b"".join(path.read_bytes() for path in Path().glob("test.db*"))
    assert [unit for unit in leaving if unit[:16].encode() in stored] == []
    assert sql(sqlite_db, "SELECT tbl FROM sqlite_stat4") == [("notes",)]
    checked = verify(sqlite_db)
    assert (checked.ok, checked.decisions, checked.rewards) == (True, 1200, 1200)


def test_a_hosts_migrations_may_declare_experiments():
    alembic = [sys.executable, "-m", "alembic"]
    subprocess.run([*alembic, "init", "own"], check=True, capture_output=True)
    declare = "import liveband; liveband.Experiment('x', ['a'], db={!r})"
    settings, environment = Path("alembic.ini"), Path("own/env.py")
    url = "driver://user:pass@localhost/dbname"
    settings.write_text(settings.read_text().replace(url, "sqlite:///app.db"))
    environment.write_text(f"{declare.format('app.db')}\n{environment.read_text()}")
    Path("own/versions/first.py").write_text(
        "from alembic import op\nrevision, down_revision = 'first', None\n"
        f"def upgrade():\n    {declare.format('other.db')}\n"
        "    op.execute('CREATE TABLE own (a)')\n"
    )
    done = subprocess.run([*alembic, "upgrade", "head"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert sql("app.db", "SELECT * FROM own") == []
    assert experiments("app.db") == experiments("other.db") == ["x"]


@pytest.mark.parametrize("url", ["sqlite://", "sqlite:///decoy.db"])
def test_an_engine_with_a_creator_uses_the_creators_file(sqlite_db, url):
    engine = sa.create_engine(url, creator=lambda: sqlite3.connect(sqlite_db))
    assert Experiment("x", ["a"], db=engine).database == sqlite_db
    assert experiments(sqlite_db) == ["x"] and not Path("decoy.db").exists()


def test_a_hosts_open_transaction_outlives_opening_its_engine():
    with closing(sqlite3.connect(":memory:")) as own:
        own.execute("CREATE TABLE notes (body)")
        engine = sa.create_engine("sqlite://", creator=lambda: own, poolclass=sa.StaticPool)
        own.execute("INSERT INTO notes VALUES ('unsaved')")
        assert Experiment("x", ["a"], db=engine).database == ":memory:"
        assert own.in_transaction
