"""Two trials that differ only in which arm leads must look the same from every side.

Commands and methods are found, not listed, so a new one is covered as soon as it exists.
"""

import inspect
import re
import time
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from prometheus_client import CollectorRegistry, generate_latest
from support import Clock

from liveband import Experiment, Trial, files, operations
from liveband.cli import main
from liveband.errors import InvalidInput, LivebandError
from liveband.integrations.prometheus import LivebandCollector
from liveband.report import page_for, report
from liveband.report.dashboard import create_app

DAY = 86_400
# They read no trial's results, or are servers, whose applications are tested below.
UNRELATED = {"dashboard", "serve", "demo", "simulate", "design", "delete", "db"}
ARGUMENTS = {
    "list": [[]],
    "history": [["t"], ["t", "--limit", "50"]],
    "record": [["t", "0", "--unit", "0", "--replace"]],
    "report": [["t", "-o", "-"]],
    "export": [["t", "-o", "-"], ["t", "-o", "-", "--format", "jsonl"]],
    "evaluate": [["t", "--policy", "fixed"]],
    "outcomes": [["t", "outcomes.csv", "--dry-run"]],
    "forget": [["t", "--unit", "1", "--reason", "Withdrew consent"]],
    "choose": [],  # it gives one patient's arm, which is its job
    "assign": [],  # it is logged
}
PROTOCOLS = {
    "adaptive, with an arm dropped": (["a", "b", "c"], {}, (0.1, 0.1, 0.7)),
    "ended against a control": (["a", "b"], {"common_control": True, "inferiority": 0}, (0.1, 0.7)),
    "times to an event": (["a", "b", "c"], {"time_to_event": True}, (0.1, 0.1, 0.7)),
}


def build(folder, arms, protocol, rates, start):
    clock = Clock(start)
    futile = {"futility_margin": 0.01} if protocol.get("common_control") else {}
    rules = Trial("14d", looks=[300, 900], **protocol, **futile)
    trial = Experiment("t", arms, db=folder / "t.db", goal="min", trial=rules, clock=clock, seed=1)
    patients, random = trial.choose_many(units=range(400)), np.random.default_rng(0)
    deaths = random.random(400) < [rates[arms.index(patient.arm)] for patient in patients]
    deaths[0] = False
    clock.advance(15 * DAY)
    trial.record_many(deaths, decisions=patients, at=start + DAY * np.where(deaths, 3, 14))
    if trial.stats().status == "open":
        assert {p.probability for p in trial.choose_many(units=range(400, 600))} == {None}
    (folder / "outcomes.csv").write_text(f"unit,reward,time\n0,0,{start + 14 * DAY}\n")
    trial.dispose()


def attempt(call, *arguments):
    try:
        result = call(*arguments)
    except LivebandError as error:
        return str(error)
    return repr(result) + getattr(result, "_repr_html_", str)()


def everything_shown():
    trial, shown = Experiment("t", db="t.db"), {}
    for name, member in inspect.getmembers(
        Experiment, lambda m: not inspect.iscoroutinefunction(m)
    ):
        if name.startswith("_") or name in ("choose", "database"):
            continue
        if isinstance(member, property):
            shown[name] = attempt(getattr, trial, name)
        elif inspect.isfunction(member):
            given = list(inspect.signature(member).parameters.values())[1:]
            if all(p.default is not p.empty or p.kind is p.VAR_KEYWORD for p in given):
                shown[name] = attempt(member, trial)
    registry, client = CollectorRegistry(), create_app("t.db").test_client()
    registry.register(LivebandCollector(trial))
    index = client.get("/").text
    (link,) = set(re.findall(r'<a href="(experiment[^"]+)"', index))
    shown |= {"index": index, "page": client.get(f"/{link}").text, "report()": report(trial)}
    assert "Patients" in shown["page"]
    shown |= {
        "records": repr(list(files.records(trial))),
        "verify": attempt(operations.verify, "t.db"),
    }
    shown["metrics"] = generate_latest(registry).decode()
    for command in sorted(set(main.list_commands(None)) - UNRELATED):
        for arguments in ARGUMENTS.get(command, [["t"]]):
            for form in ([], ["--json"]):
                done = CliRunner().invoke(main, [command, *arguments, *form, "--db", "t.db"])
                assert not isinstance(done.exception, Exception), done.exception
                assert (
                    form
                    or command not in ARGUMENTS
                    or not done.exit_code
                    or "blinded" in done.output
                )
                shown[f"{command} {arguments} {form}"] = done.output
    # Random ids, and the time of asking.
    noise = r"\bd[0-9a-f]{20,}|\d{4}-\d\d-\d\d[T ][\d:.]+|\b\d{10}\.\d+"
    return {
        name: re.sub(noise, "", text.replace(str(Path.cwd()), "")) for name, text in shown.items()
    }


@pytest.mark.parametrize("case", PROTOCOLS)
def test_nothing_tells_which_arm_leads(case, tmp_path, monkeypatch):
    (arms, protocol, rates), start, shown = PROTOCOLS[case], round(time.time()) - 20 * DAY, []
    for order in (1, -1):
        (folder := tmp_path / str(order)).mkdir()
        build(folder, arms, protocol, rates[::order], start)
        monkeypatch.chdir(folder)
        shown.append(everything_shown())
    for name in shown[0]:
        assert shown[0][name] == shown[1][name], name
    assert "is blinded" in shown[0]["best"] and "is blinded" in shown[0]["gain"]
    closed = [Experiment("t", db=tmp_path / f / "t.db").closed_report("Check") for f in ("1", "-1")]
    first, second = ([row.decisions for row in one.stats] + [one.verdict.status] for one in closed)
    assert first != second


@pytest.fixture
def trial(tmp_path):
    build(tmp_path, *PROTOCOLS["adaptive, with an arm dropped"], time.time() - 20 * DAY)
    return Experiment("t", db="t.db")


def last_entry(trial):
    return trial.history()[-1].action, trial.history()[-1].reason


def test_the_committee_sees_results_while_everyone_else_stays_blinded(trial):
    closed = trial.closed_report("First meeting")
    assert closed.stats["c"].mean > 0.5 and closed.verdict.looks[0].conditional_power[2] < 0.01
    assert "conditional power" in page_for(closed)
    assert last_entry(trial) == ("closed_report", "First meeting")
    command = ["report", "t", "--closed", "Second meeting", "-o", "closed.html", "--db", "t.db"]
    assert CliRunner().invoke(main, command).exit_code == 0
    assert "monitoring committee only" in Path("closed.html").read_text(encoding="utf-8")
    assert last_entry(trial) == ("closed_report", "Second meeting")
    assert trial.stats().blinded and not trial.verdict().looks
    with pytest.raises(InvalidInput, match="not blank"):
        trial.closed_report(" ")


def test_a_pharmacy_has_to_ask_for_arms_and_that_is_logged(trial):
    command = ["export", "t", "-o", "-", "--with-arms", "Stock", "--db", "t.db"]
    assert CliRunner().invoke(main, command).stdout.startswith("decision,unit,arm,time,stratum\n")
    assert last_entry(trial) == ("show_arms", "Stock")
    trial.choose(7)
    assert last_entry(trial) == ("show_arms", "Stock")
    trial.choose_many(units=range(50))
    assert trial.history()[-1].detail == {"patients": 50}
    Path("new.csv").write_text("unit\nann\nbob\n")
    assert files.assign(trial, "new.csv", "out.csv").arms == {}
    assert Path("out.csv").read_text().startswith("unit,arm,decision\n")
    assert last_entry(trial) == ("show_arms", "A list was assigned")
