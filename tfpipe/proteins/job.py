"""Training a model with many labels, on the sequences of proteins or on their embeddings."""

from functools import cached_property
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import layers, ops

from tfpipe.base.arrays import Array
from tfpipe.base.atomic import write_json
from tfpipe.pipeline.dataset import Batch, StreamDataset
from tfpipe.proteins import baselines, tokens
from tfpipe.proteins.dataset import ProteinDataset
from tfpipe.proteins.ontology import Ontology
from tfpipe.proteins.scoring import PARENTS, VOCABULARY
from tfpipe.proteins.settings import ProteinSettings
from tfpipe.proteins.splits import Splits, blocks
from tfpipe.proteins.tokens import UserTokenizer
from tfpipe.recipes.job import Job
from tfpipe.recipes.tokenizing import Tokenizer
from tfpipe.recipes.user_code import user_logits
from tfpipe.sources.base import Source

_SAMPLED_VECTORS = 10_000


class SequenceJob(Job):
    """Trains a model from the tokens of a sequence to one logit for each term."""

    def __init__(
        self,
        settings: ProteinSettings,
        splits: Splits,
        ontology: Ontology | None,
        tokenizer: Tokenizer | None,
        padding: str,
    ) -> None:
        self._settings = settings
        self._splits = splits
        self._ontology = ontology
        self._tokenizer = tokenizer
        self._padding = padding

    def _dataset(self, source: Source, **options: Any) -> StreamDataset:
        data = self._settings.data
        training = self._settings.training
        return ProteinDataset(
            source,
            training.batch_size,
            max_len=data.max_len,
            num_annotations=self._splits.width,
            padding=self._padding,
            tokenizer=self._tokenizer,
            buckets=data.buckets,
            seed=training.seed,
            memory_budget=training.memory_budget // 2,
            **options,
        )

    def training_data(self, start_step: int) -> StreamDataset:
        return self._dataset(self._splits.train, start_step=start_step)

    def validation_data(self) -> StreamDataset:
        return self._dataset(self._splits.stopping(), kind="valid")

    def build_model(self) -> keras.Model:
        """Build the user's model if the settings name one, and else the convolution."""
        data = self._settings.data
        slots = data.max_len + 2
        described = {"tokens": tokens.VOCABULARY_SIZE, "pad": tokens.PAD}
        if tokenizer := self._tokenizer:
            slots = UserTokenizer(tokenizer, data.max_len)([]).shape[1]
            described = {"tokens": len(tokenizer.tokens), "pad": tokenizer.pad_token_id}
        ids = keras.Input((None if data.buckets else slots,), dtype="int32", name="tokens")
        if function := self._settings.model.function:
            return keras.Model(ids, user_logits(function, ids, (self._splits.width,), described))
        logits = baselines.convolution_logits(
            ids,
            self._settings.model,
            **described,
            has_buckets=bool(data.buckets),
            frequencies=self._splits.frequencies,
        )
        return keras.Model(ids, logits)

    def loss(self) -> keras.Loss:
        return keras.losses.BinaryCrossentropy(from_logits=True)

    def final_model(self, trained: keras.Model) -> keras.Model:
        scores = layers.Activation("sigmoid", name="scores")(trained.output)
        return keras.Model(trained.input, scores)

    def write_beside_model(self, trained: keras.Model, folder: Path) -> None:
        terms = self._splits.terms
        write_json(folder / VOCABULARY, terms or list(range(self._splits.width)))
        if self._ontology and terms:
            write_json(folder / PARENTS, self._ontology.parents_of(terms))
        if self._tokenizer:
            self._tokenizer.save(folder)


class EmbeddingJob(SequenceJob):
    """Trains a model from each protein's vector to one logit for each term.

    The members of the ensemble learn side by side.
    """

    @cached_property
    def _sample(self) -> Array:
        """Training vectors from all over the files."""
        step = -(-len(self._splits.train) // _SAMPLED_VECTORS)
        return np.concatenate([block["embedding"][::step] for block in blocks(self._splits.train)])

    def keras_batch(self, batch: Batch) -> Batch:
        """Return the vectors and the labels, which are repeated for each member of the ensemble."""
        inputs, labels = batch
        if self._settings.model.function:
            return inputs["embedding"], labels
        members = self._settings.model.ensemble.members
        return inputs["embedding"], tf.repeat(labels[:, None], members, axis=1)

    def build_model(self) -> keras.Model:
        return self._model(trains=False)

    def build_training_model(self) -> keras.Model:
        return self._model(trains=True)

    def _model(self, trains: bool) -> keras.Model:
        settings = self._settings.model
        vectors = keras.Input(self._splits.train.schema["embedding"].shape, name="embedding")
        if settings.function:
            logits = user_logits(settings.function, vectors, (self._splits.width,), {})
        else:
            frequencies = self._splits.frequencies
            logits = baselines.ensemble_logits(vectors, settings, self._sample, frequencies, trains)
        return keras.Model(vectors, logits)

    def final_model(self, trained: keras.Model) -> keras.Model:
        if self._settings.model.function:
            return super().final_model(trained)
        mean = ops.mean(ops.sigmoid(trained.output), axis=1)
        return keras.Model(trained.input, layers.Identity(name="scores")(mean))
