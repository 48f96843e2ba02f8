"""`kind: proteins` for the tasks."""

import json
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import h5py
import numpy as np

from tfpipe.base.errors import ConfigError
from tfpipe.base.json_types import Json
from tfpipe.proteins.evaluation import evaluate
from tfpipe.proteins.files import open_proteins
from tfpipe.proteins.importing import Importer
from tfpipe.proteins.packed import FORMAT, stored_vocabulary, write_packed
from tfpipe.proteins.prediction import ProteinPredictor, Scorer
from tfpipe.proteins.settings import ProteinSettings
from tfpipe.proteins.splits import Splits, blocks
from tfpipe.proteins.tokens import count_unknown
from tfpipe.proteins.unlabelled import are_sequences
from tfpipe.recipes.csv_settings import stated
from tfpipe.recipes.job import Job
from tfpipe.recipes.parts import Part, PreparedFiles
from tfpipe.recipes.prediction import Choices, PredictionInput
from tfpipe.recipes.recipe import Recipe
from tfpipe.recipes.record import Record
from tfpipe.recipes.results import Result
from tfpipe.recipes.stored import read_header, write_header
from tfpipe.recipes.tokenizing import Tokenizer, load_tokenizer
from tfpipe.recipes.user_code import load_model
from tfpipe.reporting.results import scored_results
from tfpipe.sources.formats import detect_format
from tfpipe.sources.paths import DataFile

_TOKENIZER = ("tokenizer", 1)
_STORED = {"id_column", "sequence_column", "label_columns", "num_annotations"}


class ProteinRecipe(Recipe[ProteinSettings]):
    settings_type = ProteinSettings
    prediction_formats = ("tsv", "parquet")

    @cached_property
    def _files(self) -> list[tuple[str, DataFile]]:
        splits = self.settings.data.all_splits
        files = [
            (name, file)
            for name, patterns in splits.items()
            for file in self.find(patterns, f"split {name!r}")
        ]
        training = {file.path for name, file in files if name == self.settings.data.train_split}
        for name, file in files:
            if name != self.settings.data.train_split and file.path in training:
                raise ConfigError(
                    f"data.splits: {file.path} is in both {name!r} and the training split."
                )
        return files

    def parts(self) -> list[Part]:
        stored = {"format": FORMAT, **self.settings.data.model_dump(include=_STORED)}
        annotations, csv = self.data_files("annotations"), stated(self.settings.data.csv)
        stored |= {"reader": 2, "csv": csv}
        parts = [
            Part(f"{name}-{file.path.stem}", [file, *annotations], stored, name)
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
        path, data = part.files[0].path, self.settings.data
        if detect_format(path) == "HDF5":
            terms = stored_vocabulary(path)
            proteins = open_proteins([path], len(terms) if terms else data.num_annotations)
            count = write_packed((block for _, block in proteins.scan()), target, terms)
            return f"{path.name}: {count:,} proteins"
        importer = Importer(data, self.data_paths("annotations"))
        count = write_packed(importer.blocks(path), target, importer.vocabulary)
        labels = f"{importer.unlabelled:,} without a label, {len(importer.vocabulary):,} terms"
        return f"{path.name}: {count:,} proteins, {labels}"

    def job(self, prepared: PreparedFiles, fold: int) -> Job:
        from tfpipe.proteins.job import ProteinJob

        stored = [path for part, path in prepared if part.role == "tokenizer"]
        tokenizer = Tokenizer(read_header(stored[0], *_TOKENIZER)["definition"]) if stored else None
        return ProteinJob(self.settings, Splits(self.settings, prepared.by_owner()), tokenizer)

    def warnings(self, prepared: PreparedFiles) -> list[str]:
        splits, found = Splits(self.settings, prepared.by_owner()), []
        odd = unlabelled = 0
        for block in blocks(splits.train):
            odd += count_unknown(block["sequence"])
            unlabelled += int((block["labels"].lengths == 0).sum())
        if odd and not self.settings.data.tokenizer:
            found.append(f"{odd:,} training residues are no amino acid, and become <unk>.")
        if unlabelled > len(splits.train) / 4:
            found.append(f"{unlabelled:,} training proteins have none of the kept terms.")
        for name, source in splits.held_out().items():
            if same := sum(int(splits.is_in_training(block).sum()) for block in blocks(source)):
                found.append(f"{same:,} sequences of {name!r} are identical to a training one.")
        return found

    def _scorer(self, folder: Path) -> Scorer:
        tokenizer = Tokenizer.saved_in(folder) if self.settings.data.tokenizer else None
        model = load_model(folder / "model.keras", self.settings)
        return Scorer(model, self.settings.data, tokenizer)

    def results(self) -> dict[str, Result]:
        def score(record: Record, prepared: PreparedFiles, folder: Path) -> Json:
            splits = Splits(self.settings, prepared.by_owner())
            scores = evaluate(splits, self._scorer(record.fold_folders[0]))
            headline = {f"Fmax {name}": s["model"]["protein_f_max"] for name, s in scores.items()}
            return {"headline": headline, "held_out": scores}

        return scored_results(self.settings, score, "tfpipe.proteins.report")

    def prediction_inputs(
        self, record: Record, files: Sequence[DataFile] | None, choices: Choices
    ) -> Sequence[PredictionInput]:
        return super().prediction_inputs(record, files or [f for _, f in self._files], choices)

    def is_in_memory(self, data: object) -> bool:
        return hasattr(data, "items") or are_sequences([data] if isinstance(data, str) else data)

    def predictor(self, record: Record) -> ProteinPredictor:
        folder = record.fold_folders[0]
        terms = json.loads((folder / "vocabulary.json").read_text("utf-8"))
        return ProteinPredictor(self._scorer(folder), terms, self.settings.data)

    def write_synthetic(self, folder: Path) -> None:
        """Random sequences in which each term stands for a motif of four residues."""
        rng, letters = np.random.default_rng(0), np.array(list("ACDEFGHIKLMNPQRSTVWY"))
        motifs, chances = rng.choice(letters, (12, 4)), np.geomspace(0.4, 0.05, 12)
        records, terms = [], ["Entry\tterm\n"]
        for number in range(3000):
            residues = rng.choice(letters, rng.integers(40, 140))
            for term in np.flatnonzero(rng.random(len(motifs)) < chances):
                start = rng.integers(len(residues) - 4)
                residues[start : start + 4] = motifs[term]
                terms.append(f"synthetic{number}\tmotif_{term}\n")
            records.append(f">synthetic{number}\n{''.join(residues)}\n")
        (folder / "proteins.fasta").write_text("".join(records))
        (folder / "terms.tsv").write_text("".join(terms))


RECIPE = ProteinRecipe
