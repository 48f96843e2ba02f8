"""`kind: proteins` for the tasks."""

from functools import cached_property
from pathlib import Path

import numpy as np

from tfpipe.base.errors import ConfigError
from tfpipe.proteins.files import open_proteins
from tfpipe.proteins.importing import Importer
from tfpipe.proteins.packed import FORMAT, stored_vocabulary, write_packed
from tfpipe.proteins.settings import ProteinSettings
from tfpipe.recipes.csv_settings import stated
from tfpipe.recipes.job import Job
from tfpipe.recipes.parts import Part, PreparedFiles
from tfpipe.recipes.recipe import Recipe
from tfpipe.sources.formats import detect_format
from tfpipe.sources.paths import DataFile

_STORED = {"id_column", "sequence_column", "label_columns", "num_annotations"}


class ProteinRecipe(Recipe[ProteinSettings]):
    settings_type = ProteinSettings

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
        return [
            self.reread(
                Part(f"{name}-{file.path.stem}", [file, *annotations], stored, name), csv=csv
            )
            for name, file in self._files
        ]

    def preprocess(self, part: Part, target: Path) -> str:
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

        return ProteinJob(self.settings, prepared.by_owner())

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
