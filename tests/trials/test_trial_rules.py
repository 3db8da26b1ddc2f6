import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from liveband.config.protocol import Trial
from liveband.evidence.arrays import Sums
from liveband.inference.trial.analysis import Analysis
from liveband.inference.trial.posterior import Posterior
from liveband.inference.trial.rules import Drop, Rules, Status

quick = settings(max_examples=40, deadline=None, derandomize=True)


def binary(events, counts):
    events = np.array([events], dtype=float)
    return Sums(np.ones_like(events) * counts, events, events)


PLAIN = Analysis(binary=True, goal="max")


def look(events, counts, *, earlier=None, number=0, paused=(), **protocol):
    rules = Rules(Trial("1d", looks=[100, 200], adjust="none", **protocol), PLAIN)
    earlier, paused = np.array([earlier or [0] * len(events)]), np.isin(range(len(events)), paused)
    belief = PLAIN.belief(binary(events, counts))
    return rules.look(number, belief, earlier == 0, earlier, paused[None])


def shares(best, offered=None, floor=0.0, **protocol):
    rules = Rules(Trial("1d", adjust="none", **protocol), PLAIN, floor=floor)
    return rules.shares(np.array([best]), np.array([offered or [True] * len(best)]), 0)[0]


@quick
@given(
    counts=st.lists(st.sampled_from([5, 30, 400, 20_000]), min_size=2, max_size=4),
    rate=st.sampled_from([0.002, 0.1, 0.5, 0.97]),
    width=st.floats(0.2, 4),
)
def test_integrated_probabilities_agree_with_sampling(counts, rate, width):
    random = np.random.default_rng(1)
    counts = np.array(counts)
    events = random.binomial(counts, rate)
    draws = -random.beta(1 + events, 1 + counts - events, (100_000, len(counts)))
    margin = width * draws.std(axis=0).max()
    posterior = Posterior.of(binary(events, counts), binary=True, goal="min")
    active = np.ones((1, len(counts)), dtype=bool)

    best = np.bincount(draws.argmax(axis=1), minlength=len(counts)) / len(draws)
    assert posterior.best(active)[0] == pytest.approx(best, abs=0.007)
    within = posterior.within(active, margin)[0]
    assert within == pytest.approx(np.mean(np.ptp(draws, axis=1) < margin), abs=0.007)
    assert posterior.within_at_most(active, margin)[0] >= within
    beats = np.mean(draws[:, 1:] - draws[:, :1] > margin, axis=0)
    assert posterior.beats_control(active, margin)[0, 1:] == pytest.approx(beats, abs=0.007)


@pytest.mark.parametrize("scale", [1e-9, 1, 1e12])
def test_numeric_outcomes_agree_with_welch_at_any_scale(scale):
    random = np.random.default_rng(2)
    arms = [scale * random.normal(0, 1, 200), scale * random.normal(0.3, 2, 120)]
    sums = Sums(*np.array([[(len(x), x.sum(), x @ x) for x in arms]]).transpose(2, 0, 1))
    posterior = Posterior.of(sums, binary=False, goal="max")
    welch = stats.ttest_ind(*arms, equal_var=False, alternative="greater").pvalue
    active = np.ones((1, 2), dtype=bool)
    assert posterior.best(active)[0, 1] == pytest.approx(welch, abs=0.003)
    assert posterior.beats_control(active)[0, 1] == pytest.approx(welch, abs=0.003)


@pytest.mark.parametrize("adjusted", [False, True])
def test_constant_numeric_outcomes_give_no_winner(adjusted):
    analysis, count = Analysis(False, "max", adjusted), np.array([[[10.0, 13.0]]])
    belief = analysis.belief(analysis.tally(Sums(count, 0.1 * count, 0.01 * count)))
    every = np.ones((1, 2), bool)
    rules = Rules(Trial("1d", looks=[20, 40]), analysis)
    found = rules.look(0, belief, every, np.zeros((1, 2), int), ~every)
    assert found.status[0] == Status.CONTINUE
    assert found.best[0] == pytest.approx([0.5, 0.5], abs=0.01)


def test_an_inferior_arm_is_dropped_and_the_rest_go_on():
    found = look([50, 52, 20], 100)
    assert found.dropped[0].tolist() == [0, 0, Drop.INFERIORITY]
    assert found.status[0] == Status.CONTINUE
    assert found.best[0].sum() == pytest.approx(1) and found.best[0, 2] == 0


