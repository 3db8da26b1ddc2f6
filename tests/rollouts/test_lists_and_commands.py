import csv
import json
from pathlib import Path

import pytest
from click.testing import CliRunner

from liveband import Experiment, files
from liveband.cli import main

UNITS = [f"user-{number}" for number in range(200)]


@pytest.fixture(autouse=True)
def listed(isolated):
    Path("list.csv").write_text("\n".join(["unit", *UNITS]))


def sent(experiment, **options):
    done = files.assign(experiment, "list.csv", "sent.csv", **options)
    with open("sent.csv", newline="") as stream:
        return done, {row["unit"]: row for row in csv.DictReader(stream)}


def run(line):
    done = CliRunner().invoke(main, line.split(), catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.stdout


def test_a_list_leaves_out_the_same_units_as_calls_do(db, clock):
    holdout = Experiment("holdout", ["held", "live"], db=db, clock=clock)
    mail = Experiment(
        "mail", ["a", "b"], db=db, clock=clock, exposure=0.5, within={"holdout": "live"}
    )
    done, rows = sent(mail, sent_at=clock.now - 60)
    inside = {unit for unit, row in rows.items() if row["decision"]}
    assert (done.new, done.outside, done.notes) == (len(inside), 200 - len(inside), ())
    assert {rows[unit]["arm"] for unit in rows.keys() - inside} == {"a"}
    assert {unit for unit in UNITS if mail.choose(unit).id} == inside
    loaded = files.outcomes(mail, "list.csv")
    assert (loaded.recorded, loaded.unlogged, loaded.unknown) == (done.new, done.outside, 0)
    # What has been sent cannot be taken back.
    holdout.rollout("held")
    assert sent(mail)[1] == rows


def test_a_list_tests_on_a_part_and_then_gives_the_rest_the_best(sqlite_db, clock):
    mail = Experiment(
        "mail", ["a", "b"], db=sqlite_db, clock=clock, ends=80, then="best", window="4h"
    )
    done, rows = sent(mail)
    tested = {unit: row for unit, row in rows.items() if row["decision"]}
    assert (len(tested), done.outside) == (80, 120)
    clock.advance(5 * 3600)
    assert mail.stats().status == "closed"
    openers = [unit for unit, row in tested.items() if row["arm"] == "b"][:15]
    Path("opens.csv").write_text("\n".join(["unit", *openers]))
    files.outcomes(mail, "opens.csv")
    _, rows = sent(mail)
    assert tested.items() <= rows.items()
    assert {rows[unit]["arm"] for unit in rows.keys() - tested} == {"b"}


@pytest.mark.parametrize("name", ["out.csv", "out.jsonl"])
def test_an_export_restores_the_settings_the_end_and_the_links(sqlite_db, name):
    Experiment("holdout", ["live"], db=sqlite_db)
    settings = {"exposure": 0.99, "within": {"holdout": "live"}, "ends": 3, "then": "winner"}
    shop = Experiment("shop", ["a", "b"], db=sqlite_db, **settings)
    first, *_ = shop.choose_many(units=["cookie", "=phone", "bob"])
    shop.link("cookie", "ann")
    shop.link("=phone", "ann")
    files.export(shop, name)
    for _ in range(2):
        files.import_history("copy", name, db=sqlite_db)
    copy = Experiment("copy", db=sqlite_db)
    assert copy.settings == shop.settings and copy.stats().status == "closed"
    assert copy.assignment("ann").arm == first.arm
    assert copy.assignment("ann") == copy.assignment("=phone") == copy.assignment("cookie")
    elsewhere = files.import_history("copy", name, db="elsewhere.db")
    assert any("differs from the exported one in within" in note for note in elsewhere.notes)


def test_options_and_a_spec_give_the_same_settings():
    run("create page --arm 1 --arm 2 --arm 3")
    run(
        "create shop --arm a --arm b --exposure 0.5 --within page=1 --within page=3 "
        "--ends 2099-03-01T12:00Z --then best"
    )
    Path("shop.toml").write_text(
        'arms = ["a", "b"]\nexposure = 0.5\nwithin = { page = [1, 3] }\n'
        'ends = 2099-03-01T13:00:00+01:00\nthen = "best"'
    )
    shop = Experiment.from_file("shop.toml")  # it would refuse any difference
    assert shop.settings.within == {"page": ["1", "3"]}
    run("configure shop --within none --ends none --exposure 1")
    assert shop.settings == Experiment("plain", ["a", "b"]).settings


def test_link_and_assignment():
    run("create shop --arm a --arm b")
    assert json.loads(run("assignment shop ann --json"))["id"] is None
    first = run("choose shop --unit cookie")
    run("link shop cookie ann")
    assert run("assignment shop ann") == first


def test_configure_says_when_it_will_end():
    run("create shop --arm a --arm b")
    assert "It ends at 2099-03-01 00:00 UTC." in run("configure shop --ends 2099-03-01")
    assert "when it has 14 decisions" in run("configure shop --ends 14")
    assert "does not end" in run("configure shop --ends none")
    refused = CliRunner().invoke(main, "configure shop --ends 2020-01-16")
    assert refused.exit_code and "--ends 14d" in refused.stderr


@pytest.mark.parametrize(
    ("weights", "shown"),
    [
        ("1/199", "0.5% 99.5%"),
        ("1/9999", "0.01% 99.99%"),
        ("1/7", "12.5% 87.5%"),
        ("0/1", "0% 100%"),
    ],
)
def test_shares_of_traffic_add_up(weights, shown):
    run(f"create shop --arm a --arm b --policy fixed:weights={weights}")
    Experiment("shop").choose()
    run("report shop -o shop.html")
    for share in shown.split():
        assert share in run("stats shop").split() and f">{share}<" in Path("shop.html").read_text()
