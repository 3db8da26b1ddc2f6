import glob
import json
import os
import random
import sqlite3
import subprocess
import sysconfig
from contextlib import closing

import pytest
from operations.ledgers import counts, figures, shop, sql, traffic
from support import liveband

from liveband import (
    ConfigConflict,
    Experiment,
    InvalidInput,
    StoreUnavailable,
    Trial,
    UnknownExperiment,
    experiments,
)
from liveband.experiment import ledger_of
from liveband.operations import delete, forget, verify
from liveband.store import connect, schema

ANN = "ann.o'neil@example.com"


def everything(db):
    return str([sql(db, f"SELECT * FROM {table}") for table in schema.metadata.tables])


def stored_bytes(db):
    """Read in another process: closing the file in this one would drop its SQLite locks."""
    return subprocess.run(["cat", *glob.glob(f"{db}*")], capture_output=True, check=True).stdout


def test_forget_keeps_the_counts_and_takes_every_mention(db, clock):
    experiment, _ = shop(db, clock=clock)
    first = experiment.choose(ANN)
    experiment.record(10, unit=ANN, key=f"order{ANN}1")
    experiment.record(12, unit=ANN, key=f"order{ANN}1", replace=True)
    experiment.record(5, unit=ANN, key=f"order{ANN}2")
    experiment.record(1, unit=ANN, key="order-99")
    experiment.pause_arm(first.arm, reason=f"{ANN.upper()} complained, and so did jo{ANN[:3]}.")
    assert experiment.choose(ANN).id != first.id
    experiment.choose().record(2, key=f"{ANN}/guest")
    Experiment("mail", ["a"], db=db).choose(ANN)
    before = figures(experiment)

    done = forget("shop", ANN, db=db, reason=f"Asked for by {ANN}")
    assert (done.units, done.decisions, done.keys, done.reasons) == (1, 2, 3, 1)
    assert done.also_in == ("mail",)
    assert forget("mail", ANN, db=db).also_in == ()
    assert "neil@" not in everything(db).lower()
    reasons = [entry.reason for entry in experiment.history() if entry.reason]
    assert reasons == ["[forgotten] complained, and so did joann.", "Asked for by [forgotten]"]
    assert figures(experiment) == before
    assert verify(db).ok
    assert experiment.record(1, unit=ANN).status == "unknown"
    assert first.record(1, key="order-99").status == "duplicate"
    assert forget("shop", ANN, db=db).units == 0


def test_forgetting_a_number_leaves_other_peoples_keys(db):
    experiment = Experiment("x", ["a"], db=db, rewards="number")
    experiment.choose_many(units=[17, 18])
    experiment.record(5, unit=18, key="order-17")
    assert forget("x", 17, db=db).decisions == 1
    assert experiment.record(5, unit=18, key="order-17").status == "duplicate"


def test_no_byte_of_an_identifier_survives_many_page_splits(sqlite_db):
    draw = random.Random(1)
    units = [f"{draw.getrandbits(64):016x}{'-' * draw.choice([0, 9, 400])}@x" for _ in range(6000)]
    experiment = Experiment("x", ["a", "b"], db=sqlite_db)
    for start in range(0, len(units), 50):
        some = units[start : start + 50]
        experiment.choose_many(units=some)
        experiment.record_many([1] * 50, units=some, keys=[f"{unit}/1" for unit in some])
    leaving, before = units[::10], counts(experiment)
    with traffic(sqlite_db, "x", workers=1) as pairs:
        assert forget("x", units=leaving, db=sqlite_db).units == 600
        stored = stored_bytes(sqlite_db)
    assert [unit for unit in leaving if unit[:16].encode() in stored] == []
    assert all(unit[:16].encode() in stored for unit in units[1:200:10])
    assert sum(row[1] for row in counts(experiment)) == sum(row[1] for row in before) + pairs.value


