"""The ten-armed testbed beside reference values from an independent script.

python benchmarks/testbed.py
"""

import math

from liveband.sim import simulate_spec
from liveband.sim.world import builtin

# Reward and % optimal over steps 901 to 1000, and reward over all steps, each with its error.
REFERENCE = {
    "greedy": (1.033, 0.013, 36.2, 1.1, 1.024, 0.013),
    "ε=0.01": (1.320, 0.014, 60.9, 1.1, 1.194, 0.013),
    "ε=0.1": (1.372, 0.013, 79.6, 0.7, 1.308, 0.012),
    "greedy, Q₁=5, α=0.1": (1.496, 0.014, 84.9, 0.7, 1.294, 0.013),
    "ε=0.1, Q₁=0, α=0.1": (1.355, 0.012, 75.4, 0.7, 1.251, 0.011),
    "UCB, c=2": (1.513, 0.014, 85.7, 0.5, 1.416, 0.014),
    "gradient, α=0.1, baseline, means +4": (5.520, 0.014, 85.2, 0.7, 5.370, 0.013),
    "gradient, α=0.4, baseline, means +4": (5.442, 0.014, 74.7, 1.0, 5.381, 0.014),
    "gradient, α=0.1, no baseline, means +4": (5.208, 0.015, 48.6, 1.1, 5.088, 0.015),
    "gradient, α=0.4, no baseline, means +4": (4.797, 0.018, 27.5, 1.0, 4.748, 0.018),
}
UCB_SPIKE = (0.04, 1.08, 0.98, 0.86)  # the reward at steps 10 to 13
OPTIMISTIC_SPIKE = (9.8, 43.2, 25.4, 16.5)  # % optimal
STUDY = (
    (1.182, 1.231, 1.282, 1.301, 1.288, 1.130),
    (1.089, 1.278, 1.384, 1.386, 1.352, 1.304, 1.097, 0.919),
    (1.406, 1.427, 1.460, 1.454, 1.480, 1.392, 1.180),
    (1.338, 1.414, 1.469, 1.394, 1.317),
)


def figures(results):
    """Each label, our figure, the reference and its standard error."""
    for name, row in REFERENCE.items():
        result = results[name]
        yield f"{name}: late reward", result.mean_reward[900:].mean(), *row[:2]
        yield f"{name}: late % optimal", 100 * result.optimal_share[900:].mean(), *row[2:4]
        yield f"{name}: reward", result.mean_reward.mean(), *row[4:]
    for step, reward, share in zip(range(10, 14), UCB_SPIKE, OPTIMISTIC_SPIKE, strict=True):
        yield f"UCB: reward at step {step}", results["UCB, c=2"].mean_reward[step - 1], reward, 0.03
        ours = 100 * results["greedy, Q₁=5, α=0.1"].optimal_share[step - 1]
        error = math.sqrt(share * (100 - share) / 2000)
        yield f"Q₁=5: % optimal at step {step}", ours, share, error
    for designs, rewards in zip(builtin.BOOK_STUDY.values(), STUDY, strict=True):
        for design, reward in zip(designs.values(), rewards, strict=True):
            ours = results[design["name"]].mean_reward.mean()
            yield f"study, {design['name']}: reward", ours, reward, 0.014


if __name__ == "__main__":
    print(f"{'':58}{'liveband':>9}{'reference':>11}{'z':>6}")
    scores = []
    for label, ours, reference, error in figures(simulate_spec("testbed", seed=1)):
        # Both sides rest on 2,000 runs, so they have the same error.
        scores.append((ours - reference) / (error * math.sqrt(2)))
        print(f"{label:58}{ours:9.3f}{reference:11.3f}{scores[-1]:6.1f}")
    print(
        f"{len(scores)} figures; the largest |z| is {max(map(abs, scores)):.1f} (target: under 3.5)"
    )
