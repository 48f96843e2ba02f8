"""From what a user names to a list of files, and from a file to its format."""

import glob
import os
import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple, TypeAlias
from urllib.parse import unquote

import h5py

from tfpipe.base.errors import ConfigError, DataError, listing, suggest

Paths: TypeAlias = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]

# Linux allows a process 65,530 memory maps.
MAX_FILES = 50_000

_SUFFIXES = {
    **dict.fromkeys((".h5", ".hdf5", ".hdf", ".he5", ".nc", ".nc4"), "HDF5"),
    **dict.fromkeys((".parquet", ".parq", ".pq"), "Parquet"),
    ".root": "ROOT",
    **dict.fromkeys((".csv", ".tsv", ".tab"), "CSV"),
}


class DataFile(NamedTuple):
    """A file, and the `key=value` folders between it and the folder that was named."""

    path: Path
    partition: dict[str, str]


def find_files(paths: Paths, base: Path | None = None) -> list[DataFile]:
    """Expand files, folders and globs. A list keeps its order; each entry expands naturally."""
    if not isinstance(paths, str | os.PathLike | Iterable):
        raise ConfigError(f"paths must be a file, folder, glob or a list of them, got {paths!r}.")
    entries = [paths] if isinstance(paths, str | os.PathLike) else list(paths)
    if isinstance(paths, set | frozenset):
        entries.sort(key=natural_key)
    files = [file for entry in entries for file in _expand(entry, base or Path())]
    if not files:
        raise DataError("No files were given.")
    if len(files) > MAX_FILES:
        raise DataError(f"{len(files)} files are above the limit of {MAX_FILES}. Merge some.")
    path, count = Counter(file.path.resolve() for file in files).most_common(1)[0]
    if count > 1:
        raise DataError(f"{path} is named {count} times, which would repeat its rows.")
    return files


def name_within(path: Path, folder: Path) -> str:
    """The path from a folder, so that the name survives a move of that; else the whole path."""
    return str(path.relative_to(folder) if path.is_relative_to(folder) else path)


def natural_key(path: object) -> tuple[list[int | str], str]:
    """Sort `part2` before `part10`."""
    pieces = re.split(r"([0-9]+)", str(path))
    return [int(piece) if index % 2 else piece for index, piece in enumerate(pieces)], str(path)


def _expand(entry: str | os.PathLike[str], base: Path) -> list[DataFile]:
    if not isinstance(entry, str | os.PathLike):
        raise ConfigError(f"A path must be text or a Path, got {type(entry).__name__}.")
    relative = Path(entry).expanduser()
    root = path = base / relative
    if path.exists():
        matches = [path]
    elif glob.has_magic(str(relative)):
        found = glob.glob(str(Path(glob.escape(str(base))) / relative), recursive=True)
        matches = [Path(match) for match in found if not _is_marker(Path(match).name)]
        if not matches:
            raise DataError(f"No file matches {str(path)!r}.")
        root = base / next(up for up in relative.parents if not glob.has_magic(str(up)))
    else:
        siblings = sorted(os.listdir(path.parent)) if path.parent.is_dir() else []
        hint = f" {suggest(path.name, siblings)}" if siblings else ""
        raise DataError(f"{path} does not exist.{hint}")
    files = {file for match in matches for file in (_walk(match) if match.is_dir() else [match])}
    return [DataFile(file, _partition(file, root)) for file in sorted(files, key=natural_key)]


def _is_marker(name: str) -> bool:
    return name.startswith((".", "_"))  # hidden files, and _SUCCESS or _metadata from Spark


def _walk(folder: Path) -> list[Path]:
    formats: dict[Path, str] = {}
    for parent, children, names in os.walk(folder, followlinks=True):
        children[:] = [child for child in children if not _is_marker(child)]
        for path in (Path(parent, name) for name in names if not _is_marker(name)):
            if found := _format_by_name(path) or _format_by_content(path):
                formats[path] = found
    if not formats:
        raise DataError(f"The folder {folder} holds no HDF5, Parquet, ROOT or CSV file.")
    if len(found_formats := sorted(set(formats.values()))) > 1:
        raise DataError(
            f"The folder {folder} mixes {listing(found_formats)} files. Choose with a glob."
        )
    return list(formats)


def _partition(file: Path, root: Path) -> dict[str, str]:
    pairs = (folder.partition("=") for folder in file.relative_to(root).parts[:-1])
    return {key: unquote(value) for key, equals, value in pairs if equals}


def detect_format(path: Path) -> str:
    """Return "HDF5", "Parquet", "ROOT" or "CSV", after checking the content against the name."""
    found = _format_by_content(path)
    if not path.stat().st_size:
        raise DataError(f"{path} is empty (0 bytes).")
    named = _format_by_name(path)
    if named and named != (found or "CSV"):
        actual = f"is a {found} file" if found else f"does not start like a {named} file"
        hint = " Convert NetCDF3 with `nccopy -k nc4`." if path.suffix == ".nc" else ""
        raise DataError(f"{path} is named as {named} but {actual}.{hint}")
    return found or "CSV"


def _format_by_name(path: Path) -> str | None:
    return _SUFFIXES.get(Path(path.name.lower().removesuffix(".gz")).suffix)


def _format_by_content(path: Path) -> str | None:
    try:
        with path.open("rb") as file:
            start = file.read(8)
    except OSError as error:
        raise DataError(f"{path} cannot be opened: {error.strerror}.") from error
    # A CSV header may start with these letters, but no text follows them with a control byte.
    if start[:4] in (b"PAR1", b"root") and start[4:5] < b" " and start[4:5] not in b"\t\r\n":
        return "Parquet" if start[:4] == b"PAR1" else "ROOT"
    return "HDF5" if start == b"\x89HDF\r\n\x1a\n" or h5py.is_hdf5(path) else None
