import html
import json
import re
import subprocess
import sys

import numpy as np
import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st
from support import ROOT, liveband

from liveband import Experiment, InvalidInput, Trial
from liveband.cli import main
from liveband.experiment import ledger_of
from liveband.report import axes, events, page_for, report
from liveband.report.timeline import timeline
from liveband.report.track import Track
from liveband.sim import World, compare, simulate
from liveband.sim.design import design


def text(page):
    return html.unescape(re.sub(r"<style>.*</style>|<[^>]*>", "", page, flags=re.DOTALL))


def coin(generator, place, hour):
    return generator.random() < (0.2, 0.6, 0.4)[place]


def conversions(generator, place, hour):
    return coin(generator, place, hour) or None


def swapping(generator, place, hour):
    return coin(generator, 1 - place if hour >= 15 else place, hour)


def replayed(experiment):
    return timeline(ledger_of(experiment), ledger_of(experiment).snapshot())


@pytest.mark.parametrize("reward", [swapping, conversions])
@pytest.mark.parametrize(
    "estimator", ["auto", "sample-average", "constant-alpha:alpha=0.02", "half-life:duration=5h"]
)
def test_the_estimates_over_time_end_at_the_live_ones(run, estimator, reward):
    shop = run(["a", "b"], reward, estimator=estimator, floor=0.3)
    shop.choose_many(7)
    assert replayed(shop).estimates[-1] == pytest.approx([arm.estimate for arm in shop.stats()])


def test_the_replay_spans_pages_and_corrections_on_both_databases(run, db):
    shop = run(
        ["a", "b"], lambda g, place, _: g.normal(1e9 + place), 3, 7_001, db=db, rewards="number"
    )
    order = shop.choose()
    order.record(5e9)
    order.record(1e9, replace=True)
    line = replayed(shop)
    assert line.stretches.counts[-1] == 21_004
    assert line.estimates[-1] == pytest.approx([arm.estimate for arm in shop.stats()], abs=1e-5)


def test_the_charts_follow_a_swap_and_mark_it(run, clock):
    start = clock()
    shop = run(["a", "b"], swapping, floor=0.2)
    line = replayed(shop)
    assert line.estimates[55] == pytest.approx([0.2, 0.6], abs=0.1)
    assert line.estimates[-1] == pytest.approx([0.6, 0.2], abs=0.12)
    assert line.stretches.traffic[[55, -1], 1] == pytest.approx([0.9, 0.1], abs=0.03)
    marks = Track(line.stretches, events.events(shop.history()), clock()).marks
    assert any(m.detected and abs(m.x - start - 15 * 3_600) <= 4 * 3_600 for m in marks)


def test_the_page_opens_with_the_verdict_and_has_every_part(run):
    shop = run(["blue", "green"], coin, policy="top-two")
    shop.rollout("green", reason="It won")
    page = report(shop)
    assert page.count("<title>1. Rolled out green</title>") == 3
    parts = ["“green” was rolled out", shop.verdict().reason, "Against the control"]
    parts += ["Lift over time", "Arms", "Traffic over time", "Estimates over time", "It won"]
    parts += ["Method and fine print", "Gain over an equal split", "nine in ten within 10"]
    places = [text(page).index(part) for part in parts]
    assert places == sorted(places)


@pytest.mark.parametrize(("goal", "words"), [("max", "more successes"), ("min", "fewer events")])
def test_the_gain_matches_a_known_split(run, goal, words):
    weights = "fixed:weights=1/4" if goal == "max" else "fixed:weights=4/1"
    shop = run(["a", "b"], coin, 20, 500, policy=weights, goal=goal, default_reward=None)
    found = re.search(
        rf"About ([\d,]+) {words} .* is \+?([\d,]+) to \+?([\d,]+)", text(report(shop))
    )
    gain, low, high = (int(figure.replace(",", "")) for figure in found.groups())
    assert low < 10_000 * 0.3 * 0.4 < high < low + 400
    assert low < gain < high


@pytest.mark.parametrize(
    ("policy", "words"), [("ucb", "cannot be estimated"), ("fixed", "split equally")]
)
def test_no_gain_is_made_up(run, policy, words):
    assert words in text(report(run(["a", "b"], coin, 100, 3, policy=policy)))


def test_a_paused_arm_is_not_taken_for_a_starved_one(run, clock):
    shop = run(["a", "b", "c"], coin, 2, policy="epsilon-greedy:epsilon=0.3")
    shop.pause_arm("c")
    run(["a", "b", "c"], coin, 10)
    assert (shop.gain().left_out, shop.gain().decisions) == (0, 720)
    assert "c (paused)" in report(shop).partition("Against the control")[2]


def test_a_trial_shows_no_arm_until_it_is_unblinded_and_never_a_patient(sqlite_db, clock):
    trial = Trial("14d", looks=[40, 400])
    study = Experiment("study", ["placebo", "aspirin"], db=sqlite_db, trial=trial, clock=clock)
    for number in range(70):
        study.choose(f"patient-{number}").record(number % 3 == 0)
        clock.advance(86_400)
    study.record(1, unit="patient-1", replace=True)
    for shown in (report(study), study.stats()._repr_html_(), study.verdict()._repr_html_()):
        assert not re.search("placebo|aspirin|patient-|<svg", shown)
    study.unblind("The board asked")
    page = report(study)
    assert "aspirin" in page and "Traffic over time" in page and "patient-" not in page
    assert replayed(study).estimates[-1] == pytest.approx([arm.estimate for arm in study.stats()])


@pytest.mark.parametrize("value", [0.0, 7.0, -1e100, 1e-300])
@pytest.mark.parametrize("size", [1, 80])
def test_degenerate_rewards_draw_no_nan(run, value, size):
    shop = run(["a", "b"], lambda *_: value, 2, size, rewards="number")
    assert not re.search(r"\b(nan|inf)\b", report(shop))


