"""The packed layout: all residues end to end with their offsets, so that it memory-maps."""

import tempfile
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import Any, TypeAlias

import h5py
import numpy as np

from tfpipe.base.arrays import Array, Columns, Jagged
from tfpipe.base.json_types import Json
from tfpipe.recipes.stored import read_header, write_header
from tfpipe.sources.hdf5.source import open_hdf5
from tfpipe.sources.hdf5.storage import memory_map
from tfpipe.sources.locations import Location

# `sequence`, `labels` and `prot_id` as `Jagged`, and `ind` as an array.
Proteins: TypeAlias = dict[str, Any]

FORMAT = ("proteins", 1)

_LISTS = {"sequence": "residues", "labels": "labels", "prot_id": "ids"}
_TYPES = {"residues": np.uint8, "labels": np.int32, "ids": np.uint8, "inds": np.int64}
_TYPES |= {f"{name}_offsets": np.int64 for name in _LISTS.values()}
_COPY_BYTES = 2**24


def write_packed(blocks: Iterable[Proteins], target: Path, vocabulary: list[str] | None) -> int:
    """Stream blocks of proteins into a file and return their number.

    `vocabulary` names the labels, and may grow while the blocks are read.
    """
    with ExitStack() as stack:
        # A dataset maps only if its length is known when it is created, so the values wait here.
        spools = {
            name: stack.enter_context(tempfile.TemporaryFile(dir=target.parent)) for name in _TYPES
        }
        sizes, labels = dict.fromkeys(_TYPES, 0), 0

        def spool(name: str, values: Any) -> None:
            spools[name].write(np.ascontiguousarray(values, _TYPES[name]).data)
            sizes[name] += len(values)

        for name in _LISTS.values():
            spool(f"{name}_offsets", [0])
        for block in blocks:
            spool("inds", block["ind"])
            labels = max(labels, int(block["labels"].values.max(initial=-1)) + 1)
            for column, name in _LISTS.items():
                spool(f"{name}_offsets", block[column].offsets[1:] + sizes[name])
                spool(name, block[column].values)
        with h5py.File(target, "w") as file:
            for name, values in spools.items():
                dataset, done = file.create_dataset(name, (sizes[name],), _TYPES[name]), 0
                values.seek(0)
                while len(piece := np.frombuffer(values.read(_COPY_BYTES), _TYPES[name])):
                    dataset[done : (done := done + len(piece))] = piece
            write_header(file, *FORMAT, {"vocabulary": vocabulary, "labels": labels})
    return sizes["inds"]


def map_packed(path: Location) -> tuple[Columns, Json]:
    """Return a packed file's columns, as memory maps, and its header."""
    header, maps = read_header(path, *FORMAT), dict[str, Array]()
    with open_hdf5(path) as file:
        mapped = {name: memory_map(file[name], maps) for name in _TYPES}
        values = {
            name: file[name][()] if array is None else array for name, array in mapped.items()
        }
    lists = {
        column: Jagged(values[name], values[f"{name}_offsets"]) for column, name in _LISTS.items()
    }
    return {**lists, "ind": values["inds"]}, header


def stored_vocabulary(path: Location) -> list[str] | None:
    """The names of a packed file's labels, if it has any."""
    with open_hdf5(path) as file:
        if "format" not in file.attrs or "residues" not in file:
            return None
    return read_header(path, *FORMAT)["vocabulary"]
