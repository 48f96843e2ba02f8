"""The layout that docs/architecture.md describes, and the reference that docs/api.md promises."""

import ast
import importlib
import inspect
import re

import pytest
from analyses import ROOT

import tfpipe.recipes
from tfpipe.workflow.kinds import OUR_KINDS

LAYERS = [
    {"tasks"},
    {"cli", "columnflow"},
    {"workflow"},
    set(OUR_KINDS),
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
PUBLIC = ["tfpipe", "tfpipe.tasks", *(f"tfpipe.{kind}" for kind in OUR_KINDS if kind != "events")]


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


def test_the_rest_knows_a_kind_only_through_its_recipe():
    """The migrations know what each kind once stored, and columnflow is a way in to events."""
    naming = {
        path.parent.name
        for path, layer in MODULES.items()
        for parts in imported_names(path)
        if layer not in OUR_KINDS and parts[0] == "tfpipe" and parts[1] in OUR_KINDS
    }
    assert naming == {"migrations", "columnflow"}


def test_three_modules_lie_loose_and_none_is_long():
    assert {path.stem for path in (ROOT / "tfpipe").glob("*.py")} == {"__init__", "cli", "losses"}
    assert [path for path in MODULES if len(path.read_text().splitlines()) > 300] == []


def nodes_of(*types):
    for path in MODULES:
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, types):
                yield f"{path}: {ast.unparse(node).splitlines()[0]}", node


def test_a_statement_assigns_one_thing_and_a_loop_hides_no_condition():
    for place, assignment in nodes_of(ast.Assign):
        sides = (assignment.targets[0], assignment.value)
        assert not all(isinstance(side, ast.Tuple) for side in sides), place
    for place, loop in nodes_of(ast.For, ast.comprehension):
        assert not isinstance(loop.iter, ast.IfExp), place


def test_each_class_has_a_docstring_that_does_not_open_with_a_field():
    for place, definition in nodes_of(ast.ClassDef):
        docstring = ast.get_docstring(definition)
        assert docstring, place
        assert not re.match(r"(With |Without |The )?`", docstring), place


def test_the_architecture_page_lists_the_layers_in_order_and_names_files_that_exist():
    page = (ROOT / "docs/architecture.md").read_text()
    table = page[page.index("| Folder |") : page.index("### Events")]
    listed = re.findall(r"`(\w+)/?`", " ".join(re.findall(r"(?m)^\|(.*?)\|", table)))
    assert set(listed) == set(MODULES.values())
    assert listed == sorted(listed, key=DEPTH.get)
    files = [*MODULES, *(ROOT / "tests").rglob("*.py"), *(ROOT / "notebooks").glob("*.py")]
    for name in set(re.findall(r"`([a-z_/]+\.py)`", page)) - {"tasks.py"}:
        assert any(path.match(name) for path in files), name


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


def test_the_names_for_a_kind_of_another_package_are_in_the_reference():
    reference = (ROOT / "docs/api.md").read_text()
    for name in tfpipe.recipes.__all__:
        assert f"`{name}" in reference
        assert getattr(tfpipe.recipes, name)
