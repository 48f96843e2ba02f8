"""The model as it trains: each member with its own loss, and all together in validation."""

import math
from collections.abc import Callable

import keras
import tensorflow as tf

from tfpipe.losses import CumulatedCrossentropy

# Scores are binned by their log-odds, finely enough to give the AUC to about 1e-5.
_BINS, _WIDEST_LOG_ODDS = 8192, 16.0


class WeightedAuc(keras.Metric):
    """The mean over the classes of the AUC against the rest, for signed weights."""

    def __init__(self, classes: int) -> None:
        super().__init__(name="auc")
        self._sums = self.add_variable((classes, 2, _BINS), "zeros", "float64", name="sums")

    def update_state(self, target: tf.Tensor, logits: tf.Tensor, weights: tf.Tensor) -> None:
        classes, log_p = self._sums.shape[0], tf.nn.log_softmax(logits)
        odds = log_p - tf.math.log(tf.maximum(-tf.math.expm1(log_p), 1e-30))
        places = tf.clip_by_value((odds / _WIDEST_LOG_ODDS + 1) * _BINS / 2, 0, _BINS - 1)
        # A target that marks all other classes stands for a negative weight of the remaining one.
        flipped = tf.reduce_sum(target, 1, keepdims=True) > 1
        is_class = tf.cast((target > 0) != flipped, tf.int32)
        signed = tf.where(flipped, 1.0 - classes, 1.0) * weights[:, None] + tf.zeros_like(target)
        cells = (2 * tf.range(classes) + is_class) * _BINS + tf.cast(places, tf.int32)
        sums = tf.math.unsorted_segment_sum(tf.cast(signed, tf.float64), cells, classes * 2 * _BINS)
        self._sums.assign_add(tf.reshape(sums, self._sums.shape))

    def result(self) -> float:
        others, members = self._sums.numpy().swapaxes(0, 1)
        wins = (members * (others.cumsum(1) - others / 2)).sum(1)
        defined = (others.sum(1) > 0) & (members.sum(1) > 0)
        aucs = wins[defined] / (others.sum(1) * members.sum(1))[defined]
        return float(aucs.mean()) if len(aucs) else math.nan


def _pooled(logits: tf.Tensor) -> tf.Tensor:
    """The logits of the members' mean probabilities."""
    if logits.shape.rank == 2:
        return logits
    return tf.reduce_logsumexp(tf.nn.log_softmax(logits), 1)


class MemberCrossentropy(CumulatedCrossentropy):
    """The default loss, averaged over the members if there are any."""

    def __init__(self) -> None:
        super().__init__(from_logits=True, form="per_class")

    def call(self, y_true: tf.Tensor, y_pred: tf.Tensor) -> tf.Tensor:
        if y_pred.shape.rank == 2:
            return super().call(y_true, y_pred)
        # With the rows on the last axis, sums over a few classes run in wide registers.
        logits, target = tf.transpose(y_pred), tf.transpose(y_true)
        norm = tf.reduce_mean(tf.reduce_logsumexp(logits, 0), 0)
        return tf.reduce_sum(target * (norm - tf.reduce_mean(logits, 1)), 0)


class Trainee(keras.Model):
    """Its outputs are the logits of each row, or of each row and member."""

    def __init__(
        self, inputs: keras.KerasTensor, outputs: keras.KerasTensor, validated: Callable[..., None]
    ) -> None:
        super().__init__(inputs, outputs)
        self._validated = validated  # a method, so that its variables stay out of the checkpoints

    def compute_loss(
        self,
        x: tf.Tensor,
        y: tf.Tensor,
        y_pred: tf.Tensor,
        sample_weight: tf.Tensor,
        training: bool = True,
    ) -> tf.Tensor:
        if not training:
            y_pred = _pooled(y_pred)
            self._validated(y, y_pred, sample_weight)
        elif y_pred.shape.rank == 3 and not isinstance(self.loss, MemberCrossentropy):
            members, classes = y_pred.shape[1:]
            y_pred = tf.reshape(y_pred, (-1, classes))
            y = tf.reshape(tf.tile(y, (1, members)), (-1, classes))
            sample_weight = tf.reshape(tf.tile(sample_weight[:, None], (1, members)), (-1,))
        return super().compute_loss(x, y, y_pred, sample_weight, training)

    def compute_metrics(
        self, x: tf.Tensor, y: tf.Tensor, y_pred: tf.Tensor, sample_weight: tf.Tensor
    ) -> dict[str, tf.Tensor]:
        return super().compute_metrics(x, y, _pooled(y_pred), sample_weight)
