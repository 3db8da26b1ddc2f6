"""One stream of events, with delay, gives a real experiment and the simulator equal evidence."""

from dataclasses import dataclass

import numpy as np
import pytest

from liveband import Experiment
from liveband.evidence import weighing
from liveband.evidence.delay import Delay
from liveband.experiment import ledger_of
from liveband.inference import gates
from liveband.serving import snapshot, verdict_cache
from liveband.sim import World
from liveband.sim.engine import delayed_feed
from liveband.sim.engine.job import Job
from liveband.sim.world.truth import Truth

RATES, MEDIAN_DELAYS = np.array([0.3, 0.5, 0.4]), np.array([20.0, 150.0, 60.0])
ROUNDS, VISITORS, RUNS = 30, 40, 2  # one visitor a second


@dataclass
class Stream:
    reports: str = "conversions"
    rewards: str = "binary"
    estimator: str = "auto"
    policy: str = "thompson"
    stop: str | None = None

    def outcomes(self, rng, arms):
        """Rewards, and the seconds until each is reported."""
        values = (rng.random(arms.shape) < RATES[arms]) * 1.0
        if self.rewards == "number":
            values *= rng.lognormal(size=arms.shape)
        waits = MEDIAN_DELAYS[arms] * rng.lognormal(size=arms.shape)
        return values, np.where((values != 0) | (self.reports == "all"), waits, np.inf)

    def moments(self):
        """Yields real experiments, and the feed with a run for each, after each round."""
        design = {key: getattr(self, key) for key in ("rewards", "estimator", "policy")}
        design["window"] = 400
        rng, now, post = np.random.default_rng(0), 0.0, [[] for _ in range(RUNS)]
        world = World(RATES, ROUNDS * VISITORS, arrivals="1/s", delay=60, reports=self.reports)
        truth = Truth(world, np.zeros((RUNS, 3)), 1.0, rng)
        feed = delayed_feed.DelayedFeed(
            Job.declare(world, design | {"stop": self.stop}), truth, RUNS, rng
        )
        served = [
            Experiment(f"run-{run}", range(3), db=":memory:", clock=lambda: now, seed=run, **design)
            for run in range(RUNS)
        ]
        for _ in range(ROUNDS):
            decisions = []
            for _ in range(VISITORS):
                decisions.append([experiment.choose() for experiment in served])
                now += 1
            arms = np.array([[decision.arm for decision in step] for step in decisions]).T
            values, waits = self.outcomes(rng, arms)
            feed.take(np.full((RUNS, 3), 1 / 3), arms, values, waits)
            for run, experiment in enumerate(served):
                ats = now - VISITORS + np.arange(VISITORS) + waits[run]
                post[run] += zip(ats, values[run], (step[run] for step in decisions), strict=True)
                for at, value, decision in post[run]:
                    if at <= now:
                        experiment.record(value, decision=decision, at=at)
                post[run] = [letter for letter in post[run] if now < letter[0] < np.inf]
            yield served, feed, feed.known(np.full(RUNS, int(now)))

    def compare(self):
        """Equal but for rounding, since the two add up in different orders."""
        for served, feed, known in self.moments():
            for run, experiment in enumerate(served):
                real = ledger_of(experiment).snapshot()
                pairs = [
                    *zip(real.history.sums, feed.history().sums, strict=True),
                    (real.evidence.mean, known.evidence.mean),
                    (real.evidence.weight, known.evidence.weight),
                    (real.evidence.variance, known.evidence.variance),
                    (real.situation(range(3)).waiting, known.waiting),
                ]
                answers = (real.delay, feed.delay(np.full(RUNS, real.count)))
                for ask in ("heard_until", "wait", "only_conversions"):
                    pairs.append([getattr(delay, ask) for delay in answers])
                pairs += zip(*(delay.outstanding(100) for delay in answers), strict=True)
                pairs += zip(*(delay.late for delay in answers), strict=True)
                for ours, simulated in pairs:
                    np.testing.assert_allclose(ours[0], simulated[run], rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize(
    "stream",
    [
        Stream(),
        Stream(reports="all"),
        Stream(rewards="number", estimator="half-life:duration=5m"),
        Stream(estimator="constant-alpha:alpha=0.02"),
    ],
    ids=["conversions", "every outcome", "revenue, by half-life", "constant alpha"],
)
def test_one_stream_gives_equal_evidence(stream):
    stream.compare()


@pytest.mark.parametrize("reports", ["conversions", "all"])
def test_one_stream_gives_equal_verdicts(reports):
    *_, (served, feed, _) = Stream(reports, policy="fixed", stop="verdict").moments()
    simulated = feed.case(np.full(RUNS, ROUNDS * VISITORS))
    for run, experiment in enumerate(served):
        handle = ledger_of(experiment)
        seen = handle.snapshot()
        # The simulator settles whole blocks, so serving is stopped at the same decision.
        seen.delay.heard_until = simulated.tracker.period[1, run] + seen.delay.wait
        real = verdict_cache.measure(handle, seen, 0.05).case
        assert real.tracker.decisions[0] == simulated.tracker.decisions[run] > 700
        pairs = [*zip(real.contrasts, simulated.contrasts, strict=True)]
        pairs += [(real.needs(), simulated.needs())]
        pairs += [(real.totals.plain.T, simulated.totals.plain.T)]
        for ours, theirs in pairs:
            np.testing.assert_allclose(ours[0], theirs[run], rtol=1e-9, atol=1e-9)
        ours, theirs = (
            gates.rule(case, None, gates.Health(), lambda _: None) for case in (real, simulated)
        )
        assert ours.gate[0] == theirs.gate[run] > gates.Gate.NO_REWARDS


class WithoutDelay:
    """Stands in for the model of delay on one side, and counts every silence as the default."""

    @staticmethod
    def history(delay):
        return weighing.history(Delay(delay.summary, delay.now + 1e6))


@pytest.mark.parametrize("side", [snapshot, delayed_feed], ids=["served", "simulated"])
def test_the_comparison_fails_if_one_side_ignores_delay(monkeypatch, side):
    monkeypatch.setattr(side, "weighing", WithoutDelay)
    with pytest.raises(AssertionError):
        Stream().compare()


def test_the_comparison_fails_if_the_simulator_delivers_at_once(monkeypatch):
    due = delayed_feed._Post.due
    monkeypatch.setattr(delayed_feed._Post, "due", lambda post, step: due(post, step + 10**6))
    with pytest.raises(AssertionError):
        Stream().compare()
