"""Write a database with today's liveband, as SQL text, beside what it must read as for ever.

    python tests/formats/make_sample.py

Run it once for each release that changes the schema or what the rows mean, and commit the two
files. Never rewrite those of a released format: test_samples.py opens all of them.
"""

import json
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

from liveband import Experiment, Metric, Trial, files, operations
from liveband.experiment import ledger_of
from liveband.store import schema

START, DAY = 1_800_000_000.0, 86_400
# When the samples are read.
NOW = START + 40 * DAY


def described(db):
    """What follows from the ledger alone, and so may never change."""
    found = {}
    for name in ("shop", "mail", "past", "trial"):
        experiment = Experiment(name, db=db, create=False, clock=lambda: NOW)
        fields = ("arm", "status", "decisions", "rewards", "total", "pending")
        columns = ("decision", "unit", "arm", "probability", "reward", "key")
        found[name] = {
            "settings": experiment.settings.to_dict(),
            "arms": [[getattr(row, field) for field in fields] for row in experiment.stats()],
            "log": [[entry.action, entry.reason] for entry in experiment.history()],
            "ledger": [[row.get(c) for c in columns] for row in files.records(experiment)][:12],
        }
    return json.loads(json.dumps(found))


def fill(db, folder):
    now = [START]
    options = {"db": db, "clock": lambda: now[0], "seed": 1}

    shop = Experiment("shop", ["blue", "grün", 3], rewards="number", window="1h", **options)
    ann = shop.choose("ann", context={"country": "DE", "age": 41, "new": True})
    shop.configure(metrics={"latency": Metric("mean", goal="min", guardrail=0.05)})
    shop.record(212, unit="ann", metric="latency")
    shop.record(10, unit="ann", key="order-1")
    shop.record(5, unit="ann", key="order-2")
    shop.record(6, unit="ann", key="order-2", replace=True)
    shop.pause_arm(ann.arm, reason="It's broken")
    shop.choose("ann").record(2.5)
    shop.choose("bob").record(1)
    shop.choose("cookie")
    shop.choose(42)
    shop.link("cookie", "ann")
    shop.choose("cookie")
    operations.forget("shop", "bob", db=db)
    slow = shop.choose()
    now[0] += DAY
    slow.record(7)
    shop.add_arm("red")
    shop.configure(estimator="constant-alpha:alpha=0.1", policy="ucb:c=2")
    shop.record_many(range(130), decisions=shop.choose_many(130))
    ledger_of(shop).summarise()
    shop.retire_arm(ann.arm)

    page = Experiment("page", ["a", "b"], policy="contextual", **options)
    for _ in range(2):
        made = page.choose_many(contexts=[{"phone": True}, {"phone": False}] * 12)
        page.record_many([0, 1, 1] * 8, decisions=made)

    mail = Experiment("mail", ["short", "long"], policy="fixed", **options)
    (folder / "list.csv").write_text("unit\n007\nann\ncy\n")
    (folder / "opens.csv").write_text("unit\n007\n")
    for week in ("week 1", "week 2"):
        files.assign(mail, folder / "list.csv", folder / "out.csv", round=week)
    files.outcomes(mail, folder / "opens.csv")
    mail.rollout("long")

    (folder / "past.csv").write_text("arm,reward,probability\na,1,0.25\nb,0,0.5\nc,1,0.125\n")
    files.import_history(Experiment("past", ["a", "b", "c"], **options), folder / "past.csv")

    protocol = Trial("14d", looks=[8, 40], strata=["north", "south"])
    trial = Experiment("trial", ["placebo", "drug"], policy="fixed", trial=protocol, **options)
    patients = [f"P{number}" for number in range(9)]
    trial.choose_many(units=patients, strata=["north"] * 4 + ["south"] * 5)
    now[0] += 15 * DAY
    trial.record_many([0, 1] * 4, units=patients[:8])
    trial.record(1, unit="P0", replace=True)
    trial.unblind("For the monitoring board")

    operations.create_key("page", "client", db=db)
    operations.revoke_key("page", db=db)


def main():
    with tempfile.TemporaryDirectory() as folder:
        db = f"{folder}/sample.db"
        fill(db, Path(folder))
        expected = described(db)
        with closing(sqlite3.connect(db)) as connection:
            lines = [line.rstrip() for text in connection.iterdump() for line in text.split("\n")]
    place = Path(__file__).with_name(schema.REVISION)
    place.with_suffix(".sql").write_text("\n".join([*lines, ""]), encoding="utf-8")
    place.with_suffix(".json").write_text(json.dumps(expected, indent=1) + "\n")


if __name__ == "__main__":
    main()