def test_forget_says_so_if_a_reader_keeps_old_pages(sqlite_db, monkeypatch):
    monkeypatch.setitem(connect.open_database.__kwdefaults__, "timeout", 0.3)
    Experiment("x", ["a"], db=sqlite_db).choose(ANN)
    with closing(sqlite3.connect(sqlite_db)) as reader:
        reader.executescript("BEGIN; SELECT * FROM liveband_decisions")
        with pytest.raises(StoreUnavailable, match="long read"):
            forget("x", ANN, db=sqlite_db)
    forget("x", ANN, db=sqlite_db)
    assert ANN.encode() not in stored_bytes(sqlite_db)


def test_a_trial_forgets_only_with_a_reason(sqlite_db):
    trial = Experiment("t", ["a", "b"], db=sqlite_db, trial=Trial("14d"))
    trial.choose("P-001")
    with pytest.raises(ConfigConflict, match="reason"):
        forget("t", "P-001", db=sqlite_db)
    assert forget("t", "P-001", db=sqlite_db, reason="Consent withdrawn").units == 1
    assert sum(row.decisions for row in trial.stats()) == 1
    assert trial.history()[-1].reason == "Consent withdrawn"


@pytest.mark.parametrize(
    "given",
    [{}, {"unit": ""}, {"unit": 1.5}, {"units": []}, {"units": "ann"}, {"units": range(1001)}],
)
def test_forget_refuses_bad_input(sqlite_db, given):
    Experiment("x", ["a"], db=sqlite_db)
    with pytest.raises(InvalidInput):
        forget("x", db=sqlite_db, **given)


def test_delete_takes_every_row_and_services_hear_of_it(db):
    kept, _ = shop(db, "kept")
    before = everything(db)
    doomed, decisions = shop(db, count=12_000)
    shielded = Experiment("shop", db=db, fallback="b")
    delete("shop", db=db)
    assert everything(db).count("visitor") == before.count("visitor")
    for table in schema.metadata.tables.values():
        if "experiment" in table.c:
            assert sql(db, f"SELECT 1 FROM {table} WHERE experiment <> {ledger_of(kept).id}") == []
    calls = [doomed.choose, doomed.stats, doomed.close_enrolment, lambda: decisions[-1].record(1)]
    for call in [*calls, lambda: doomed.choose("visitor-1"), lambda: doomed.choose_many(3)]:
        with pytest.raises(UnknownExperiment, match="has been deleted"):
            call()
    assert (shielded.choose().arm, shielded.choose().id) == ("b", None)
    with pytest.raises(UnknownExperiment):
        delete("shop", db=db)
    assert counts(Experiment("shop", ["a", "b", "c"], db=db))[0] == ("a", 0, 0, 0)
    assert verify(db).ok


def test_the_commands():
    for command in (["delete", "shop", "--yes"], ["forget", "shop", "--unit", "u"]):
        assert liveband(*command, check=False).returncode == 1
    assert os.listdir() == []
    shop("liveband.db", count=10)
    done = liveband("forget", "shop", "--unit", "visitor-3", "--unit", "nobody", "--json")
    assert json.loads(done.stdout)["units"] == 1
    assert "visitor" not in done.stdout
    for answer in ("n\n", ""):
        done = liveband("delete", "shop", input=answer, check=False)
        assert (done.returncode, experiments()) == (1, ["shop"])
        assert "11 decisions" in done.stderr
    assert json.loads(liveband("delete", "shop", "--json", input="y\n").stdout)["name"] == "shop"
    assert experiments() == []


def test_the_shell_completes_commands_and_names():
    Experiment("checkout", ["a"])
    script = """
        eval "$(_LIVEBAND_COMPLETE=bash_source liveband)"
        for line in "liveband forg" "liveband db ver" "liveband delete che"; do
            COMP_WORDS=($line); COMP_CWORD=$((${#COMP_WORDS[@]} - 1)); COMPREPLY=()
            _liveband_completion liveband; echo "${COMPREPLY[@]}"
        done
    """
    scripts = sysconfig.get_path("scripts")
    environment = os.environ | {"PATH": scripts + os.pathsep + os.environ["PATH"]}
    done = subprocess.run(["bash", "-c", script], capture_output=True, text=True, env=environment)
    assert done.stdout.split() == ["forget", "verify", "checkout"], done.stderr
