"""The three HDF5 layouts of proteins, as sources with the same columns.

`sequence` and `prot_id` are lists of UTF-8 bytes, `labels` lists of indices, and `ind` a number.
"""

import json
from abc import abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any

import h5py
import numpy as np

from tfpipe.base import arrays
from tfpipe.base.arrays import Array, Columns, Jagged
from tfpipe.base.errors import DataError, listing
from tfpipe.proteins import packed, text
from tfpipe.proteins.packed import Proteins
from tfpipe.recipes.stored import read_header
from tfpipe.sources.base import Source
from tfpipe.sources.combined import ConcatenatedSource
from tfpipe.sources.handles import Handle, reading
from tfpipe.sources.hdf5.source import open_hdf5
from tfpipe.sources.locations import Location
from tfpipe.sources.schema import ColumnType

SCHEMA = {
    "sequence": ColumnType(np.dtype(np.uint8), depth=1),
    "labels": ColumnType(np.dtype(np.int64), depth=1),
    "ind": ColumnType(np.dtype(np.int64)),
    "prot_id": ColumnType(np.dtype(np.uint8), depth=1),
}


class _ProteinFile(Source):
    """The base of the three layouts, which checks the proteins as they are read."""

    def __init__(
        self, path: Location, rows: int, labels: int, schema: dict[str, ColumnType] = SCHEMA
    ) -> None:
        self._labels = labels
        super().__init__(str(path), rows, schema, "h5py")

    def read(self, start: int, stop: int) -> Columns:
        with reading(self.name, (start, stop)):
            table = self._read(start, stop)
        for column in ("prot_id", "sequence"):
            row = text.first_invalid(table[column])
            if row is not None:
                raise self._error(table, start, row, f"has bytes in its {column} that are no text")
        labels = table["labels"]
        wrong = np.flatnonzero((labels.values < 0) | (labels.values >= self._labels))
        if len(wrong):
            row = int(np.searchsorted(labels.offsets, wrong[0], "right")) - 1
            problem = (
                f"has the label {labels.values[wrong[0]]}, but num_annotations is {self._labels}"
            )
            raise self._error(table, start, row, problem)
        return table

    @abstractmethod
    def _read(self, start: int, stop: int) -> Proteins: ...

    def _error(self, table: Proteins, start: int, row: int, problem: str) -> DataError:
        name = table["prot_id"][row].tobytes().decode(errors="replace")
        protein = f"protein {name!r}" if name else "protein"
        return DataError(f"{self.name}: {protein} in row {start + row} {problem}.")


class _FlatFile(_ProteinFile):
    """The flat layout: datasets `seqs` and `kws`, and optionally `inds` and `prot_ids`.

    An attribute of the file may name the `terms`. `numbers` is a `renumbering` of those.
    """

    def __init__(self, handle: Handle[h5py.File], labels: int, numbers: Array | None) -> None:
        self._handle = handle
        self._numbers = numbers
        file = handle.get()
        lengths = {
            key: len(file[key]) for key in ("seqs", "kws", "inds", "prot_ids") if key in file
        }
        if "kws" not in lengths or len(set(lengths.values())) > 1:
            raise DataError(f"{handle.path} needs seqs and kws of one length, but has {lengths}.")
        item = h5py.check_vlen_dtype(file["kws"].dtype)
        if not h5py.check_string_dtype(file["seqs"].dtype) or np.dtype(item).kind not in "iu":
            raise DataError(
                f"{handle.path}: seqs must be strings, and kws variable-length integers."
            )
        super().__init__(handle.path, lengths["seqs"], labels)

    def _read(self, start: int, stop: int) -> Proteins:
        file = self._handle.get()
        rows = slice(start, stop)
        ids = file["prot_ids"][rows] if "prot_ids" in file else np.zeros(stop - start, "S1")
        if ids.dtype.kind in "iu":
            ids = ids.astype("S")
        labels = self._renumbered(_label_lists(file["kws"][rows]))
        sequences = text.from_bytes(file["seqs"][rows].tolist())
        inds = file["inds"][rows].astype(np.int64) if "inds" in file else np.arange(start, stop)
        return {
            "sequence": sequences,
            "labels": labels,
            "ind": inds,
            "prot_id": text.from_bytes(ids.tolist()),
        }

    def _renumbered(self, labels: Jagged) -> Jagged:
        if self._numbers is None:
            return labels
        values = np.asarray(labels.values)
        wrong = values[(values < 0) | (values >= len(self._numbers))]
        if len(wrong):
            raise DataError(f"{self.name} has the label {wrong[0]}, but no such term.")
        return renumbered(labels, self._numbers)


