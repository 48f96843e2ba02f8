"""The tensorflow-io engine: large slices of an HDF5 file's numeric datasets."""

import os
import threading
import warnings
from collections.abc import Callable, Sequence
from functools import cache
from importlib import import_module, metadata
from typing import Any

import h5py
import numpy as np

from tfpipe.base.arrays import Array, Columns
from tfpipe.base.errors import ConfigError
from tfpipe.base.runtime import reading_may_start_tensorflow, start_tensorflow
from tfpipe.sources.base import DEFAULT_MEMORY_BUDGET, Source, coarsen
from tfpipe.sources.handles import identity, reading
from tfpipe.sources.hdf5.layout import stored_type
from tfpipe.sources.hdf5.source import Hdf5Source
from tfpipe.sources.hdf5.storage import filters

_SLICE_BYTES = 2**24
_BUILT_IN_FILTERS = {h5py.h5z.FILTER_DEFLATE, h5py.h5z.FILTER_SHUFFLE, h5py.h5z.FILTER_FLETCHER32}

# tensorflow-io links an HDF5 that is not thread-safe.
_lock = threading.Lock()


@cache
def unavailable() -> str | None:
    """Why tensorflow-io cannot read here, or `None`."""
    try:
        metadata.version("tensorflow-io")
    except metadata.PackageNotFoundError:
        return "tensorflow-io is not installed"
    version = start_tensorflow().__version__
    if not version.startswith(("2.16.", "2.17.")):
        return f"tensorflow-io does not load with TensorFlow {version}"
    try:
        _read_operation()
    except (ImportError, NotImplementedError) as error:
        return f"tensorflow-io does not load: {error}"
    return None


def _read_operation() -> Callable[..., Any]:
    # `IOTensor.from_hdf5` wraps this, but tells files apart by name and so misses a rewrite.
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return import_module("tensorflow_io.python.ops").core_ops.io_hdf5_readable_read


def choose_engine(files: Sequence[Hdf5Source], engine: str) -> Sequence[Source]:
    """Put tensorflow-io in front of the files where it is asked for, or reads them well."""
    if engine == "tfio" and (reason := unavailable()):
        raise ConfigError(
            f"engine='tfio' cannot be used: {reason}. It needs tensorflow-io 0.37.1 with "
            'TensorFlow 2.16 or 2.17: in a checkout of tfpipe, run pip install ".[tfio]". Or use '
            '"h5py".'
        )
    if engine == "auto" and reading_may_start_tensorflow() and _read_well(files):
        engine = "h5py" if unavailable() else "tfio"
    if engine != "tfio":
        return files
    return [TfioSource(file) if _can_open(file) else file for file in files]


def _read_well(files: Sequence[Hdf5Source]) -> bool:
    """Whether tensorflow-io suits these files.

    It inflates on one thread, and cannot map a file whose rows are too many to cache.
    """
    mapped = sum(len(file) * file.row_bytes for file in files if file.in_memory)
    return mapped <= DEFAULT_MEMORY_BUDGET and not any(file.compressed for file in files)


def _can_open(source: Hdf5Source) -> bool:
    """Whether tensorflow-io can read the chosen columns of a file.

    It refuses a whole file for one dataset that it does not know, and follows no links.
    """
    seen = set()

    def is_unknown(name: str, node: h5py.HLObject) -> bool | None:
        """Answer as `visititems` needs it: `None` lets it go on."""
        if not isinstance(node, h5py.Dataset):
            return None
        seen.add(f"/{name}")
        dtype = stored_type(node)
        numbers = dtype.kind in "iu" or dtype in (np.float32, np.float64)
        plain = numbers and dtype.isnative and not dtype.metadata and node.shape is not None
        built_in = set(filters(node)) <= _BUILT_IN_FILTERS
        return None if plain and built_in and not (node.is_virtual or node.external) else True

    file = source.file
    known = file.driver != "fileobj" and not file.userblock_size and not file.visititems(is_unknown)
    source.close()
    return known and all(path in seen for path, _ in source.places.values())


class TfioSource(Source):
    """h5py has found the columns; tensorflow-io reads their values."""

    def __init__(self, file: Hdf5Source) -> None:
        self._file = file
        self._key = f"{file.path}:{identity(file.path)}"
        self._operation = _read_operation()
        self._process = os.getpid()
        self.random_access = file.random_access
        super().__init__(file.name, len(file), file.schema, "tfio")

    def read(self, start: int, stop: int) -> Columns:
        if os.getpid() != self._process:  # TensorFlow does not survive a fork
            return self._file.read(start, stop)
        self._file.check_unchanged()
        return {name: self._slice(name, start, stop) for name in self.schema}

    def gather(self, rows: Array) -> Columns:
        slice_edges = coarsen(self.block_edges, _SLICE_BYTES // self.row_bytes)
        return self.gather_by_blocks(rows, slice_edges)

    def stored_edges(self) -> Array:
        return self._file.stored_edges()

    def close(self) -> None:
        self._file.close()

    def _slice(self, name: str, start: int, stop: int) -> Array:
        path, _ = self._file.places[name]
        type_ = self.schema[name]
        with reading(f"{self.name}: {path}", (start, stop)), _lock, start_tensorflow().init_scope():
            return self._operation(
                input=str(self._file.path),
                shared=self._key,
                component=path,
                shape=[len(self), *type_.shape],
                start=[start],
                stop=[stop],
                dtype=type_.dtype,
                container="tfpipe",
            ).numpy()
