"""Does personalising beat the best single arm? Against known truths."""

import numpy as np
import pytest
from visitors import ALIKE, ARMS, CROSSED, arrivals, logged, personal, serve

from liveband import Experiment, Metric, files, report
from liveband.experiment import ledger_of
from liveband.inference.sequential import columns
from liveband.inference.sequential.favourites import WithFavourite
from liveband.inference.sequential.tracker import Tracker
from liveband.store import summaries

DAY = 86_400


def true_gain(experiment, means):
    """Of each visitor's favourite over the best single arm, from when chances became personal."""
    personal_rows = np.hstack(
        [p.stored("chances")[0] for p in ledger_of(experiment).pages()], dtype=object
    )
    own = personal_rows.astype(bool)
    favourite = means[np.arange(len(means)), logged(experiment).argmax(axis=1)]
    return favourite[own].mean() - means[own].mean(axis=0).max()


def greedy_runs(rates, runs=300, floor=0.3):
    """A policy that chases each kind of visitor's luck. After each block: every arm's interval for
    what personalising gains over it, and the truth. `rates` is (kinds, arms)."""
    rng, rates = np.random.default_rng(0), np.array(rates)
    kinds, arms = rates.shape
    pairs = WithFavourite(arms, floor)
    tracker, (wins, tries) = Tracker(runs, pairs), np.ones((2, kinds, arms, runs))
    gained, visitors = np.zeros((runs, arms)), np.full((kinds, runs), 50.0)
    for block in range(1, 41):
        favourite = (wins / tries + 1e-6 * rng.random(wins.shape)).argmax(axis=1)
        # The first kind is explored far more, which must not make it count for more.
        explored = np.array([0.9, *[floor] * (kinds - 1)])[:, None, None]
        chances = explored / arms + (1 - explored) * (favourite[:, None] == np.c_[:arms])
        served = rng.multinomial(50, chances.swapaxes(1, 2)).swapaxes(1, 2)
        won = rng.binomial(served, rates[:, :, None])
        wins, tries = wins + won, tries + served
        table = np.zeros((columns.COLUMNS, kinds, arms + 1, runs))
        table[[columns.COUNTED, columns.DECISIONS], :, :-1] = served
        table[[columns.TOTAL, columns.SQUARES], :, :-1] = won
        offered = np.hstack([chances, np.ones((kinds, 1, runs))])
        tracker.add(pairs.weigh(offered, visitors, table))
        gained += np.take_along_axis(rates, favourite, 1).mean(axis=0)[:, None] - rates.mean(axis=0)
        found = tracker.against(np.full(runs, arms))
        yield -found.difference[:, :-1], found.radius[:, :-1], gained / block


def test_luck_never_proves_personalising_however_often_one_looks():
    looks = greedy_runs([[0.6, 0.6, 0.6], [0.1, 0.1, 0.1], [0.3, 0.3, 0.3]])
    claimed = np.any([(lead > radius).any(axis=1) for lead, radius, _ in looks], axis=0)
    assert claimed.mean() <= 0.05


def test_the_intervals_cover_the_gain_on_all_visitors_at_every_look():
    looks = list(greedy_runs([[0.6, 0.1, 0.3], [0.1, 0.4, 0.1], [0.2, 0.25, 0.3]]))
    missed = [(abs(lead - truth) > radius).any(axis=1) for lead, radius, truth in looks]
    assert np.any(missed, axis=0).mean() <= 0.05
    lead, radius, truth = looks[-1]
    assert (lead - truth).mean(axis=0) == pytest.approx(0, abs=0.005)
    assert (lead > radius).all(axis=1).mean() > 0.9


def test_it_proves_personalising_and_says_by_how_much(db):
    experiment = personal(db, floor=0.2)
    _, means, arms = serve(experiment, CROSSED, 4000, batch=500)
    verdict = experiment.verdict()
    assert (verdict.status, verdict.action, verdict.winner) == ("personalise", "keep", None)
    assert "roll it out" not in verdict.reason and verdict.since is not None
    (low, high), truth = verdict.personalising.interval, true_gain(experiment, means)
    assert 0 < low < truth < high < low + 0.25
    assert verdict.personalising.arm == experiment.best()
    assert (
        verdict.personalising.lift_interval[0]
        < truth / 0.3
        < verdict.personalising.lift_interval[1]
    )
    (row,) = verdict.differences
    assert row.interval[0] < 0 < row.interval[1]
    low, high = experiment.gain(vs="best").interval
    assert 0 < low < means[np.arange(4000), arms].sum() - means.sum(axis=0).max() < high
    assert "Keep personalising" in report.report(experiment)


def test_the_sums_are_the_same_in_steps_rebuilt_and_imported(sqlite_db, clock):
    experiment = personal(sqlite_db, floor=0.2, clock=clock)
    for seed in range(4):
        made, *_ = serve(experiment, CROSSED, 500, batch=250, seed=seed)
        experiment.verdict()
        experiment.record_many([1] * 20, decisions=made[:20], replace=True)
    stepwise = experiment.verdict().personalising.interval
    ledger = ledger_of(experiment)
    with ledger.database.write() as session:
        summaries.drop(session, ledger.id)
    ledger.database.cache.clear()
    files.export(experiment, "out.csv")
    files.import_history("twin", "out.csv", db=sqlite_db)
    for other in (experiment, Experiment("twin", db=sqlite_db, clock=clock)):
        assert other.verdict().personalising.interval == pytest.approx(stepwise)


