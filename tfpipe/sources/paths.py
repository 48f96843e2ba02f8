"""From what a user names to a list of files."""

import glob
import os
import re
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple, TypeAlias
from urllib.parse import unquote

from tfpipe.base.errors import ConfigError, DataError, listing, suggest
from tfpipe.sources.formats import format_by_content, format_by_name, is_zarr
from tfpipe.sources.locations import Location, Url, is_url

Paths: TypeAlias = str | os.PathLike[str] | Iterable[str | os.PathLike[str] | Url]

# Linux allows a process 65,530 memory maps.
MAX_FILES = 50_000

# Where a folder has one of these, files of other formats are taken to accompany them.
_MAIN_FORMATS = {"HDF5", "Parquet", "ROOT", "CSV"}
_BESIDE_GRIDS = re.compile(r"(mean|std|static|mask|orog).*\.npy$", re.I)
_NO_DATA = re.compile(
    r"(readme|licen[sc]e|changelog|notes|thumbs\.db|desktop\.ini).*"
    r"|.*\.(md|rst|log|out|err|ya?ml|toml|cfg|py|ipynb|sh|png|jpe?g|svg|pdf|html|crc|md5|sha\d+)",
    re.I,
)


class DataFile(NamedTuple):
    """A file, and the `key=value` folders between it and the folder that was named."""

    path: Location
    partition: dict[str, str]


# Expands the patterns of a setting, whose name it gets for its errors.
Finder: TypeAlias = Callable[[Sequence[str], str], list[DataFile]]


def find_files(paths: Paths, base: Path | None = None) -> list[DataFile]:
    """Expand files, folders and globs. A list keeps its order; each entry expands naturally."""
    if not isinstance(paths, str | os.PathLike | Url | Iterable):
        raise ConfigError(f"paths must be a file, folder, glob or a list of them, got {paths!r}.")
    entries = [paths] if isinstance(paths, str | os.PathLike | Url) else list(paths)
    if isinstance(paths, set | frozenset):
        entries.sort(key=natural_key)
    files: list[DataFile] = []
    for entry in entries:
        if is_url(entry):
            files += _expand_url(str(entry))
        else:
            files += _expand(entry, base or Path())
    if not files:
        raise DataError("No files were given.")
    if len(files) > MAX_FILES:
        raise DataError(f"{len(files)} files are above the limit of {MAX_FILES}. Merge some.")
    path, count = Counter(file.path.resolve() for file in files).most_common(1)[0]
    if count > 1:
        raise DataError(f"{path} is named {count} times, which would repeat its rows.")
    return files


def name_within(path: Location, folder: Path) -> str:
    """The path from a folder, so that the name survives a move of that; else the whole path."""
    if isinstance(path, Path) and path.is_relative_to(folder):
        return str(path.relative_to(folder))
    return str(path)


def identity_of(name: str, folder: Path) -> Location:
    """The file behind a name from `name_within`. It is the same however the name is spelt."""
    return Url(name) if is_url(name) else (folder / name).resolve()


def natural_key(path: object) -> tuple[list[int | str], str]:
    """Sort `part2` before `part10`."""
    pieces = re.split(r"([0-9]+)", str(path))
    return [int(piece) if index % 2 else piece for index, piece in enumerate(pieces)], str(path)


def _expand(entry: object, base: Path) -> list[DataFile]:
    """The files that a local file, folder or glob stands for."""
    if not isinstance(entry, str | os.PathLike):
        raise ConfigError(f"A path must be text or a Path, got {type(entry).__name__}.")
    relative = Path(entry).expanduser()
    path = base / relative
    root = path  # below which `key=value` folders count
    matches: Sequence[Location] = [path]
    if not path.exists():
        if not glob.has_magic(str(relative)):
            siblings = sorted(os.listdir(path.parent)) if path.parent.is_dir() else []
            hint = f" {suggest(path.name, siblings)}" if siblings else ""
            raise DataError(f"{path} does not exist.{hint}")
        found = glob.glob(str(Path(glob.escape(str(base))) / relative), recursive=True)
        matches = _without_markers(list(map(Path, found)), path)
        root = base / next(up for up in relative.parents if not glob.has_magic(str(up)))
    files: set[Location] = set()
    for match in matches:
        if isinstance(match, Path) and match.is_dir() and not is_zarr(match):
            files.update(_choose(_walk(match), match))
        else:
            files.add(match)
    return _with_partitions(files, str(root), path)


