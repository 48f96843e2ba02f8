"""Reading any file of proteins into blocks: FASTA, UniProt exports, HDF5 and embeddings."""

from collections.abc import Iterable, Iterator
from itertools import chain, islice

import numpy as np

from tfpipe.base.arrays import Jagged
from tfpipe.base.errors import DataError
from tfpipe.proteins import text
from tfpipe.proteins.annotations import Annotated, protein_id, read_table
from tfpipe.proteins.files import open_proteins, stored_vocabulary
from tfpipe.proteins.labels import Labeller
from tfpipe.proteins.packed import Proteins
from tfpipe.proteins.sequences import cleaned, naming_doubts, without_stop_codons
from tfpipe.proteins.settings import DataSettings
from tfpipe.proteins.vectors import accessions, holds_vectors
from tfpipe.sources.formats import detect_format
from tfpipe.sources.handles import reading
from tfpipe.sources.hdf5.source import open_hdf5
from tfpipe.sources.locations import Location
from tfpipe.sources.text import open_text

_BLOCK = 20_000


def has_stored_labels(path: Location) -> bool:
    """Whether it is an HDF5 file in one of the layouts that hold labels."""
    return detect_format(path) == "HDF5" and not lacks_labels(path)


def lacks_labels(path: Location) -> bool:
    """Whether it is FASTA, a flat file without `kws`, or a file of embeddings."""
    if detect_format(path) != "HDF5":
        return _is_fasta(path)
    with open_hdf5(path) as file:
        if "seqs" in file:
            return "kws" not in file
    return holds_vectors(path)


def stored_blocks(path: Location, settings: DataSettings) -> Iterator[Proteins]:
    """Read a file that `has_stored_labels`, with the numbers that it gives its labels."""
    terms = stored_vocabulary(path)
    source = open_proteins([path], len(terms) if terms else settings.num_annotations)
    return (without_stop_codons(block) for _, block in source.scan())


def unlabelled_blocks(path: Location, settings: DataSettings) -> Iterator[Proteins]:
    """Read any file, for a use in which its labels do not matter."""
    if has_stored_labels(path):
        return stored_blocks(path, settings)
    return naming_doubts(as_blocks(_sequences_in(path, settings), None), path)


def labelled_blocks(
    path: Location, settings: DataSettings, labeller: Labeller
) -> Iterator[Proteins]:
    """Read any file, with its labels numbered by the `labeller`. It must have at least one."""
    if labeller.has_annotations:
        proteins = _sequences_in(path, settings)
    elif lacks_labels(path):
        content = (
            "holds no labels" if detect_format(path) == "HDF5" else "is FASTA, which has no labels"
        )
        raise DataError(f"{path} {content}. Name a table in data.annotations.")
    elif has_stored_labels(path):
        proteins = _stored_proteins(path, settings, needs_terms=True)
    else:
        proteins = labeller.labelled_table(path, sequences=True)
    count = 0
    labels = 0
    for block in naming_doubts(as_blocks(proteins, labeller), path):
        count += len(block["ind"])
        labels += len(block["labels"].values)
        yield block
    labeller.warn_of_unknown_terms(path)
    if not labels:
        raise DataError(
            f"{path}: none of its {count} proteins has a label{labeller.describe_evidence()}. "
            f"{labeller.describe_ids()}"
        )


def as_blocks(proteins: Iterable[Annotated], labeller: Labeller | None) -> Iterator[Proteins]:
    """Gather single proteins into blocks of columns. Without a `labeller`, they get no labels."""
    remaining = iter(proteins)
    done = 0
    while block := list(islice(remaining, _BLOCK)):
        labels = [labeller.labels(protein) if labeller else [] for protein in block]
        numbers = np.fromiter(chain.from_iterable(labels), np.int64)
        yield {
            "sequence": text.from_strings([cleaned(protein.sequence) for protein in block]),
            "labels": Jagged.from_lengths(numbers, list(map(len, labels))),
            "ind": np.arange(done, done + len(block)),
            "prot_id": text.from_strings([protein.name for protein in block]),
        }
        done += len(block)


def _sequences_in(path: Location, settings: DataSettings) -> Iterable[Annotated]:
    """Read the ids and sequences of any file. A file of embeddings gives empty sequences."""
    if detect_format(path) != "HDF5":
        if _is_fasta(path):
            return _read_fasta(path)
        return read_table(path, settings, sequences=True, evidence=None)
    if holds_vectors(path):
        return (Annotated(name, "", []) for name in accessions(path))
    if has_stored_labels(path):
        return _stored_proteins(path, settings, needs_terms=False)
    # What remains is a flat file without `kws`.
    with open_hdf5(path) as file, reading(path):
        sequences = file["seqs"].asstr()[()]
        names = [""] * len(sequences)
        if "prot_ids" in file:
            names = np.char.decode(file["prot_ids"][()].astype("S")).tolist()
    return (Annotated(name, sequence, []) for name, sequence in zip(names, sequences, strict=True))


def _stored_proteins(
    path: Location, settings: DataSettings, needs_terms: bool
) -> Iterator[Annotated]:
    """Yield the proteins of a file that `has_stored_labels`, with their terms if it names them."""
    terms = stored_vocabulary(path)
    if needs_terms and not terms:
        raise DataError(
            f"{path} numbers its labels, so they cannot be matched to named terms. Name a table "
            "in data.annotations."
        )
    for block in stored_blocks(path, settings):
        names = text.to_strings(block["prot_id"])
        sequences = text.to_strings(block["sequence"])
        for name, sequence, labels in zip(names, sequences, block["labels"], strict=True):
            yield Annotated(name, sequence, [terms[label] for label in labels] if terms else [])


def _is_fasta(path: Location) -> bool:
    with reading(path), open_text(path) as file:
        return file.read(4096).lstrip().startswith((">", ";"))


def _read_fasta(path: Location) -> Iterator[Annotated]:
    """Yield each record as a protein, whose id is the first word of its header."""
    name = None
    lines: list[str] = []
    with reading(path), open_text(path) as file:
        for number, line in enumerate(map(str.strip, file), 1):
            if line.startswith(">"):
                if name is not None:
                    yield Annotated(name, "".join(lines), [])
                words = line[1:].split()
                if not words:
                    raise DataError(f"{path}, line {number}: the protein has no id.")
                name = protein_id(words[0])
                lines = []
            elif not line.startswith(";"):
                lines.append(line)
    if name is not None:
        yield Annotated(name, "".join(lines), [])
