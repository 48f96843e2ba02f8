"""Checkpoints on disk: NumPy archives, whose checksums reveal a damaged one."""

import hashlib
import json
import warnings
import zipfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tfpipe.base.arrays import Array
from tfpipe.base.atomic import clear_drafts, publishing
from tfpipe.base.json_types import Json
from tfpipe.recipes.stored import check_version

FORMAT_VERSION = 1
_KEPT = 2


class Snapshot(NamedTuple):
    """What a checkpoint holds: a `state` of plain JSON, and named lists of variable values."""

    state: Json
    arrays: dict[str, list[Array]]


class CheckpointFolder:
    """The checkpoints of one `key`. Those of other keys are neither read nor removed."""

    def __init__(self, folder: Path, key: str) -> None:
        self._folder = folder
        self._prefix = hashlib.sha256(key.encode()).hexdigest()[:12]

    def save(self, step: int, snapshot: Snapshot) -> None:
        """Write a checkpoint whole, and remove all but the newest ones."""
        types = {
            name: [array.dtype.name for array in group] for name, group in snapshot.arrays.items()
        }
        header = {"format_version": FORMAT_VERSION, "state": snapshot.state, "types": types}
        content: dict[str, Any] = {
            f"{name}/{index}": array
            for name, group in snapshot.arrays.items()
            for index, array in enumerate(group)
        }
        path = self._folder / f"{self._prefix}-step-{step:015d}.npz"
        with publishing(path) as draft, draft.open("wb") as file:
            np.savez(file, header=json.dumps(header), **content)
        for old in self._paths()[_KEPT:]:
            old.unlink(missing_ok=True)
        clear_drafts(self._folder, f"{self._prefix}-*")

    def load_latest(self) -> Snapshot | None:
        """Return the newest checkpoint that is whole."""
        for path in self._paths():
            try:
                with path.open("rb") as file, np.load(file) as archive:
                    header = json.loads(archive["header"].item())
                    content = dict(archive)
            except FileNotFoundError:  # another run, which no lock held back, has moved on
                continue
            except (zipfile.BadZipFile, ValueError, EOFError, KeyError) as error:
                warnings.warn(f"Ignoring the damaged checkpoint {path}: {error}", stacklevel=3)
                continue
            check_version(path, header["format_version"], FORMAT_VERSION)
            # An archive keeps the bytes of a bfloat16, but not the name of its type.
            arrays = {
                name: [content[f"{name}/{index}"].view(type_) for index, type_ in enumerate(types)]
                for name, types in header["types"].items()
            }
            return Snapshot(header["state"], arrays)
        return None

    def has_any(self) -> bool:
        return bool(self._paths())

    def _paths(self) -> list[Path]:
        return sorted(self._folder.glob(f"{self._prefix}-step-*.npz"), reverse=True)
