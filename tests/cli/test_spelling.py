"""The library names keywords, and the command line turns them into its own options."""

import re
from pathlib import Path

import click
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from liveband import errors
from liveband.cli import main
from liveband.cli.spelling import respell
from liveband.inputs import checks

ROOT = Path(__file__).parents[2]


def said_by(command, text, **typed):
    root = click.Context(main)
    with click.Context(main.get_command(root, command), root) as ctx:
        ctx.params = typed
        return respell(text)


@pytest.mark.parametrize(
    ("command", "library", "terminal"),
    [
        ("outcomes", 'Pass date_order="dmy".', "Pass --date-order dmy."),
        ("outcomes", "Pass replace=True, or round=.", "Pass --replace, or --round."),
        (
            "outcomes",
            "If it's one, pass reward=1; it's safe",
            "If it's one, pass --reward 1; it's safe",
        ),
        ("outcomes", 'Pass sheet="Week 2"', 'Pass --sheet "Week 2"'),
        ("record", 'Pass date_order="dmy" or key=', 'Pass date_order="dmy" or --key'),
        (
            "verdict",
            "Load more, with outcomes(through=).",
            "Load more, with liveband outcomes --through.",
        ),
        (
            "verdict",
            'Use configure(window="7d", cap=9)',
            "Use liveband configure --window 7d --cap 9",
        ),
        ("verdict", "See print(sep=)", "See print(sep=)"),
        (
            "outcomes",
            "No file round=3/a.csv or round=3.csv",
            "No file round=3/a.csv or round=3.csv",
        ),
    ],
)
def test_only_the_keywords_of_a_command_become_options(command, library, terminal):
    assert said_by(command, library) == terminal


def test_a_typed_path_stays():
    assert said_by("outcomes", "round=3 is empty", path="round=3") == "round=3 is empty"


@settings(derandomize=True, max_examples=100, deadline=None)
@given(
    st.lists(
        st.sampled_from([" round=1 ", " replace=True ", "'", '"', "\\", "s", "\n", " "]),
        max_size=20,
    )
)
def test_quoted_text_stays(pieces):
    for quoted in (repr("".join(pieces)), checks.brief("".join(pieces))):
        said = said_by("outcomes", f"The arm's name {quoted} is new; pass round=")
        assert said == f"The arm's name {quoted} is new; pass --round"


def test_each_error_has_its_own_documented_code():
    kinds = [kind for kind in vars(errors).values() if isinstance(kind, type)]
    reference = (ROOT / "docs/reference.md").read_text(encoding="utf-8")
    documented = dict(re.findall(r"^\| `([A-Z]\w+)`[^|]*\| `(\w+)` \|", reference, re.M))
    assert {kind.__name__: kind.code for kind in kinds} == documented
    assert len(set(documented.values())) == len(kinds)
