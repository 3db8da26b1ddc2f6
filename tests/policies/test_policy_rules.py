"""Each policy against its textbook formula, and the rules that all of them keep."""

import math
import pickle
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from liveband import policies
from liveband.config.settings import Settings
from liveband.errors import InvalidInput
from liveband.policies import (
    UCB,
    EpsilonGreedy,
    Feedback,
    Fixed,
    Gradient,
    Greedy,
    Policy,
    Softmax,
    Thompson,
    UCB1Normal,
    UCB1Tuned,
)
from liveband.policies.allocation import allocate, draw, lifetime

NAMES = "thompson top-two greedy epsilon-greedy softmax ucb ucb1-normal ucb1-tuned gradient fixed"
EVERY = [policies.parse(name) for name in NAMES.split()]
each_policy = pytest.mark.parametrize("policy", EVERY, ids=str)


def chances(policy, situation, floor=0.0, warmup=0):
    return allocate(policy, situation, floor=floor, warmup=warmup)[0]


@given(
    arms=st.lists(
        st.tuples(st.floats(0, 1), st.sampled_from([0, 1e-200, 0.3, 1, 2, 70, 1e4, 1e9])),
        min_size=1,
        max_size=14,
    ),
    scale=st.sampled_from([None, 1e-100, 1, -1e6, 1e100]),
    variance=st.sampled_from([0, 1e-20, 1]),
    initial=st.sampled_from([None, 2]),
    goal=st.sampled_from(["max", "min"]),
)
def test_chances_are_a_distribution(situation, arms, scale, variance, initial, goal):
    mean, weight = np.array(arms).T
    mean = np.where(weight > 0, mean, initial or 0) * (scale or 1)
    now = situation(mean, weight, scale and variance * scale**2, initial=initial, goal=goal)
    for policy in EVERY:
        result = chances(policy, now)
        assert result.min() >= 0, policy
        assert result.sum() == pytest.approx(1, abs=1e-12), policy
        assert lifetime(policy, now, warmup=0) >= 1


@each_policy
@pytest.mark.parametrize("variance", [None, 1.0])
@pytest.mark.parametrize(("mean", "weight"), [(0, 0), (0.4, 10), (0.4, 1000)])
def test_ties_are_split_evenly(situation, policy, variance, mean, weight):
    assert chances(policy, situation([mean] * 3, weight, variance)) == pytest.approx([1 / 3] * 3)


@each_policy
def test_runs_do_not_affect_each_other(situation, policy):
    rng = np.random.default_rng(1)
    mean, weight = rng.random((5, 4)), rng.integers(1, 200, (5, 4))
    together = allocate(policy, situation(mean, weight), floor=0, warmup=0)
    alone = [chances(policy, situation(*run)) for run in zip(mean, weight, strict=True)]
    assert together == pytest.approx(np.array(alone), abs=1e-3)


@each_policy
@pytest.mark.parametrize(("scale", "shift"), [(80, 0), (1e-9, 0), (1e9, -1e12), (1, 1e6)])
def test_defaults_ignore_the_units_of_rewards(situation, policy, scale, shift):
    mean, variance, weight = np.array([0.4, 0.6, 0.5]), np.array([1, 2, 0.5]), [200, 300, 50]
    plain = chances(policy, situation(mean, weight, variance))
    moved = chances(policy, situation(mean * scale + shift, weight, variance * scale**2))
    assert moved == pytest.approx(plain, abs=1e-6)


@each_policy
def test_a_lower_goal_mirrors_the_rewards(situation, policy):
    low = chances(policy, situation([0.3, 0.2], [90, 100], goal="min"))
    assert low == pytest.approx(chances(policy, situation([0.7, 0.8], [90, 100])))


@each_policy
@pytest.mark.parametrize("variance", [None, 0.25])
def test_an_optimistic_start_gets_an_arm_tried(situation, policy, variance):
    assert chances(policy, situation([0.5, 2], [100, 0], variance, initial=2))[1] >= 0.49


@pytest.mark.parametrize("policy", [Thompson(), Softmax(), Softmax(1), UCB(), UCB1Tuned()], ids=str)
@pytest.mark.parametrize("level", [1e6, -1e6])
def test_an_untried_arm_neither_starves_nor_hogs_at_a_large_scale(situation, policy, level):
    assert chances(policy, situation([level, 0], [50, 0], [100, 0]))[1] >= 0.49
    waited_for = situation([level, 0], [50, 0], [100, 0], waiting=[0, 500])
    assert chances(policy, waited_for)[0] >= 0.49


