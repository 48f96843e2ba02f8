"""Training a small multi-label model on proteins, and comparing it with term frequencies."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import layers, ops

from tfpipe.base.arrays import Array, Columns
from tfpipe.base.atomic import write_json
from tfpipe.base.errors import DataError
from tfpipe.base.json_types import Json
from tfpipe.order.hashing import derive_key, random_uniform
from tfpipe.pipeline.dataset import StreamDataset
from tfpipe.proteins import tokens
from tfpipe.proteins.dataset import ProteinDataset
from tfpipe.proteins.files import open_proteins
from tfpipe.proteins.packed import stored_vocabulary
from tfpipe.proteins.settings import ProteinSettings
from tfpipe.recipes.job import Job
from tfpipe.recipes.user_code import user_logits
from tfpipe.sources.base import Source
from tfpipe.sources.combined import FilteredSource

_THRESHOLDS = np.linspace(0.01, 0.99, 50)


class ProteinJob(Job):
    def __init__(self, settings: ProteinSettings, splits: Mapping[str, Sequence[Path]]) -> None:
        self._settings, self._splits = settings, splits
        data = settings.data
        named = [stored_vocabulary(path) for path in splits[data.train_split]]
        self._terms = sorted({term for terms in named for term in terms or ()}) or None
        counts = self._label_counts()
        if self._terms:  # only the training proteins decide which terms are kept
            self._terms = [
                term for term, n in zip(self._terms, counts, strict=True) if n >= data.min_count
            ]
            counts = counts[counts >= data.min_count]
            if not self._terms:
                raise DataError(
                    f"No term occurs in data.min_count = {data.min_count} training proteins."
                )
        self._train = self._open(data.train_split, "train")
        self._frequencies = (counts + 0.5) / (len(self._train) + 1)

    @property
    def _width(self) -> int:
        return len(self._terms) if self._terms else self._settings.data.num_annotations

    def _label_counts(self) -> Array:
        counts = np.zeros(self._width, np.int64)
        for _, table in self._open(self._settings.data.train_split, "train").scan():
            labels: Any = table["labels"]
            counts += np.bincount(labels.values, minlength=self._width)
        return counts

    def _test_splits(self) -> list[str]:
        data = self._settings.data
        return [name for name in self._splits if name not in (data.train_split, data.valid_split)]

    def _open(self, split: str, role: str | None = None) -> Source:
        """A split; of the training split, the part that has this role."""
        proteins = open_proteins(self._splits[split], self._width, self._terms)
        training = self._settings.training
        valid = 0 if self._settings.data.valid_split else training.validation_fraction
        test = 0 if self._test_splits() else training.test_fraction
        if role is None or valid + test == 0:
            return proteins
        low, high = {
            "valid": (0, valid),
            "test": (valid, valid + test),
            "train": (valid + test, 1),
        }[role]

        def keep(table: Columns) -> Array:
            chance = random_uniform(derive_key("proteins"), np.asarray(table["ind"]))
            return (low <= chance) & (chance < high)

        return FilteredSource(proteins, proteins, keep)

    def _dataset(self, source: Source, **options: Any) -> StreamDataset:
        data, training = self._settings.data, self._settings.training
        return ProteinDataset(
            source,
            training.batch_size,
            max_len=data.max_len,
            num_annotations=self._width,
            padding=data.padding,
            seed=training.seed,
            memory_budget=training.memory_budget // 2,
            **options,
        )

    def training_data(self, start_step: int) -> StreamDataset:
        return self._dataset(self._train, start_step=start_step)

    def validation_data(self) -> StreamDataset:
        data = self._settings.data
        source = (
            self._open(data.valid_split)
            if data.valid_split
            else self._open(data.train_split, "valid")
        )
        return self._dataset(source, kind="valid")

    def build_model(self) -> keras.Model:
        settings = self._settings.model
        ids = keras.Input((self._settings.data.max_len + 2,), dtype="int32", name="tokens")
        if settings.function:
            return keras.Model(ids, user_logits(settings.function, ids, (self._width,)))
        real = ops.expand_dims(ops.cast(ops.not_equal(ids, tokens.PAD), "float32"), 2)
        letters = layers.Embedding(tokens.VOCABULARY_SIZE, settings.embedding_size, "normal")(ids)
        motifs = layers.Conv1D(
            settings.filters, settings.kernel_size, padding="same", activation="relu"
        )
        found = motifs(letters) * real
        length = ops.sum(real, axis=1)
        pooled = [ops.max(found, axis=1), ops.sum(found, axis=1) / length, ops.log(length)]
        hidden = layers.BatchNormalization(momentum=0.9)(layers.Concatenate()(pooled))
        hidden = layers.Dropout(settings.dropout)(layers.Dense(2 * settings.filters, "elu")(hidden))
        # Starting from the term frequencies leaves only what the sequence adds to be learnt.
        head = layers.Dense(self._width, kernel_initializer="zeros")
        model = keras.Model(ids, head(hidden))
        head.bias.assign(_log_odds(self._frequencies))
        return model

    def loss(self) -> keras.Loss:
        return keras.losses.BinaryCrossentropy(from_logits=True)

    def final_model(self, trained: keras.Model) -> keras.Model:
        return keras.Model(
            trained.input, layers.Activation("sigmoid", name="scores")(trained.output)
        )

    def finish(self, trained: keras.Model, folder: Path) -> Json:
        write_json(folder / "vocabulary.json", self._terms or list(range(self._width)))
        held_out = {name: self._open(name) for name in self._test_splits()}
        held_out = held_out or {"test": self._open(self._settings.data.train_split, "test")}
        prior = _log_odds(self._frequencies)
        results = {}
        for name, source in held_out.items():
            batches = self._dataset(source, kind="valid")
            results[name] = {
                "model": _score(batches, trained.predict_on_batch),
                "frequencies": _score(batches, lambda ids: np.tile(prior, (len(ids), 1))),
            }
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
