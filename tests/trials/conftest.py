from dataclasses import replace

import pytest

from liveband.sim.design import trial


@pytest.fixture
def design_only(monkeypatch):
    """Name the rows that a test reads, as (design, scenario). The others get a token few runs.

    Each simulation has its own random stream, so the named rows are as they would have been.
    """
    measure = trial._Bench.measure

    def only(*rows):
        def measured(bench, design, scenario, rules):
            if (design, scenario) not in rows:
                bench = replace(bench, brief=replace(bench.brief, runs=10))
            return measure(bench, design, scenario, rules)

        monkeypatch.setattr(trial._Bench, "measure", measured)

    return only
