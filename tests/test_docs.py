"""The examples of the docs run, their links lead somewhere, and the reference is complete.

A page's python and sh blocks run in order, in one folder. A block with a file name after its
language is written to that file.
"""

import dataclasses
import inspect
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import click
import pytest
from support import ROOT, warm_program

import liveband
from liveband.cli import main
from liveband.inputs import limits
from liveband.results import Verdict

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^```(\w+) ?(\S*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
SHELL = "import subprocess; subprocess.run(['bash', '-eo', 'pipefail', '-c', {!r}], check=True)"
REFERENCE = [page for page in PAGES if page.read_text().startswith("# Reference")]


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


def anchors(page):
    """Those that GitHub makes of its headings."""
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        assert not anchor or anchor in anchors(target), f"{file}#{anchor}"


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in PAGES[1:] if f"](docs/{page.name})" not in readme] == []


def missing_from_the_reference(names):
    """A name counts if it stands, as a whole word, in code type on a page of the reference."""
    prose = BLOCK.sub("", "".join(page.read_text() for page in REFERENCE))
    code = " | ".join(re.findall(r"`([^`]+)`", prose))
    return sorted(n for n in names if not re.search(rf"(?<![\w-]){re.escape(n)}(?![\w-])", code))


def test_the_reference_has_every_public_name():
    modules = ["estimators", "files", "operations", "policies", "report", "sim", "web"]
    names = {*liveband.__all__, *(name for name in vars(liveband.Experiment) if name[0] != "_")}
    names.update(*(getattr(liveband, module).__all__ for module in modules))
    assert missing_from_the_reference(names) == []


def test_the_reference_has_every_argument_and_field():
    experiment = liveband.Experiment
    methods = [own for name, own in inspect.getmembers(experiment, callable) if name[0] != "_"]
    callables = [experiment, *methods, liveband.Metric, liveband.Trial, liveband.sim.World]
    names = {
        name
        for each in callables
        for name, parameter in inspect.signature(each).parameters.items()
        if name not in ("self", "_") and parameter.kind != parameter.VAR_KEYWORD
    }
    for result in (liveband.Decision, liveband.Stats, liveband.ArmStats, liveband.Gain, Verdict):
        names.update(field.name for field in dataclasses.fields(result))
    assert missing_from_the_reference(names) == []


def commands(group, prefix=""):
    context = click.Context(group)
    for name in group.list_commands(context):
        command = group.get_command(context, name)
        if isinstance(command, click.Group):
            yield from commands(command, f"{name} ")
        else:
            yield prefix + name, command


def test_the_reference_has_every_command_and_option():
    settings = inspect.signature(liveband.Experiment).parameters
    names = set()
    for name, command in commands(main):
        names.add(name)
        for option in command.params:
            # One sentence covers the options that are settings, and one those that name a column.
            covered = option.name in settings or option.name.endswith("_column")
            if isinstance(option, click.Option) and not covered:
                names.add(next(spelling for spelling in option.opts if spelling[:2] == "--"))
    assert missing_from_the_reference(names) == []


def test_the_reference_has_the_limits():
    reference = (ROOT / "docs" / "reference.md").read_text()
    for limit in (limits.ARMS, limits.NAME_LENGTH, limits.UNIT_LENGTH, limits.BATCH):
        assert f"| {limit:,} |" in reference
