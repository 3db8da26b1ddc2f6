"""One run of a policy that gives each visitor their own chances."""

import numpy as np

from liveband.estimators.context import fitting
from liveband.estimators.context.model import Model
from liveband.evidence.arrays import Floats, Ints
from liveband.evidence.sample import Sample
from liveband.policies import allocation, contextual
from liveband.sim.engine.delayed_feed import DelayedFeed
from liveband.sim.engine.feed import Drawn, Known
from liveband.sim.engine.job import Job
from liveband.sim.world.truth import Span, Truth


class ContextFeed(DelayedFeed):
    """Keeps the sample that serving would, and fits the model as often."""

    def __init__(self, job: Job, truth: Truth, runs: int, rng: np.random.Generator) -> None:
        assert runs == 1
        super().__init__(job, truth, runs, rng)
        self._sample, self._due = Sample(), job.settings.warmup
        self._chooser: contextual.Chooser | None = None

    def standing(self, ordinary: Ints) -> Ints:
        """How many decisions to draw next, given for how many an ordinary allocation stands."""
        left = np.array([self._due - self._sample.count])
        return left if self._chooser else np.minimum(left, ordinary)

    def known(self, step: Ints) -> Known:
        known, settings, sample = super().known(step), self._job.settings, self._sample
        if self._due <= sample.count < self._job.world.horizon:
            arms = len(settings.arms)
            fit = fitting.fit(
                sample, self.delay(step), self.history(), arms=arms, goal=settings.goal
            )
            model = Model.of(fit) if fit else None
            self._due = sample.count + contextual.lifetime(model, len(sample))
            self._chooser = (
                contextual.Chooser(model, range(arms), floor=settings.floor_in_force)
                if model
                else None
            )
        return known

    def draw(self, chances: Floats, span: Span, step: Ints, size: Ints) -> Drawn:
        steps = np.arange(step[0], step[0] + size[0])
        contexts = {key: column[steps] for key, column in self._job.world.contexts.items()}
        own = self._chooser.many(contexts, len(steps)) if self._chooser else chances
        arm = allocation.draw(own, self._rng.random(len(steps)))
        served = np.arange(len(steps)), arm
        probabilities = np.broadcast_to(own, (len(steps), own.shape[1]))[served]
        self._sample.add(steps, arm, probabilities, contexts, steps / self._job.world.per_second)
        drawn, each = self.serve(chances, span, arm[None]), self._truth.of_steps(steps)
        # The span's averages hold only for arms that are drawn without regard to the visitor.
        drawn.gained[1:, 0] = each.best[served].sum(), each.gap[served].sum()
        return drawn

    def reported(self, steps: Floats, rewards: Floats, delays: Floats) -> None:
        self._sample.score(steps.astype(np.int64), rewards, delays)
