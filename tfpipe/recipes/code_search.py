"""Finding the user's modules that a config names, and the local ones that those import."""

import ast
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from importlib.machinery import PathFinder
from importlib.util import find_spec, resolve_name
from pathlib import Path, PurePosixPath

from tfpipe.base.errors import ConfigError
from tfpipe.recipes.code_snapshot import CodeSnapshot

MAX_MODULES = 2000

_LIBRARY_FOLDERS = {"site-packages", "dist-packages"}


def require_modules(names: Mapping[str, str], folders: Sequence[Path]) -> None:
    """Raise unless the module of each `{setting: "module:name"}` exists. None is run."""
    for setting, name in names.items():
        package = _module_of(name).partition(".")[0]
        is_local = PathFinder.find_spec(package, list(map(str, folders))) is not None
        is_local = is_local or any((folder / f"{package}.py").is_file() for folder in folders)
        if not is_local and package not in sys.modules and find_spec(package) is None:
            raise ConfigError(
                f"{setting}: there is no module {package!r} beside the config, in the current "
                "folder or among the installed packages."
            )


def snapshot_of(
    names: Mapping[str, str], folders: Sequence[Path], known: Mapping[str, bytes] | None = None
) -> CodeSnapshot:
    """Read the named modules and all that they import, without running any.

    Installed libraries are left out. A source that is `known` counts in place of its file.
    """
    pending = list(map(_module_of, names.values()))
    roots = list(dict.fromkeys([*folders, *_roots_of(pending)]))
    sources: dict[str, bytes] = {}
    seen: set[str] = set()
    while pending:
        for module in _with_packages(pending.pop()):
            if module in seen:
                continue
            seen.add(module)
            if found := _read_module(module, roots, known or {}):
                path, source = found
                sources[path] = source
                pending += _imported_by(path, source)
        if len(sources) > MAX_MODULES:
            raise ConfigError(
                f"{next(iter(names))}: its code imports over {MAX_MODULES} local modules, which is "
                "the limit. Install the libraries among them."
            )
    return CodeSnapshot(sources, roots)


def _module_of(name: str) -> str:
    return name.partition(":")[0]


def _with_packages(module: str) -> list[str]:
    """The modules that importing one runs: for `a.b.c`, those are `a`, `a.b` and `a.b.c`."""
    names = module.split(".")
    return [".".join(names[: depth + 1]) for depth in range(len(names))]


def _roots_of(modules: Sequence[str]) -> Iterator[Path]:
    """The import roots of modules that lie elsewhere, as on PYTHONPATH."""
    for module in modules:
        package = module.partition(".")[0]
        if _is_library(package):
            continue
        with suppress(ValueError):  # a module that exists only in memory
            if spec := find_spec(package):
                if spec.submodule_search_locations:
                    yield from (Path(place).parent for place in spec.submodule_search_locations)
                elif spec.origin:
                    yield Path(spec.origin).parent


def _is_library(package: str) -> bool:
    if package in sys.stdlib_module_names or package in ("tfpipe", "__main__"):
        return True
    folders = [entry for entry in sys.path if _LIBRARY_FOLDERS & set(Path(entry).parts)]
    spec = PathFinder.find_spec(package, folders)
    return spec is not None and spec.origin is not None


def _read_module(
    module: str, roots: Sequence[Path], known: Mapping[str, bytes]
) -> tuple[str, bytes] | None:
    """The path and source of a module, or `None` for a library or a name that is no module."""
    if _is_library(module.partition(".")[0]):
        return None
    stem = module.replace(".", "/")
    paths = (f"{stem}/__init__.py", f"{stem}.py")
    for path in paths:
        if path in known:
            return path, known[path]
    for root in roots:
        for path in paths:
            if (root / path).is_file():
                return path, (root / path).read_bytes()
    return None


def _imported_by(path: str, source: bytes) -> Iterator[str]:
    """Every name that may be a module, wherever in the file it is imported."""
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):  # importing it says so, if anything ever does
        return
    package = ".".join(PurePosixPath(path).parent.parts)
    for node in ast.walk(tree):
        match node:
            case ast.Import():
                yield from (alias.name for alias in node.names)
            case ast.ImportFrom():
                with suppress(ImportError):
                    base = resolve_name("." * node.level + (node.module or ""), package)
                    yield from (f"{base}.{alias.name}" for alias in node.names)
            case ast.Call(args=[ast.Constant(value=str() as name), *_]):
                if ast.unparse(node.func).endswith(("import_module", "__import__")):
                    yield name.lstrip(".")