def test_epsilon_greedy_explores_all_or_the_others(situation):
    now = situation([0.1, 0.9, 0.5], 10)
    assert chances(Greedy(), now) == pytest.approx([0, 1, 0])
    assert chances(EpsilonGreedy(0.3), now) == pytest.approx([0.1, 0.8, 0.1])
    assert chances(EpsilonGreedy(0.3, among="others"), now) == pytest.approx([0.15, 0.7, 0.15])


@pytest.mark.parametrize(("step", "epsilon", "stands"), [(200, 0.99**200, 1), (1000, 0.05, 20)])
def test_epsilon_decays_step_by_step_to_its_minimum(situation, step, epsilon, stands):
    policy, now = EpsilonGreedy(1, decay=0.99, minimum=0.05), situation([0, 1], step / 2)
    assert chances(policy, now)[0] == pytest.approx(epsilon / 2)
    assert lifetime(policy, now, warmup=0) == stands


def test_softmax_does_not_overflow(situation):
    now = situation([1e6, 1e6 + 1], 5, 1.0)
    assert chances(Softmax(1), now) == pytest.approx([0.269, 0.731], abs=1e-3)
    assert chances(Softmax(1e-300), now) == pytest.approx([0, 1])


def tuned(q, n, t):
    v = q * (1 - q) + math.sqrt(2 * math.log(t) / n)
    return q + math.sqrt(math.log(t) / n * min(0.25, v))


@pytest.mark.parametrize(
    ("policy", "index"),
    [
        (UCB(), lambda q, n, t: q + math.sqrt(2 * math.log(t) / n)),
        (UCB(0.5), lambda q, n, t: q + 0.5 * math.sqrt(math.log(t) / n)),
        (UCB1Tuned(), tuned),
        (UCB1Normal(), lambda q, n, t: q + math.sqrt(16 * q * (1 - q) / (n - 1) * math.log(t - 1))),
    ],
    ids=["ucb1", "c", "tuned", "normal"],
)
def test_upper_bounds_follow_their_formulas(situation, policy, index):
    rng = np.random.default_rng(2)
    means, counts = rng.uniform(0, 0.15, (500, 3)), rng.integers(100, 3000, (500, 3))
    expected = [
        np.argmax([index(q, n, count.sum()) for q, n in zip(mean, count, strict=True)])
        for mean, count in zip(means, counts, strict=True)
    ]
    assert policy.probabilities(situation(means, counts)).argmax(axis=1).tolist() == expected


def test_ucb1_normal_first_plays_an_arm_that_is_short(situation):
    needed = math.ceil(8 * math.log(1050))
    for plays, share in ((needed - 1, 1), (needed, 0)):
        now = situation([9, 0], [1050 - plays, plays], 1.0)
        assert chances(UCB1Normal(), now)[1] == share


@pytest.mark.parametrize("policy", [UCB(), UCB1Tuned(), UCB1Normal()], ids=str)
def test_waiting_decisions_spread_out(situation, policy):
    waiting = np.zeros(3)
    for _ in range(300):
        waiting[chances(policy, situation([0.5, 0.55, 0.5], 60, waiting=waiting)).argmax()] += 1
    assert waiting.min() > 30


@pytest.mark.parametrize("baseline", [True, False])
def test_gradient_follows_the_book_in_any_grouping(situation, baseline):
    rng, policy = np.random.default_rng(3), Gradient(0.2, baseline)
    preference, rewards, events = np.zeros(3), [], []
    for _ in range(40):
        pi = np.exp(preference) / np.exp(preference).sum()
        chosen = np.eye(3)[rng.choice(3, p=pi)]
        rewards.append(rng.normal(chosen @ [1, 2, 3]))
        preference += 0.2 * (rewards[-1] - baseline * np.mean(rewards)) * (chosen - pi)
        events.append((chosen, chosen * rewards[-1], pi))
    state = np.zeros((1, policy.state_size, 3))
    for group in (events[:1], events[1:25], events[25:]):
        state = policy.learn(state, Feedback(*np.array(group).swapaxes(0, 1)[:, None]))
    expected = np.exp(preference) / np.exp(preference).sum()
    assert chances(policy, situation([0, 0, 0], 9, 1.0, state=state)) == pytest.approx(expected)


@pytest.mark.parametrize(("default", "favoured"), [(0, 1), (1, 0)])
def test_gradient_learns_when_only_exceptions_are_reported(situation, default, favoured):
    count = np.eye(2)[[1] * 30 + [0] * 10][None]
    feedback = Feedback(count, count * (1 - default), np.full(count.shape, 0.5))
    state = Gradient().learn(np.zeros((1, 5, 2)), feedback)
    now = situation([0, 0], 99, state=state, implicit=np.array([True]), default_reward=default)
    assert chances(Gradient(), now)[favoured] > 0.8


