"""`kind: embeddings` for the tasks."""

from array import array
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from tfpipe.base.arrays import Jagged
from tfpipe.base.errors import DataError
from tfpipe.embeddings.builders import EMPTY, cbow_table, skipgram_table
from tfpipe.embeddings.graphs import random_walks, read_triples
from tfpipe.embeddings.settings import EmbeddingSettings
from tfpipe.order.hashing import derive_key, random_uniform
from tfpipe.recipes.csv_settings import stated
from tfpipe.recipes.job import Job
from tfpipe.recipes.parts import Part, PreparedFiles
from tfpipe.recipes.recipe import Recipe
from tfpipe.recipes.stored import read_header, write_header
from tfpipe.sources.handles import reading
from tfpipe.sources.locations import Location
from tfpipe.sources.text import open_text

FORMAT = ("embedding_tables", 1)


class EmbeddingRecipe(Recipe[EmbeddingSettings]):
    settings_type = EmbeddingSettings

    def parts(self) -> list[Part]:
        names = ("triples", "sentences", "held_out_triples")
        files = [file for name in names for file in self.data_files(name)]
        return [
            self.reread(Part("tables", files, {"format": FORMAT, **self.settings.data.brief()}))
        ]

    def preprocess(self, part: Part, target: Path) -> str:
        data, held_out = self.settings.data, np.empty((0, 3), np.int32)
        walks: Any
        if data.triples:
            graph = read_triples(self.data_paths("triples"), csv=stated(data.csv))
            walks = random_walks(graph, data.walks_per_entity, data.depth, seed=data.seed)
            walks = Jagged.from_lengths(walks[walks != EMPTY], (walks != EMPTY).sum(axis=1))
            vocabulary = graph.vocabulary
            if data.held_out_triples:
                held_out = read_triples(
                    self.data_paths("held_out_triples"), vocabulary, csv=stated(data.csv)
                ).triples
        else:
            walks, vocabulary = _read_sentences(self.data_paths("sentences"))

        # Rare tokens go first, counted over all walks, so that both splits share one vocabulary.
        counts = np.bincount(walks.values, minlength=len(vocabulary))
        kept = counts >= data.min_count
        numbers = np.append(np.where(kept, np.cumsum(kept) - 1, EMPTY), EMPTY)
        tokens = numbers[walks.values]
        walks = Jagged(
            tokens[tokens != EMPTY], np.append(0, np.cumsum(tokens != EMPTY))[walks.offsets]
        )
        valid = (
            random_uniform(derive_key(data.seed, "valid"), np.arange(len(walks)))
            < data.validation_fraction
        )
        build = skipgram_table if data.method == "skipgram" else cbow_table
        with h5py.File(target, "w") as file:
            for split, split_walks in (("train", walks[~valid]), ("valid", walks[valid])):
                table = build(
                    split_walks,
                    data.window,
                    sample=data.sample,
                    dynamic=data.dynamic_window,
                    seed=data.seed,
                )
                if not len(table.center):
                    raise DataError(
                        f"The {split} table is empty. Lower data.min_count, or change "
                        "data.validation_fraction."
                    )
                file.create_group(split).update(table._asdict())
            file["counts"] = counts[kept]
            file["held_out"] = numbers[np.minimum(held_out, len(vocabulary))]  # -1: not in training
            names = [name for name, keep in zip(vocabulary, kept, strict=True) if keep]
            write_header(file, *FORMAT, {"vocabulary": names})
            return f"{len(file['train/center']):,} training rows over {len(names):,} tokens"

    def job(self, prepared: PreparedFiles, fold: int) -> Job:
        from tfpipe.embeddings.job import EmbeddingJob

        return EmbeddingJob(
            self.settings, prepared.only, read_header(prepared.only, *FORMAT)["vocabulary"]
        )

    def write_synthetic(self, folder: Path) -> None:
        """A graph of eight communities, whose members mostly link to each other."""
        rng = np.random.default_rng(0)
        heads = rng.integers(200, size=2400)
        tails = np.where(
            rng.random(2400) < 0.9,
            heads // 25 * 25 + rng.integers(25, size=2400),
            rng.permutation(heads),
        )
        pairs = rng.permutation(np.unique(np.column_stack([heads, tails]), axis=0))
        lines = [
            f"node_{head}\trelation_{(head + tail) % 3}\tnode_{tail}\n" for head, tail in pairs
        ]
        (folder / "train.tsv").write_text("".join(lines[200:]))
        (folder / "test.tsv").write_text("".join(lines[:200]))


def _read_sentences(paths: Sequence[Location]) -> tuple[Jagged, list[str]]:
    """One sentence per line, its tokens separated by white space."""
    numbers, tokens, offsets = dict[str, int](), array("i"), array("q", [0])
    for path in paths:
        with reading(path), open_text(path) as file:
            for line in file:
                tokens.extend(numbers.setdefault(word, len(numbers)) for word in line.split())
                offsets.append(len(tokens))
    return Jagged(np.array(tokens, np.int32), np.array(offsets)), list(numbers)


RECIPE = EmbeddingRecipe
