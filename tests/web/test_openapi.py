"""Schemathesis makes requests, valid and not, from the service's own OpenAPI document."""

import subprocess
import sys
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st
from service import serving, totals

from liveband import Experiment, Metric

CHECKS = (
    "not_a_server_error,status_code_conformance,content_type_conformance,"
    "response_schema_conformance"
)
# Most requests name an experiment that exists, or they would all end at the 404.
SETTINGS = """
[dictionaries.names]
values = ["shop"]

[parameters]
"path.name" = { dictionary = "names", probability = 0.9 }
"path.key" = { dictionary = "names", probability = 0.9 }
"""


def test_schemathesis_finds_no_server_error_and_no_undocumented_answer(sqlite_db):
    metrics = {"latency": Metric("mean")}
    shop = Experiment("shop", ["blue", "green"], db=sqlite_db, rewards="number", metrics=metrics)
    Path("schemathesis.toml").write_text(SETTINGS)
    with serving(sqlite_db) as http:
        line = [Path(sys.executable).with_name("schemathesis"), "run", f"{http.url}/openapi.json"]
        line += ["--checks", CHECKS, "--phases", "fuzzing", "--max-examples", "12", "--seed", "1"]
        done = subprocess.run(line, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stdout + done.stderr
    assert totals(shop)[0] > 0


def test_odd_values_in_well_formed_calls_are_no_server_error(sqlite_db):
    """Schemathesis seldom guesses a known unit or a targeting key, and so stops at the checks."""
    metrics = {"latency": Metric("mean"), "each": Metric("ratio", of="reward", per="reward")}
    shop = Experiment("shop", ["blue", "green"], db=sqlite_db, rewards="number", metrics=metrics)
    shop.choose("ann")
    numbers = st.integers() | st.floats(allow_nan=False, allow_infinity=False)
    scalars = st.none() | st.booleans() | numbers | st.text()
    times = st.none() | numbers | st.datetimes().map(str) | st.dates().map(str)
    attributes = st.dictionaries(st.text(), scalars | st.lists(scalars), max_size=3)
    metric, key = st.sampled_from([None, "latency", "each"]), st.none() | st.text() | st.integers()
    seen = set()

    @settings(max_examples=60)
    @given(numbers, times, metric, key, st.booleans(), attributes)
    def check(reward, at, metric, key, replace, attributes):
        shared = {"metric": metric, "at": at, "replace": replace, "once": "k"}
        context = {"targetingKey": key, "experiments": ["shop"], **attributes}
        for answer in (
            http.call("record", reward=reward, unit="ann", key=key, **shared),
            http.call("record_many", rewards=[reward], units=["ann"], keys=[key], **shared),
            http.call("choose", unit=key, context=attributes),
            http.post("/ofrep/v1/evaluate/flags", {"context": context}),
        ):
            assert answer.status < 500
            seen.add(answer.status)

    with serving(sqlite_db) as http:
        check()
    assert {200, 400} <= seen
