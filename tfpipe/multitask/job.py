"""Training a small prefix transformer on a mixture of cloze tasks."""

import logging
from collections.abc import Sequence
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from keras import layers, ops

from tfpipe.base.arrays import Array, Columns
from tfpipe.base.atomic import write_json
from tfpipe.base.errors import DataError
from tfpipe.base.json_types import Json
from tfpipe.multitask.dataset import MultiTaskDataset
from tfpipe.multitask.settings import MultiTaskSettings
from tfpipe.order.hashing import derive_key, random_uniform
from tfpipe.pipeline.dataset import Batch, StreamDataset
from tfpipe.recipes.job import Job
from tfpipe.recipes.parts import PreparedFiles
from tfpipe.sources.base import Source
from tfpipe.sources.combined import FilteredSource
from tfpipe.sources.opening import open_source

logger = logging.getLogger(__name__)

_INPUTS = ("text", "position_id", "attention_mask")


class MultiTaskJob(Job):
    """The model predicts only tokens that are an answer somewhere, which keeps its output small."""

    def __init__(
        self,
        settings: MultiTaskSettings,
        files: PreparedFiles,
        headers: Sequence[Json],
    ) -> None:
        self._settings, self._files = settings, files
        self._names = [task.name for task in settings.data.tasks]
        self._answers = np.unique(
            [token for header in headers for token in header["answers"]]
        ).astype(np.int64)
        if not len(self._answers):
            raise DataError(
                "No item has a logit_mask that is not 0, so there is nothing to predict."
            )
        self._largest = {
            key: max(header["largest"][key] for header in headers) for key in headers[0]["largest"]
        }
        self._valid = self._dataset("valid")

    def _source(self, name: str, split: str) -> Source:
        if name in self._files.by_owner("valid"):
            return open_source(self._files.by_owner(split)[name])

        def keep(table: Columns) -> Array:
            valid = (
                random_uniform(derive_key("multitask"), np.asarray(table["id"]))
                < self._settings.training.validation_fraction
            )
            return valid == (split == "valid")

        paths = self._files.by_owner("train")[name]
        return FilteredSource(open_source(paths), open_source(paths, "id"), keep)

    def _dataset(self, kind: str, start_step: int = 0) -> MultiTaskDataset:
        data, training = self._settings.data, self._settings.training
        return MultiTaskDataset(
            self._names,
            [self._source(name, kind) for name in self._names],
            training.batch_size,
            reweight=data.reweight,
            temperature=data.temperature,
            max_limit=data.max_limit,
            weights=[task.weight for task in data.tasks if task.weight] or None,
            unimax=(data.unimax.budget, data.unimax.max_epochs) if data.unimax else None,
            kind=kind,
            seed=training.seed,
            start_step=start_step,
            memory_budget=training.memory_budget // 2,
        )

    def training_data(self, start_step: int) -> StreamDataset:
        dataset = self._dataset("train", start_step)
        logger.info("%s", dataset.summary())
        return dataset

    def validation_data(self) -> StreamDataset:
        return self._valid

    def keras_batch(self, batch: Batch) -> Batch:
        """Every row counts the same, however long its answer."""
        target, mask = tf.cast(batch["target"], tf.int64), tf.cast(batch["loss_mask"], tf.float32)
        answer = tf.searchsorted(self._answers, tf.reshape(target, [-1]))
        answer = tf.reshape(tf.minimum(answer, len(self._answers) - 1), tf.shape(target))
        weights = tf.math.divide_no_nan(mask, tf.reduce_mean(mask, axis=1, keepdims=True))
        return {name: tf.cast(batch[name], tf.int32) for name in _INPUTS}, answer, weights

    def build_model(self) -> keras.Model:
        settings, spec = self._settings.model, self._valid.element_spec
        inputs = {
            name: keras.Input(tuple(spec[name].shape[1:]), dtype="int32", name=name)
            for name in _INPUTS
        }
        hidden = layers.Embedding(self._largest["text"] + 1, settings.size)(inputs["text"])
        for axis in range(2):
            table = layers.Embedding(self._largest["position_id"] + 1, settings.size)
            hidden = hidden + table(inputs["position_id"][:, axis])
        # Each token sees the prefix and what precedes it, and so never its own answer.
        place = np.arange(spec["text"].shape[1], dtype=np.int32)
        in_prefix = ops.greater(
            ops.reshape(inputs["attention_mask"], (-1, 1, 1)), place[None, None]
        )
        visible = ops.logical_or(in_prefix, place[None, :, None] >= place[None, None])
        for _ in range(settings.blocks):
            normal = layers.LayerNormalization()(hidden)
            attention = layers.MultiHeadAttention(
                settings.heads, max(1, settings.size // settings.heads)
            )
            hidden = hidden + layers.Dropout(settings.dropout)(
                attention(normal, normal, attention_mask=visible)
            )
            wide = layers.Dense(2 * settings.size, "gelu")(layers.LayerNormalization()(hidden))
            hidden = hidden + layers.Dropout(settings.dropout)(layers.Dense(settings.size)(wide))
        return keras.Model(inputs, layers.Dense(len(self._answers), name="logits")(hidden))

    def loss(self) -> keras.Loss:
        return keras.losses.SparseCategoricalCrossentropy(from_logits=True)

    def finish(self, trained: keras.Model, folder: Path) -> Json:
        """Each task's loss and accuracy on the answer's tokens, averaged over its rows."""
        write_json(folder / "answers.json", self._answers.tolist())
        sums = np.zeros((2, len(self._names)))
        for batch in self._valid:
            inputs, answer, weights = self.keras_batch(batch)
            logits = trained.predict_on_batch(inputs)
            losses = tf.nn.sparse_softmax_cross_entropy_with_logits(answer, logits).numpy()
            for total, values in zip(
                sums, (losses, logits.argmax(-1) == answer.numpy()), strict=True
            ):
                total += np.bincount(
                    batch["task"], (values * weights.numpy()).mean(axis=1), len(total)
                )
        figures = zip(self._names, self._valid.sizes, *sums.tolist(), strict=True)
        return {
            "tasks": {
                name: {"rows": n, "loss": loss / n, "accuracy": hits / n}
                for name, n, loss, hits in figures
            }
        }
