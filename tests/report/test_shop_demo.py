"""The shop's demo tells its story, and its pages show the segments and what was learnt."""

import html
import re
import shlex

import pytest
from click.testing import CliRunner

from liveband import Experiment
from liveband.cli import main
from liveband.report.dashboard import create_app


def text(markup):
    return " ".join(html.unescape(re.sub(r"<[^>]+>", " ", markup)).split())


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    """What the demo printed, and the database of the command that it ends with."""
    done = CliRunner().invoke(main, ["demo", "--db", str(tmp_path_factory.mktemp("a b") / "s.db")])
    assert done.exit_code == 0, done.output
    *_, command, option, db = shlex.split(done.stdout.splitlines()[-1])
    assert (command, option) == ("dashboard", "--db")
    return done.stdout, db


def test_it_has_a_winner_a_broken_guardrail_and_a_segment_that_differs(shop):
    printed, db = shop
    verdict = Experiment("checkout", db=db).verdict()
    assert (verdict.action, verdict.winner) == ("ship", "one-page")
    assert (verdict.worse_in.key, verdict.worse_in.value) == ("device", "tablet")
    assert [g.arm for g in verdict.guardrails if g.status == "breached"] == ["with-video"]
    rows = [line.split()[:2] for line in printed.splitlines()[1:4]]
    assert rows == [["newsletter-box", "fix"], ["checkout", "ship"], ["free-shipping", "wait"]]
    assert "but not where device is 'tablet'" in printed and "harmful arm paused" in printed


def test_it_refuses_a_database_that_has_its_names(shop):
    done = CliRunner().invoke(main, ["demo", "--db", shop[1]])
    assert done.exit_code == 1 and "already has" in done.stderr


def test_the_page_has_the_librarys_guardrails_and_segments(shop):
    checkout = Experiment("checkout", db=shop[1])
    page = text(create_app(shop[1]).test_client().get("/experiment?name=checkout").text)
    for guardrail in checkout.verdict().guardrails:
        (row,) = (
            r for r in checkout.verdict(metric="load time").differences if r.arm == guardrail.arm
        )
        word = {"held": "Holds", "breached": "Broken"}[guardrail.status]
        assert " ".join([*row.lift_cells(), *row.cells(1)[1:], word]) in page
    assert "By country: nothing stands out" in page and "By device" not in page
    for key in ("device", "country"):
        for value, verdict in checkout.verdict(by=key).items():
            row = verdict.differences[0]
            figures = " ".join([*row.lift_cells(), *row.cells(100)[1:]]).replace(" - ", " ")
            start = page.index(f"{value} {verdict.decisions:,} decisions")
            assert figures in page[start : start + 150]
            assert (f"{figures} Worse" in page) == (value == "tablet")


def test_the_page_says_what_personalising_has_learnt(shop):
    explanation = Experiment("home-banner", db=shop[1]).explain()
    page = text(create_app(shop[1]).test_client().get("/experiment?name=home-banner").text)
    assert explanation.summary() == "The best arm depends on 'device'."
    assert all(f"{group.who} {group.arm}" in page for group in explanation.groups)
    verdict = Experiment("home-banner", db=shop[1]).verdict()
    lift, ends = verdict.personalising.lift_cells()
    assert f"keep Keep personalising: it does about {lift[1:]} better" in page
    assert f"“{verdict.personalising.arm}” {lift} Likely range {ends}" in page
    assert "Estimates over time" not in page  # each arm's own audience would flatter it
