import json
import os
import tracemalloc
from pathlib import Path

import pytest
from operations.ledgers import counts, figures, shop, sql, traffic
from support import liveband

from liveband import ConfigConflict, Experiment, InvalidInput, experiments
from liveband.operations import backup, copy, upgrade, verify
from liveband.store import schema


def contents(db, name):
    """Every row of an experiment, without its number and its leases."""
    ((number, *own),) = sql(db, "SELECT * FROM liveband_experiments WHERE name = :n", n=name)
    tables = {"experiments": own}
    for table in schema.metadata.sorted_tables:
        if "experiment" in table.c:
            names = ",".join(f'"{c}"' for c in table.c.keys()[1:] if c != "lease")
            rows = sql(db, f"SELECT {names} FROM {table} WHERE experiment = {number}")
            tables[table.name] = sorted(rows, key=lambda row: row[0])
    return tables


def test_a_backup_under_traffic_is_one_moment(db):
    experiment, decisions = shop(db)
    with traffic(db, "shop") as pairs:
        before = pairs.value
        made = backup("monday.db", db=db)
        after = pairs.value
    assert before <= made.decisions - 601 <= after + 2
    assert [name for name in os.listdir() if not name.startswith("test.db")] == ["monday.db"]
    checked = verify("monday.db")
    assert (checked.ok, checked.decisions, checked.rewards) == (True, made.decisions, made.rewards)
    restored = Experiment("shop", db="monday.db")
    assert restored.choose("visitor-9").id == decisions[9].id
    assert restored.record(3, decision=decisions[-1].id).status == "recorded"
    restored.choose().record(1)
    assert sum(row.decisions for row in restored.stats()) == made.decisions + 1
    assert sum(row.decisions for row in experiment.stats()) == 601 + pairs.value


def test_a_backup_is_no_more_readable_than_its_source(sqlite_db):
    shop(sqlite_db, count=4)
    os.chmod(sqlite_db, 0o640)
    backup("copy.db", db=sqlite_db)
    assert os.stat("copy.db").st_mode & 0o777 == 0o640


def test_a_backup_overwrites_only_when_told(sqlite_db):
    shop(sqlite_db, count=4)
    Path("old.db").write_text("precious")
    with pytest.raises(InvalidInput, match="overwrite=True"):
        backup("old.db", db=sqlite_db)
    assert Path("old.db").read_text() == "precious"
    os.symlink(sqlite_db, "link.db")
    for path in (sqlite_db, f"{sqlite_db}-wal", "link.db", ".", "no/folder.db", "postgresql://h/d"):
        with pytest.raises(InvalidInput):
            backup(path, db=sqlite_db, overwrite=True)
    assert backup("old.db", db=sqlite_db, overwrite=True).decisions == 5
    assert verify("old.db").ok


@pytest.mark.parametrize("command", [["backup", "out.db"], ["verify"], ["copy", "out.db"]])
def test_commands_that_read_create_nothing(command):
    done = liveband("db", *command, check=False)
    assert done.returncode == 1
    assert "no liveband database" in done.stderr
    assert os.listdir() == []


def test_a_copy_is_whole_and_old_ids_work(sqlite_db, postgres_db, clock):
    shop(sqlite_db, "other", count=10)
    source, decisions = shop(
        sqlite_db, count=6000, clock=clock, estimator="constant-alpha:alpha=.1"
    )
    source.pause_arm("c", reason="it's 100% broken")
    resident, _ = shop(postgres_db, "resident", count=40)
    with traffic(postgres_db, "resident") as pairs:
        made = copy(postgres_db, db=sqlite_db)
    assert (made.experiments, made.decisions) == (("other", "shop"), 6012)
    assert contents(postgres_db, "shop") == contents(sqlite_db, "shop")
    assert sum(row.decisions for row in resident.stats()) == 41 + pairs.value

    moved = Experiment("shop", db=postgres_db, clock=clock)
    assert figures(moved) == figures(source)
    assert moved.record(7, decision=decisions[1].id).status == "duplicate"
    assert moved.record(9, decision=decisions[-1].id).status == "recorded"
    moved.choose().record(1)
    assert sum(row.decisions for row in moved.stats()) == 6002
    assert sum(row.rewards for row in moved.stats()) == 3002
    assert Experiment("new", ["a"], db=postgres_db).stats()[0].decisions == 0
    assert verify(postgres_db).ok


def test_a_copy_never_lowers_the_sequence(sqlite_db, postgres_db):
    shop(sqlite_db, count=10)
    upgrade(postgres_db)
    sql(postgres_db, "SELECT setval('liveband_ids', 5000000000)")
    copy(postgres_db, db=sqlite_db)
    assert sql(postgres_db, "SELECT last_value FROM liveband_ids") == [(5_000_000_000,)]


def test_a_copy_is_all_or_nothing(sqlite_db, postgres_db):
    shop(sqlite_db, "first", count=10)
    source, _ = shop(sqlite_db, count=10)

    def interrupt(done, total):
        if done == total:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        copy(postgres_db, db=sqlite_db, progress=interrupt)
    with pytest.raises(ConfigConflict, match="written to during the copy"):
        copy(postgres_db, db=sqlite_db, progress=lambda *_: source.choose())
    assert experiments(postgres_db) == []
    assert sql(postgres_db, "SELECT count(*) FROM liveband_decisions") == [(0,)]

    before = counts(source)
    copy(postgres_db, db=sqlite_db, live=True, progress=lambda *_: source.choose())
    assert counts(Experiment("shop", db=postgres_db)) == before != counts(source)
    with pytest.raises(ConfigConflict, match="already has an experiment called 'first'"):
        copy(postgres_db, db=sqlite_db)
    with pytest.raises(InvalidInput, match="both the source and the target"):
        copy(sqlite_db, db=sqlite_db)


def test_a_copy_takes_flat_memory(tmp_path):
    peaks = []
    for count in (12_000, 48_000):
        Experiment("x", ["a", "b"], db=f"{count}.db").choose_many(count)
        tracemalloc.start()
        assert copy(f"to-{count}.db", db=f"{count}.db").decisions == count
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.3 * peaks[0]


def test_the_commands(postgres_db):
    def run(*arguments):
        return json.loads(liveband("db", *arguments, "--json").stdout)

    assert run("upgrade")["before"] is None
    assert "up to date" in liveband("db", "upgrade").stdout
    shop("liveband.db", count=10)
    assert run("copy", postgres_db)["decisions"] == 11
    assert run("backup", "b.db", "--db", postgres_db)["rewards"] == 7
    assert run("verify", "--db", "b.db")["ok"] is True
