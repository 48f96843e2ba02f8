"""The packed layout: all residues end to end with their offsets, so that it memory-maps."""

import math
import tempfile
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Any, TypeAlias

import h5py
import numpy as np
from numpy.typing import DTypeLike

from tfpipe.base.arrays import Array, Columns, Jagged
from tfpipe.base.json_types import Json
from tfpipe.recipes.stored import read_header, write_header
from tfpipe.sources.hdf5.source import open_hdf5
from tfpipe.sources.hdf5.storage import memory_map
from tfpipe.sources.locations import Location

# `sequence`, `labels` and `prot_id` as `Jagged`, and `ind` as an array. There may be two
# more arrays: the `embedding` of each protein, and the number of its `cluster`.
Proteins: TypeAlias = dict[str, Any]

FORMAT = ("proteins", 1)

# The dataset that holds the values of each column of lists.
_LISTS = {"sequence": "residues", "labels": "labels", "prot_id": "ids"}
_TYPES = {"residues": np.uint8, "labels": np.int32, "ids": np.uint8, "inds": np.int64}
_TYPES |= {f"{name}_offsets": np.int64 for name in _LISTS.values()}
_OPTIONAL = {"embedding": np.float32, "cluster": np.int64}
_COPY_BYTES = 2**24


def write_packed(blocks: Iterable[Proteins], target: Path, vocabulary: list[str] | None) -> int:
    """Stream blocks of proteins into a file and return their number.

    `vocabulary` names the labels, and may grow while the blocks are read.
    """
    with ExitStack() as stack:
        spools: dict[str, _Spool] = {}

        def add(name: str, values: Array) -> None:
            if name not in spools:
                file = stack.enter_context(tempfile.TemporaryFile(dir=target.parent))
                spools[name] = _Spool(file, (_TYPES | _OPTIONAL)[name], values.shape[1:])
            spools[name].add(values)

        # These datasets exist even without a protein, and offsets start with a 0.
        for name in _TYPES:
            add(name, np.zeros(1 if name.endswith("_offsets") else 0))
        label_count = 0
        for block in blocks:
            highest_label = int(block["labels"].values.max(initial=-1))
            label_count = max(label_count, highest_label + 1)
            add("inds", block["ind"])
            for column, name in _LISTS.items():
                add(f"{name}_offsets", block[column].offsets[1:] + spools[name].rows)
                add(name, block[column].values)
            for name in _OPTIONAL.keys() & block.keys():
                add(name, block[name])
        with h5py.File(target, "w") as file:
            for name, spool in spools.items():
                spool.copy_to(file, name)
            write_header(file, *FORMAT, {"vocabulary": vocabulary, "labels": label_count})
    return spools["inds"].rows


class _Spool:
    """Keeps a dataset's rows in a temporary file until all have come.

    A dataset can be memory-mapped only if its length is known when it is created.
    """

    def __init__(self, file: IO[bytes], dtype: DTypeLike, row_shape: tuple[int, ...]) -> None:
        self._file = file
        self._dtype = np.dtype(dtype)
        self._row_shape = row_shape
        self.rows = 0

    def add(self, values: Array) -> None:
        self._file.write(np.ascontiguousarray(values, self._dtype).data)
        self.rows += len(values)

    def copy_to(self, file: h5py.File, name: str) -> None:
        dataset = file.create_dataset(name, (self.rows, *self._row_shape), self._dtype)
        row_bytes = self._dtype.itemsize * math.prod(self._row_shape)
        step = max(1, _COPY_BYTES // row_bytes)
        self._file.seek(0)
        for start in range(0, self.rows, step):
            values = np.frombuffer(self._file.read(step * row_bytes), self._dtype)
            dataset[start : start + step] = values.reshape(-1, *self._row_shape)


def map_packed(path: Location) -> tuple[Columns, Json]:
    """Return a packed file's columns, as memory maps, and its header."""
    header = read_header(path, *FORMAT)
    maps: dict[str, Array] = {}
    values = {}
    with open_hdf5(path) as file:
        optional = [name for name in _OPTIONAL if name in file]
        for name in (*_TYPES, *optional):
            mapped = memory_map(file[name], maps)
            values[name] = file[name][()] if mapped is None else mapped
    columns: Columns = {
        column: Jagged(values[name], values[f"{name}_offsets"]) for column, name in _LISTS.items()
    }
    columns["ind"] = values["inds"]
    for name in optional:
        columns[name] = values[name]
    return columns, header
