"""Schemathesis makes requests, valid and not, from the service's own OpenAPI document."""

import subprocess
import sys
from pathlib import Path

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
