"""What `ProteinDataset` is given, as one source with numbered labels."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from tfpipe.base.arrays import join_tables
from tfpipe.base.errors import ConfigError, DataError, check_choice
from tfpipe.proteins import importing, in_memory
from tfpipe.proteins.evidence import kept_codes
from tfpipe.proteins.files import open_proteins, renumbered, renumbering, stored_vocabulary
from tfpipe.proteins.labels import Annotations, Labeller
from tfpipe.proteins.ontology import read_ontology
from tfpipe.proteins.packed import Proteins
from tfpipe.proteins.settings import DataSettings
from tfpipe.proteins.vectors import Vectors, holds_vectors
from tfpipe.sources.base import Source
from tfpipe.sources.locations import Location
from tfpipe.sources.memory import ArraySource
from tfpipe.sources.paths import Paths, find_files


class SideFiles(NamedTuple):
    """The arguments of `ProteinDataset` that say more of the proteins than their own files do."""

    annotations: Paths | Mapping[str, Iterable[str]] | None
    evidence: str | Sequence[str] | None
    ontology: str | Path | None
    embeddings: Paths | None
    without_embedding: str


class Opened(NamedTuple):
    """A source of proteins. `vocabulary` is `None` where the labels have no names."""

    source: Source
    vocabulary: list[str] | None = None
    has_labels: bool = True
    has_sequences: bool = True


def open_for_dataset(
    proteins: Any, side: SideFiles, vocabulary: list[str] | None, num_annotations: int
) -> Opened:
    """HDF5 files with labels stay on disk if they are taken as they are. The rest is loaded."""
    check_choice("without_embedding", side.without_embedding, ("error", "drop"))
    is_plain = all(value is None for value in side[:-1])
    is_listed = in_memory.are_sequences(proteins) and len(proteins)
    if not is_plain and (is_listed or isinstance(proteins, Source)):
        raise ConfigError("annotations, ontology and embeddings go with files, which have ids.")
    if isinstance(proteins, Source):
        return Opened(proteins, vocabulary)
    if is_listed:
        table = join_tables(list(in_memory.sequence_blocks(proteins)))
        return Opened(ArraySource(table, "The sequences"), vocabulary, has_labels=False)
    files = _paths(proteins)
    if is_plain and all(map(importing.has_stored_labels, files)):
        if vocabulary is None:
            vocabulary = (
                sorted({term for p in files for term in stored_vocabulary(p) or ()}) or None
            )
        width = num_annotations if vocabulary is None else len(vocabulary)
        return Opened(open_proteins(files, width, vocabulary), vocabulary)
    return _loaded(files, side, vocabulary)


def _loaded(files: list[Location], side: SideFiles, vocabulary: list[str] | None) -> Opened:
    settings = _settings(files, side)
    has_labels = side.annotations is not None or not all(map(importing.lacks_labels, files))
    if not has_labels and (side.ontology or side.evidence):
        raise ConfigError("ontology and evidence apply to labels. Give annotations too.")
    labeller = _labeller(settings, side) if has_labels else None
    of_vectors = list(filter(holds_vectors, files))
    vector_files = _paths(side.embeddings) if side.embeddings else of_vectors
    vectors = Vectors(vector_files, side.without_embedding == "drop") if vector_files else None
    blocks: list[Proteins] = []
    for path in files:
        if labeller:
            read = importing.labelled_blocks(path, settings, labeller)
        else:
            read = importing.unlabelled_blocks(path, settings)
        blocks += vectors.added_to(read, path) if vectors else read
    if not blocks:
        raise DataError(f"{files[0]} holds no proteins.")
    table: Proteins = join_tables(blocks)
    if labeller:
        vocabulary = sorted(labeller.vocabulary) if vocabulary is None else vocabulary
        table["labels"] = renumbered(table["labels"], renumbering(labeller.vocabulary, vocabulary))
    return Opened(ArraySource(table, str(files[0])), vocabulary, has_labels, not of_vectors)


def _settings(files: list[Location], side: SideFiles) -> DataSettings:
    evidence = [side.evidence] if isinstance(side.evidence, str) else list(side.evidence or ())
    if evidence:
        kept_codes(evidence)  # which raises our own error, where the settings would wrap it
    return DataSettings(files=list(map(str, files)), evidence=evidence or None)


def _labeller(settings: DataSettings, side: SideFiles) -> Labeller:
    annotations: Annotations = []
    if isinstance(side.annotations, Mapping):
        if side.evidence:
            raise ConfigError("evidence needs annotations from a file with evidence codes.")
        annotations = side.annotations
    elif side.annotations is not None:
        annotations = _paths(side.annotations)
    ontology = read_ontology(_paths(side.ontology)[0]) if side.ontology else None
    return Labeller(settings, annotations, ontology)


def _paths(patterns: Paths) -> list[Location]:
    return [file.path for file in find_files(patterns)]
