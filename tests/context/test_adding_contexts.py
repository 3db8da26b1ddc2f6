"""Importing a log again, this time with its features."""

from pathlib import Path

from liveband import Experiment, files


def test_it_says_what_was_stored_and_its_advice_works(sqlite_db):
    def imported(name, rows, **options):
        lines = (
            f"u{n},{'ab'[n % 2]},0.5,{int(n % 4 in (0, 3))},d{n // 2 % 2}" for n in range(rows)
        )
        Path("log.csv").write_text("\n".join(["unit,arm,probability,reward,device", *lines]))
        return " ".join(files.import_history(name, "log.csv", db=sqlite_db, **options).notes)

    def evaluated(name):
        return files.evaluate(Experiment(name, db=sqlite_db), "contextual")

    imported("old", 600)
    notes = imported("old", 600, context=["device"])
    assert "No context was stored" in notes and "new name" in notes
    assert "The context holds" not in notes
    assert "under a new name" in str(evaluated("old"))
    assert "only for the new decisions (10)" in imported("old", 610, context=["device"])
    assert "The context holds 'device'" in imported("new", 600, context=["device"])
    assert evaluated("new").gain.interval[0] > 0
