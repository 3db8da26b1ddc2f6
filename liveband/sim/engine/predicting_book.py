"""The verdict's sums where visitors have contexts, from which it predicts their rewards."""

import numpy as np

from liveband.evidence.arrays import Bools, Floats, Ints
from liveband.evidence.contexts import Columns
from liveband.inference.sequential import columns, predictor
from liveband.inference.sequential.pairs import Drawn, PairSums
from liveband.inference.sequential.predictor import Predictor
from liveband.sim.engine.books import DelayedBook
from liveband.sim.engine.job import Job


class PredictingBook(DelayedBook):
    """Predictors take over when they would in serving. None is fitted again for a straggler."""

    def __init__(self, job: Job, runs: int) -> None:
        super().__init__(job, runs)
        self._first_blocks = predictor.first_blocks(np.diff(self._starts).astype(float))
        self._predictors: list[dict[int, Predictor]] = [{0: Predictor()} for _ in range(runs)]
        # For each decision: its allocation, and in each run its arm and its timely reward.
        self._row = np.zeros(job.world.horizon, np.int64)
        self._arm = np.zeros((runs, job.world.horizon), np.int64)
        self._timely = np.full(self._arm.shape, np.nan)
        self._chances: list[Floats] = []
        self._count, self._changed = 0, np.zeros((len(self._starts), runs), dtype=bool)

    def add_decisions(self, step: int, chances: Floats, arm: Ints) -> None:
        super().add_decisions(step, chances, arm)
        self._count = step + arm.shape[1]
        self._row[step : self._count], self._arm[:, step : self._count] = len(self._chances), arm
        self._chances.append(chances)
        self._changed[self._block_of(np.arange(step, self._count))] = True

    def add_reports(
        self, run: Ints, step: Floats, arm: Ints, reward: Floats, timely: Bools, chances: Floats
    ) -> None:
        super().add_reports(run, step, arm, reward, timely, chances)
        self._timely[run[timely], step[timely].astype(np.int64)] = reward[timely]
        self._changed[self._block_of(step), run] = True

    def keep(self, rows: Bools) -> None:
        super().keep(rows)
        self._arm, self._timely = self._arm[rows], self._timely[rows]
        self._changed, self._chances = self._changed[:, rows], [own[rows] for own in self._chances]
        self._predictors = [self._predictors[run] for run in np.flatnonzero(rows)]

    def _tested(self, settled: Bools) -> PairSums:
        for block, run in np.argwhere(settled & self._changed[: len(settled)]).tolist():
            self._changed[block, run] = False
            if model := self._predictor(run, int(self._first_blocks[block])):
                self._predict(block, run, model)
        return self._blocks.sums

    def _predictor(self, run: int, first: int) -> Predictor:
        if first not in self._predictors[run]:
            start = self._starts[predictor.first_to_learn_from(self._starts, first)]
            steps = np.arange(start, self._starts[first])[: predictor.MOST_ROWS]
            values = self._values(run, steps)
            counted = values[columns.COUNTED] > 0
            self._predictors[run][first] = predictor.fit(
                self._contexts(steps[counted]), values[columns.TOTAL, counted], self._bounds
            )
        return self._predictors[run][first]

    def _predict(self, block: int, run: int, model: Predictor) -> None:
        """Work out the block's further columns afresh."""
        steps = np.arange(self._starts[block], min(self._starts[block + 1], self._count))
        predicted = model.predict(self._contexts(steps), len(steps))
        values = model.extended(self._values(run, steps), predicted)
        used, row = np.unique(self._row[steps], return_inverse=True)
        chances = np.array([self._chances[each][run] for each in used])
        parts = list(Drawn(chances, row, self._arm[run, steps], values).weighed(self._pairs))
        self._blocks.widen(len(values))
        for place, whole in enumerate(self._blocks.sums[1:], 1):
            further = sum(part[place][columns.COLUMNS :, 0, ..., 0] for part in parts)
            whole[columns.COLUMNS :, block, ..., run] = further

    def _values(self, run: int, steps: Ints) -> Floats:
        return self._columns(self._timely[run, steps], self._timely[run, steps])

    def _contexts(self, steps: Ints) -> Columns:
        return {key: column[steps] for key, column in self._job.world.contexts.items()}
