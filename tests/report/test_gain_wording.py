"""Where lower is better, a gain's words and figures point the same way."""

import pytest

from liveband.results import Gain


def saved(total, low, high):
    figures = {"total": total, "per_decision": total / 100, "interval": (low, high)}
    return Gain(name="x", vs="equal", decisions=100, reward_kind="number", goal="min", **figures)


@pytest.mark.parametrize(
    ("gain", "way"), [(saved(500, 300, 800), "less"), (saved(-500, -800, -300), "more")]
)
def test_a_clear_difference_has_no_sign_to_contradict_it(gain, way):
    assert str(gain).startswith(f"About 500 {way} in total reward")
    assert str(gain).endswith(f"interval is 300 to 800 {way}.")
    assert gain.about_decisions().startswith(f"That is 5 {way} each")


def test_an_unclear_one_is_called_a_saving():
    assert "The saving's estimate is +500" in str(saved(500, -300, 1300))
