"""Columns of features, as people save them."""

import numpy as np
import pytest

from liveband import Experiment, InvalidInput, files
from liveband.experiment import ledger_of


def contexts(experiment):
    """In the order of their units, and with their types, since True == 1."""
    pages = ledger_of(experiment).pages()
    found = {
        u: c for page in pages for u, c in zip(*page.stored("unit"), page.contexts, strict=True)
    }
    return [repr(found[unit]) for unit in sorted(found)]


def column(save, cells, named="x", delimiter=";", **options):
    rows = [delimiter.join([f"u{n}", "ab"[n % 2], "1", cell]) for n, cell in enumerate(cells)]
    path = save("\n".join([delimiter.join(["unit", "arm", "reward", "X "]), *rows]))
    files.import_history(
        made := Experiment("t", ["a", "b"], db=":memory:"), path, context=named, **options
    )
    return contexts(made)


def expected(*values):
    return [repr({} if value is None else {"x": value}) for value in values]


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["12,5", "1.200,00", "3", ""], [12.5, 1200, 3, None]),
        (["12.5", "1,200.00", "3.0", "NA"], [12.5, 1200, 3, None]),
        (["12,50 €", "-3 €", " 7 ", "NULL"], [12.5, -3, 7, None]),
        (["yes", "No", "Y", ""], [True, False, True, None]),
        (["TRUE", "false", "1", "#N/A"], [True, False, True, None]),
        (["0", "1", "1", "-"], [0, 1, 1, None]),
        (["10115", "01067", "80331", "n/a"], ["10115", "01067", "80331", None]),
        (["'01067", "10115", "", ""], ["01067", "10115", None, None]),
        (["DE", "NO", "NA", " FR"], ["DE", "NO", "NA", "FR"]),
        (["none", "basic", "7", "null"], ["none", "basic", "7", None]),
        (["de", "DE", "DE.", "DE"], ["DE"] * 4),
        (["?", "?", "?", "30", "41", "#DIV/0!"], ["?", "?", "?", 30, 41, None]),
        (["1", "2", "5+", "3"], [1, 2, "5+", 3]),
        (["12345678901234567891", "12", "", ""], ["12345678901234567891", "12", None, None]),
        (["Cafe\u0301", "Café", "'=1+1", ""], ["Café", "Café", "=1+1", None]),
    ],
)
def test_all_cells_of_a_column_decide_what_it_holds(save, cells, values):
    assert column(save, cells) == expected(*values)


def test_the_user_can_say_what_a_column_holds(save):
    assert column(save, ["10115", "80331"], "x:text") == expected("10115", "80331")
    assert column(save, ["a", "A"], "x:text") == expected("a", "A")
    assert column(save, ["1", "0"], {"x": "X:boolean"}) == expected(True, False)
    assert column(save, ["007", "1"], "y=x:number") == ["{'y': 7}", "{'y': 1}"]
    assert column(save, ["1,234", "2"], decimal="comma") == expected(1.234, 2)


@pytest.mark.parametrize(
    ("cells", "named", "message"),
    [
        (["1,234", "2"], "x", "line 2.*decimal="),
        (["3", "old"], "x:number", "line 3.*not a number"),
        (["yes", "maybe"], "x:boolean", "line 3.*neither yes nor no"),
        (["a", "b" * 9_000], "x", "line 3.*limit"),
        (["a", "é" * 5_000], "x", "line 3.*limit"),
        (["1", "1e300"], "x", "line 3.*limit"),
        (["1", "2"], "y", "no column 'y'"),
        (["1", "2"], "x,reward", "read as the reward"),
        (["1", "2"], "arm", "read as the arm"),
    ],
)
def test_a_cell_or_a_name_that_does_not_fit_is_refused(save, cells, named, message):
    with pytest.raises(InvalidInput, match=message):
        column(save, cells, named)


def test_no_column_is_stored_unasked_and_no_outcome_can_be_a_feature(sqlite_db, save):
    path = save("unit,arm,reward,spend,email,age\nu,a,1,20,ann@x.com,40\nv,b,0,0,bo@x.com,50\n")
    imported = files.import_history("t", path, db=sqlite_db, metrics=["spend"])
    assert contexts(Experiment("t", db=sqlite_db)) == ["{}", "{}"]
    assert any(note.startswith("Not stored: 'email', 'age'") for note in imported.notes)
    with pytest.raises(InvalidInput, match="read as the metric spend"):
        files.import_history("t", path, db=sqlite_db, context=["age", "spend"])


def test_an_outcome_that_is_named_as_a_feature_is_pointed_out(sqlite_db, save):
    rng = np.random.default_rng(1)
    arms, ages = rng.integers(2, size=1_000), rng.integers(18, 80, 1_000)
    opened = rng.random(1_000) < 0.2 + 0.2 * arms
    # Ten visits of each person must not make a chance difference in age look real.
    rows = [f"u{n},{arms[n]},0,{ages[n]},{opened[n]}" for n in range(1_000)] * 10
    path = save("\n".join(["unit,arm,reward,age,opened", *rows]))
    notes = files.import_history("t", path, db=sqlite_db, split="equal", context="age,opened").notes
    assert [note.split()[2] for note in notes if "more than chance" in note] == ["'opened'"]


def test_a_log_sorted_by_a_feature_is_shuffled(sqlite_db, save):
    rows = (f"{'ab'[n % 2]},{n % 3 == 0:d},{'DE' if n < 200 else 'FR'}\n" for n in range(400))
    files.import_history(
        "t", save("arm,reward,land\n" + "".join(rows)), db=sqlite_db, context="land"
    )
    first = [row["land"] for row in files.records(Experiment("t", db=sqlite_db))][:200]
    assert 70 < first.count("DE") < 130


def test_a_lists_features_become_the_context(mail, save, rows_in):
    experiment = mail()
    path = save("unit;Name;zip;orders\nann;Ann;01067;2\nbo;Bo;10115;\n")
    files.assign(experiment, path, "send.csv", context=["zip", "orders"])
    assert [row["zip"] for row in rows_in("send.csv")] == ["01067", "10115"]
    # The next list has no leading zero to tell by, and Ann keeps her first context.
    files.assign(experiment, save("unit,zip\nann,20095\ncy,80331\n"), "send.csv", context="zip")
    assert contexts(experiment) == [
        "{'zip': '01067', 'orders': 2}",
        "{'zip': '10115'}",
        "{'zip': '80331'}",
    ]
    with pytest.raises(InvalidInput, match="earlier assign"):
        files.assign(experiment, "send.csv", "again.csv", context="arm", round="2")


def test_a_bad_feature_assigns_nobody(mail, save):
    experiment = mail()
    with pytest.raises(InvalidInput, match="line 3"):
        files.assign(experiment, save("unit,age\nann,3\nbo,old\n"), "o.csv", context="age:number")
    assert contexts(experiment) == []
