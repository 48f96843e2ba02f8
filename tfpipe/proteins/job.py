"""Training a small multi-label model on proteins, and comparing it with term frequencies."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import layers, ops

from tfpipe.base.arrays import Array
from tfpipe.base.atomic import write_json
from tfpipe.base.json_types import Json
from tfpipe.pipeline.dataset import StreamDataset
from tfpipe.proteins import tokens
from tfpipe.proteins.dataset import ProteinDataset
from tfpipe.proteins.evaluation import evaluate
from tfpipe.proteins.prediction import Scorer
from tfpipe.proteins.settings import ProteinSettings
from tfpipe.proteins.splits import Splits
from tfpipe.proteins.tokens import UserTokenizer
from tfpipe.recipes.job import Job
from tfpipe.recipes.tokenizing import Tokenizer
from tfpipe.recipes.user_code import user_logits
from tfpipe.sources.base import Source

_THRESHOLDS = np.linspace(0.01, 0.99, 50)


class ProteinJob(Job):
    def __init__(
        self, settings: ProteinSettings, splits: Splits, tokenizer: Tokenizer | None
    ) -> None:
        self._settings, self._splits, self._tokenizer = settings, splits, tokenizer
        self._width = splits.width

    def _dataset(self, source: Source, **options: Any) -> StreamDataset:
        data, training = self._settings.data, self._settings.training
        return ProteinDataset(
            source,
            training.batch_size,
            max_len=data.max_len,
            num_annotations=self._width,
            padding=data.padding,
            tokenizer=self._tokenizer,
            buckets=data.buckets,
            seed=training.seed,
            memory_budget=training.memory_budget // 2,
            **options,
        )

    def training_data(self, start_step: int) -> StreamDataset:
        return self._dataset(self._splits.train, start_step=start_step)

    def validation_data(self) -> StreamDataset:
        return self._dataset(self._splits.valid(), kind="valid")

    def build_model(self) -> keras.Model:
        settings, data, tokenizer = self._settings.model, self._settings.data, self._tokenizer
        slots = (
            UserTokenizer(tokenizer, data.max_len)([]).shape[1] if tokenizer else data.max_len + 2
        )
        ids = keras.Input((None if data.buckets else slots,), dtype="int32", name="tokens")
        pad = tokenizer.pad_token_id if tokenizer else tokens.PAD
        size = len(tokenizer.tokens) if tokenizer else tokens.VOCABULARY_SIZE
        if settings.function:
            described = {"tokens": size, "pad": pad}
            return keras.Model(ids, user_logits(settings.function, ids, (self._width,), described))
        real = ops.expand_dims(ops.cast(ops.not_equal(ids, pad), "float32"), 2)
        letters = layers.Embedding(size, settings.embedding_size, "normal")(ids)
        if data.buckets:  # a score must not depend on the width of the batch
            letters = letters * real
        motifs = layers.Conv1D(
            settings.filters, settings.kernel_size, padding="same", activation="relu"
        )
        found = motifs(letters) * real
        length = ops.sum(real, axis=1)
        pooled = [ops.max(found, axis=1), ops.sum(found, axis=1) / length, ops.log(length)]
        # Proteins of one length are no fair sample to normalise by.
        normalise = (
            layers.LayerNormalization() if data.buckets else layers.BatchNormalization(momentum=0.9)
        )
        hidden = normalise(layers.Concatenate()(pooled))
        hidden = layers.Dropout(settings.dropout)(layers.Dense(2 * settings.filters, "elu")(hidden))
        # Starting from the term frequencies leaves only what the sequence adds to be learnt.
        head = layers.Dense(self._width, kernel_initializer="zeros")
        model = keras.Model(ids, head(hidden))
        head.bias.assign(_log_odds(self._splits.frequencies))
        return model

    def loss(self) -> keras.Loss:
        return keras.losses.BinaryCrossentropy(from_logits=True)

    def final_model(self, trained: keras.Model) -> keras.Model:
        return keras.Model(
            trained.input, layers.Activation("sigmoid", name="scores")(trained.output)
        )

    def finish(self, trained: keras.Model, folder: Path) -> Json:
        write_json(folder / "vocabulary.json", self._splits.terms or list(range(self._width)))
        if self._tokenizer:
            self._tokenizer.save(folder)
        scorer = Scorer(self.final_model(trained), self._settings.data, self._tokenizer)
        prior = _log_odds(self._splits.frequencies)
        results = evaluate(self._splits, scorer)
        for name, source in self._splits.held_out().items():
            batches = self._dataset(source, kind="valid")
            results[name]["model"] |= _score(batches, trained.predict_on_batch)
            results[name]["frequencies"] |= _score(batches, lambda x: np.tile(prior, (len(x), 1)))
        return {"held_out": results}


def _log_odds(probabilities: Array) -> Array:
    return np.log(probabilities / (1 - probabilities)).astype(np.float32)


def _score(batches: StreamDataset, predict: Callable[[tf.Tensor], Array]) -> dict[str, float]:
    """The cross-entropy per label, and the best micro-averaged F1 over all thresholds."""
    edges = np.concatenate([[-np.inf], _log_odds(_THRESHOLDS), [np.inf]])
    loss, predicted, correct = 0.0, np.zeros(len(edges) - 1), np.zeros(len(edges) - 1)
    for ids, labels in batches:
        logits, truth = predict(ids), labels.numpy() > 0
        loss += float(np.logaddexp(0, np.where(truth, -logits, logits)).sum(dtype=np.float64))
        predicted += np.histogram(logits, edges)[0]
        correct += np.histogram(logits[truth], edges)[0]
    f1 = 2 * np.cumsum(correct[::-1]) / np.maximum(np.cumsum(predicted[::-1]) + correct.sum(), 1)
    return {"loss": loss / predicted.sum(), "f_max": float(f1.max())}
