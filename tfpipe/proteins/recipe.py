"""`kind: proteins` for the tasks."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import h5py
import numpy as np

from tfpipe.base.errors import ConfigError
from tfpipe.base.json_types import Json
from tfpipe.proteins import importing, in_memory
from tfpipe.proteins.clusters import Clusters
from tfpipe.proteins.evaluation import evaluate
from tfpipe.proteins.files import stored_vocabulary
from tfpipe.proteins.labels import Labeller
from tfpipe.proteins.ontology import Ontology, read_ontology
from tfpipe.proteins.packed import FORMAT, Proteins, map_packed, write_packed
from tfpipe.proteins.prediction import ProteinPredictor
from tfpipe.proteins.scoring import Scorer
from tfpipe.proteins.settings import ProteinSettings
from tfpipe.proteins.splits import Splits, blocks
from tfpipe.proteins.tokens import count_unknown
from tfpipe.proteins.vectors import Vectors, holds_vectors
from tfpipe.recipes.csv_settings import stated
from tfpipe.recipes.job import Job
from tfpipe.recipes.parts import Part, PreparedFiles
from tfpipe.recipes.prediction import Choices, PredictionInput
from tfpipe.recipes.recipe import Recipe
from tfpipe.recipes.record import Record
from tfpipe.recipes.results import Result
from tfpipe.recipes.stored import read_header, write_header
from tfpipe.recipes.tokenizing import Tokenizer, load_tokenizer
from tfpipe.reporting.results import scored_results
from tfpipe.sources.locations import Location
from tfpipe.sources.paths import DataFile

_TOKENIZER = ("tokenizer", 1)
_STORED = {"id_column", "sequence_column", "label_columns", "num_annotations"}
_STORED_IF_SET = {"evidence", "without_embedding"}
# Reader 2 kept stop codons and ND annotations, and gave a tokenizer no dashes.
_READER = 3


class ProteinRecipe(Recipe[ProteinSettings]):
    """Preprocesses proteins, and trains and scores a model that predicts their terms."""

    settings_type = ProteinSettings
    prediction_formats = ("tsv", "parquet")

    @cached_property
    def _files(self) -> list[tuple[str, DataFile]]:
        """Each file of proteins, after the name of its split."""
        data = self.settings.data
        files = [
            (name, file)
            for name, patterns in data.all_splits.items()
            for file in self.find(patterns, f"split {name!r}")
        ]
        training = {file.path for name, file in files if name == data.train_split}
        for name, file in files:
            if name != data.train_split and file.path in training:
                raise ConfigError(
                    f"data.splits: {file.path} is in both {name!r} and the training split."
                )
        return files

    def rules_to_record(self) -> Json:
        return {"reader": _READER}

    @property
    def _reader(self) -> int:
        return self.rules.get("reader", _READER)

    @property
    def _padding(self) -> str:
        data = self.settings.data
        return "pad" if data.tokenizer and self._reader < _READER else data.padding

    def _ontology_files(self) -> list[DataFile]:
        name = self.settings.data.ontology
        files = self.find([name], "data.ontology") if name else []
        if len(files) > 1:
            raise ConfigError(f"data.ontology: {name} is {len(files)} files. Name one.")
        return files

    @cached_property
    def _ontology(self) -> Ontology | None:
        files = self._ontology_files()
        return read_ontology(files[0].path) if files else None

    def parts(self) -> list[Part]:
        """Make a part of each file of proteins with its side files, and one of any tokenizer."""
        data = self.settings.data
        stored = {"format": FORMAT, **data.model_dump(include=_STORED)}
        stored |= {"reader": self._reader, "csv": stated(data.csv)}
        stored |= data.model_dump(include=_STORED_IF_SET, exclude_none=True)
        side_files = [*self.data_files("annotations"), *self._ontology_files()]
        side_files += [*self.data_files("clusters"), *self.data_files("embeddings")]
        parts = [
            Part(f"{name}-{file.path.stem}", [file, *side_files], stored, name)
            for name, file in self._files
        ]
        if name := self.settings.data.tokenizer:
            settings = {"format": _TOKENIZER, "name": name}
            parts.append(Part("tokenizer", self.tokenizer_files(), settings, role="tokenizer"))
        return parts

    def preprocess(self, part: Part, target: Path) -> str:
        if part.role == "tokenizer":
            tokenizer = load_tokenizer(part.files[0].path if part.files else part.settings["name"])
            with h5py.File(target, "w") as file:
                write_header(file, *_TOKENIZER, {"definition": tokenizer.definition})
            return f"a tokenizer of {len(tokenizer.tokens):,} tokens"
        return self._write_proteins(part.files[0].path, target)

    def _write_proteins(self, path: Location, target: Path) -> str:
        """Write one file of proteins in the packed layout, and return a line for the log."""
        data = self.settings.data
        if holds_vectors(path) and not data.embeddings:
            raise ConfigError(f"{path} holds embeddings. Name it in data.embeddings.")
        labeller = None
        if importing.has_stored_labels(path) and not (data.ontology or data.evidence):
            proteins = importing.stored_blocks(path, data)
            vocabulary = stored_vocabulary(path)
        else:
            labeller = Labeller(data, self.data_paths("annotations"), self._ontology)
            proteins = importing.labelled_blocks(path, data, labeller)
            vocabulary = labeller.vocabulary
        if data.embeddings:
            vectors = Vectors(self.data_paths("embeddings"), data.without_embedding == "drop")
            proteins = vectors.added_to(proteins, path)
        if data.clusters:
            proteins = map(Clusters(self.data_paths("clusters")).added_to, proteins)
        count = write_packed(proteins, target, vocabulary)
        line = f"{path.name}: {count:,} proteins"
        if labeller is None:
            return line
        table: Proteins = map_packed(target)[0]
        unlabelled = (table["labels"].lengths == 0).sum()
        line += f", {unlabelled:,} without a label"
        return f"{line}, {len(labeller.vocabulary):,} terms{labeller.describe_evidence()}"

    def validates_on_held_out(self) -> None:
        return None

    def job(self, prepared: PreparedFiles, fold: int) -> Job:
        from tfpipe.proteins.job import EmbeddingJob, SequenceJob

        stored = [path for part, path in prepared if part.role == "tokenizer"]
        tokenizer = None
        if stored:
            tokenizer = Tokenizer(read_header(stored[0], *_TOKENIZER)["definition"])
        splits = Splits(self.settings, prepared.by_owner())
        job_type = EmbeddingJob if self.settings.data.embeddings else SequenceJob
        return job_type(self.settings, splits, self._ontology, tokenizer, self._padding)

    def warnings(self, prepared: PreparedFiles) -> list[str]:
        splits = Splits(self.settings, prepared.by_owner())
        return self._training_warnings(splits) + _leakage_warnings(splits)

    def _training_warnings(self, splits: Splits) -> list[str]:
        """Warn of unknown residues, and of many training proteins without a label."""
        found = []
        unknown = 0
        unlabelled = 0
        for block in blocks(splits.train):
            unknown += count_unknown(block["sequence"])
            unlabelled += int((block["labels"].lengths == 0).sum())
        if unknown and not (self.settings.data.tokenizer or self.settings.data.embeddings):
            found.append(f"{unknown:,} training residues are no amino acid, and become <unk>.")
        if unlabelled > len(splits.train) / 4:
            found.append(f"{unlabelled:,} training proteins have none of the kept terms.")
        return found

    def _scorer(self, record: Record) -> Scorer:
        return Scorer(self.settings, record.fold_folders[0], self._padding)

    def results(self) -> dict[str, Result]:
        def score(record: Record, prepared: PreparedFiles, folder: Path) -> Json:
            scorer = self._scorer(record)
            terms = scorer.terms if isinstance(scorer.terms[0], str) else None
            splits = Splits(self.settings, prepared.by_owner(), terms)
            return evaluate(splits, scorer, self._ontology, folder)

        return scored_results(self, score, "tfpipe.proteins.report")

    def prediction_inputs(
        self, record: Record, files: Sequence[DataFile] | None, choices: Choices
    ) -> Sequence[PredictionInput]:
        """A file of sequences goes with the config's embeddings, if the model takes those."""
        inputs = []
        for file in files or [file for _, file in self._files]:
            needs_vectors = self.settings.data.embeddings and not holds_vectors(file.path)
            vectors = self.data_files("embeddings") if needs_vectors else []
            inputs.append(PredictionInput([file, *vectors], {"reader": _READER}))
        return inputs

    def is_in_memory(self, data: object) -> bool:
        if hasattr(data, "items"):
            return True
        if self.settings.data.embeddings and in_memory.are_vectors(data):
            return True
        return in_memory.are_sequences([data] if isinstance(data, str) else data)

    def predictor(self, record: Record) -> ProteinPredictor:
        return ProteinPredictor(self._scorer(record), self.settings.data)

    def write_synthetic(self, folder: Path) -> None:
        """Write random sequences in which each term stands for a motif of four residues."""
        rng = np.random.default_rng(0)
        letters = np.array(list("ACDEFGHIKLMNPQRSTVWY"))
        motifs = rng.choice(letters, (12, 4))
        chances = np.geomspace(0.4, 0.05, 12)
        records = []
        terms = ["Entry\tterm\n"]
        for number in range(3000):
            residues = rng.choice(letters, rng.integers(40, 140))
            for term in np.flatnonzero(rng.random(len(motifs)) < chances):
                start = rng.integers(len(residues) - 4)
                residues[start : start + 4] = motifs[term]
                terms.append(f"synthetic{number}\tmotif_{term}\n")
            records.append(f">synthetic{number}\n{''.join(residues)}\n")
        (folder / "proteins.fasta").write_text("".join(records))
        (folder / "terms.tsv").write_text("".join(terms))


def _leakage_warnings(splits: Splits) -> list[str]:
    """Warn of test proteins that have a copy or a relative in training."""
    found = []
    for name, source in splits.held_out(splits.terms).items():
        identical = sum(int(splits.is_in_training(block).sum()) for block in blocks(source))
        if identical:
            found.append(f"{identical:,} sequences of {name!r} are identical to a training one.")
        related = sum(int(splits.shares_a_cluster(block).sum()) for block in blocks(source))
        if related:
            found.append(f"{related:,} proteins of {name!r} share a cluster with a training one.")
    return found


RECIPE = ProteinRecipe
