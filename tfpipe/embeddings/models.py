"""Skip-gram and CBOW with negative sampling (Mikolov et al. 2013). Each model adds its own loss."""

from abc import abstractmethod

import keras
import numpy as np
import tensorflow as tf
from keras import layers
from numpy.typing import ArrayLike

from tfpipe.base.arrays import Array
from tfpipe.base.errors import DataError, check_integer
from tfpipe.base.json_types import Json
from tfpipe.embeddings.limits import MAX_WINDOW
from tfpipe.pipeline.tensorflow_private import Batch
from tfpipe.training.keras_private import updating_used_rows


class TableModel(keras.Model):
    """A model of large tables, whose step costs the same however many rows they have."""

    def compile(self, *arguments: object, **options: object) -> None:
        # XLA would compile again for every number of distinct rows.
        if len(arguments) < 8:  # the eighth is `jit_compile`
            options = {"jit_compile": False} | options
        super().compile(*arguments, **options)

    def train_step(self, batch: Batch) -> Batch:
        with updating_used_rows(self.optimizer):
            return super().train_step(batch)


def rows_of(table: layers.Embedding, tokens: tf.Tensor) -> tf.Tensor:
    """Gather the rows of these tokens.

    Calling the layer would read the whole table, and give it a dense gradient.
    """
    return tf.gather(table.embeddings.value, tokens)


class Word2Vec(TableModel):
    """The tables and the loss that `SkipGram` and `CBOW` share. These describe the arguments."""

    def __init__(
        self,
        counts: ArrayLike,
        size: int = 64,
        *,
        negatives: int = 5,
        window: int | None = None,
        **options: object,
    ) -> None:
        super().__init__(**options)
        self._counts = np.asarray(counts, np.float64)
        if self._counts.ndim != 1 or not (self._counts >= 0).all() or not self._counts.any():
            raise DataError(
                f"counts needs one number per token, not all 0; got shape {self._counts.shape}."
            )
        self._size = check_integer("size", size, 1)
        self._negatives = check_integer("negatives", negatives, 1)
        self._window = None if window is None else check_integer("window", window, 1, MAX_WINDOW)
        cumulated = np.cumsum(self._counts**0.75)
        with tf.init_scope():
            self._thresholds = tf.constant(cumulated / cumulated[-1])
        self._seeds = keras.random.SeedGenerator()
        self._inputs_table = layers.Embedding(len(self._counts), size, name="vectors")
        self._outputs_table = layers.Embedding(
            len(self._counts), size, "zeros", name="output_vectors"
        )
        self._distances = None
        if window is not None:
            self._distances = layers.Embedding(2 * window + 1, size, "ones", name="distances")
        for table in self.tables:
            table.build()
        self.built = True

    @property
    def vectors(self) -> Array:
        """The vector of each token."""
        return self._inputs_table.embeddings.numpy()

    @property
    def tables(self) -> list[layers.Embedding]:
        """The vectors, those of the tokens as targets, and any scales of the distances."""
        tables = [self._inputs_table, self._outputs_table]
        if self._distances is not None:
            tables.append(self._distances)
        return tables

    def call(self, batch: Batch, training: bool = False) -> tf.Tensor:
        """Return the score of each row of a batch."""
        expected_columns = 2 if self._window is None else 3
        if len(batch) != expected_columns:
            raise DataError(
                f"The batch has {len(batch)} columns; distances go with window=, got "
                f"{self._window}."
            )
        columns = [tf.cast(column, tf.int64) for column in batch]
        hidden, positive = self._hidden_and_positive(*columns)
        negatives = self.draw_negatives(tf.shape(positive)[0], training)
        score = tf.reduce_sum(hidden * rows_of(self._outputs_table, positive), axis=1)
        wrong = tf.reduce_sum(hidden[:, None] * rows_of(self._outputs_table, negatives), axis=2)
        penalty = tf.where(
            negatives == positive[:, None], tf.zeros_like(wrong), tf.nn.softplus(wrong)
        )
        total = tf.reduce_sum(tf.nn.softplus(-score)) + tf.reduce_sum(penalty)
        rows = tf.maximum(tf.size(score), 1)  # a replica may get no row
        self.add_loss(total / tf.cast(rows, total.dtype))
        return score

    def draw_negatives(self, rows: int | tf.Tensor, training: bool = True) -> tf.Tensor:
        """Return (rows, negatives) tokens. Outside training they are always the same."""
        seed = self._seeds if training else 0
        chances = keras.random.uniform([rows * self._negatives], dtype="float64", seed=seed)
        drawn = tf.searchsorted(self._thresholds, chances, "right", tf.int64)
        return tf.reshape(drawn, [rows, self._negatives])

    # Keras would take the columns of a batch for inputs, targets and weights.
    def train_step(self, batch: Batch) -> Batch:
        return super().train_step((tuple(batch),))

    def test_step(self, batch: Batch) -> Batch:
        return super().test_step((tuple(batch),))

    def predict_step(self, batch: Batch) -> Batch:
        return super().predict_step((tuple(batch),))

    def get_config(self) -> Json:
        settings = {"size": self._size, "negatives": self._negatives, "window": self._window}
        return {"name": self.name, "counts": self._counts.tolist(), **settings}

    def _embed(self, tokens: tf.Tensor, distance: tf.Tensor) -> tf.Tensor:
        """Return the vectors of the tokens, scaled by that of their distance if there are any."""
        vectors = rows_of(self._inputs_table, tokens)
        if self._distances is None:
            return vectors
        return vectors * self._distances(distance + self._window)

    @abstractmethod
    def _hidden_and_positive(self, *columns: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Return for each row the vector that predicts, and the token that it should predict."""


@keras.saving.register_keras_serializable(package="tfpipe")
class SkipGram(Word2Vec):
    """Predicts the context from the centre. Compile it with an optimizer alone.

    Args:
        counts: how often each token occurs. Negatives are drawn by `counts ** 0.75`.
        size: the length of a vector.
        negatives: the negatives per row. One that equals the positive does not count.
        window: for batches with distances, the largest one. Each distance then learns a vector
            that scales the input.
        options: passed on to `keras.Model`.

    Example:
        model = SkipGram(np.bincount(table.center), size=64)
        model.compile("adam")
        model.fit(train, steps_per_epoch=train.steps_per_epoch)
    """

    def _hidden_and_positive(self, *columns: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        center = columns[0]
        context = columns[1]
        distance = columns[-1]  # not used without a window
        return self._embed(center, distance), context


@keras.saving.register_keras_serializable(package="tfpipe")
class CBOW(Word2Vec):
    """Predicts the centre from the mean of the filled context slots.

    Args:
        counts: how often each token occurs. Negatives are drawn by `counts ** 0.75`.
        size: the length of a vector.
        negatives: the negatives per row. One that equals the positive does not count.
        window: for batches with distances, the largest one. Each distance then learns a vector
            that scales the input.
        options: passed on to `keras.Model`.

    Example:
        model = CBOW(np.bincount(table.center), size=64)
        model.compile("adam")
        model.fit(train, steps_per_epoch=train.steps_per_epoch)
    """

    def _hidden_and_positive(self, *columns: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        context = columns[0]
        center = columns[-1]
        filled = context >= 0
        distance = None
        if self._window is not None:
            distance = tf.where(filled, columns[1], tf.zeros_like(columns[1]))
        vectors = self._embed(tf.maximum(context, 0), distance)
        weights = tf.cast(filled, vectors.dtype)[:, :, None]
        total = tf.reduce_sum(vectors * weights, axis=1)
        count = tf.maximum(tf.reduce_sum(weights, axis=1), 1)
        return total / count, center
