"""No call may scan the ledger. SQLite counts its own steps, so nothing here is timed."""

import pytest

from liveband import Experiment

CALLS = {
    "choose": lambda e: e.choose().record(1),
    "sticky": lambda e: (e.choose("new"), e.choose(5), e.record(1, unit="new")),
    "correct": lambda e: e.record(0, unit=5, replace=True),
    "batch": lambda e: e.record_many([1, 1], units=[1, 2]) + e.choose_many(units=[1, "other"]),
    "stats": lambda e: Experiment("x", db=e.service.database.label).stats(),
    "history": lambda e: e.history(),
}


@pytest.mark.parametrize("estimator", ["auto", "constant-alpha"])
def test_a_call_takes_as_many_steps_on_a_long_ledger(tmp_path, estimator):
    steps = {}
    for size in (4000, 40_000):
        experiment = Experiment("x", ["a", "b"], db=tmp_path / f"{size}.db", estimator=estimator)
        experiment.record_many([1] * size, decisions=experiment.choose_many(units=range(size)))
        for name, call in CALLS.items():
            experiment.dispose()
            counted = []
            with experiment.service.database.read() as session:
                session.cursor.connection.set_progress_handler(lambda c=counted: c.append(1), 10)
            call(experiment)
            experiment.stats()
            steps[name, size] = len(counted)
    for name in CALLS:
        assert 0 < steps[name, 40_000] < 3 * steps[name, 4000], name
