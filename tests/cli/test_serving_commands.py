import json
import os
import signal
import subprocess
import sys

import click
import pytest
from click.testing import CliRunner
from support import liveband

from liveband import Experiment
from liveband.cli import JOBS, main


def run(*arguments, ok=True):
    result = CliRunner().invoke(main, list(arguments), catch_exceptions=False)
    assert (result.exit_code == 0) == ok, result.output
    return json.loads(result.stdout) if ok and "--json" in arguments else result.output


def test_a_whole_experiment(db, monkeypatch):
    monkeypatch.setenv("LIVEBAND_DB", db)
    run("create", "shop", "--arm", "a", "--arm", "b", "--rewards", "number")
    assert run("create", "shop", "--arm", "a", "--arm", "b", "--json")["created"] is False
    decision = run("choose", "shop", "--unit", "007", "--json")
    assert run("choose", "shop", "--unit", "007").split() == [decision["arm"], decision["id"]]
    assert run("record", "shop", "-2.5", "--decision", decision["id"]) == "recorded\n"
    assert run("record", "shop", "-2.5", "--unit", "007", "--json") == {"status": "duplicate"}
    assert run("record", "shop", "1", "--unit", "7") == "unknown\n"
    run("arm", "add", "shop", "c")
    run("arm", "pause", "shop", "c", "--reason", "sold out")
    run("configure", "shop", "--policy", "top-two", "--window", "7d")
    assert run("rollout", "shop", "b", "--json")["status"] == "rolled out"
    run("reopen", "shop")
    run("close", "shop")
    arms = {row["arm"]: row for row in run("stats", "shop", "--json")["arms"]}
    assert (arms[decision["arm"]]["total"], arms["c"]["status"]) == (-2.5, "paused")
    history = run("history", "shop", "--json")
    actions = ["create", "add_arm", "pause_arm", "configure", "rollout", "reopen", "close"]
    assert [entry["action"] for entry in history["log"]] == actions
    assert [(d["id"], d["reward"]) for d in history["decisions"]] == [(decision["id"], -2.5)]
    assert "sold out" in run("history", "shop") and "paused" in run("stats", "shop")
    assert run("list", "--json")["experiments"][0]["decisions"] == 1


@pytest.mark.parametrize("command", ["stats", "history", "verdict", "check", "choose", "close"])
def test_only_create_makes_a_database(command):
    assert "no experiment 'shop'" in run(command, "shop", ok=False)
    assert run("list", "--json") == {"experiments": []}
    assert os.listdir() == []


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("stat shop", "Did you mean 'stats'"),
        ("create new", "--arm"),
        ("create new --arm a --policy ucb:c=-1", "c must be"),
        ("create new --arm a --default-reward x", "default-reward"),
        ("create --file missing.toml", "missing.toml"),
        ("create shop --arm a --policy greedy", "configure"),
        ("create new --arm a --db missing/x.db", "folder"),
        ("record shop 0.5 --unit ann", "0 or 1"),
        ("record shop nan --unit ann", "0 or 1"),
        ("record shop 1", "--decision or --unit"),
        ("record shop 1 --decision nonsense", "not a decision id"),
        ("record shop 1 --unit ann --at tuesday", "--at"),
        ("arm pause shop z", "no arm 'z'"),
        ("stats shop --db .", "Cannot use"),
    ],
)
def test_a_mistake_gets_one_message(arguments, cause):
    run("create", "shop", "--arm", "a", "--arm", "b")
    assert cause in run(*arguments.split(), ok=False)


def test_a_typed_arm_is_an_integer_among_integers():
    experiment = Experiment("shop", [10, 20])
    run("arm", "add", "shop", "30")
    run("create", "shop", "--arm", "10", "--arm", "40")
    run("configure", "shop", "--arm", "50", "--arm", "007")
    assert experiment.arms == (10, 20, 30, 40, 50, "007")


@pytest.mark.parametrize("command", ["", "db", "db upgrade", "list", "stats", "stats x --dbb"])
@pytest.mark.parametrize("url", ["postgresql://me:s3@cret@here/x", "postgresql:///x?password=cret"])
def test_a_misplaced_url_shows_no_password(command, url):
    assert "cret" not in run(*command.split(), url, ok=False)


def test_names_stay_text_in_the_terminal():
    name, arm = "[red]x{0}\x1b[2J", "[/bold]:smile:\x1b]0;title\x07"
    outputs = [run("create", name, "--arm", arm), run("choose", name), run("rollout", name, arm)]
    outputs += [run("stats", name), run("history", name)]
    assert all("[/bold]:smile:\\x1b]0;title\\x07" in output for output in outputs)
    assert "\x1b" not in "".join([*outputs, run("list"), run("stats", "\x1b", ok=False)])


def test_every_command_has_an_example():
    for name in (name for job in JOBS.values() for name in job):
        assert f"liveband {name}" in main.get_command(click.Context(main), name).help


def test_help_loads_no_heavy_library():
    imported = liveband("--help", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    assert "click" in imported
    assert not [name for name in ("numpy", "sqlalchemy", "rich") if name in imported]


def test_watch_follows_the_experiment_until_interrupted(sqlite_db):
    experiment = Experiment("shop", ["only"], db=sqlite_db)
    command = [sys.executable, "-m", "liveband", "stats", "shop", "--watch", "--db", sqlite_db]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as watcher:
        watcher.stdout.readline()
        experiment.choose_many(1234)
        assert any("1,234" in watcher.stdout.readline() for _ in range(100))
        watcher.send_signal(signal.SIGINT)
        watcher.communicate()
    assert watcher.returncode == 0


def test_quick_commands_load_special_functions_only_if_they_need_them(tmp_path):
    db = str(tmp_path / "x.db")
    for name, policy in (("plain", "balanced"), ("duel", "top-two")):
        with Experiment(name, ["a", "b"], db=db, policy=policy, seed=1) as shop:
            shop.record_many([0, 1] * 150, decisions=shop.choose_many(300))

    def loads(name):
        command = [sys.executable, "-X", "importtime", "-m", "liveband", "choose", name, "--db", db]
        done = subprocess.run(command, capture_output=True, text=True, check=True)
        return "scipy.special._ufuncs" in done.stderr

    assert loads("duel")
    assert not loads("plain")
