"""Installed outside the checkout, the README's first example and the demo run."""

import os
import re
import subprocess
import sys

import pytest
from support import ROOT


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("source", ["wheel", pytest.param("git", marks=pytest.mark.long)])
def test_an_installed_copy(tmp_path, source):
    if source == "wheel":
        # The other case builds in isolation, which checks the build's requirements.
        run(sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, ROOT)
        (package,) = tmp_path.glob("*.whl")
    else:
        package = f"git+{ROOT.as_uri()}"
    site = tmp_path / "site"
    run(sys.executable, "-m", "pip", "install", "--no-deps", "--target", site, package)
    assert (site / "liveband" / "migrations" / "versions").exists()
    example = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1]
    env = os.environ | {"PYTHONPATH": str(site)}
    where = run(sys.executable, "-c", f"{example}\nimport liveband; print(liveband)", env=env)
    assert str(site) in where and "ship green" in where
    assert "patients cured" in run(site / "bin" / "liveband", "demo", "--patients", "1", env=env)
