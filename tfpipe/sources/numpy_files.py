"""`.npy` and `.npz` files as sources. Nothing in them is ever unpickled."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from tfpipe.base.arrays import Array
from tfpipe.base.errors import DataError
from tfpipe.sources.base import Source
from tfpipe.sources.handles import map_file, reading
from tfpipe.sources.locations import Location
from tfpipe.sources.memory import ArraySource
from tfpipe.sources.schema import select_columns


def open_numpy(path: Location, columns: Sequence[str] | None) -> Source:
    """Open the arrays of an archive, or the one array of a file, which is mapped if it is local."""
    unread: list[str] = []
    with reading(path), path.open("rb") as file:
        if path.suffix.lower() == ".npz":
            with np.load(file) as archive:
                stored = {
                    name: _load(partial(archive.__getitem__, name), f"{path}: {name!r}")
                    for name in archive.files
                    if _is_wanted(name, columns)
                }
                unread = [name for name in archive.files if name not in stored]
        else:
            array = _load(lambda: _mapped(path) if isinstance(path, Path) else np.load(file), path)
            # Parts that are numbered in their names then have the same column.
            name = path.stem.rstrip("0123456789_-. ") or "values"
            stored = {"" if array.dtype.names else name: array}
    found: dict[str, Array] = {}
    for name, array in stored.items():
        found |= _fields(name, array)
    chosen = select_columns(path, columns, [*found, *unread])
    return ArraySource({name: found[key] for name, key in chosen.items()}, str(path))


def _is_wanted(array_name: str, columns: Sequence[str] | None) -> bool:
    """Whether a column is this array of an archive, or a field of it."""
    return columns is None or any(f"{name}/".startswith(f"{array_name}/") for name in columns)


def _load(load: Callable[[], Array], place: object) -> Array:
    try:
        return load()
    except ValueError as error:
        if "bject" not in str(error):
            raise
        raise DataError(
            f"{place} holds pickled Python objects, which tfpipe never loads. Save numbers or "
            "text, or use Parquet for lists."
        ) from None


def _mapped(path: Path) -> Array:
    """Map a `.npy` file. NumPy's own map would hold a descriptor for each."""
    layout = np.load(path, mmap_mode="r")
    return np.ndarray(layout.shape, layout.dtype, map_file(path), layout.offset, layout.strides)


def _fields(name: str, array: Array) -> dict[str, Array]:
    """The columns in an array. A single value, such as a setting saved beside them, is none."""
    if not array.dtype.names:
        return {name: array} if array.ndim else {}
    columns: dict[str, Array] = {}
    for field in array.dtype.names:
        columns |= _fields(f"{name}/{field}".lstrip("/"), array[field])
    return columns
