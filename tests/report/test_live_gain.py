"""`gain` of served and simulated experiments, against the truth."""

import json

import numpy as np
import pytest
from click.testing import CliRunner

from liveband import ConfigConflict, Experiment, InvalidInput, Trial
from liveband.cli import main
from liveband.report import report
from liveband.sim import World, simulate

HOUR = 3_600.0
BASELINES = ("control", "equal", "best")


def shop_with_truth(seed, rates, delays, *, steps=24, size=250, hours=4, dated=True, **settings):
    """Reports only conversions, after each arm's mean delay in hours, and stops with some still
    on their way. Returns the shop, and each decision's true gain over every arm."""
    rng, now, due, gains = np.random.default_rng(seed), [1.8e9], [], []
    arms = range(len(delays))
    shop = Experiment("shop", arms, db=":memory:", clock=lambda: now[0], seed=seed, **settings)
    for step in range(steps):
        made, means = shop.choose_many(size), np.array(rates(step / steps))
        served = np.array([decision.arm for decision in made])
        gains.append(means[served, None] - means)
        waits = rng.exponential(np.array(delays)[served]) * HOUR
        due += [
            (now[0] + waits[i], made[i]) for i in (rng.random(size) < means[served]).nonzero()[0]
        ]
        now[0] += hours * HOUR
        if come := [event for event in due if event[0] <= now[0]]:
            times, decisions = zip(*come, strict=True)
            shop.record_many([1] * len(come), decisions=decisions, at=times if dated else None)
        due = [event for event in due if event[0] > now[0]]
    return shop, np.vstack(gains)


def true_gain(gains, found):
    over = gains[: found.decisions].sum(axis=0)
    return {"control": over[0], "equal": over.mean(), "best": over.min()}[found.vs]


def test_the_interval_covers_the_truth_under_drift_and_unequal_delays():
    """Rewards so far would understate the slow arm by several errors."""

    def rates(progress):
        return [0.1 + 0.2 * progress, 0.3 + 0.2 * progress]

    misses = []
    for seed in range(12):
        design = {"policy": "thompson", "floor": 0.4, "dated": seed % 3 > 0}
        shop, gains = shop_with_truth(seed, rates, [1, 16], **design)
        for found in map(shop.gain, BASELINES):
            assert found.left_out < 0.15 * len(gains)
            assert found.interval[0] > 0 or found.vs == "best"  # narrow enough to be of use
            assert found.per_decision == pytest.approx(found.total / found.decisions)
            misses.append(not found.interval[0] <= true_gain(gains, found) <= found.interval[1])
    assert np.mean(misses) <= 0.125


def test_the_page_and_the_command_give_the_librarys_figure(run, db):
    def coin(generator, place, hour):
        return int(generator.random() < 0.2 + 0.3 * place)

    shop = run(["a", "b"], coin, 10, 100, db=db, policy="fixed:weights=1/3")
    assert f"About {round(shop.gain('equal').total)} more successes" in report(shop)
    assert (shop.gain().arm, shop.gain("best").arm) == ("a", "b")
    assert shop.gain("best").total < 0 < shop.gain("equal").total < shop.gain().total
    command = ["gain", "shop", "--vs", "best", "--db", str(db)]
    printed = json.loads(CliRunner().invoke(main, [*command, "--json"]).stdout)
    assert printed["interval"] == pytest.approx(shop.gain("best").interval)
    assert "fewer successes than the best arm, 'b'," in CliRunner().invoke(main, command).stdout


def test_no_figure_without_grounds():
    shop = Experiment("shop", ["a", "b"], db=":memory:")
    for found in map(shop.gain, BASELINES):
        assert (found.total, found.interval, str(found)[:7]) == (None, None, "Too few")
    with pytest.raises(InvalidInput, match="'equal'"):
        shop.gain("equals")
    with pytest.raises((ConfigConflict, InvalidInput), match="blinded"):
        Experiment("study", ["a", "b"], db=":memory:", trial=Trial(follow_up="1d")).gain()


@pytest.mark.parametrize("goal", ["max", "min"])
def test_a_simulated_gain_has_its_closed_form(goal):
    """A quarter of the traffic goes to the control, which falls from 0.8 to 0.2 halfway."""
    means = np.array([[0.8, 0.4]] * 200 + [[0.2, 0.4]] * 200)
    design = {"policy": "fixed:weights=1/3", "goal": goal, "default_reward": None}
    result = simulate(World(means), runs=400, seed=1, **design)
    earned, control, other = 0.25 * 200 + 0.75 * 160, 200, 160
    sign, best = (1, control) if goal == "max" else (-1, other)
    for vs, baseline in zip(BASELINES, (control, (control + other) / 2, best), strict=True):
        found = result.gain(vs)
        assert found.total == pytest.approx(sign * (earned - baseline), abs=0.5)
        assert found.interval[0] < found.total < found.interval[1] < found.total + 0.5


def test_in_a_steady_world_the_gain_over_the_best_arm_is_the_regret():
    result = simulate(World([0.2, 0.5], 300), policy="thompson", runs=20, seed=1, stop="verdict")
    assert result.gains("best") == pytest.approx(-result.regret)
    assert result.gains("control") == pytest.approx(0.3 * result.pulls[:, 1])


def test_tables_rank_arms_rightly_after_a_ramp_and_a_sale(sqlite_db, clock):
    """Green is worse throughout, but had most of its traffic during the sale."""
    ramp = "fixed:weights=95/5"
    shop = Experiment("shop", ["blue", "green"], db=sqlite_db, policy=ramp, clock=clock, seed=0)
    rng, rates = np.random.default_rng(0), {"blue": 0.1, "green": 0.08}
    for day in range(20):
        if day == 10:
            shop.configure(policy="fixed")
        made = shop.choose_many(1000)
        sold = [rng.random() < rates[d.arm] * (3 if day >= 10 else 1) for d in made]
        shop.record_many(sold, decisions=made)
        clock.advance(24 * HOUR)
    stats = shop.stats()
    assert stats["green"].mean > stats["blue"].mean
    header, (blue, green), *_ = stats.table()
    assert header[1] == "estimate" and float(blue[1][:-1]) > float(green[1][:-1])
    terminal = CliRunner().invoke(main, ["stats", "shop", "--db", sqlite_db]).stdout
    for shown in (terminal, stats._repr_html_(), report(shop)):
        assert blue[1] in shown and "mean" not in shown.lower().split()
