"""Watching the modules that a user's model takes from elsewhere on the import path.

One on PYTHONPATH, or behind a `sys.path.insert`, may be a whole framework, which is not ours to
copy or to import a second time. So a fold notes its digest, and refuses to score with another.
"""

import hashlib
import json
import sys
from pathlib import Path

from tfpipe.base.atomic import write_json
from tfpipe.base.errors import ConfigError
from tfpipe.recipes.code_search import snapshot_of
from tfpipe.recipes.code_snapshot import CodeSnapshot, module_name
from tfpipe.recipes.stored import check_version

FORMAT_VERSION = 1
_NAME = "imports.json"


def outside_modules(model: str, code: CodeSnapshot) -> dict[str, str]:
    """The digest of each outside module that the model, once it has been built, has imported."""
    reachable = snapshot_of({"model": model}, list(map(Path, sys.path)), code.sources)
    names = map(module_name, reachable.sources.keys() - code.sources.keys())
    digests = {name: _digest_of(name) for name in sorted(names)}
    return {name: digest for name, digest in digests.items() if digest}


def note_outside_modules(fold_folder: Path, digests: dict[str, str]) -> None:
    if digests:
        write_json(fold_folder / _NAME, {"format_version": FORMAT_VERSION, "modules": digests})


def refuse_changed_modules(fold_folder: Path) -> None:
    """Raise if an outside module has changed since the fold was trained.

    Call it once the model is loaded, and so has imported them.
    """
    path = fold_folder / _NAME
    if not path.exists():
        return
    content = json.loads(path.read_text())
    check_version(path, content["format_version"], FORMAT_VERSION)
    for name, digest in content["modules"].items():
        if _digest_of(name) not in (None, digest):
            raise ConfigError(
                f"{sys.modules[name].__file__} has changed since {fold_folder} was trained with "
                f"it. Restore it, or train a new version. If the change cannot affect the model, "
                f"delete {_NAME} in each fold."
            )


def _digest_of(module: str) -> str | None:
    file = getattr(sys.modules.get(module), "__file__", None)
    return hashlib.sha256(Path(file).read_bytes()).hexdigest() if file else None