def test_fixed_weights_cover_the_arms_on_offer(situation):
    now = situation([0, 0, 0], 0, arms=("a", 7, "c"), offered=[0, 1])
    assert chances(Fixed([1, 3, 9]), now) == pytest.approx([0.25, 0.75])
    assert chances(Fixed({"c": 9, 7: 3, "a": 1}), now) == pytest.approx([0.25, 0.75])
    assert chances(Fixed([0, 0, 1]), now) == pytest.approx([0.5, 0.5])


@pytest.mark.parametrize("weights", [[1, 2, 3], {"a": 1}, {"a": 1, "bb": 1}])
def test_fixed_refuses_weights_that_do_not_fit(weights):
    with pytest.raises(InvalidInput, match="weights"):
        Settings.declare({"arms": ["a", "b"], "policy": Fixed(weights)})


@pytest.mark.parametrize(
    "policy",
    [
        *EVERY,
        EpsilonGreedy(np.float64(0.2), 0.999, 0.01, "others"),
        Gradient(1e-7, baseline=False),
        Fixed(np.array([9, 1])),
        Fixed([1]),
        Fixed({"a/b:c, d=e": 0.25, 10: 1}),
    ],
    ids=str,
)
def test_a_policy_survives_its_text_form_and_pickling(policy):
    assert {policies.parse(str(policy)), pickle.loads(pickle.dumps(policy))} == {policy}


@pytest.mark.parametrize(
    "form",
    [
        *(f"epsilon-greedy:{x}" for x in ("epsilon=nan", "decay=0", "minimum=0.5", "among=some")),
        *("softmax:temperature=0", "ucb:c=-1", "ucb:c=inf", "gradient:alpha=0"),
        *("gradient:baseline=7", "fixed:weights=0/0", "fixed:weights=1/-1", "fixed:weights=3"),
    ],
)
def test_bad_parameters_are_refused(form):
    with pytest.raises(InvalidInput):
        policies.parse(form)


def test_only_a_young_experiment_that_spreads_traffic_keeps_an_allocation_longer(situation):
    now = situation([[0.1, 0.2]] * 5, np.c_[[10, 160, 1_000, 1_300, 50_000]])
    assert lifetime(Thompson(), now, warmup=0).tolist() == [1, 20, 49, 52, 2_000]
    assert lifetime(Greedy(), now, warmup=0).tolist() == [1, 6, 40, 52, 2_000]
    # A change has left an old experiment with as few rewards as a young one.
    restarted = situation([0.1, 0.2], 160, decisions=np.full((1, 2), 50_000.0))
    assert lifetime(Thompson(), restarted, warmup=0) == 6


def test_warmup_comes_first_and_the_floor_last(situation):
    now = situation([[0, 1], [0, 1]], [[495, 495], [500, 500]])
    result = allocate(Greedy(), now, floor=0.1, warmup=1000)
    assert result == pytest.approx(np.array([[0.5, 0.5], [0.05, 0.95]]))
    assert lifetime(Greedy(), now, warmup=1000).tolist() == [10, 20]
    assert lifetime(Fixed(), now, warmup=1000)[0] == 10
    assert lifetime(Fixed(), now, warmup=0).min() > 10**9
    assert lifetime(Gradient(), now, warmup=0).tolist() == [1, 1]


@pytest.mark.parametrize("runs", [1, 3])
def test_draws_follow_the_chances_and_skip_arms_without_any(runs):
    table = np.tile([0, *[0.1] * 5, 0, *[0.1] * 5, 0], (runs, 1))
    uniforms = np.tile([0, *(np.arange(1000) + 0.5) / 1000, np.nextafter(1, 0)], (runs, 1))
    drawn = draw(table, uniforms)
    assert (drawn[:, [0, -1]] == [1, 11]).all()
    assert np.bincount(drawn[-1, 1:-1], minlength=13) == pytest.approx(table[0] * 1000)
    assert draw(table, uniforms[:, -1]).tolist() == [11] * runs


@pytest.mark.parametrize("result", [[[0.5, 0.6]], [[1.5, -0.5]], [[np.nan, 1]], [0.5, 0.5]])
def test_wrong_chances_from_a_users_policy_are_refused(situation, result):
    @dataclass(frozen=True)
    class Careless(Policy):
        name: ClassVar[str] = "careless"

        def probabilities(self, situation):
            return result

    with pytest.raises(InvalidInput, match="careless must return"):
        chances(Careless(), situation([0, 0], 0))
