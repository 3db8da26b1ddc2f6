"""The simulator against real experiments, and against loops that share no code with it."""

import numpy as np
import pytest
from scipy import stats

from liveband import Experiment
from liveband.sim import World, simulate

PLAIN = {"policy": "thompson", "estimator": "sample-average", "floor": 0}
RATES = [0.3, 0.7, 0.5]
NAMES = "thompson top-two greedy softmax ucb ucb1-normal ucb1-tuned gradient"
DESIGNS = [
    *({"policy": name} for name in NAMES.split()),
    {"policy": "fixed:weights=1/2/3"},
    {"policy": "epsilon-greedy:epsilon=0.8,decay=0.97,among=others", "warmup": 10},
    {"policy": "greedy", "estimator": "constant-alpha:alpha=0.5,initial=2", "floor": 0.1},
    {"policy": "thompson", "estimator": "half-life:duration=20s"},
    {"policy": "gradient:alpha=0.5", "goal": "min", "default_reward": None},
]


def assert_same_distribution(served, simulated):
    for arm in range(served.shape[1]):
        ours, theirs = served[:, arm], simulated[:, arm]
        assert abs(ours.mean() - theirs.mean()) <= 4 * theirs.std() / np.sqrt(len(ours)) + 0.1
        assert stats.ks_2samp(ours, theirs, method="asymp").pvalue > 1e-4


def serve(db, clock, run, design):
    return Experiment(f"run-{run}", [0, 1, 2], db=db, clock=clock, seed=run, **design)


@pytest.mark.parametrize("design", DESIGNS, ids=lambda design: " ".join(map(str, design.values())))
@pytest.mark.long
def test_every_policy_agrees_with_a_real_experiment(sqlite_db, clock, design):
    rng, pulls = np.random.default_rng(1), np.zeros((20, 3))
    # Auto is at work from 33 decisions on, and caching, which all policies share, from 100.
    horizon = 120 if design == {"policy": "thompson"} else 50
    for run in range(len(pulls)):
        with serve(sqlite_db, clock, run, design) as experiment:
            for _ in range(horizon):
                decision = experiment.choose()
                decision.record(int(rng.random() < RATES[decision.arm]))
                pulls[run, decision.arm] += 1
                clock.advance(1)
    simulated = simulate(World(RATES, horizon), runs=500, seed=1, **design)
    assert_same_distribution(pulls, simulated.pulls)


@pytest.mark.parametrize("policy", ["ucb", "ucb:c=2", "ucb1-tuned"])
@pytest.mark.parametrize("batch", [1, 25])
def test_without_noise_the_counts_are_the_same(sqlite_db, clock, policy, batch):
    means, design = [10.0, 10.7, 10.4], {"policy": policy, "estimator": "sample-average"}
    with serve(sqlite_db, clock, 0, design | {"rewards": "number"}) as experiment:
        for _ in range(200 // batch):
            decisions = [experiment.choose() for _ in range(batch)]
            experiment.record_many([means[d.arm] for d in decisions], decisions=decisions)
        served = [arm.decisions for arm in experiment.stats()]
    result = simulate(World(means, 200, noise=0), runs=3, batch=batch, **design)
    assert np.abs(result.pulls - served).max() <= (batch > 1)


def test_plain_thompson_is_thompson_sampling():
    rng, runs, horizon = np.random.default_rng(3), 1000, 600
    wins, losses = np.ones((2, runs, 3))
    for _ in range(horizon):
        arm = rng.beta(wins, losses).argmax(axis=1)
        reward = rng.random(runs) < np.take(RATES, arm)
        wins[np.arange(runs), arm] += reward
        losses[np.arange(runs), arm] += ~reward
    result = simulate(World(RATES, horizon), **PLAIN, runs=4000, seed=3)
    assert_same_distribution(wins + losses - 2, result.pulls)


def test_after_a_switch_plain_thompson_pays_for_caching_and_no_more():
    rng, runs, rows = np.random.default_rng(3), 1500, np.arange(1500)
    means = np.repeat([[0.7, 0.3], [0.3, 0.7]], 1500, axis=0)
    counts, regret, fresh_until = np.ones((2, runs, 2)), np.zeros(runs), 0
    for step, mean in enumerate(means):
        if step >= fresh_until:
            cached, fresh_until = counts.copy(), step + step // 50
        arm = rng.beta(*cached).argmax(axis=1)
        counts[(rng.random(runs) >= mean[arm]).astype(int), rows, arm] += 1
        regret += 0.7 - mean[arm]
    result = simulate(World(means), **PLAIN, runs=4000, seed=3)
    assert_same_distribution(regret[:, None], result.regret[:, None])


@pytest.mark.parametrize("extra", [{}, {"arrivals": "1/s", "delay": 0}], ids=["sums", "each"])
@pytest.mark.parametrize("batch", [1, 30])
def test_constant_alpha_in_batches_matches_the_textbook(extra, batch):
    rng, runs, rows = np.random.default_rng(4), 500, np.arange(500)
    estimate, pulls = np.zeros((2, runs, 3))
    for step in range(300):
        if step % batch == 0:
            frozen = estimate.copy()
        best = (frozen + 1e-12 * rng.random((runs, 3))).argmax(axis=1)
        arm = np.where(rng.random(runs) < 0.3, rng.integers(3, size=runs), best)
        estimate[rows, arm] += 0.3 * (rng.normal(np.take(RATES, arm), 0.5) - estimate[rows, arm])
        pulls[rows, arm] += 1
    result = simulate(
        World(RATES, 300, 0.5, **extra),
        policy="epsilon-greedy:epsilon=0.3",
        estimator="constant-alpha:alpha=0.3,initial=0",
        default_reward=None,
        batch=batch,
        runs=runs,
        seed=4,
    )
    assert_same_distribution(pulls, result.pulls)


@pytest.mark.parametrize(
    ("design", "reward", "optimal"),
    [
        ({"policy": "epsilon-greedy", "estimator": "sample-average"}, 1.372, 0.796),
        ({"policy": "greedy", "estimator": "constant-alpha:initial=5"}, 1.496, 0.849),
        ({"policy": "ucb:c=2", "estimator": "sample-average"}, 1.513, 0.857),
        ({"policy": "gradient:alpha=0.4", "estimator": "sample-average"}, 1.442, 0.747),
    ],
    ids=["epsilon", "optimistic", "ucb", "gradient"],
)
def test_the_testbed_agrees_with_an_independent_script(design, reward, optimal):
    result = simulate("testbed", runs=2000, seed=5, workers=1, **design)
    assert result.mean_reward[900:].mean() == pytest.approx(reward, abs=0.06)
    assert result.optimal_share[900:].mean() == pytest.approx(optimal, abs=0.035)
    if design["policy"] == "ucb:c=2":
        assert result.mean_reward[9:13] == pytest.approx([0.04, 1.08, 0.98, 0.86], abs=0.13)
    if design["policy"] == "greedy":
        assert result.optimal_share[9:13] == pytest.approx([0.098, 0.432, 0.254, 0.165], abs=0.045)
