"""A time limit's TimeoutError is an OSError, but no fault of a file."""

from pathlib import Path

import pytest

from liveband import Experiment, files, operations
from liveband.store.sqlite.database import Sqlite


@pytest.mark.parametrize(
    ("job", "step"),
    [
        ("backup", "os.fsync"),
        ("backup", "pathlib.Path.touch"),
        ("export", "os.fsync"),
        ("outcomes", "pickle.dump"),
        ("outcomes", "codecs.lookup"),
    ],
)
def test_it_reaches_the_caller_and_leaves_nothing(save, monkeypatch, job, step):
    experiment = Experiment("t", ["a", "b"], db="t.db")
    experiment.choose("ann")
    jobs = {
        "backup": lambda: operations.backup("out", db="t.db"),
        "export": lambda: files.export(experiment, "out"),
        "outcomes": lambda: files.outcomes(experiment, save("unit\nann\n")),
    }

    def strike(*_):
        raise TimeoutError("limit")

    with monkeypatch.context() as patch:
        patch.setattr(step, strike)
        with pytest.raises(TimeoutError, match="limit"):
            jobs[job]()
    assert not [*Path().glob(".liveband-*"), *Path().glob("out")]


def test_a_half_built_database_is_dropped_quietly():
    assert Sqlite.__new__(Sqlite).__del__() is None