def test_a_long_log_and_two_thousand_arms_stay_small(run):
    arms = [f"{number:04}" + "x" * 100 for number in range(2_000)]
    shop = run(arms, lambda g, *_: g.random() < 0.1, 1, 300, policy="fixed")
    for _ in range(55):
        shop.close_enrolment()
        shop.reopen()
    page = report(shop)
    assert len(page.encode()) < 2e6
    assert "488 more of 1,988" in page and "latest 99 of 111" in page


@given(st.lists(st.floats(-1e100, 1e100), min_size=1, max_size=3), st.booleans())
def test_an_axis_covers_its_values_with_distinct_ticks(values, percent):
    axis = axes.numbers(values, percent=percent)
    slack = (axis.high - axis.low) * 1e-2
    assert axis.low - slack <= min(values) <= max(values) <= axis.high + slack
    assert 2 <= len({label for _, label in axis.ticks}) == len(axis.ticks) <= 8


@given(st.floats(-1e9, 3e10), st.floats(1, 9))
def test_a_time_axis_has_a_few_ticks_inside_it(start, digits):
    axis = axes.times(start, start + 10**digits)
    assert 2 <= len(axis.ticks) <= 7
    assert all(axis.low <= tick <= axis.high for tick, _ in axis.ticks)


def test_notebook_tables_hold_the_figures(run):
    shop = run(["$a$", "<b>"], lambda g, place, _: place, 5, policy="fixed")
    table = shop.stats()._repr_html_()
    assert "&lt;b&gt;" in table and "mathjax_ignore" in table and "<style" not in table
    assert f">{shop.stats()[1].decisions}<" in table and ">100.0%<" in table
    verdict = shop.verdict()
    assert all(
        part in text(verdict._repr_html_()) for part in (verdict.reason, *verdict.table()[1][0])
    )
    result = simulate(World([0.2, 0.8], horizon=100), runs=5, seed=1)
    assert result.summary()["regret"].text() in result._repr_html_()


def test_simulations_of_every_shape_have_a_page():
    world = World(np.linspace(0.1, 0.9, 9), horizon=50)
    sweep = compare(world, sweep={"floor": np.linspace(0, 1, 8)}, runs=3, seed=1)
    stopped = simulate(World([0.1, 0.9], horizon=5_000), policy="fixed", stop="verdict", runs=3)
    single = simulate(World([0.5], horizon=1), runs=1)
    pages = [page_for(result) for result in (sweep, stopped, single)]
    assert all(result.name in text(pages[0]) for result in sweep) and "3 other arms" in pages[0]
    assert not re.search(r"\b(nan|inf)\b", "".join(pages))
    with pytest.raises(InvalidInput, match="call report"):
        page_for("shop")


def test_the_command_writes_a_page_or_nothing(run, sqlite_db, tmp_path):
    def refused(*arguments):
        done = CliRunner().invoke(main, ["report", "shop", *map(str, arguments)])
        return done.exit_code == 1 and done.stderr.startswith("Error: ")

    shop, page = run(["süß", "b"], coin, 2), tmp_path / "shop.html"
    done = liveband("report", "shop", "--db", sqlite_db, "-o", page, "--json")
    assert json.loads(done.stdout)["output"] == str(page)
    written = page.read_text(encoding="utf-8")
    assert "süß" in written and sqlite_db not in written
    for arguments in (["-o", sqlite_db], ["-o", page, "--alpha", "2"], ["-o", "absent/x.html"]):
        assert refused("--db", sqlite_db, *arguments)
    assert page.read_text(encoding="utf-8") == written and len(shop.stats()) == 2
    assert refused("-o", "x.html")
    assert not list(tmp_path.glob("liveband.db*")) and not (tmp_path / "x.html").exists()


def test_only_the_dashboard_and_integrations_need_extras():
    program = """
import importlib, sys
absent = ["flask", "jinja2", "matplotlib", "openfeature", "prometheus_client"]
sys.modules.update(dict.fromkeys(absent))
import liveband
assert "No decisions yet" in liveband.report.report(liveband.Experiment("e", ["a"], db=":memory:"))
for module in ("report.dashboard", "integrations.openfeature", "integrations.prometheus"):
    try:
        importlib.import_module(f"liveband.{module}")
    except liveband.MissingExtra as error:
        print(error)
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert re.findall(r'"liveband\[(\w+)', done.stdout) == [
        "dashboard",
        "openfeature",
        "prometheus",
    ]


def test_a_simulations_page_says_what_was_assumed():
    world = World(
        [0.25, 0.5], 200, switch={"at": 100, "means": [0.75, 0.5]}, arrivals="10/h", delay="2h"
    )
    result = simulate(world, goal="min", default_reward=None, policy="thompson", runs=3, seed=1)
    page = page_for(result)
    for words in ("Lower is better", "240 decisions a day", "takes 2 hours", "policy=thompson"):
        assert words in text(page)
    assert "True mean, on average050%150%" in text(page) and 'aria-label="True means"' in page
    assert all(
        f"<dt>{title}</dt>" in page
        for table in result.as_comparison().tables()[:2]
        for title in table.header[1:]
    )


def test_a_designs_page_has_its_protocol_and_explains_every_row():
    planned = design(ROOT / "examples" / "trial.toml", runs=100)
    page = page_for(planned)
    for words in ("Lower is better", "follow_up", "400, 500, 600", "A 25%, B 20%, C 30%"):
        assert words in text(page)
    terms = tuple(re.findall("<dt>(.*?)</dt>", page))
    assert all(row[0].startswith(terms) for table in planned.tables() for row in table.rows)