def _expand_url(address: str) -> list[DataFile]:
    """The files that the URL of a file, folder or glob stands for."""
    url = Url(address)
    if address.startswith("file://"):
        return _expand(address.removeprefix("file://"), Path())
    with url.connected() as (system, path):
        server = address.rstrip("/").removesuffix(path.rstrip("/"))
        if glob.has_magic(path.partition("?")[0]):
            # fsspec-xrootd lists the top folder of a server only under this name.
            names = system.glob(f"/.{path}" if path.rfind("/") == 0 else path)
            files = _without_markers([Url(server + name.removeprefix("/.")) for name in names], url)
        elif system.info(path)["type"] == "directory" and not is_zarr(url):
            names = [name for name in system.find(path) if "/." not in name[len(path) :]]
            files = _choose([Url(server + name) for name in names], url)
        else:
            return [DataFile(url, {})]
    above_the_pattern = re.split(r"/[^/]*[*\[]", address)[0]
    return _with_partitions(files, above_the_pattern, url)


def _walk(folder: Path) -> list[Location]:
    """All files and Zarr stores below a folder, except in hidden folders."""

    def refuse(error: OSError) -> None:
        raise DataError(f"{error.filename} cannot be listed: {error.strerror}.")

    found: list[Location] = []
    for parent, children, names in os.walk(folder, onerror=refuse, followlinks=True):
        stores = [child for child in children if is_zarr(Path(parent, child))]
        children[:] = [
            child for child in children if not child.startswith((".", "_")) and child not in stores
        ]
        found += [Path(parent, name) for name in (*names, *stores)]
    return found


def _without_markers(files: Sequence[Location], place: object) -> list[Location]:
    """Leave out hidden files, and markers such as Spark's `_SUCCESS` or `_metadata`."""
    _warn_of([file for file in files if file.name[0] == "_" and format_by_name(file)], place)
    return [file for file in files if not file.name.startswith((".", "_"))]


def _choose(files: Sequence[Location], folder: Location) -> list[Location]:
    """The data files of a folder."""
    formats = {
        file: format_by_name(file) or format_by_content(file)
        for file in _without_markers(files, folder)
        if not _NO_DATA.fullmatch(file.name) or format_by_name(file) in _MAIN_FORMATS
    }
    present = set(filter(None, formats.values()))
    chosen = sorted(present & _MAIN_FORMATS or present - {"text"} or present)
    if not chosen:
        raise DataError(
            f"The folder {folder} holds no HDF5, Parquet, ROOT, CSV or other known file."
        )
    if len(chosen) > 1:
        raise DataError(f"The folder {folder} mixes {listing(chosen)} files. Choose with a glob.")
    # Statistics and static fields are commonly kept beside gridded files, and named separately.
    others = [file for file, found in formats.items() if found != chosen[0]]
    if chosen[0] in ("HDF5", "Zarr"):
        others = [file for file in others if not _BESIDE_GRIDS.search(file.name)]
    _warn_of(others, folder)
    return [file for file, found in formats.items() if found == chosen[0]]


def _warn_of(passed_over: Sequence[Location], place: object) -> None:
    if passed_over:
        names = listing(sorted(file.name for file in passed_over), 5)
        warnings.warn(f"{place}: not reading {names}. Name any data file itself.", stacklevel=2)


def _with_partitions(files: Iterable[Location], root: str, pattern: object) -> list[DataFile]:
    if not files:
        raise DataError(f"No file matches {str(pattern)!r}.")
    found = []
    for file in sorted(files, key=natural_key):
        folders = PurePosixPath(str(file)).relative_to(root).parts[:-1]
        pairs = (folder.split("=", 1) for folder in folders if "=" in folder)
        found.append(DataFile(file, {key: unquote(value) for key, value in pairs}))
    return found
