"""Imports point down the layout that docs/architecture.md describes."""

import ast
import importlib

import pytest
from analyses import ROOT

from tfpipe.config import KINDS

LAYERS = [
    {"tasks", "cli"},
    {"branches"},
    {"run", "lanes"},
    {"provenance"},
    {"config"},
    {"config_file", *KINDS},
    {"training"},
    {"mixture", "losses"},
    {"stored"},
    {"pipeline"},
    {"sources"},
    {"order"},
    {"digests", "forking"},
    {"compiled", "resources", "moments", "summary", "atomic", "runtime", "lazy"},
    {"arrays"},
    {"errors", "__version__"},
]
DEPTH = {name: depth for depth, names in enumerate(LAYERS) for name in names}


def imported_names(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_imports_point_down():
    paths = {
        path: path.relative_to(ROOT / "tfpipe").parts[0].removesuffix(".py")
        for path in (ROOT / "tfpipe").rglob("*.py")
    }
    paths |= dict.fromkeys((ROOT / "tasks").glob("*.py"), "tasks")
    del paths[ROOT / "tfpipe/__init__.py"]
    for path, layer in paths.items():
        for parts in (name.split(".") for name in imported_names(path)):
            if parts[0] == "tfpipe" and parts[1] != layer:
                assert DEPTH[parts[1]] > DEPTH[layer], f"{path} imports {parts}"
            assert (
                parts[:2] != ["tensorflow", "python"] or path == ROOT / "tfpipe/pipeline/dataset.py"
            )
            assert parts[0] not in ("tensorflow", "keras") or DEPTH[layer] < DEPTH["sources"]


@pytest.mark.parametrize(
    "package", ["tfpipe", "tfpipe.tasks", *(f"tfpipe.{kind}" for kind in KINDS[1:])]
)
def test_every_public_name_exists_and_is_in_the_reference(package):
    module, reference = importlib.import_module(package), (ROOT / "docs/api.md").read_text()
    for name in module.__all__:
        assert getattr(module, name).__doc__
        assert f"`{name}" in reference
