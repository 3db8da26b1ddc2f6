"""Every example in the docs runs.

A page's python and sh blocks run in order, in one folder. A block with a file name after its
language is written to that file.
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import ROOT, warm_program

from liveband.cli import JOBS
from liveband.inputs import limits

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^```(\w+) ?(\S*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
SHELL = "import subprocess; subprocess.run(['bash', '-eo', 'pipefail', '-c', {!r}], check=True)"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_run(page):
    steps = []
    for language, file, text in BLOCK.findall(page.read_text()):
        if file:
            steps.append(f"import pathlib; pathlib.Path({file!r}).write_text({text!r})")
        elif language in ("python", "sh"):
            steps.append(text if language == "python" else SHELL.format(text))
    shutil.copytree(ROOT / "examples", "examples")
    programs = [warm_program().parent, Path(sys.executable).parent, os.environ["PATH"]]
    path = os.pathsep.join(map(str, programs))
    done = subprocess.run(
        [sys.executable, "-c", "\n".join(steps)],
        env=os.environ | {"PATH": path},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text()):
        assert (page.parent / target).exists(), target


def test_the_reference_has_every_command_and_limit():
    reference = (ROOT / "docs" / "reference.md").read_text()
    for command in (name for job in JOBS.values() for name in job):
        assert f"`{command}" in reference
    for limit in (limits.ARMS, limits.NAME_LENGTH, limits.UNIT_LENGTH, limits.BATCH):
        assert f"{limit:,}" in reference
