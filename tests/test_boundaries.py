"""Rules for the source that import-linter cannot state. `make lint` runs them too."""

import graphlib
import re

import grimp
from support import ROOT

PACKAGE = ROOT / "liveband"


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
