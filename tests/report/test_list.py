"""The list says what the library says, and a stored row never outlives its truth."""

import json
import re
import sqlite3
import time
from contextlib import closing

import numpy as np
import pytest
from click.testing import CliRunner

from liveband import Experiment, Trial, operations
from liveband.cli import main
from liveband.operations.listing import current_listing
from liveband.operations.overview import listings, overview
from liveband.report.dashboard import create_app
from liveband.serving.handle import Handle

HOUR, DAY = 3_600, 86_400
# Such an experiment is opened and its row is stored, however few decisions it has.
OPENED = {"default_reward": None}
QUICK = {"policy": "fixed", "window": "1h"}


def rates(*chances):
    return lambda generator, place, _: int(generator.random() < chances[place])


def stopping(generator, place, hour):
    return 1 if hour < 6 and generator.random() < 0.3 else None


def said(db, clock, **options):
    return {row.name: row for row in overview(db, clock=clock, **options)}


def due(db, clock):
    return [item.name for item in listings(db, clock).items() if item.due]


def test_each_row_says_what_to_do_and_the_urgent_come_first(run, db, clock):
    made = {
        "over": run(["a", "b"], rates(0.2, 0.5), 12, 100, name="over", db=db, **QUICK),
        "broken": run(["a", "b"], stopping, 14, 100, name="broken", db=db, **QUICK),
        "won": run(["a", "b"], rates(0.2, 0.5), 12, 100, name="won", db=db, **QUICK),
        "early": run(["a", "b"], rates(0.2, 0.5), 4, 300, name="early", db=db, **QUICK),
        "level": run(["a", "b"], rates(0.3, 0.3), 4, 100, name="level", db=db, **QUICK),
    }
    made["over"].rollout("b")
    clock.advance(DAY)
    for _ in range(2):  # made, and then read back
        rows = said(db, clock)
        assert list(rows) == ["broken", "won", "early", "level", "over"]
        assert [row.listing.action for row in rows.values()] == [
            "fix",
            "ship",
            "wait",
            "wait",
            "stop",
        ]
        for name, experiment in made.items():
            row, verdict = rows[name].listing, experiment.verdict()
            (against,) = verdict.differences
            assert (row.action, row.winner, row.since) == (
                *(verdict.action, verdict.winner, verdict.since),
            )
            assert (row.lift, row.lift_interval) == (against.lift, against.lift_interval)
            assert row.trend[-1] == pytest.approx(against.lift, abs=1e-4)
            assert row.problems == tuple(p.kind for p in experiment.check() if p.kind != "change")
        assert due(db, clock) == []
    starts = ["Rewards have stopped", "Ship “b”", "“b” is winning", "No winner", "“b” was rolled"]
    for row, start in zip(rows.values(), starts, strict=True):
        assert row.headline.text.startswith(start)


def test_only_what_has_changed_is_made_again(run, db, clock, monkeypatch):
    metrics = {"revenue": "number"}
    shop = run(["a", "b"], rates(0.2, 0.5), 2, 50, db=db, metrics=metrics, **QUICK)
    run(["a", "b"], rates(0.2, 0.5), 2, 50, name="other", db=db, **QUICK)
    changes = [
        lambda: shop.choose("ann"),
        lambda: shop.record(1, unit="ann"),
        lambda: shop.record(9.5, unit="ann", metric="revenue"),
        lambda: shop.configure(window="2h"),
        lambda: shop.rollout("a"),
    ]
    for change in changes:
        said(db, clock)
        assert due(db, clock) == []
        change()
        assert due(db, clock) == ["shop"]
        assert said(db, clock)["shop"].listing == current_listing(shop)
    monkeypatch.delattr(Handle, "snapshot")
    assert len(said(db, clock)) == 2


def slow_orders(shop, clock, generator):
    for _ in range(10):
        made = shop.choose_many(300)
        bought = [d for d in made if generator.random() < (0.1 if d.arm == "a" else 0.3)]
        times = clock() + generator.uniform(0, 2 * HOUR, len(bought))
        clock.advance(2 * HOUR)
        shop.record_many([1] * len(bought), decisions=bought, at=times)


def stopped_orders(shop, clock, generator):
    slow_orders(shop, clock, generator)
    shop.choose_many(2_000)


def one_mail(shop, clock, generator):
    made = shop.choose_many(2_000)
    clock.advance(600)
    bought = [d for d in made if generator.random() < (0.1 if d.arm == "a" else 0.3)]
    shop.record_many([1] * len(bought), decisions=bought)


