"""Proteins whose labels are absent or do not matter."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from tfpipe.base.arrays import Array, Jagged
from tfpipe.base.errors import DataError
from tfpipe.proteins import text
from tfpipe.proteins.files import open_proteins
from tfpipe.proteins.importing import Importer, is_fasta
from tfpipe.proteins.packed import Proteins, stored_vocabulary
from tfpipe.proteins.settings import DataSettings
from tfpipe.sources.formats import detect_format
from tfpipe.sources.hdf5.source import open_hdf5
from tfpipe.sources.locations import Location

_SEQUENCE = re.compile(r"[A-Za-z][A-Za-z\s-]*\*?\s*")


def are_sequences(data: object) -> bool:
    """Whether this is a list of sequences, and not of files."""
    if not isinstance(data, Iterable) or isinstance(data, str | Mapping):
        return False
    first = next(iter(data), "A")
    return isinstance(first, str) and bool(_SEQUENCE.fullmatch(first)) and not os.path.exists(first)


def has_no_labels(path: Location) -> bool:
    if detect_format(path) != "HDF5":
        return is_fasta(path)
    with open_hdf5(path) as file:
        return "seqs" in file and "kws" not in file


def from_sequences(
    sequences: Iterable[str], names: Sequence[str] | Array | None = None
) -> Proteins:
    cleaned = []
    for row, sequence in enumerate(sequences):
        if not isinstance(sequence, str):
            raise DataError(f"Sequence {row} is {sequence!r:.40}, which is no text.")
        cleaned.append("".join(sequence.split()).upper())
    return {
        "sequence": text.from_strings(cleaned),
        "labels": Jagged(np.zeros(0, np.int64), np.zeros(len(cleaned) + 1, np.int64)),
        "ind": np.arange(len(cleaned)),
        "prot_id": text.from_strings([""] * len(cleaned) if names is None else names),
    }


def read_sequences(path: Location, settings: DataSettings) -> Iterator[Proteins]:
    """Blocks of FASTA, a table, or HDF5 in any layout."""
    if detect_format(path) != "HDF5":
        yield from Importer(settings, [], labelled=False).blocks(path)
    elif has_no_labels(path):
        with open_hdf5(path) as file:
            names = np.char.decode(file["prot_ids"][()].astype("S")) if "prot_ids" in file else None
            yield from_sequences(file["seqs"].asstr()[()], names)
    else:
        terms = stored_vocabulary(path)
        source = open_proteins([path], len(terms) if terms else settings.num_annotations)
        yield from (block for _, block in source.scan())
