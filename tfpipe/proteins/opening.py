"""What `ProteinDataset` is given, as one source with numbered labels."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from tfpipe.base.arrays import join_tables
from tfpipe.base.errors import ConfigError, DataError, check_choice
from tfpipe.proteins import importing, in_memory
from tfpipe.proteins.evidence import kept_codes
from tfpipe.proteins.files import open_proteins, renumbered, renumbering, terms_named_in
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

    @property
    def are_given(self) -> bool:
        values = (self.annotations, self.evidence, self.ontology, self.embeddings)
        return any(value is not None for value in values)


class Opened(NamedTuple):
    """A source of proteins. `vocabulary` is `None` where the labels have no names."""

    source: Source
    vocabulary: list[str] | None = None
    has_labels: bool = True
    has_sequences: bool = True


def open_for_dataset(
    proteins: Any, side: SideFiles, vocabulary: list[str] | None, num_annotations: int
) -> Opened:
    """Open the proteins that a dataset is given: a source, a list of sequences, or files.

    HDF5 files with labels stay on disk if they are taken as they are. The rest is loaded.
    """
    check_choice("without_embedding", side.without_embedding, ("error", "drop"))
    is_listed = in_memory.are_sequences(proteins) and len(proteins)
    if side.are_given and (is_listed or isinstance(proteins, Source)):
        raise ConfigError("annotations, ontology and embeddings go with files, which have ids.")
    if isinstance(proteins, Source):
        return Opened(proteins, vocabulary)
    if is_listed:
        table = join_tables(list(in_memory.sequence_blocks(proteins)))
        return Opened(ArraySource(table, "The sequences"), vocabulary, has_labels=False)
    files = _paths(proteins)
    if not side.are_given and all(map(importing.has_stored_labels, files)):
        if vocabulary is None:
            vocabulary = terms_named_in(files) or None
        width = num_annotations if vocabulary is None else len(vocabulary)
        return Opened(open_proteins(files, width, vocabulary), vocabulary)
    return _loaded(files, side, vocabulary)


def _loaded(files: list[Location], side: SideFiles, vocabulary: list[str] | None) -> Opened:
    """Read the files into memory, and join them to their labels and embeddings."""
    settings = _settings(files, side)
    has_labels = side.annotations is not None or not all(map(importing.lacks_labels, files))
    if not has_labels and (side.ontology or side.evidence):
        raise ConfigError("ontology and evidence apply to labels. Give annotations too.")
    labeller = _labeller(settings, side) if has_labels else None
    given_vectors = list(filter(holds_vectors, files))
    vector_files = _paths(side.embeddings) if side.embeddings else given_vectors
    vectors = Vectors(vector_files, side.without_embedding == "drop") if vector_files else None
    blocks: list[Proteins] = []
    for path in files:
        if labeller:
            read = importing.labelled_blocks(path, settings, labeller)
        else:
            read = importing.unlabelled_blocks(path, settings)
        if vectors:
            read = vectors.added_to(read, path)
        blocks += read
    if not blocks:
        raise DataError(f"{files[0]} holds no proteins.")
    table: Proteins = join_tables(blocks)
    if labeller:
        if vocabulary is None:
            vocabulary = sorted(labeller.vocabulary)
        table["labels"] = renumbered(table["labels"], renumbering(labeller.vocabulary, vocabulary))
    source = ArraySource(table, str(files[0]))
    return Opened(source, vocabulary, has_labels, has_sequences=not given_vectors)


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
