import numpy as np
import pytest

from liveband.inference.offpolicy.gain import EQUAL, GainSums


def adaptive_run(generator, means_at, size, *, noise=None, floor=0.01):
    """A greedy policy with a floor. Returns the estimate, and its true gain over each baseline."""
    arms = len(means_at(0))
    gain = GainSums(arms, means_at(0)[0])
    truth, (counts, totals) = np.zeros(arms + 1), np.zeros((2, arms))
    for step in range(40):
        means = np.asarray(means_at(step / 40))
        chances = np.full(arms, floor / arms if step else 1 / arms)
        chances[(totals / np.maximum(counts, 1)).argmax()] += 1 - chances.sum()
        drawn = generator.choice(arms, size, p=chances)
        if noise:
            rewards = generator.normal(means[drawn], noise)
        else:
            rewards = (generator.random(size) < means[drawn]).astype(float)
        gain.add(chances[None], np.zeros(size, int), drawn, rewards)
        truth += (
            size * (chances - np.vstack([np.eye(arms), [1 / arms] * arms])) @ (means - means[0])
        )
        counts = 0.8 * counts + np.bincount(drawn, minlength=arms)
        totals = 0.8 * totals + np.bincount(drawn, rewards - means_at(0)[0], arms)
    return gain, truth


@pytest.mark.parametrize(
    ("means_at", "size", "noise"),
    [
        (lambda x: [0.25, 0.75, 0.5], 100, None),
        (lambda x: [0.04, 0.05, 0.03], 500, None),
        (lambda x: [0.9, 0.99], 100, None),  # the neglected arm is the noisy one
        (lambda x: [0.1 + 0.6 * x] * 3, 200, None),  # plain means would credit the policy for this
        (lambda x: [0.7, 0.3] if x < 0.5 else [0.3, 0.7], 200, None),
        (lambda x: [1e9, 1e9 + 1], 100, 1.0),
    ],
)
@pytest.mark.long
def test_the_interval_covers_the_true_gain(means_at, size, noise):
    generator = np.random.default_rng(1)
    runs = [adaptive_run(generator, means_at, size, noise=noise) for _ in range(120)]
    for baseline in (EQUAL, 0, 1):
        total, low, high = np.array([gain.over(baseline) for gain, _ in runs]).T
        truth = np.array([truth[baseline] for _, truth in runs])
        errors = total - truth
        assert np.mean((low <= truth) & (truth <= high)) >= 0.9
        assert abs(errors.mean()) < 3.5 * errors.std() / np.sqrt(len(runs))
        assert np.median(high - total) < 1.5 * 1.96 * errors.std()
    _, low, high = np.array([gain.over_best()[1] for gain, _ in runs]).T
    truth = np.array([truth[:EQUAL].min() for _, truth in runs])
    assert np.mean((low <= truth) & (truth <= high)) >= 0.9


def test_an_equal_split_gains_exactly_nothing_even_as_arms_are_added():
    gain = GainSums(3, 0.0)
    chances = np.array([[0.5, 0.5, 0], [1 / 3] * 3])
    gain.add(chances, np.array([0, 0, 1]), np.array([0, 1, 2]), np.array([5.0, 1, 9]))
    assert gain.over(EQUAL) == (0, 0, 0)


def test_a_few_conversions_are_not_enough():
    gain, _ = adaptive_run(np.random.default_rng(1), lambda x: [0.001, 0.002], 50)
    assert not gain.informed