def no_rewards(shop, clock, generator):
    shop.choose_many(500)


@pytest.mark.parametrize(
    ("traffic", "window"),
    [(slow_orders, "3d"), (stopped_orders, "auto"), (one_mail, "auto"), (no_rewards, "3d")],
)
def test_time_alone_never_makes_a_stored_row_wrong(sqlite_db, clock, traffic, window):
    shop = Experiment("shop", ["a", "b"], db=sqlite_db, clock=clock, seed=1, window=window)
    traffic(shop, clock, np.random.default_rng(1))
    reused, seen = 0, set()
    for step in np.geomspace(100, 10 * DAY, 25):
        clock.advance(step)
        reused += not due(sqlite_db, clock)
        row = said(sqlite_db, clock)["shop"].listing
        assert row == current_listing(shop)
        seen.add((row.action, row.ready_at, row.lift))
    assert reused >= 5 and due(sqlite_db, lambda: clock() + 1_000 * DAY) == []
    assert len(seen) > 1


def test_silence_is_the_headline_unless_it_is_usual(run, sqlite_db, clock):
    weekly = Experiment("weekly", ["a", "b"], db=sqlite_db, clock=clock, seed=1, **QUICK)
    for _ in range(4):
        clock.advance(7 * DAY)
        weekly.record_many([0, 1] * 50, decisions=weekly.choose_many(100))
    run(["a", "b"], rates(0.3, 0.3), 5, **QUICK)
    clock.advance(6 * DAY)
    assert said(sqlite_db, clock)["weekly"].headline.text.startswith("No winner yet")
    clock.advance(14 * DAY)
    for row in said(sqlite_db, clock).values():
        assert row.headline.text.startswith("No decisions for 20 days")


def test_experiments_without_decisions_keep_their_own_names_and_settings(db, clock):
    arms = {"x": ("a", "b"), "y": ("a", "b"), "z": ("a",)}
    made = {name: Experiment(name, own, db=db, clock=clock, **OPENED) for name, own in arms.items()}
    for _ in range(2):
        found = {name: row.listing for name, row in said(db, clock).items()}
        assert found == {name: current_listing(each) for name, each in made.items()}
    made["y"].choose()
    assert due(db, clock) == ["y"]
    operations.delete("x", db=db)
    Experiment("x", ["c", "d"], db=db, clock=clock)
    assert said(db, clock)["x"].listing.arms == ("c", "d")


def test_a_damaged_row_is_made_again(run, sqlite_db, clock):
    run(["a", "b"], rates(0.2, 0.5), 2, **QUICK)
    before = said(sqlite_db, clock)["shop"].listing
    for state in (b"[1", b'[[1, 2, 3], {}, 0, null, {"name": 5}]'):
        with closing(sqlite3.connect(sqlite_db)) as connection, connection:
            edit = "UPDATE liveband_summaries SET state = ? WHERE recipe LIKE 'listing%'"
            assert connection.execute(edit, [state]).rowcount == 1
        assert said(sqlite_db, clock)["shop"].listing == before


def test_a_blinded_trial_shows_its_public_figures_only(sqlite_db, clock):
    trial = Trial("2d", looks=[40, 400])
    study = Experiment("study", ["placebo", "drug"], db=sqlite_db, trial=trial, clock=clock)
    for number in range(60):
        study.choose(number).record(number % 2)
        clock.advance(3 * HOUR)
    row = said(sqlite_db, clock)["study"].listing
    assert (row.winner, row.compared, row.lift, row.trend) == (None, None, None, ())
    assert row.rewards == study.stats()[0].rewards < 60


def test_the_command_says_the_same(run, sqlite_db, clock):
    clock.now = time.time() - DAY  # the command has no other clock
    won = run(["a", "试验"], rates(0.2, 0.5), 12, 100, name="won", **QUICK)
    Experiment("new", ["a", "b"], db=sqlite_db)
    Experiment("old", ["a", "b"], db=sqlite_db).archive()

    def printed(*options):
        return CliRunner().invoke(main, ["list", "--db", sqlite_db, *options]).stdout

    header, first, second = printed().splitlines()
    lift = won.verdict().differences[0].lift_cells()[0]
    assert first.split()[:4] == ["won", "ship", "试验", lift] and second.startswith("new ")
    # Each of those two characters takes two columns.
    assert first.index("Ship") + 2 == second.index("Nobody") == header.index("what to do")
    rows = json.loads(printed("--json", "--archived"))["experiments"]
    assert [(row["name"], row["action"]) for row in rows][::2] == [("won", "ship"), ("old", "stop")]
    assert first.endswith(rows[0]["headline"])


