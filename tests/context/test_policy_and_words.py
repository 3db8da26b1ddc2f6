"""What is said of a personalising experiment agrees with what it serves."""

import numpy as np
import pytest

from liveband import Experiment


def serve(experiment, clock, rng, earn):
    """A thousand visitors, of whom 30% are on phones."""
    for _ in range(5):
        on_phone = rng.random(200) < 0.3
        devices = np.where(on_phone, "phone", "laptop").tolist()
        made = experiment.choose_many(contexts=[{"device": each} for each in devices])
        on_b = np.array([each.arm == "b" for each in made])
        experiment.record_many(earn(on_phone, on_b), decisions=made)
        clock.advance(20_000)


def test_no_arm_ships_while_the_policy_prefers_another_for_many(clock):
    rng, held = np.random.default_rng(7), 0
    settings = {"policy": "contextual", "floor": 0.3, "reports": "all", "min_duration": 0}
    shop = Experiment("x", ["a", "b"], db=":memory:", clock=clock, seed=7, **settings)

    def earn(on_phone, on_b):
        """b is far better on laptops, and slightly worse on phones."""
        return rng.random(200) < np.where(on_b, 0.4, np.where(on_phone, 0.43, 0.05))

    for _ in range(4):
        serve(shop, clock, rng, earn)
        verdict, explained = shop.verdict(), shop.explain()
        if shop.stats(by="device")["phone"]["a"].probability > 0.55:
            assert verdict.action == "wait"
            if verdict.winner:
                held += 1
                assert explained.served_otherwise == pytest.approx(0.3, abs=0.05)
                assert "prefers another arm" in str(explained)
    assert held


def test_each_segment_shows_its_own_traffic(clock):
    rng = np.random.default_rng(1)
    shop = Experiment("x", ["a", "b"], db=":memory:", policy="contextual", clock=clock, seed=1)
    for _ in range(3):
        serve(shop, clock, rng, lambda phone, b: rng.random(200) < np.where(phone == b, 0.5, 0.1))
    by_device = shop.stats(by="device")
    for device, arm in (("phone", "b"), ("laptop", "a")):
        made = shop.choose(context={"device": device})
        assert made.arm == arm
        assert by_device[device][arm].probability == pytest.approx(made.probability, abs=0.01)
