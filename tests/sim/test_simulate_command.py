"""`liveband simulate`."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from xml.etree import ElementTree

import pytest
from click.testing import CliRunner
from support import ROOT, liveband

from liveband.cli import main

SPEC = """
arms = ["$5 off or $x^", "_<b>"]
{top}
[world]
means = [0.2, 0.6]
horizon = 200
{rest}
"""


def run(*arguments):
    return CliRunner().invoke(main, ["simulate", *arguments], catch_exceptions=False)


def write(top="", rest=""):
    Path("spec.toml").write_text(SPEC.format(top=top, rest=rest))
    return "spec.toml"


def texts(path):
    return {node.text for node in ElementTree.parse(path).iter()}


@pytest.mark.long
def test_the_campaign_is_both_simulated_and_served():
    spec = ROOT / "examples" / "campaign.toml"
    done = liveband("simulate", spec, "--runs", 5, "--horizon", "1d", "--json")
    planned = json.loads(done.stdout)["results"][0]
    assert planned["horizon"] == 4800 and planned["regret"]["error"] > 0
    assert not Path("liveband.db").exists()
    liveband("create", "--file", spec)
    served = json.loads(liveband("stats", "spring-offer", "--json").stdout)
    assert [arm["arm"] for arm in served["arms"]] == planned["arms"]
    assert (served["policy"], served["estimator"]) == (planned["policy"], planned["estimator"])


def test_every_figure_has_its_error():
    output = run(write('rivals = ["fixed"]'), "--runs", "50", "--seed", "1").stdout
    rows = [line for line in output.splitlines() if line.startswith("fixed")]
    assert [row.count("±") for row in rows] == [4, 3, 2]
    assert "Lowest regret: balanced." in output


def test_a_sweep_is_plotted_and_reported_with_names_as_plain_text():
    spec = write('policy = "ucb"', "[sweep]\npolicy.c = [0.1, 1]\nfloor = [0, 0.1]")
    assert run(spec, "--runs", "5", "--plot", "out.svg", "--report", "out.html").exit_code == 0
    assert {"$5 off or $x^", "_<b>", "policy.c=1, floor=0.1"} <= texts("out.svg")
    page = Path("out.html").read_text()
    assert "_&lt;b&gt;" in page and "_<b>" not in page


def test_the_testbed_is_drawn_as_in_the_book():
    assert run("testbed", "--runs", "3", "--horizon", "30", "--plot", "book.svg").exit_code == 0
    titles = {text[:10] for text in texts("book.svg") if text and text.startswith("Figure")}
    assert titles == {f"Figure 2.{number}" for number in range(2, 7)}


def test_options_replace_the_designs_and_a_bare_plot_names_its_file():
    options = ["--policy", "ucb", "--sweep", "c=0.5,2", "--runs", "1", "--json", "--plot"]
    results = json.loads(run("headache", *options).stdout)["results"]
    assert [result["policy"] for result in results] == ["ucb:c=0.5", "ucb:c=2"]
    assert Path("headache.png").read_bytes().startswith(b"\x89PNG")


def test_an_estimator_replaces_a_built_in_worlds_designs():
    output = run("headache", "--estimator", "sample-average", "--stop", "verdict").stdout
    assert "balanced, sample-average" in output and "greedy" not in output
    assert "Verdict %" in output


def test_a_trial_goes_to_the_designer():
    done = run(str(ROOT / "examples" / "trial.toml"), "--runs", "500", "--json")
    assert done.exit_code == 0 and "liveband design" in done.stderr
    assert json.loads(done.stdout)["name"]


@pytest.mark.skipif(sys.platform != "linux", reason="Workers are processes only on Linux")
@pytest.mark.parametrize(
    ("send", "number"), [(os.kill, signal.SIGKILL), (os.killpg, signal.SIGINT)], ids=["kill", "^C"]
)
def test_workers_end_with_the_command(send, number):
    command = [sys.executable, "-m", "liveband", "simulate", "steady", "--runs", "1000000"]
    with subprocess.Popen(
        [*command, "--workers", "2"], stderr=subprocess.PIPE, text=True, start_new_session=True
    ) as process:
        children = Path(f"/proc/{process.pid}/task/{process.pid}/children")
        while process.poll() is None and len(children.read_text().split()) < 2:
            time.sleep(0.05)
        time.sleep(1)
        send(process.pid, number)
        # The pipe closes only once every worker has gone.
        assert "Traceback" not in process.communicate(timeout=60)[1]
        assert process.returncode != 0


@pytest.mark.parametrize(
    ("top", "rest", "options", "message"),
    [
        (
            "",
            "horizn = 5",
            [],
            "spec.toml: Unknown key 'horizn' in [world]. Did you mean 'horizon'",
        ),
        ("", "[simulation]\nrun = 5", [], "in [simulation]. Did you mean 'runs'"),
        ("", "[[rivals]]\npolcy = 'ucb'", [], "in rival 1. Did you mean 'policy'"),
        ("", "[[rivals]]\npolicy = 'ucbb'", [], "design 2: policy cannot be"),
        ("", "[[rivals]]\nworld = {horizon = 7}", [], "one horizon"),
        ("", "", ["--floor", "2"], "floor must be"),
        ("", "[rivals]\npolicy = 'ucb'", [], "[[rivals]]"),
        ("policy = 'ucb'", "[sweep]\npolicy.cc = [1]", [], "Did you mean 'policy.c'"),
        ("", "[sweep]\nfloor = 0.1", [], "a list of values"),
        ("", "noise = 1", [], 'rewards = "number"'),
        ("", "", ["--sweep", "alpha=0.1"], "constant-alpha"),
        ("", "", ["--plot", "out.gif"], ".png or .svg"),
        ("", "", ["--plot", "nowhere/out.png"], "existing folder"),
        ("", "", ["--report", "spec.toml"], ".html"),
        ("", "", ["--runs", "1000000", "--horizon", "1e7"], "limit"),
    ],
)
def test_mistakes_get_their_place_and_a_remedy(top, rest, options, message):
    done = run(write(top, rest), *options)
    assert done.exit_code != 0 and message in done.stderr and not done.stdout
