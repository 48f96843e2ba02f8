"""Our own HDF5 files, and the format name and version that each carries."""

import json

import h5py

from tfpipe.base.arrays import Array
from tfpipe.base.errors import DataError
from tfpipe.base.json_types import Json
from tfpipe.sources.hdf5.source import open_hdf5
from tfpipe.sources.locations import Location


def write_header(file: h5py.File, name: str, version: int, content: Json) -> None:
    file.attrs["format"] = f"tfpipe.{name}"
    file.attrs["format_version"] = version
    file.attrs["header"] = json.dumps(content)


def append_rows(file: h5py.File, columns: dict[str, Array], chunk_rows: int) -> None:
    """Extend datasets whose final length is not known yet, creating them on first use."""
    for name, values in columns.items():
        if name not in file:
            dtype = h5py.string_dtype() if values.dtype.hasobject else values.dtype
            shape = values.shape[1:]
            file.create_dataset(
                name, (0, *shape), dtype, chunks=(chunk_rows, *shape), maxshape=(None, *shape)
            )
        dataset = file[name]
        if values.dtype != dataset.dtype:
            raise DataError(
                f"{name} turns from {dataset.dtype} to {values.dtype} within the file, as an "
                "integer column with nulls does."
            )
        dataset.resize(len(dataset) + len(values), axis=0)
        if len(values):
            dataset[-len(values) :] = values


def read_header(path: Location, name: str, version: int) -> Json:
    """Return the header of a file of this format, written by this release or an earlier one."""
    with open_hdf5(path) as file:
        if file.attrs.get("format") != f"tfpipe.{name}":
            raise DataError(f"{path} is no preprocessed {name} file of tfpipe.")
        check_version(path, int(file.attrs["format_version"]), version)
        return json.loads(file.attrs["header"])


def check_version(path: Location, found: int, known: int) -> None:
    if found > known:
        raise DataError(
            f"{path} has format version {found}, but this tfpipe reads up to {known}. Upgrade it."
        )
