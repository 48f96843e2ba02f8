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
    write_json(folder / _SIZES, {str(p.relative_to(folder)): p.stat().st_size for p in files})


def is_whole(folder: Path) -> bool:
    """By the sizes that were noted, or for a folder without them, by opening each file."""
    try:
        sizes = json.loads((folder / _SIZES).read_text())
    except FileNotFoundError:
        return all(map(opens, folder.iterdir()))
    except ValueError:
        return False
    return all((folder / n).is_file() and (folder / n).stat().st_size == sizes[n] for n in sizes)
