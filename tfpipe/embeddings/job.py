"""Training embeddings, and writing their vectors."""

from pathlib import Path
from typing import Any

import keras
import numpy as np

from tfpipe.embeddings.builders import keep_probabilities
from tfpipe.embeddings.datasets import CBOWDataset, SkipGramDataset, table_columns
from tfpipe.embeddings.models import CBOW, SkipGram
from tfpipe.embeddings.passage_model import PassageModel
from tfpipe.embeddings.passages import PLACES, passage_dataset
from tfpipe.embeddings.prepared import Prepared
from tfpipe.embeddings.settings import EmbeddingSettings
from tfpipe.embeddings.vectors import Vectors
from tfpipe.pipeline.dataset import Batch, StreamDataset
from tfpipe.pipeline.options import StreamOptions
from tfpipe.recipes.job import Job
from tfpipe.sources.opening import open_source

_FEWEST_PASSAGES = 8  # one for each replica of a large machine


class EmbeddingJob(Job):
    """The training of skip-gram or CBOW, on stored tables or on pairs drawn from a corpus."""

    def __init__(
        self,
        settings: EmbeddingSettings,
        prepared: Prepared,
        batch_size: int,
    ) -> None:
        self._settings = settings
        self._prepared = prepared
        self._batch_size = batch_size
        self._skipgram = settings.data.method == "skipgram"

    def training_data(self, start_step: int) -> StreamDataset:
        return self._dataset("train", start_step)

    def validation_data(self) -> StreamDataset:
        return self._dataset("valid", 0)

    def _dataset(self, kind: str, start_step: int) -> StreamDataset:
        """Return passages of the corpus if the pairs are drawn, or else rows of the table."""
        data = self._settings.data
        seed = self._settings.training.seed
        prepared = self._prepared
        if prepared.is_drawn:
            passages = self._batch_size // (PLACES * data.rows_per_word)
            return passage_dataset(
                prepared.corpus(kind),
                keep_probabilities(prepared.counts, 0, data.sample),
                data.window,
                data.dynamic_window,
                max(_FEWEST_PASSAGES, passages),
                StreamOptions(kind, seed, start_step),
            )
        names = table_columns(self._settings.model.order_aware)
        source = open_source(prepared.path, names, group=kind, engine="h5py")
        mapped: dict[str, Any] = source.read(0, len(source))
        dataset_type = SkipGramDataset if self._skipgram else CBOWDataset
        return dataset_type(
            **mapped, batch_size=self._batch_size, kind=kind, seed=seed, start_step=start_step
        )

    def build_model(self) -> keras.Model:
        model = self._settings.model
        window = self._settings.data.window if model.order_aware else None
        model_type = SkipGram if self._skipgram else CBOW
        return model_type(
            self._prepared.counts, model.size, negatives=model.negatives, window=window
        )

    def build_training_model(self) -> keras.Model:
        model = self.build_model()
        settings = self._settings
        if not self._prepared.is_drawn:
            return model
        return PassageModel(model, settings.data.window, settings.model.negatives)

    def keras_batch(self, batch: Batch) -> Batch:
        return (batch,) if self._prepared.is_drawn else batch

    def loss(self) -> None:
        return None

    def final_model(self, trained: keras.Model) -> keras.Model:
        """Return a plain Keras lookup from the line numbers of `vectors.txt` to the vectors."""
        vectors = trained.vectors[self._prepared.by_frequency]
        tokens = keras.Input((), dtype="int64", name="tokens")
        table = keras.layers.Embedding(*vectors.shape, "zeros")
        model = keras.Model(tokens, table(tokens))
        table.set_weights([vectors])
        return model

    def write_beside_model(self, trained: keras.Model, folder: Path) -> None:
        inputs, targets, *scaled = (table.embeddings.numpy() for table in trained.tables)
        scales = scaled[0] if scaled else np.ones((1, 1), np.float32)
        if not self._skipgram:  # CBOW counts a distance from the target
            scales = scales[::-1]
        vectors = Vectors(self._prepared.names, inputs, targets, scales)
        vectors.in_order(self._prepared.by_frequency).write(folder)
