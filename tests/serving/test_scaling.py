"""No call may scan the ledger. The databases count their own work, so nothing here is timed."""

import pytest

from liveband import Experiment
from liveband.experiment import ledger_of
from liveband.files import records
from liveband.report import report

CALLS = {
    "choose": lambda e: e.choose().record(1),
    "sticky": lambda e: (e.choose("new"), e.choose(5), e.record(1, unit="new")),
    "correct": lambda e: e.record(0, unit=5, replace=True),
    "batch": lambda e: e.record_many([1, 1], units=[1, 2]) + e.choose_many(units=[1, "other"]),
    "stats": lambda e: Experiment("x", db=ledger_of(e).database.label).stats(),
    "history": lambda e: e.history(),
}


@pytest.mark.parametrize("estimator", ["auto", "constant-alpha"])
def test_a_call_takes_as_many_steps_on_a_long_ledger(tmp_path, clock, estimator):
    steps, clock.now = {}, 1_700_000_000.0
    for size in (4000, 40_000):
        settings = {"estimator": estimator, "clock": clock, "seed": 1}
        experiment = Experiment("x", ["a", "b"], db=tmp_path / f"{size}.db", **settings)
        # One huge batch would be cut by the machine's speed, and leave a tail of any length.
        for start in range(0, size, 4000):
            made = experiment.choose_many(units=range(start, start + 4000))
            experiment.record_many([1] * 4000, decisions=made)
        for name, call in CALLS.items():
            experiment.dispose()
            counted = []
            with ledger_of(experiment).database.read() as session:
                session.cursor.connection.set_progress_handler(lambda c=counted: c.append(1), 10)
            call(experiment)
            experiment.stats()
            steps[name, size] = len(counted)
    for name in CALLS:
        assert 0 < steps[name, 40_000] < 3 * steps[name, 4000], name


@pytest.mark.parametrize("analysed", [False, True], ids=["no statistics", "outdated statistics"])
def test_postgres_reads_few_rows_whatever_its_statistics(postgres_db, analysed):
    other, experiment = (
        Experiment(name, ["a", "b"], db=postgres_db, policy="thompson") for name in "yx"
    )
    database, size = ledger_of(experiment).database, 5000
    with database.read() as session:
        for table in ("decisions", "rewards"):
            session.cursor.execute(f"ALTER TABLE liveband_{table} SET (autovacuum_enabled = false)")
        if analysed:
            other.record_many([1] * size, decisions=other.choose_many(units=range(size)))
            session.cursor.execute("ANALYZE")
    for unit in range(-30, 0):  # statements are prepared, and planned for good, while it is small
        experiment.choose().record(1)
        experiment.choose(unit), experiment.record(1, unit=unit), experiment.stats()
    experiment.record_many([1] * size, decisions=experiment.choose_many(units=range(size)))

    def rows_read(call):
        query = "SELECT sum(seq_tup_read + idx_tup_fetch) FROM pg_stat_xact_user_tables"
        with database.write() as session:
            before = session.cursor.execute(query).fetchone()[0]
            call(experiment)
            experiment.stats()
            return session.cursor.execute(query).fetchone()[0] - before

    for name in ("choose", "sticky", "correct", "batch", "history"):
        assert 0 < rows_read(CALLS[name]) < 500, name
    for whole in (Experiment.verdict, report, lambda e: list(records(e))):
        assert size < rows_read(whole) < 20 * size, whole
    assert 0 < rows_read(Experiment.check) < size, "it reuses the verdict's sums"
