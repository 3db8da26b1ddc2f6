"""choose, record and results over HTTP give what the library gives."""

import json
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from click.testing import CliRunner
from service import serving, totals

from liveband import Experiment, Metric, Trial, operations
from liveband.cli import main
from liveband.policies.base import registry
from liveband.web import readings

ARMS = ["blue", "green"]
METRICS = {"revenue": Metric("number"), "latency": Metric("mean", goal="min")}


def printed(db, *arguments):
    return json.loads(CliRunner().invoke(main, [*arguments, "--json", "--db", db]).stdout)


def rows(db, query):
    with closing(sqlite3.connect(db)) as connection:
        return connection.execute(query).fetchall()


def test_calls_reach_the_same_ledger_as_the_library(db):
    shop = Experiment("shop", ARMS, db=db, rewards="number", metrics=METRICS)
    with serving(db) as http:
        ann = http.call("choose", unit="ann", context={"country": "DE"}).body
        own = shop.choose("ann")
        assert ann == {"arm": own.arm, "id": own.id, "probability": own.probability}
        assert http.call("choose", unit=42).body["id"] == shop.choose("42").id

        def status(**body):
            return http.call("record", **body).body["status"]

        assert status(reward=5, decision=ann["id"]) == "recorded"
        assert status(reward=5, unit="ann") == "duplicate"
        assert status(reward=2.5, unit="ann", key="order-1") == "recorded"
        assert status(reward=80, unit="ann", metric="revenue") == "recorded"
        assert status(reward=1, unit="nobody") == "unknown"
        assert status(reward=1, decision=None) == "unlogged"
        assert http.call("record", reward=9, unit="ann").error == (409, "reward_conflict")
        assert totals(shop) == (2, 7.5)
        assert status(reward=9, unit="ann", replace=True) == "recorded"
        assert totals(shop) == (2, 9)
        assert shop.stats(metric="revenue").of(ann["arm"]).total == 80

        shop.rollout("green")
        assert http.call("choose", unit="bob").body == {
            "arm": "green",
            "id": None,
            "probability": 1,
        }


def test_batches_are_all_or_nothing(sqlite_db):
    shop = Experiment("shop", ARMS, db=sqlite_db)
    with serving(sqlite_db) as http:
        made = http.call("choose_many", units=["a", "b", "a"], contexts=[{"n": 1}, None, None])
        ids = [decision["id"] for decision in made.body["decisions"]]
        assert ids == [shop.choose(unit).id for unit in "aba"]
        assert len(http.call("choose_many", n=3).body["decisions"]) == 3
        refused = http.call("record_many", rewards=[1, 7], decisions=ids[:2])
        assert (*refused.error, refused.body["index"]) == (400, "invalid_reward", 1)
        assert http.call("choose_many", n=10_001).error == (413, "too_large")
        assert totals(shop) == (5, 0)
        sent = http.call("record_many", rewards=[1, True, 1], units=["a", "a", "c"])
        assert sent.body == {"statuses": ["recorded", "duplicate", "unknown"]}
    assert rows(sqlite_db, "SELECT context FROM liveband_decisions WHERE unit = 'a'") == [
        ('{"n":1}',)
    ]


def test_an_idempotency_key_counts_a_call_once_across_servers(db):
    shop = Experiment("shop", ARMS, db=db, metrics=METRICS)
    with serving(db) as one, serving(db) as other, ThreadPoolExecutor(8) as pool:

        def eight_times(action, once, **body):
            sent = pool.map(lambda http: http.call(action, once=once, **body), [one, other] * 4)
            answers = list(sent)
            assert {answer.status for answer in answers} == {200}
            return [answer.body for answer in answers]

        first, *again = eight_times("choose", "k1")
        assert again == [first] * 7
        batch, *again = eight_times("choose_many", "k2", n=3)
        assert again == [batch] * 7
        assert one.call("choose", once="k3").body["id"] != first["id"]
        assert totals(shop)[0] == 5

        # A mean takes any number of readings, and so cannot tell a retry by itself.
        reading = {"metric": "latency", "decision": first["id"]}
        eight_times("record", "k4", reward=100, **reading)
        eight_times(
            "record_many", "k5", rewards=[10, 10], metric="latency", decisions=[first["id"]] * 2
        )
        assert shop.stats(metric="latency").of(first["arm"]).total == pytest.approx(40)

        # Two reports of one order are one, whatever their headers say.
        order = {"reward": 30, "metric": "revenue", "decision": first["id"]}
        statuses = [one.call("record", once=once, **order).body["status"] for once in "ab"]
        assert statuses == ["recorded", "duplicate"]
        assert one.call("choose", once="undefined").error == (400, "invalid_input")


def test_a_login_and_a_holdout(sqlite_db):
    holdout = Experiment("holdout", ["held", "live"], db=sqlite_db, policy="fixed:weights=0/1")
    Experiment("shop", ARMS, db=sqlite_db, within={"holdout": "live"})
    with serving(sqlite_db) as http:
        first = http.call("choose", unit="cookie").body
        assert http.call("assignment", unit="ann").body == dict.fromkeys(first)
        assert http.call("link", old="cookie", new="ann").body == {"status": "linked"}
        assert http.call("assignment", unit="ann").body == first
        assert http.call("choose", once="k1").error == (400, "invalid_input")
    assert totals(holdout)[0] == 1


