"""`.npy` and `.npz` files as sources. Nothing in them is ever unpickled."""

from collections.abc import Callable, Sequence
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
    with reading(path), path.open("rb") as file:
        if path.suffix.lower() == ".npz":
            with np.load(file) as archive:
                stored = {
                    name: _load(lambda name=name: archive[name], f"{path}: {name!r}")  # type: ignore[misc]
                    for name in archive.files
                    if columns is None or any(f"{c}/".startswith(f"{name}/") for c in columns)
                }
                unread = [name for name in archive.files if name not in stored]
        else:
            array = _load(lambda: _mapped(path) if isinstance(path, Path) else np.load(file), path)
            unread = []
            # Parts that are numbered in their names then have the same column.
            name = path.stem.rstrip("0123456789_-. ") or "values"
            stored = {"" if array.dtype.names else name: array}
    found = {k: v for name, array in stored.items() for k, v in _fields(name, array).items()}
    chosen = select_columns(path, columns, [*found, *unread])
    return ArraySource({name: found[key] for name, key in chosen.items()}, str(path))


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
    """NumPy's own map would hold a descriptor for each file."""
    layout = np.load(path, mmap_mode="r")
    return np.ndarray(layout.shape, layout.dtype, map_file(path), layout.offset, layout.strides)


def _fields(name: str, array: Array) -> dict[str, Array]:
    """A single value, such as a setting saved beside the arrays, is no column."""
    if not array.dtype.names:
        return {name: array} if array.ndim else {}
    inner = (_fields(f"{name}/{field}".lstrip("/"), array[field]) for field in array.dtype.names)
    return {key: column for fields in inner for key, column in fields.items()}
