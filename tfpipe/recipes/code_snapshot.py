"""The source of a user's modules at one moment, and importing that in place of the files."""

import hashlib
import linecache
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib.machinery import ModuleSpec
from importlib.util import decode_source
from pathlib import Path, PurePosixPath
from types import ModuleType

# Python has one table of modules, so only one thread at a time may lend it to a snapshot.
_table_lock = threading.RLock()


class CodeSnapshot:
    """Modules that are imported from their recorded source, and kept apart from the session's.

    Within `imported()`, the usual `import` finds them under their own names, which is what a saved
    model knows them by. Outside, `sys.modules` has none of them. So an edited file is never taken
    for the recorded one, and versions with different code can be open at once.

    Args:
        sources: the bytes of each file, by its path from the import root, as `nets/layers.py`.
        folders: the import roots. They give `__file__`, so that a module finds data beside it.
    """

    def __init__(
        self, sources: Mapping[str, bytes] | None = None, folders: Sequence[Path] = ()
    ) -> None:
        self.sources = dict(sorted((sources or {}).items()))
        self.folders = list(folders)
        self._packages = {PurePosixPath(path).parts[0].removesuffix(".py") for path in self.sources}
        self._modules: dict[str, ModuleType] = {}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, CodeSnapshot) and self.sources == other.sources

    def digests(self) -> dict[str, str]:
        return {path: hashlib.sha256(source).hexdigest() for path, source in self.sources.items()}

    def unimported(self) -> "CodeSnapshot":
        """A copy whose modules run anew, and so share no object with those of this one."""
        return CodeSnapshot(self.sources, self.folders)

    def write(self, folder: Path) -> None:
        for path, source in self.sources.items():
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_bytes(source)

    @contextmanager
    def imported(self) -> Iterator[None]:
        """Let `import` find these modules within this context, and put the session's back after."""
        if not self.sources:
            yield
            return
        with _table_lock, self._keeping_keras_registry():
            import_path = list(sys.path)
            displaced = self._take_modules()
            sys.modules.update(self._modules)
            sys.meta_path.insert(0, self)
            sys.path += map(str, self.folders)  # for a module whose name is computed
            try:
                yield
            finally:
                sys.path[:] = import_path
                sys.meta_path[:] = [finder for finder in sys.meta_path if finder is not self]
                self._modules = self._take_modules()
                sys.modules.update(displaced)

    def holds(self, module: str) -> bool:
        return module.partition(".")[0] in self._packages

    def _take_modules(self) -> dict[str, ModuleType]:
        """Remove the modules of this snapshot's packages from `sys.modules`, and return them."""
        return {name: sys.modules.pop(name) for name in list(sys.modules) if self.holds(name)}

    @contextmanager
    def _keeping_keras_registry(self) -> Iterator[None]:
        """Unregister the Keras classes of these modules afterwards.

        Keras would otherwise load any later model with them.
        """
        before = dict(_keras_registry())
        try:
            yield
        finally:
            registry = _keras_registry()
            for name, registered in list(registry.items()):
                if self.holds(getattr(registered, "__module__", None) or ""):
                    del registry[name]
            registry.update(before)

    # The three methods below make it a finder and loader for Python's import system.

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        stem = name.replace(".", "/")
        files = [file for file in (f"{stem}/__init__.py", f"{stem}.py") if file in self.sources]
        is_package = any(file.startswith(f"{stem}/") for file in self.sources)
        if not files and not is_package:
            return None
        spec = ModuleSpec(name, self, is_package=is_package)  # type: ignore[arg-type]
        if is_package:
            spec.submodule_search_locations = [str(self._place(stem))]
        if files:
            spec.loader_state = files[0]
            spec.origin = str(self._place(files[0]))
            spec.has_location = True
        return spec

    def create_module(self, spec: ModuleSpec) -> None:
        """Leave it to Python."""

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__ is not None
        file = module.__spec__.loader_state
        if file is None:  # a package without __init__.py
            return
        source = self.sources[file]
        # Under its digest, so that a traceback shows these lines and not those of an edited file.
        label = f"{module.__spec__.origin} ({self.digests()[file][:8]})"
        lines = decode_source(source).splitlines(keepends=True)
        linecache.cache[label] = (len(source), None, lines, label)
        exec(compile(source, label, "exec", dont_inherit=True), vars(module))

    def _place(self, path: str) -> Path:
        places = [folder / path for folder in self.folders]
        return next(filter(Path.exists, places), Path(path))


def module_name(path: str) -> str:
    """Turn a path such as `nets/layers.py` into the module's name, `nets.layers`."""
    return path.removesuffix(".py").removesuffix("/__init__").replace("/", ".")


def _keras_registry() -> dict[str, object]:
    keras = sys.modules.get("keras")
    return keras.saving.get_custom_objects() if keras else {}
