"""Rules for the source that import-linter cannot state. `make lint` runs them too."""

import ast
import graphlib
import re

import grimp
from support import ROOT

PACKAGE = ROOT / "liveband"


def nodes_outside_the_command_line():
    for path in sorted(PACKAGE.rglob("*.py")):
        if path.relative_to(PACKAGE).parts[0] != "cli":
            for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
                yield path.relative_to(PACKAGE), node


def test_only_the_command_line_names_a_flag():
    named = [
        f"{path}:{node.lineno}"
        for path, node in nodes_outside_the_command_line()
        if isinstance(node, ast.Constant) and re.search(r"(?<![\w-])--[a-z]", str(node.value))
    ]
    assert not named


def test_no_module_is_imported_by_its_name():
    """It would hide a ring from the checks. Only the table of commands may do it."""
    by_name = re.compile(r"import_module|__import__|lazy_loader\.load")
    found = [p for p in PACKAGE.rglob("*.py") if by_name.search(p.read_text(encoding="utf-8"))]
    assert found == [PACKAGE / "cli" / "__init__.py"]


def test_no_ring_passes_through_a_package_of_its_own():
    """import-linter compares siblings, and so misses a ring through their `__init__`."""
    graph = grimp.build_graph("liveband", cache_dir=None)
    imports = {name: graph.find_modules_directly_imported_by(name) for name in graph.modules}
    graphlib.TopologicalSorter(imports).prepare()


def test_commands_and_integrations_use_public_methods_only():
    for path in [*PACKAGE.glob("cli/*.py"), *PACKAGE.glob("integrations/*.py")]:
        assert not re.search(r"ledger_of|experiment\._", path.read_text(encoding="utf-8")), path
