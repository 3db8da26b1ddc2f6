"""A short run of benchmarks/crashes.py."""

import random
import runpy

from support import ROOT

from liveband.operations import upgrade

HARNESS = runpy.run_path(str(ROOT / "benchmarks" / "crashes.py"))


def test_kills_while_serving_lose_no_acknowledged_call(db, tmp_path):
    found = HARNESS["serving"](db, tmp_path, 15, random.Random(1))
    assert found["lost or torn"] == 0
    assert found["acknowledged calls"] > 400


def test_loads_that_are_killed_and_run_again_count_exactly(db, tmp_path):
    found = HARNESS["loading"](db, tmp_path, 6, random.Random(1), rows=1500)
    assert found == {"kills": 6, "loads with wrong counts": 0}


def test_kills_during_the_first_run_leave_a_usable_database(db, tmp_path):
    upgrade("warm.db")
    assert HARNESS["migration"](db, tmp_path, 6, random.Random(1))["kills"] == 6