def test_the_last_arm_standing_wins_and_the_last_look_ends_the_trial():
    assert look([20, 60, 25], 100, superiority=1, inferiority=0.01).winner[0] == 1
    assert look([50, 52], 100, number=1).status[0] == Status.INCONCLUSIVE


def test_two_survivors_can_be_equivalent():
    found = look([1000, 1005, 700], 4000, equivalence_margin=0.05)
    assert found.status[0] == Status.EQUIVALENT
    assert found.active[0].tolist() == [True, True, False]


def test_an_arm_without_outcomes_is_not_judged_by_its_prior():
    found = look([1995, 0], np.array([2000, 0]))
    assert found.status[0] == Status.CONTINUE and found.active.all()


def test_an_arm_left_alone_by_hand_has_not_won():
    assert look([50, 50], 100, earlier=[0, 1]).winner[0] == -1


def test_against_a_control_two_good_arms_need_not_be_told_apart():
    assert look([30, 60, 61], 100).status[0] == Status.CONTINUE
    assert look([30, 60, 61], 100, common_control=True).winner[0] == 2


def test_the_control_wins_only_if_every_rival_was_inferior():
    rules = {"common_control": True, "futility_margin": 0.1}
    assert look([60, 30, 30], 100, **rules).winner[0] == 0
    futile = look([500, 505, 300], 1000, **rules)
    assert futile.dropped[0].tolist() == [0, Drop.FUTILITY, Drop.INFERIORITY]
    assert futile.status[0] == Status.FUTILE
    later = look([500, 505, 300], 1000, earlier=[0, Drop.FUTILITY, 0], **rules)
    assert later.status[0] == Status.FUTILE


@pytest.mark.parametrize("control", [False, True])
def test_a_paused_arm_neither_wins_nor_knocks_others_out(control):
    assert look([30, 32, 70], 100, common_control=control).winner[0] == 2
    found = look([30, 32, 70], 100, paused=[2], common_control=control)
    assert (found.status[0], found.active.all()) == (Status.CONTINUE, True)
    assert found.best[0, 2] == pytest.approx(1 / 3) and found.best.sum() == pytest.approx(1)
    assert look([70, 30], 100, paused=[0], common_control=control).winner[0] == -1


def test_a_margin_lets_an_arm_that_is_no_worse_win():
    assert look([500, 495], 1000, common_control=True).winner[0] == -1
    assert look([500, 495], 1000, common_control=True, noninferiority_margin=0.08).winner[0] == 1


def test_the_largest_share_is_capped_until_too_few_arms_are_left():
    assert shares([0.8, 0.15, 0.05], max_share=0.5) == pytest.approx([0.5, 0.375, 0.125])
    assert shares([0.8, 0.2, 0], max_share=0.4, min_share=0.1) == pytest.approx([0.4, 0.4, 0.2])
    assert shares([0.9, 0.1, 0], [True, True, False], max_share=0.4) == pytest.approx([0.5, 0.5, 0])


def test_minimum_shares_are_pinned_after_softening():
    assert shares([0.7, 0.22, 0.08], min_share=0.2) == pytest.approx([0.6, 0.2, 0.2])
    assert shares([0.9, 0.1], soften=0.5) == pytest.approx([0.75, 0.25])
    assert shares([0.9, 0.1], soften=0.5, min_share=0.3) == pytest.approx([0.7, 0.3])


def test_a_common_control_keeps_its_share():
    assert shares([0.0, 0.75, 0.25], common_control=True) == pytest.approx([1 / 3, 1 / 2, 1 / 6])
    fixed = shares([0.0, 0.75, 0.25], common_control=True, control_share=0.4)
    assert fixed == pytest.approx([0.4, 0.45, 0.15])


@quick
@given(
    best=st.lists(st.floats(0, 1), min_size=4, max_size=4),
    offered=st.lists(st.booleans(), min_size=4, max_size=4).filter(any),
    least=st.floats(0, 0.25),
    most=st.floats(0.25, 1),
    soften=st.floats(0, 1),
    control=st.booleans(),
)
def test_shares_sum_to_one_and_respect_the_minimum(best, offered, least, most, soften, control):
    found = shares(
        best, offered, 0.01, min_share=least, max_share=most, soften=soften, common_control=control
    )
    assert found.sum() == pytest.approx(1)
    assert found[offered].min() >= least - 1e-12
    assert found.max() <= max(most, 1 / sum(offered)) + 1e-9
    assert not found[~np.array(offered)].any()
