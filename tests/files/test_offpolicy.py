import csv

import numpy as np
import pytest

from liveband.inference.offpolicy.weighted import Weighted

MEANS = np.array([0.1, 0.3, 0.2])
TARGET = np.array([0.5, 0.2, 0.3])


def weighted(arms, chances, rewards, target=TARGET, binary=True):
    sums = Weighted(target, binary=binary)
    sums.add(arms, chances, rewards)
    return sums


def uniform_on(path, arms):
    with path.open() as stream:
        rows = [(r["item_id"], r["propensity_score"], r["click"]) for r in csv.DictReader(stream)]
    item, chance, click = np.array(rows, dtype=float).T
    return weighted(item.astype(int), chance, click, np.full(arms, 1 / arms))


def test_open_bandit_men(shared_data):
    sums = uniform_on(shared_data / "obd_men_bts.csv", 34)
    ips, snips, _ = sums.estimates(0.05, trusted=True)
    assert sums.objection() is None
    assert (ips.value, snips.value) == pytest.approx((0.00300863, 0.00318942), abs=1e-8)
    assert (ips.standard_error, snips.standard_error) == pytest.approx((77e-5, 83e-5), abs=5e-6)
    assert sums.effective_sample_size == pytest.approx(655.710, abs=1e-3)


def test_open_bandit_women_cannot_be_trusted(shared_data):
    assert "69% of all weight" in uniform_on(shared_data / "obd_women_bts.csv", 46).objection()


def test_intervals_cover_the_truth_on_adaptive_logs():
    rng, covered = np.random.default_rng(1), []
    for _ in range(300):
        sums, chances = Weighted(TARGET, binary=True), np.full(3, 1 / 3)
        for _ in range(4):
            arms = rng.choice(3, 400, p=chances)
            rewards = (rng.random(400) < MEANS[arms]).astype(float)
            sums.add(arms, chances[arms], rewards)
            chances = 0.1 + 0.7 * np.eye(3)[np.bincount(arms, rewards, 3).argmax()]
        intervals = [each.interval for each in sums.estimates(0.05, trusted=True)]
        covered.append([low <= TARGET @ MEANS <= high for low, high in intervals])
    assert np.mean(covered, axis=0) == pytest.approx([0.95] * 3, abs=0.035)


def test_large_rewards_keep_their_precision():
    rng, chances = np.random.default_rng(2), np.array([0.2, 0.6, 0.2])
    arms = rng.choice(3, 5000, p=chances)
    rewards = rng.normal(MEANS[arms])
    near, far = (
        weighted(arms, chances[arms], rewards + shift, binary=False).estimates(0.05, trusted=True)
        for shift in (0, 1e9)
    )
    assert far[0].value == pytest.approx(np.mean(TARGET[arms] / chances[arms] * (rewards + 1e9)))
    for plain, shifted in zip(near[1:], far[1:], strict=True):
        assert shifted.value - 1e9 == pytest.approx(plain.value, abs=1e-5)
        assert shifted.standard_error == pytest.approx(plain.standard_error, rel=1e-4)


def test_wrong_probabilities_are_noticed():
    arms = np.arange(3000) % 3
    assert "instead of 1" in weighted(arms, np.full(3000, 0.5), arms % 2.0).objection()
