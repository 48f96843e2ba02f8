"""Training embeddings, writing their vectors, and scoring held-out triples."""

import re
from pathlib import Path
from typing import Any

import keras
import numpy as np

from tfpipe.base.arrays import Array
from tfpipe.base.json_types import Json
from tfpipe.embeddings.datasets import CBOWDataset, SkipGramDataset, table_columns
from tfpipe.embeddings.models import CBOW, SkipGram
from tfpipe.embeddings.settings import EmbeddingSettings
from tfpipe.order.hashing import derive_key, random_below
from tfpipe.pipeline.dataset import StreamDataset
from tfpipe.recipes.job import Job
from tfpipe.sources.hdf5.source import open_hdf5
from tfpipe.sources.opening import open_source
from tfpipe.training.metrics import auc

_WHITE_SPACE = re.compile(r"\s")


class EmbeddingJob(Job):
    def __init__(self, settings: EmbeddingSettings, prepared: Path, vocabulary: list[str]) -> None:
        self._settings, self._prepared, self._vocabulary = settings, prepared, vocabulary
        self._skipgram = settings.data.method == "skipgram"
        with open_hdf5(prepared) as file:
            self._counts, self._held_out = file["counts"][()], file["held_out"][()]

    def training_data(self, start_step: int) -> StreamDataset:
        return self._dataset("train", start_step)

    def validation_data(self) -> StreamDataset:
        return self._dataset("valid", 0)

    def _dataset(self, kind: str, start_step: int) -> StreamDataset:
        names = table_columns(self._settings.model.order_aware)
        source = open_source(self._prepared, names, group=kind, engine="h5py")
        mapped: dict[str, Any] = source.read(0, len(source))
        training = self._settings.training
        dataset = SkipGramDataset if self._skipgram else CBOWDataset
        return dataset(
            **mapped,
            batch_size=training.batch_size,
            kind=kind,
            seed=training.seed,
            start_step=start_step,
        )

    def build_model(self) -> keras.Model:
        model = self._settings.model
        window = self._settings.data.window if model.order_aware else None
        return (SkipGram if self._skipgram else CBOW)(
            self._counts, model.size, negatives=model.negatives, window=window
        )

    def loss(self) -> None:
        return None

    def final_model(self, trained: keras.Model) -> keras.Model:
        """From token numbers to vectors, in a layer that loads without tfpipe."""
        tokens, table = (
            keras.Input((), dtype="int64", name="tokens"),
            keras.layers.Embedding(*trained.vectors.shape),
        )
        model = keras.Model(tokens, table(tokens))
        table.set_weights([trained.vectors])
        return model

    def finish(self, trained: keras.Model, folder: Path) -> Json:
        vectors = trained.vectors
        with (folder / "vectors.txt").open("w", encoding="utf-8") as file:
            file.write(f"{len(vectors)} {vectors.shape[1]}\n")
            for name, vector in zip(self._vocabulary, vectors, strict=True):
                # The format ends a name at the first space.
                file.write(" ".join([_WHITE_SPACE.sub("_", name), *map(str, vector)]) + "\n")
        known = self._held_out[(self._held_out[:, [0, 2]] >= 0).all(axis=1)]
        if not len(known):
            return {}
        heads, tails = known[:, 0], known[:, 2]
        entities, draws = np.union1d(heads, tails), np.arange(10 * len(known))

        def drawn(pool: Array, name: str) -> Array:
            return pool[random_below(derive_key(name), draws, len(pool))]

        def against(other_heads: Array, other_tails: Array) -> float | None:
            scores = self._pair_scores(
                trained, np.append(heads, other_heads), np.append(tails, other_tails)
            )
            return auc(np.arange(len(scores)) < len(known), scores, np.ones(len(scores)))

        figures = {
            "triples": len(known),
            "with_unknown_entity": len(self._held_out) - len(known),
            "auc_against_random_pairs": against(drawn(entities, "head"), drawn(entities, "tail")),
            # Popular entities alone cannot win this one.
            "auc_against_shuffled_tails": against(drawn(heads, "head"), drawn(tails, "tail")),
        }
        return {"held_out": figures}

    def _pair_scores(self, trained: keras.Model, heads: Array, tails: Array) -> Array:
        """How well each tail fits two places after its head."""
        distance = np.full(len(heads), min(2, self._settings.data.window))
        extra = [distance] if self._settings.model.order_aware else []
        batch = (
            (heads, tails, *extra)
            if self._skipgram
            else (heads[:, None], *(-column[:, None] for column in extra), tails)
        )
        return trained(batch).numpy()