def test_it_ships_an_arm_that_is_best_for_everyone():
    experiment = personal(floor=0.1)
    serve(experiment, ALIKE, 3000)
    verdict = experiment.verdict()
    assert (verdict.action, verdict.winner) == ("ship", "b") and "no feature" in verdict.reason
    assert -0.05 < verdict.personalising.interval[0] <= verdict.personalising.interval[1] < 0.05


def test_an_overall_winner_is_not_rolled_out_while_a_segment_prefers_another():
    experiment = personal(policy="fixed")
    serve(experiment, ((0.1, 0.6), (0.4, 0.2)), 4000, batch=2000)
    assert experiment.verdict().winner == "b"
    experiment.configure(policy="contextual")
    verdict = experiment.verdict()
    assert (verdict.status, verdict.action, verdict.winner) == ("continue", "wait", None)
    assert "'a' is proven better where device is 'laptop'" in verdict.reason
    assert verdict.personalising is None and "configure(floor=0.1)" in verdict.notes[0]

    # The equal split of the past is no part of what personalising earns.
    experiment.configure(floor=0.4)
    serve(experiment, ((0.1, 0.6), (0.4, 0.2)), 4000, batch=1000, seed=1)
    verdict = experiment.verdict()
    assert verdict.action == "keep" and verdict.personalising.arm == "b"
    assert verdict.personalising.difference == pytest.approx(0.1, abs=0.04)


def test_arms_that_are_equal_only_on_the_whole_are_not_called_equivalent():
    experiment = personal(floor=0.9)
    serve(experiment, CROSSED, 3000, batch=1000)
    assert experiment.verdict(margin=0.15).status == "personalise"


def test_a_lower_reward_can_be_the_better():
    experiment = personal(floor=0.3, goal="min", default_reward=None)
    serve(experiment, CROSSED, 3000, batch=500)
    verdict = experiment.verdict()
    low, high = verdict.personalising.interval
    assert verdict.action == "keep" and low < -0.2 < high < 0


def test_it_waits_for_outcomes_to_settle_and_for_the_lead_to_last(clock):
    options = {"reports": "conversions", "window": "1d", "min_duration": "5d", "clock": clock}
    experiment, rng, seen = personal(floor=0.4, **options), np.random.default_rng(0), []
    for _ in range(9):
        contexts, kinds = arrivals(1500, rng)
        made = experiment.choose_many(contexts=contexts)
        rates = np.array(CROSSED)[kinds, [ARMS.index(each.arm) for each in made]]
        bought = [made[row] for row in np.flatnonzero(rng.random(1500) < rates)]
        clock.advance(DAY / 2)
        experiment.record_many([1] * len(bought), decisions=bought)
        verdict = experiment.verdict()
        seen.append((verdict.status, verdict.action))
        clock.advance(DAY / 2)
    assert list(dict.fromkeys(seen)) == [
        ("continue", "wait"),
        ("personalise", "wait"),
        ("personalise", "keep"),
    ]


def test_lost_reports_come_before_any_claim():
    experiment = personal(floor=0.4)
    serve(experiment, CROSSED, 3000, batch=1000)
    made, *_ = serve(experiment, CROSSED, 2000, batch=1000, record=False)
    reported = [each for each in made if each.arm == "a"]
    experiment.record_many([0] * len(reported), decisions=reported)
    experiment.configure(window=0.001)
    verdict = experiment.verdict()
    assert verdict.action == "fix" and verdict.status == "continue"


@pytest.mark.parametrize(("slower", "action"), [(0, "keep"), (5, "wait"), (40, "fix")])
def test_a_guardrail_is_judged_on_what_visitors_are_served(slower, action):
    """Each arm is slow where it is the favourite, so neither is any slower on the whole."""
    latency = Metric("mean", goal="min", guardrail=0.025, reports="all")
    experiment = personal(floor=0.8, metrics={"latency": latency})
    made, means, arms = serve(experiment, CROSSED, 6000, batch=2000)
    waits = 100 + slower * (means.argmax(axis=1) == arms)
    experiment.record_many(waits, decisions=made, metric="latency")
    verdict = experiment.verdict()
    assert (verdict.status, verdict.action) == ("personalise", action)
    assert ("guardrail on 'latency'" in verdict.reason) == (action != "keep")


def test_it_says_how_long_proof_will_take_and_what_a_rollout_gave_up():
    experiment = personal(floor=0.05)
    serve(experiment, CROSSED, 1000)
    verdict = experiment.verdict()
    assert verdict.action == "wait" and "depend on 'device'" in verdict.reason
    serve(experiment, CROSSED, round(2 * verdict.more_decisions, -3), batch=1000, seed=1)
    assert verdict.more_decisions < 10_000 and experiment.verdict().action == "keep"
    experiment.rollout("a")
    verdict = experiment.verdict()
    assert verdict.action == "stop" and "Personalising beats" in verdict.reason