def test_a_list_that_is_too_long_to_check_says_which_rows_are_old(sqlite_db, monkeypatch):
    def printed(*options):
        return CliRunner().invoke(main, ["list", "--db", sqlite_db, *options])

    shop = Experiment("shop", ["a", "b"], db=sqlite_db, **OPENED)
    printed()
    shop.choose_many(7)
    Experiment("new", ["a", "b"], db=sqlite_db, **OPENED)
    monkeypatch.setattr("liveband.operations.overview._ALWAYS_CURRENT", 1)
    monkeypatch.setattr("liveband.operations.overview._PATIENCE", 0)
    hurried = printed()
    assert "Not checked yet" in hurried.stdout and "ago. Nobody has" in hurried.stdout
    assert "2 rows are not up to date" in hurried.stderr
    rows = json.loads(printed("--json").stdout)["experiments"]
    assert [row["current"] for row in rows] == [False, False]
    time.sleep(0.05)  # until then, a reward could be on its way
    assert not printed("--wait").stderr
    rows = json.loads(printed("--json").stdout)["experiments"]
    assert [(row["current"], row["decisions"]) for row in rows] == [(True, 7), (True, 0)]


def names_on(client, query=""):
    page = client.get(f"/{query}")
    assert page.status_code == 200
    return re.findall(r'href="experiment\?name=([^"]*)"', page.text)


def test_the_dashboard_searches_filters_and_turns_pages(run, sqlite_db, clock, monkeypatch):
    clock.now = time.time() - DAY
    run(["plain", "Straße"], rates(0.2, 0.5), 12, 100, name="won", **QUICK)
    for name in ("new-1", "new-2"):
        Experiment(name, ["a", "b"], db=sqlite_db)
    Experiment("old", ["a", "b"], db=sqlite_db).archive()
    client = create_app(sqlite_db).test_client()
    assert names_on(client) == names_on(client, "?show=x&page=x") == ["won", "new-1", "new-2"]
    assert names_on(client, "?show=ship") == names_on(client, "?q=STRASSE") == ["won"]
    assert names_on(client, "?show=wait&q=2+new") == ["new-2"]
    assert names_on(client, "?show=archived") == ["old"]
    assert names_on(client, "?q=<b>") == [] and '<b>"' not in client.get("/?q=<b>").text
    monkeypatch.setattr("liveband.report.list_page._PER_PAGE", 2)
    assert names_on(client, "?page=2") == names_on(client, "?page=9") == ["new-2"]


def test_a_long_dashboard_marks_old_rows_and_catches_up_by_itself(sqlite_db, monkeypatch):
    monkeypatch.setattr("liveband.report.live_list._ALWAYS_CURRENT", 0)
    monkeypatch.setattr("liveband.report.live_list._PATIENCE", 0)
    shop = Experiment("shop", ["a", "b"], db=sqlite_db, **OPENED)
    client = create_app(sqlite_db).test_client()

    def eventually(words):
        deadline = time.monotonic() + 30
        while words not in client.get("/").text:
            assert time.monotonic() < deadline
            time.sleep(0.02)

    assert "Not checked yet" in client.get("/").text
    eventually("Nobody has taken part")
    shop.choose_many(7)
    stale = client.get("/").text
    assert "Still checking 1 experiment" in stale and "As of " in stale
    eventually("7 decisions")


def test_an_end_that_falls_due_shows_without_any_visitor(run, sqlite_db, clock):
    run(["a", "b"], rates(0.2, 0.5), 12, 100, ends="30d", then="winner", **QUICK)
    Experiment("unused", ["a", "b"], db=sqlite_db, clock=clock, ends="30d")
    clock.advance(20 * DAY)
    assert [row.listing.status for row in overview(sqlite_db, clock=clock)] == ["open", "open"]
    clock.advance(11 * DAY)
    rows = said(sqlite_db, clock)
    assert (rows["shop"].listing.rolled_out, rows["unused"].listing.status) == ("b", "closed")


def test_a_row_depends_on_the_experiments_that_it_is_within(sqlite_db, clock):
    top = Experiment("top", ["off", "on"], db=sqlite_db, clock=clock)
    for name, outer in (("middle", "top"), ("inner", "middle")):
        Experiment(name, ["off", "on"], db=sqlite_db, clock=clock, within={outer: "on"})
    said(sqlite_db, clock)
    assert due(sqlite_db, clock) == []
    top.pause_arm("on")
    assert due(sqlite_db, clock) == ["inner", "middle", "top"]
