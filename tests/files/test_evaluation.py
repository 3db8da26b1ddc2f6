import numpy as np
import pytest

from liveband import Experiment, files
from liveband.sim import World, simulate

MEANS = np.array([0.2, 0.5, 0.3])
OPEN_BANDIT = {"arm_column": "item_id", "reward_column": "click"}


@pytest.fixture
def logged(save):
    def logged(chances, rows=6000, means=MEANS, noise=None, **settings):
        rng = np.random.default_rng(3)
        arms = rng.choice(3, rows, p=chances)
        mean = np.broadcast_to(means, (rows, 3))[np.arange(rows), arms]
        rewards = rng.normal(mean, noise) if noise else (rng.random(rows) < mean) * 1
        lines = (f"{a},{chances[a]},{r}\n" for a, r in zip(arms, rewards, strict=True))
        files.import_history("log", save("arm,probability,reward\n" + "".join(lines)), **settings)
        return Experiment("log")

    return logged


def covers(estimate, truth, width):
    low, high = estimate.interval
    return low <= truth <= high and high - low < width


def test_open_bandit_logs(shared_data):
    for name in ("men_bts", "men_random", "women_bts"):
        files.import_history(name, shared_data / f"obd_{name}.csv", **OPEN_BANDIT)
    men = files.evaluate(Experiment("men_bts"), "fixed")
    assert (men.ips.value, men.snips.value) == pytest.approx((0.00300863, 0.00318942), abs=1e-8)
    assert (men.mean_weight, men.largest_weight) == pytest.approx((0.943314, 178.253), rel=1e-5)
    assert "steps of replay" in files.evaluate(Experiment("men_bts"), "thompson").reason
    assert files.evaluate(Experiment("men_random"), "fixed").ips.value == pytest.approx(0.0046)
    assert covers(files.evaluate(Experiment("men_random"), "thompson").replay, 0.0046, 0.05)
    women = files.evaluate(Experiment("women_bts"), "fixed")
    assert (women.trusted, women.ips.value, women.ips.interval) == (False, None, None)
    assert women.ips.untrusted_value == pytest.approx(0.00743758, abs=1e-8)
    assert women.effective_sample_size == pytest.approx(2.078, abs=1e-3)


def test_arms_without_a_weight_get_nobody(logged):
    assert covers(files.evaluate(logged([0.5, 0.25, 0.25]), "fixed:weights=1:1").snips, 0.5, 0.1)


def test_another_split(logged):
    result = files.evaluate(logged([0.6, 0.2, 0.2]), "fixed:weights=0/3/1")
    for estimate in (result.ips, result.snips, result.doubly_robust):
        assert covers(estimate, 0.45, 0.1)


@pytest.mark.parametrize(
    ("policy", "noise", "goal"),
    [("thompson", None, "max"), ("greedy", None, "max"), ("ucb", 0.5, "min")],
)
@pytest.mark.long
def test_replay_agrees_with_the_true_world(logged, policy, noise, goal):
    result = files.evaluate(logged([0.6, 0.2, 0.2], noise=noise, goal=goal), policy)
    steps = int(result.effective_sample_size)
    world = World(MEANS, horizon=steps, noise=noise)
    options = {"goal": goal, "default_reward": None, "runs": 200, "seed": 1, "workers": 1}
    truth = simulate(world, policy=policy, **options).reward.mean() / steps
    assert covers(result.replay, truth, 0.12)


def test_replay_keeps_a_drift(logged):
    log = logged([0.5, 0.25, 0.25], means=np.repeat([[0.9, 0.1, 0.1], [0.1, 0.9, 0.1]], 3000, 0))
    follows, stale = (
        files.evaluate(log, "epsilon-greedy", estimator=estimator).replay.value
        for estimator in ("constant-alpha", "sample-average")
    )
    assert follows > 0.75 > 0.65 > stale


def test_a_log_that_cannot_answer_says_why(mail, save):
    files.import_history(mail(), save("arm,n,successes\na,500,50\nb,500,60\n"))
    assert "no logged probability" in files.evaluate(mail(), "fixed").reason
    one_sided = mail("one-sided", policy="fixed:weights=1/0")
    one_sided.record_many([0, 1] * 100, decisions=one_sided.choose_many(200))
    assert "had no chance" in files.evaluate(one_sided, "thompson").reason
    assert files.evaluate(one_sided, "fixed:weights=1/0").ips.value == 0.5


def test_early_conversions_wait_for_their_window(mail, clock):
    shop = mail(policy="fixed", window="1d")
    shop.record_many([1] * 100, decisions=shop.choose_many(1000)[:100])
    assert "no outcome yet" in files.evaluate(shop, "fixed").reason
    clock.advance(2 * 86_400)
    assert files.evaluate(shop, "fixed").ips.value == pytest.approx(0.1)
