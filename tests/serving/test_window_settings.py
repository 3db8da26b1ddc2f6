"""The settings that say how long rewards take, and what a late order or refund is worth."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import liveband

from liveband import ConfigConflict, Experiment, InvalidInput
from liveband.evidence.scoring import Entry, score
from liveband.sim import World, simulate

HOUR, DAY = 3600.0, 86400.0


@pytest.mark.parametrize(
    ("given", "window", "auto", "shortest"),
    [
        ({}, 7 * DAY, True, 7 * DAY),
        ({"window": "7d"}, 7 * DAY, False, 7 * DAY),
        ({"window": "1h"}, HOUR, False, 7 * HOUR),
        ({"window": "3d", "min_duration": "14d"}, 3 * DAY, False, 14 * DAY),
        ({"window": "auto", "min_duration": 0}, 7 * DAY, True, 0),
    ],
)
def test_the_window_and_the_shortest_period(sqlite_db, given, window, auto, shortest):
    Experiment("x", ["a", "b"], db=sqlite_db, **given)
    stored = Experiment("x", db=sqlite_db, **given).settings
    assert (stored.window, stored.auto_window) == (window, auto)
    assert stored.min_duration_in_force == shortest
    assert stored.to_dict()["window"] == ("auto" if auto else window)


def test_an_automatic_window_is_not_a_week_that_was_asked_for(sqlite_db):
    experiment = Experiment("x", ["a", "b"], db=sqlite_db)
    with pytest.raises(ConfigConflict, match="window='auto'"):
        Experiment("x", db=sqlite_db, window="7d")
    experiment.configure(window="7d", reports="all")
    assert not Experiment("x", db=sqlite_db, window="auto").settings.auto_window


@pytest.mark.parametrize(
    "given",
    [{"reports": "some"}, {"min_duration": -1}, {"reports": "conversions", "default_reward": None}],
)
def test_bad_values_are_refused(given):
    with pytest.raises(InvalidInput, match=next(iter(given))):
        Experiment("x", ["a"], db=":memory:", **given)


def test_the_command_line_and_the_simulator_take_them(sqlite_db):
    options = ["--window", "auto", "--reports", "conversions", "--min-duration", "2d", "--json"]
    shown = json.loads(liveband("create", "x", "--arm", "a", "--db", sqlite_db, *options).stdout)
    wanted = {"window": "auto", "reports": "conversions", "min_duration": 2 * DAY}
    assert wanted.items() <= shown.items()
    simulated = simulate(World([0.1, 0.2], 10), runs=1, **wanted)
    assert wanted.items() <= simulated.settings.to_dict().items()


@pytest.mark.parametrize(
    ("late", "timely"),
    [([-60], 0), ([-100], 0), ([50], 60), ([100, -100], 60), ([-60, 50], 0), ([20, -50], 30)],
)
def test_a_late_refund_offsets_its_order(late, timely):
    entries = [Entry(value, 10.0 * at, str(at)) for at, value in enumerate([60, *late])]
    assert score(entries, 5, binary=False)[:2] == (60 + sum(late), timely)


@given(st.lists(st.tuples(st.integers(-99, 99), st.integers(0, 10)), min_size=1))
def test_every_keyed_reward_counts_at_any_age(parts):
    entries = [Entry(value, at, str(key)) for key, (value, at) in enumerate(parts)]
    assert score(entries, 5, binary=False).value == sum(value for value, _ in parts)


def test_a_late_order_and_its_refund_leave_nothing(db, clock):
    experiment = Experiment("x", ["a"], db=db, rewards="number", window="1d", clock=clock)
    experiment.choose("ann")
    clock.advance(2 * DAY)
    experiment.record(100, unit="ann", key="order")
    experiment.record(-100, unit="ann", key="refund")
    assert experiment.stats()["a"].total == 0
