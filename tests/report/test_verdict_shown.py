"""The terminal, a notebook and the page all say what the verdict says."""

import dataclasses
import html
import json
import re

import pytest
from click.testing import CliRunner

from liveband import Experiment, files
from liveband.cli import main
from liveband.display.text import day, moment
from liveband.report import report
from liveband.results import Difference


def coin(generator, place, hour):
    return int(generator.random() < 0.2 + 0.3 * place)


def text(markup):
    return html.unescape(re.sub(r"<[^>]+>", "", markup))


def banner(page):
    tone, inside = re.search(r'<section class="banner top (\w+)">(.*?)</section>', page).groups()
    return tone, text(inside)


def test_every_view_has_the_action_the_lift_the_date_and_the_notes(run, sqlite_db, monkeypatch):
    shop = run(["a", "b"], coin, 12, 100, policy="fixed", window="1h")
    verdict = shop.verdict()
    assert verdict.action == "ship" and verdict.notes
    monkeypatch.setattr(Experiment, "verdict", lambda *_, **__: verdict)  # the command has no clock
    terminal = CliRunner().invoke(main, ["verdict", "shop", "--db", sqlite_db]).stdout
    lift = f"{verdict.differences[0].lift:+.0%}"
    for shown in (terminal, text(verdict._repr_html_()), text(report(shop))):
        for part in ("ship", verdict.reason, lift, moment(verdict.since), *verdict.notes):
            assert part in shown
    tone, top = banner(report(shop))
    assert tone == "good" and lift in top and verdict.notes[-1] not in top


@pytest.mark.parametrize(("action", "tone"), [("wait", "plain"), ("fix", "bad"), ("stop", "quiet")])
def test_a_winner_alone_does_not_make_the_page_say_ship(run, monkeypatch, action, tone):
    shop = run(["a", "b"], coin, 12, 100, policy="fixed", window="1h")
    verdict = dataclasses.replace(shop.verdict(), action=action, reason="Because.")
    monkeypatch.setattr(Experiment, "verdict", lambda *_, **__: verdict)
    shown, top = banner(report(shop))
    assert (shown, verdict.winner) == (tone, "b")
    assert top.startswith(action) and "Ship" not in top


@pytest.mark.parametrize(
    ("hours", "arm", "tone", "words"),
    [
        (12, "a", "warn", "“a” was rolled out on 15 Jan 2027, but the winner is “b”."),
        (12, "b", "quiet", "“b” was rolled out on 15 Jan 2027, and it is the proven winner."),
        (1, "b", "quiet", "“b” was rolled out on 15 Jan 2027, before any arm had won."),
    ],
)
def test_a_rollout_is_told_as_what_happened(run, hours, arm, tone, words):
    shop = run(["a", "b"], coin, hours, 100 if hours > 1 else 10, policy="fixed", window="1h")
    shop.rollout(arm)
    shown, top = banner(report(shop))
    assert shown == tone and words in top and "roll it out" not in top


def test_a_loser_is_warned_of_even_without_a_winner(run):
    shop = run(
        ["a", "b", "c"],
        lambda g, p, _: g.random() < (0.5, 0.5, 0.2)[p],
        12,
        100,
        policy="fixed",
        window="1h",
    )
    shop.rollout("c")
    tone, top = banner(report(shop))
    assert shop.verdict().winner is None
    assert tone == "warn" and "but it is proven worse" in top


def test_a_closed_experiment_is_not_told_to_go_on(run, clock):
    shop = run(["a", "b"], lambda g, *_: g.random() < 0.3, 3, policy="fixed", window="1h")
    shop.close_enrolment()
    clock.advance(30 * 86_400)
    assert banner(report(shop))[1].startswith("stopClosed to newcomers, with no winner.")


def test_silence_is_the_headline(run, clock):
    def orders(generator, place, hour):
        return (hour < 6 and generator.random() < 0.3) or None

    quiet = run(["a", "b"], lambda g, *_: g.random() < 0.3, 5, name="quiet", window="1h")
    broken = run(["a", "b"], orders, 12, name="broken", window="1h")
    clock.advance(20 * 86_400)
    assert banner(report(quiet))[1].startswith("waitNo decisions for 20 days")
    assert banner(report(broken))[1].startswith("fixRewards have stopped")
    assert "No faults found" not in report(quiet) + report(broken)


@pytest.mark.parametrize("name", ["10\xa0% off", "👩\u200d👩\u200d👧", "a\\b", "می\u200cخواهم"])
def test_a_name_is_shown_as_it_was_typed(run, name):
    shop = run(["a", name], coin, 12, 100, policy="fixed", window="1h")
    assert name in shop.verdict().reason
    assert banner(report(shop))[1].count(name) == 3


def test_lower_can_be_better(run):
    settings = {"policy": "fixed", "window": "1h", "goal": "min", "default_reward": None}
    shop = run(["a", "b"], lambda g, p, h: coin(g, 1 - p, h), 12, 100, **settings)
    lift, page = shop.verdict().differences[0].lift, report(shop)
    assert f"Ship “b”: it does about {-lift:.0%} better" in banner(page)[1]
    assert ">Better<" in page and ">Worse<" not in page


def test_an_undecided_page_gives_the_worst_case_and_the_forecast(run):
    shop = run(
        ["a", "b"],
        lambda g, p, _: g.random() < 0.3 + 0.02 * p,
        30,
        100,
        policy="fixed",
        window="1h",
    )
    verdict, page = shop.verdict(), report(shop)
    assert f"Up to {-verdict.differences[0].lift_interval[0]:.0%} worse" in banner(page)[1]
    assert day(verdict.ready_at) in banner(page)[1]
    assert f"Very roughly {verdict.more_decisions:,} more" in page


def test_the_command_prints_the_best_arm(run, sqlite_db):
    run([10, 20], coin, 3, 100, policy="fixed")
    command = ["best", "shop", "--db", sqlite_db]
    assert CliRunner().invoke(main, command).stdout == "20\n"
    assert json.loads(CliRunner().invoke(main, [*command, "--json"]).stdout)["arm"] == 20


def test_a_lift_is_shown_without_an_interval_if_it_has_none():
    row = Difference("b", 0.01, (-0.01, 0.03), lift=0.25)
    assert row.cells(100) + row.lift_cells() == ["b", "+1.00", "-1.00 to +3.00", "+25%", "-"]


def test_a_past_test_is_not_told_to_keep_running(sqlite_db, tmp_path):
    (path := tmp_path / "past.csv").write_text("arm,reward\n" + "a,1\nb,0\nb,1\na,0\n" * 50)
    files.import_history("past", path, db=sqlite_db, split="equal")
    top = banner(report(Experiment("past", db=sqlite_db)))[1]
    assert top.startswith("waitThere is no winner in the data so far.")
