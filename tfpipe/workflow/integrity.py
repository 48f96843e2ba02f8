"""Whether an output is still whole. We write none in part, but a copy or a full disk may cut it."""

import json
import zipfile
from collections.abc import Callable
from pathlib import Path

import h5py
import pyarrow.parquet as pq

from tfpipe.base.atomic import write_json

_SIZES = ".sizes"

_OPENERS: dict[str, Callable[[Path], object]] = {
    ".h5": lambda path: h5py.File(path, "r", locking=False).close(),
    ".json": lambda path: json.loads(path.read_bytes()),
    ".keras": lambda path: zipfile.ZipFile(path).close(),
    ".parquet": pq.read_metadata,
}


def opens(path: Path) -> bool:
    """Whether a file exists and, if its format marks its end, reaches that."""
    try:
        _OPENERS.get(path.suffix, Path.stat)(path)
    except PermissionError:
        raise
    except (OSError, ValueError, zipfile.BadZipFile):
        return False
    return True


def note_sizes(folder: Path) -> None:
    files = (path for path in folder.rglob("*") if path.is_file())
    sizes = {str(path.relative_to(folder)): path.stat().st_size for path in files}
    write_json(folder / _SIZES, sizes)


def is_whole(folder: Path) -> bool:
    """Whether each file of a folder has its noted size, or if none were noted, opens."""
    try:
        sizes = json.loads((folder / _SIZES).read_text())
    except FileNotFoundError:
        return all(map(opens, folder.iterdir()))
    except ValueError:
        return False
    return all(_has_size(folder / name, size) for name, size in sizes.items())


def _has_size(path: Path, size: int) -> bool:
    return path.is_file() and path.stat().st_size == size
