"""The terminal, a notebook and the page all say what the verdict says."""

import dataclasses
import html
import json
import re

import pytest
from click.testing import CliRunner

from liveband import Experiment
from liveband.cli import main
from liveband.display.text import moment
from liveband.report import report
from liveband.results import Difference


def coin(generator, place, hour):
    return int(generator.random() < 0.2 + 0.3 * place)


def text(markup):
    return html.unescape(re.sub(r"<[^>]+>", "", markup))


def banner(page):
    tone, inside = re.search(r'<section class="banner (\w+)">(.*?)</section>', page).groups()
    return tone, text(inside)


def test_every_view_has_the_action_the_lift_the_date_and_the_notes(run, sqlite_db, monkeypatch):
    shop = run(["a", "b"], coin, 12, 100, policy="fixed", window="1h")
    verdict = shop.verdict()
    assert verdict.action == "ship" and verdict.notes
    monkeypatch.setattr(Experiment, "verdict", lambda *_, **__: verdict)  # the command has no clock
    terminal = CliRunner().invoke(main, ["verdict", "shop", "--db", sqlite_db]).stdout
    lift = f"{verdict.differences[0].lift:+.0%}"
    for shown in (terminal, text(verdict._repr_html_()), text(report(shop))):
        for part in (": ship", verdict.reason, lift, moment(verdict.since), *verdict.notes):
            assert part in shown
    tone, top = banner(report(shop))
    assert tone == "good" and lift in top and verdict.notes[-1] not in top


@pytest.mark.parametrize(
    ("action", "tone"), [("wait", "plain"), ("fix", "warn"), ("stop", "plain")]
)
def test_a_winner_alone_does_not_make_the_page_say_ship(run, monkeypatch, action, tone):
    shop = run(["a", "b"], coin, 12, 100, policy="fixed", window="1h")
    verdict = dataclasses.replace(shop.verdict(), action=action, reason="Because.")
    monkeypatch.setattr(Experiment, "verdict", lambda *_, **__: verdict)
    shown, top = banner(report(shop))
    assert (shown, verdict.winner) == (tone, "b")
    assert f"Verdict: {action}" in top and "ship" not in top.lower()


def test_the_page_warns_when_the_loser_was_rolled_out(run):
    shop = run(["a", "b"], coin, 12, 100, policy="fixed", window="1h")
    shop.rollout("a")
    tone, top = banner(report(shop))
    assert tone == "warn" and "The winner is “b”. “a” is now served to everyone." in top


def test_the_command_prints_the_best_arm(run, sqlite_db):
    run([10, 20], coin, 3, 100, policy="fixed")
    command = ["best", "shop", "--db", sqlite_db]
    assert CliRunner().invoke(main, command).stdout == "20\n"
    assert json.loads(CliRunner().invoke(main, [*command, "--json"]).stdout)["arm"] == 20


def test_a_lift_is_shown_without_an_interval_if_it_has_none():
    row = Difference("b", 0.01, (-0.01, 0.03), lift=0.25)
    assert row.cells(100) + row.lift_cells() == ["b", "+1.00", "-1.00 to +3.00", "+25%", "-"]
