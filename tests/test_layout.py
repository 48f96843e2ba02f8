"""The layout that docs/architecture.md describes, and the reference that docs/api.md promises."""

import ast
import importlib
import inspect
import json
import re
import shutil

import pytest
from analyses import ROOT, law, outputs

from tfpipe.workflow.kinds import KINDS

LAYERS = [
    {"tasks"},
    {"cli", "columnflow"},
    {"workflow"},
    set(KINDS),
    {"reporting"},
    {"training"},
    {"recipes"},
    {"losses"},
    {"mixture"},
    {"pipeline"},
    {"sources"},
    {"order"},
    {"base"},
    {"__version__"},
]
DEPTH = {name: depth for depth, names in enumerate(LAYERS) for name in names}
MODULES = {
    path: path.relative_to(ROOT / "tfpipe").parts[0].removesuffix(".py")
    for path in (ROOT / "tfpipe").rglob("*.py")
}
MODULES |= dict.fromkeys((ROOT / "tasks").glob("*.py"), "tasks")
del MODULES[ROOT / "tfpipe/__init__.py"]
PUBLIC = ["tfpipe", "tfpipe.tasks", *(f"tfpipe.{kind}" for kind in KINDS if kind != "events")]


def imported_names(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


def test_imports_point_down():
    for path, layer in MODULES.items():
        for parts in imported_names(path):
            if parts[0] == "tfpipe" and parts[1] != layer:
                assert DEPTH[parts[1]] > DEPTH[layer], f"{path} imports {parts}"
            assert parts[0] not in ("tensorflow", "keras") or DEPTH[layer] < DEPTH["sources"]


def test_three_modules_lie_loose_and_none_is_long():
    assert {path.stem for path in (ROOT / "tfpipe").glob("*.py")} == {"__init__", "cli", "losses"}
    assert [path for path in MODULES if len(path.read_text().splitlines()) > 300] == []


def test_the_private_names_of_a_library_lie_in_one_file():
    for path in MODULES:
        for library, *inner in imported_names(path):
            private = inner[:1] in (["python"], ["src"]) or re.search(r"\b_[a-z]", ".".join(inner))
            assert not private or path.stem == f"{library}_private", f"{path}: {library} {inner}"


@pytest.mark.parametrize("package", PUBLIC)
def test_every_public_name_is_in_the_reference_and_describes_its_arguments(package):
    module, reference = importlib.import_module(package), (ROOT / "docs/api.md").read_text()
    for name in module.__all__:
        target = getattr(module, name)
        assert f"`{name}" in reference
        assert name in dir(module)
        assert "Example:" in target.__doc__ or not inspect.isclass(target), name
        if package == "tfpipe.tasks":
            parameters = dict(target.get_params()).values()
            assert all(parameter.description for parameter in parameters), name
        elif name not in (
            "Source",
            "Version",
            "DataError",
            "ConfigError",
        ):  # which users never construct
            lines = re.findall(r"(?m)^ +([\w, ]+): \S", target.__doc__.partition("Args:")[2])
            described = {argument for line in lines for argument in line.split(", ")}
            assert set(inspect.signature(target).parameters) <= described, name


@pytest.mark.slow
def test_a_sixth_kind_is_one_folder(project):
    package = project / "install/tfpipe"
    shutil.copytree(ROOT / "tfpipe", package)
    shutil.copytree(ROOT / "tasks", package / "tasks", dirs_exist_ok=True)
    shutil.copytree(ROOT / "tests/toy_kind", package / "lines")
    (project / "tfpipe.yaml").write_text("kind: lines")
    environment = {"PYTHONPATH": str(package.parent)}
    law("EvaluateModel", env=environment)
    fitted = json.loads((outputs("EvaluateModel") / "line.json").read_text())
    assert fitted == pytest.approx({"slope": 3, "intercept": -1}, abs=0.01)
    assert "for which there is no Report" in law("Report", env=environment, succeeds=False)