def test_times_are_iso_text_or_seconds(sqlite_db):
    shop = Experiment("shop", ARMS, db=sqlite_db, clock=lambda: 1_700_000_000)
    forms = [1_700_000_100, "2023-11-14T22:15:00Z", "2023-11-14T23:15+01:00", "2023-11-14T22:15"]
    ids = [decision.id for decision in shop.choose_many(len(forms))]
    with serving(sqlite_db) as http:
        for at, said in [
            (1_700_000_100_000, "milliseconds"),
            ("1700000100000", "as a number"),
            ("04/03/2023", "ISO"),
        ]:
            refused = http.call("record", reward=1, decision=ids[0], at=at)
            assert refused.status == 400 and said in refused.body["message"]
        assert http.call("record", reward=1, decision=ids[0], at=forms[0]).status == 200
        assert (
            http.call("record_many", rewards=[1] * 3, decisions=ids[1:], at=forms[1:]).status == 200
        )
    assert rows(sqlite_db, "SELECT at FROM liveband_rewards") == [(1_700_000_100,)] * 4


def test_results_are_what_the_command_line_prints_and_trials_are_left_out(db):
    name = "a/b ü?"
    shop = Experiment(name, ARMS, db=db, metrics=METRICS)
    shop.record_many([1, 0] * 20, decisions=shop.choose_many(contexts=[{"new": True}] * 40))
    listed = printed(db, "list")
    trial = Experiment("stroke", ARMS, db=db, trial=Trial("30d"))
    path = "/v1/experiments/a%2Fb%20%C3%BC%3F"
    with serving(db) as http:
        assert http.get("/v1/experiments").body == listed
        stats, own = http.get(f"{path}/stats").body, printed(db, "stats", name)
        assert stats.keys() == own.keys() and stats["name"] == name
        assert [row["total"] for row in stats["arms"]] == [row["total"] for row in own["arms"]]
        assert sum(a["total"] for a in http.get(f"{path}/stats?metric=revenue").body["arms"]) == 0
        verdict = http.get(f"{path}/verdict?alpha=0.1").body
        assert verdict.keys() == printed(db, "verdict", name).keys() and verdict["alpha"] == 0.1
        for read in ("stats", "verdict"):
            segments = http.get(f"{path}/{read}?by=new")
            assert segments.status == 200
            assert segments.body.keys() == printed(db, read, name, "--by", "new").keys()
        for query in ("alpha=2", "alpha=x", "alhpa=0.1"):
            assert http.get(f"{path}/verdict?{query}").error == (400, "invalid_input")
        metrics = http.get("/metrics").body
        assert "liveband_up 1.0" in metrics and name in metrics and "stroke" not in metrics

        for refused in (
            http.call("choose", "stroke", unit="p1"),
            http.call("record_many", "stroke", rewards=[1], units=["p1"]),
            http.get("/v1/experiments/stroke/stats"),
            http.get("/v1/experiments/stroke/verdict"),
            http.post("/ofrep/v1/evaluate/flags/stroke", {"context": {"targetingKey": "p1"}}),
        ):
            assert refused.error == (403, "trial_not_served")
    assert sum(row.decisions for row in trial.stats()) == 0


def test_experiments_may_come_and_go_while_it_runs(sqlite_db):
    with serving(sqlite_db) as http:
        assert http.call("choose").error == (404, "unknown_experiment")
        Experiment("shop", ARMS, db=sqlite_db)
        assert http.call("choose").status == 200
        operations.delete("shop", db=sqlite_db)
        assert http.call("choose").error == (404, "unknown_experiment")
        Experiment("shop", [1, 2], db=sqlite_db)
        assert http.call("choose").body["arm"] in (1, 2)
        operations.delete("shop", db=sqlite_db)
        trial = Experiment("shop", ARMS, db=sqlite_db, trial=Trial("30d"))
        assert http.call("choose", unit="p1").status in (403, 404)
        assert sum(row.decisions for row in trial.stats()) == 0


def test_a_read_that_hangs_holds_up_no_decision(sqlite_db, monkeypatch, tmp_path):
    """The stand-in keeps the process's one connection and its interpreter busy, until told."""
    (tmp_path / "slow.py").write_text(
        "import os, pathlib\n"
        "from liveband.store.connect import open_database\n"
        "from liveband.web.messages import as_json\n"
        "def listing(db):\n"
        "    with open_database(db).read():\n"
        "        pathlib.Path('reading').touch()\n"
        "        while not os.path.exists('done'): pass\n"
        "    return as_json('read')\n"
    )
    # Other tests register policies of their own, which would keep reads in this process.
    for name, policy in list(registry.classes.items()):
        if not policy.__module__.startswith("liveband."):
            monkeypatch.delitem(registry.classes, name)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(readings, "listing", __import__("slow").listing)
    Experiment("shop", ARMS, db=sqlite_db)
    with serving(sqlite_db) as http, ThreadPoolExecutor(1) as pool:
        read = pool.submit(http.get, "/v1/experiments")
        try:
            while not (tmp_path / "reading").exists() and not read.done():
                time.sleep(0.01)
            assert http.call("choose", unit="ann").status == 200
            assert not read.done()
        finally:
            (tmp_path / "done").touch()
        assert read.result().body == "read"


def test_a_time_far_in_the_future_is_refused(sqlite_db):
    shop = Experiment("shop", ARMS, db=sqlite_db)
    shop.choose_many(units=["ann", "bob"])
    with serving(sqlite_db) as http:
        for at in (time.time() + 25 * 3600, "2099-01-01", "2099-01-01T12:00:00Z"):
            one = http.call("record", reward=1, unit="ann", at=at)
            many = http.call("record_many", rewards=[1, 1], units=["ann", "bob"], at=[None, at])
            assert (one.status, many.status, many.body["index"]) == (400, 400, 1)
            assert "over a day ahead" in one.body["message"]
        assert sum(arm.rewards for arm in shop.stats()) == 0
        soon = http.call("record", reward=1, unit="ann", at=time.time() + 23 * 3600)
        assert soon.body["status"] == "recorded"
