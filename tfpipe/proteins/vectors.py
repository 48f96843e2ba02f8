"""Embeddings of whole proteins, in HDF5 files with one dataset for each, as UniProt has them."""

import warnings
from collections.abc import Iterable, Iterator, Sequence

import h5py
import numpy as np

from tfpipe.base.arrays import Array, take_table
from tfpipe.base.errors import DataError, listing
from tfpipe.proteins import text
from tfpipe.proteins.annotations import protein_id
from tfpipe.proteins.packed import Proteins
from tfpipe.sources.formats import detect_format
from tfpipe.sources.handles import Handle, reading
from tfpipe.sources.hdf5.source import open_hdf5
from tfpipe.sources.locations import Location

MAX_SIZE = 2**16


def holds_vectors(path: Location) -> bool:
    if detect_format(path) != "HDF5":
        return False
    with open_hdf5(path) as file, reading(path):
        if "seqs" in file or "residues" in file:
            return False
        first = next(iter(file.values()), None)
        return isinstance(first, h5py.Dataset) and first.dtype.kind == "f"


def accessions(path: Location) -> list[str]:
    """The proteins of a file of vectors, in its own order."""
    with open_hdf5(path) as file, reading(path):
        return list(map(_accession, file))


def _accession(key: str) -> str:
    """Return the id in a dataset's name, which may be the whole header line of a FASTA file."""
    return protein_id(key.strip().partition(" ")[0])


class Vectors:
    """Looks up the vectors of proteins by their ids.

    Args:
        paths: the files.
        drops_others: whether to leave out a protein that has none, in place of an error.
    """

    def __init__(self, paths: Sequence[Location], drops_others: bool = False) -> None:
        self._name = listing(paths, 3)
        self._drops_others = drops_others
        self._places: dict[str, tuple[Handle[h5py.File], str]] = {}
        for path in paths:
            self._add_file(path)
        self.size = len(self._vector(next(iter(self._places))))

    def _add_file(self, path: Location) -> None:
        if not holds_vectors(path):
            raise DataError(
                f"{path} holds no embeddings. They need an HDF5 file with a dataset of floats for "
                "each protein, named by its accession."
            )
        handle = Handle(path, open_hdf5)
        for key in handle.get():
            name = _accession(key)
            if name in self._places:
                other = self._places[name][0].path
                raise DataError(f"{name} has two vectors, in {other} and in {path}. Keep one.")
            self._places[name] = handle, key

    def added_to(self, blocks: Iterable[Proteins], place: Location) -> Iterator[Proteins]:
        """The blocks of the file at `place`, with an `embedding` for each protein."""
        absent: list[str] = []
        kept = 0
        for block in blocks:
            names = text.to_strings(block["prot_id"])
            has_vector = np.array([name in self._places for name in names], bool)
            absent += names[~has_vector].tolist()
            kept += int(has_vector.sum())
            rows = take_table(block, np.flatnonzero(has_vector))
            if has_vector.any() and (self._drops_others or not absent):
                yield rows | {"embedding": self._matrix(names[has_vector])}
        if absent:
            self._report_absent(absent, kept, place)

    def _report_absent(self, absent: list[str], kept: int, place: Location) -> None:
        problem = (
            f"{self._name} has no vector for {len(absent):,} proteins of {place}: "
            f"{listing(map(repr, absent), 5)}."
        )
        if not kept:
            raise DataError(f"{problem} Its own ids are like {next(iter(self._places))!r}.")
        if not self._drops_others:
            raise DataError(f"{problem} To leave them out, set without_embedding to 'drop'.")
        warnings.warn(f"{problem} They are left out.", stacklevel=1)

    def _matrix(self, names: Array) -> Array:
        matrix = np.empty((len(names), self.size), np.float32)
        for row, name in enumerate(names):
            vector = self._vector(name)
            if len(vector) != self.size:
                raise DataError(
                    f"{self._name}: {name} has {len(vector)} numbers, but the first protein has "
                    f"{self.size}."
                )
            matrix[row] = vector
        require_finite(matrix, names, self._name)
        return matrix

    def _vector(self, name: str) -> Array:
        handle, key = self._places[name]
        with reading(handle.path):
            node = handle.get()[key]
            shape: tuple[int, ...] = getattr(node, "shape", ())
            is_one_vector = bool(shape) and shape[:-1] in ((), (1,))
            if not is_one_vector or not 0 < shape[-1] <= MAX_SIZE:
                raise DataError(
                    f"{handle.path}: {key} has the shape {shape}, but must be one vector of at "
                    f"most {MAX_SIZE:,} numbers. Average an embedding of each residue first."
                )
            return node[()].ravel()


def require_finite(matrix: Array, names: Sequence[str] | Array, place: str) -> None:
    wrong = np.flatnonzero(~np.isfinite(matrix).all(axis=1))
    if len(wrong):
        raise DataError(f"{place}: the vector of {names[wrong[0]]} holds NaN or infinity.")
