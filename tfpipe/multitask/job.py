"""Training on a mixture of cloze tasks."""

import logging
from functools import cached_property
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from keras import layers, ops

from tfpipe.base.arrays import Array
from tfpipe.base.atomic import write_json
from tfpipe.multitask import models
from tfpipe.multitask.dataset import MultiTaskDataset
from tfpipe.multitask.scoring import INPUTS
from tfpipe.multitask.settings import MultiTaskSettings
from tfpipe.multitask.stored import StoredTasks
from tfpipe.pipeline.dataset import Batch, StreamDataset
from tfpipe.recipes.job import Job
from tfpipe.recipes.splitting import Role
from tfpipe.recipes.user_code import user_logits

logger = logging.getLogger(__name__)


class MultiTaskJob(Job):
    """Trains one model on the mixture of all tasks.

    The model predicts only tokens that are an answer somewhere, which keeps its output small.
    """

    def __init__(self, settings: MultiTaskSettings, stored: StoredTasks) -> None:
        self._settings = settings
        self._stored = stored
        self._names = [task.name for task in settings.data.tasks]
        self._answers = stored.answers
        self._valid = self._dataset(Role.STOPPING)

    def _dataset(self, role: Role, start_step: int = 0) -> MultiTaskDataset:
        """Mix the rows of each task that have this role."""
        data = self._settings.data
        training = self._settings.training
        return MultiTaskDataset(
            self._names,
            [self._stored.source(task, role) for task in data.tasks],
            training.batch_size,
            reweight=data.reweight,
            temperature=data.temperature,
            max_limit=data.max_limit,
            weights=[task.weight for task in data.tasks if task.weight] or None,
            unimax=(data.unimax.budget, data.unimax.max_epochs) if data.unimax else None,
            kind="train" if role == Role.TRAINING else "valid",
            seed=training.seed,
            start_step=start_step,
            memory_budget=training.memory_budget // 2,
        )

    def training_data(self, start_step: int) -> StreamDataset:
        dataset = self._dataset(Role.TRAINING, start_step)
        logger.info("%s", dataset.summary())
        return dataset

    def validation_data(self) -> StreamDataset:
        return self._valid

    def keras_batch(self, batch: Batch) -> Batch:
        """Return the inputs, the output that is true at each place, and the weight of each place.

        Every row counts the same, however long its answer.
        """
        target = tf.cast(batch["target"], tf.int64)
        mask = tf.cast(batch["loss_mask"], tf.float32)
        answer = tf.searchsorted(self._answers, tf.reshape(target, [-1]))
        answer = tf.reshape(tf.minimum(answer, len(self._answers) - 1), tf.shape(target))
        weights = tf.math.divide_no_nan(mask, tf.reduce_mean(mask, axis=1, keepdims=True))
        return {name: tf.cast(batch[name], tf.int32) for name in INPUTS}, answer, weights

    def build_model(self) -> keras.Model:
        """Build a model that gives a logit for each answer token at each place of a row."""
        settings = self._settings.model
        spec = self._valid.element_spec
        inputs = {
            name: keras.Input(tuple(spec[name].shape[1:]), dtype="int32", name=name)
            for name in INPUTS
        }
        stored = self._stored
        outputs = len(self._answers)
        if settings.function:
            return keras.Model(inputs, self._user_model(settings.function, inputs))
        if settings.type == "bag":
            hidden = models.bag(inputs, settings, *self._token_features)
        else:
            hidden = models.transformer(inputs, settings, stored.tokens, stored.positions)
        return keras.Model(inputs, layers.Dense(outputs, name="logits")(hidden))

    def _user_model(self, name: str, inputs: models.Inputs) -> keras.KerasTensor:
        """Return logits for each place from the user's model, which gives them once for a row.

        That model sees the prompt and the start token. We add what follows from the answer so far.
        """
        text = inputs["text"]
        tokenizer = self._stored.tokenizer
        pad = tokenizer.pad_token_id if tokenizer else 0
        place = np.arange(text.shape[1], dtype="i4")
        is_shown = ops.greater_equal(ops.expand_dims(inputs["attention_mask"], 1), place)
        shown = ops.where(is_shown, text, pad)
        described = {"tokens": self._stored.tokens, "pad": pad}
        logits = user_logits(name, shown, (len(self._answers),), described)
        previous = layers.Embedding(self._stored.tokens, self._settings.model.size, "normal")(text)
        return ops.expand_dims(logits, 1) + layers.Dense(len(self._answers))(previous)

    @cached_property
    def _token_features(self) -> tuple[Array, Array]:
        """The features of each token and their IDF, by the training rows that hold the token."""
        stored = self._stored
        rows = 0
        rows_with = np.zeros(stored.tokens, np.int64)
        for task in self._settings.data.tasks:
            for _, table in stored.source(task, Role.TRAINING).scan():
                tokens = np.sort(np.asarray(table["text"], np.int64), axis=1)
                is_first = np.diff(tokens, axis=1, prepend=-1) > 0
                rows_with += np.bincount(tokens[is_first], minlength=stored.tokens)
                rows += len(tokens)
        names = stored.tokenizer.tokens if stored.tokenizer else []
        return models.token_features(names, rows_with, rows)

    def loss(self) -> keras.Loss:
        return keras.losses.SparseCategoricalCrossentropy(from_logits=True)

    def write_beside_model(self, trained: keras.Model, folder: Path) -> None:
        write_json(folder / "answers.json", self._answers.tolist())
        limits = {"text": self._stored.tokens, "position_id": self._stored.positions}
        write_json(folder / "limits.json", limits)
        if self._stored.tokenizer:
            self._stored.tokenizer.save(folder)