class _GroupFile(_ProteinFile):
    """One group per protein, with `SQ` and `GO_binary`. HDF5 can only read these one by one."""

    def __init__(self, handle: Handle[h5py.File], labels: int) -> None:
        self._handle = handle
        self._names = [
            name for name in handle.get() if handle.get().get(name, getclass=True) is h5py.Group
        ]
        super().__init__(handle.path, len(self._names), labels)

    def _read(self, start: int, stop: int) -> Proteins:
        names = self._names[start:stop]
        sequences = []
        label_lists = []
        for name in names:
            sequence, labels = self._read_group(name)
            sequences.append(sequence)
            label_lists.append(labels)
        return {
            "sequence": text.from_bytes(sequences),
            "labels": _label_lists(label_lists),
            "ind": np.arange(start, stop),
            "prot_id": text.from_strings(names),
        }

    def _read_group(self, name: str) -> tuple[bytes, Array]:
        """Return one protein's sequence and the indices of its labels."""
        group = self._handle.get()[name]
        place = f"{self.name}: protein {name!r}"
        if "SQ" not in group or "GO_binary" not in group:
            raise DataError(f"{place} needs SQ and GO_binary, but has {listing(group)}.")
        sequence = np.ravel(np.array(group["SQ"][()], object))
        dense = np.ravel(group["GO_binary"][()])
        if len(sequence) != 1 or not isinstance(sequence[0], bytes):
            raise DataError(f"{place} has an SQ that is not one string.")
        if len(dense) != self._labels:
            raise DataError(
                f"{place} has a GO_binary of {len(dense)}, but num_annotations is {self._labels}."
            )
        labels = np.flatnonzero(dense)
        if (dense[labels] != 1).any():
            raise DataError(f"{place} has a GO_binary with values other than 0 and 1.")
        return sequence[0], labels


class _PackedFile(_ProteinFile):
    """Our own memory-mapped layout. Its text was checked when it was written."""

    random_access = True
    in_memory = True

    def __init__(self, path: Location, labels: int, numbers: Array | None) -> None:
        self._columns, header = packed.map_packed(path)
        self._numbers = numbers
        schema = {name: ColumnType.of(column) for name, column in self._columns.items()} | SCHEMA
        super().__init__(path, len(self._columns["ind"]), labels, schema)
        if numbers is None and header["labels"] > labels:
            for _ in self.scan():  # finds the protein to blame, if there is one
                pass

    def _read(self, start: int, stop: int) -> Proteins:
        return self._with_final_labels(
            {name: column[start:stop] for name, column in self._columns.items()}
        )

    def gather(self, rows: Array) -> Columns:
        return self._with_final_labels(arrays.take_table(self._columns, rows))

    def _with_final_labels(self, table: Proteins) -> Proteins:
        labels = table["labels"]
        if self._numbers is None:
            return table | {"labels": Jagged(labels.values.astype(np.int64), labels.offsets)}
        return table | {"labels": renumbered(labels, self._numbers)}


def renumbering(stored: Sequence[str], vocabulary: Sequence[str]) -> Array:
    """The place of each stored term in the vocabulary, or -1."""
    places = {term: place for place, term in enumerate(vocabulary)}
    return np.array([places.get(term, -1) for term in stored], np.int64)


def renumbered(labels: Jagged, numbers: Array) -> Jagged:
    """Return the labels under a `renumbering`, without those that it has no place for."""
    values = numbers[np.asarray(labels.values)]
    kept_before = np.append(0, np.cumsum(values >= 0))
    return Jagged(values[values >= 0], kept_before[labels.offsets])


def stored_vocabulary(path: Location) -> list[str] | None:
    """The names of an HDF5 file's labels, if it has any."""
    with open_hdf5(path) as file, reading(path):
        if "seqs" in file and "terms" in file.attrs:
            return json.loads(file.attrs["terms"])
        if "format" not in file.attrs or "residues" not in file:
            return None
    return read_header(path, *packed.FORMAT)["vocabulary"]


def terms_named_in(paths: Iterable[Location]) -> list[str]:
    """The names of the labels in any of these HDF5 files, sorted."""
    return sorted({term for path in paths for term in stored_vocabulary(path) or ()})


def _label_lists(lists: Any) -> Jagged:
    lengths = np.fromiter(map(len, lists), np.int64, len(lists))
    return Jagged.from_lengths(np.concatenate(lists).astype(np.int64), lengths)


def open_proteins(
    paths: Sequence[Location], labels: int, vocabulary: Sequence[str] | None = None
) -> Source:
    """Open files of any layout as one. With a `vocabulary`, labels are numbered by it."""
    parts = [_open_one(path, labels, vocabulary) for path in paths]
    return parts[0] if len(parts) == 1 else ConcatenatedSource(parts)


def _open_one(path: Location, labels: int, vocabulary: Sequence[str] | None) -> Source:
    """Open a file in whichever of the three layouts it has."""
    numbers = None
    if vocabulary is not None:
        stored = stored_vocabulary(path)
        if stored is None:
            raise DataError(
                f"{path} numbers its labels, so it cannot be read by a vocabulary of names."
            )
        numbers = renumbering(stored, vocabulary)
    handle = Handle(path, open_hdf5)
    file = handle.get()
    if "format" in file.attrs and "residues" in file:
        return _PackedFile(path, labels, numbers)
    if "seqs" in file:
        return _FlatFile(handle, labels, numbers)
    if any(isinstance(group, h5py.Group) and "SQ" in group for group in file.values()):
        return _GroupFile(handle, labels)
    raise DataError(f"{path} has neither seqs and kws, nor groups with SQ. It has {listing(file)}.")
