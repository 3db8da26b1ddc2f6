"""Charts have dates, their marks are in place, and they end at the library's figures."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from liveband import Experiment
from liveband.display.text import distinct
from liveband.experiment import ledger_of
from liveband.report import events, report
from liveband.report.timeline import timeline
from liveband.report.track import Track
from liveband.store import reader

DAY = 86_400


def coin(generator, place, hour):
    return generator.random() < 0.2 + 0.1 * place


def daily(db, clock, days, **settings):
    shop = Experiment("shop", ["a", "b"], db=db, clock=clock, seed=1, window="1h", **settings)
    generator = np.random.default_rng(1)
    for _ in range(days):
        made = shop.choose_many(300)
        shop.record_many([coin(generator, d.arm == "b", 0) for d in made], decisions=made)
        clock.advance(DAY)
    return shop


def tracks(shop, now):
    """From the whole ledger, and from the stored sums."""
    ledger, happened = ledger_of(shop), events.events(shop.history())
    sources = timeline(ledger, ledger.snapshot()), ledger.course(0.05, 5)
    return [Track(source.stretches, happened, now) for source in sources]


@pytest.mark.parametrize("days", [2, 3, 10])
def test_daily_batches_have_dates_and_a_later_event_has_its_own_day(sqlite_db, clock, days):
    start = clock()
    shop = daily(sqlite_db, clock, days)
    shop.rollout("b")
    for track in tracks(shop, clock()):
        assert any("Jan" in label for _, label in track.axis.ticks)
        assert [mark.x for mark in track.marks] == [start + days * DAY]
        assert track.axis.high >= start + days * DAY
        assert track.edges.tolist() == [start + n * DAY for n in range(days + 1)]


def test_an_event_far_beyond_the_chart_is_not_marked_on_it(sqlite_db, clock):
    shop = daily(sqlite_db, clock, 1)
    clock.advance(30 * DAY)
    shop.rollout("b")
    for track in tracks(shop, clock()):
        assert not track.marks and "15 Jan 2027" in track.axis.title


def test_one_clock_that_runs_ahead_does_not_stretch_the_axis(sqlite_db, clock):
    daily(sqlite_db, clock, 3)
    Experiment("shop", db=sqlite_db, clock=lambda: clock() + 300 * DAY).choose()
    shop = daily(sqlite_db, clock, 4)
    for track in tracks(shop, clock()):
        assert track.dated and track.axis.high - track.axis.low <= 8 * DAY


@pytest.mark.parametrize("rewards", ["binary", "number"])
def test_each_point_of_the_lift_is_the_verdict_of_its_time(sqlite_db, clock, rewards):
    settings = {"policy": "fixed", "reports": "all", "rewards": rewards}
    shop = Experiment("shop", ["a", "b", "c"], db=sqlite_db, clock=clock, seed=1, **settings)
    generator, seen = np.random.default_rng(1), {}
    for batch in range(1, 31):  # blocks of the verdict's sums start with 16 decisions each
        made = shop.choose_many(16 if batch < 16 else 150)
        shop.record_many([coin(generator, "abc".index(d.arm), 0) for d in made], decisions=made)
        clock.advance(3_600)
        if batch in (12, 15, 30):
            verdict = shop.verdict()
            seen[verdict.decisions] = verdict.differences[1]
    course = ledger_of(shop).course(0.05, 1_000)
    for decisions, row in seen.items():
        if row.interval and (rewards == "binary" or decisions == max(seen)):
            point = course.counts.tolist().index(decisions)
            assert course.differences[point, :, 2] == pytest.approx([row.difference, *row.interval])
    assert course.lifts[-1, :, 2] == pytest.approx([row.lift, *row.lift_interval])


def test_a_large_experiments_page_reads_no_old_decision(run, monkeypatch):
    shop = run(["a", "b"], coin, 10, 500, window="1h")
    report(shop)
    monkeypatch.setattr("liveband.report.experiment_page.MOST_TO_REPLAY", 4_999)
    read, pages = [], reader.pages
    monkeypatch.setattr(
        reader, "pages", lambda *a, **k: (read.append(len(p.id)) or p for p in pages(*a, **k))
    )
    page = report(shop)
    assert sum(read) < 1_000
    assert "Lift over time" in page and "Traffic over time" in page and "option full" in page
    assert "more successes than an equal split" in report(shop, full=True)


@given(st.lists(st.text("ab ", max_size=30), unique=True, max_size=7))
def test_shortened_names_stay_distinct(names):
    labels = distinct(["a long start " + name for name in names], 14)
    assert len(set(labels)) == len(names) and all(len(label) <= 17 for label in labels)
