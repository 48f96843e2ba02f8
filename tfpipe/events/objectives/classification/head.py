"""How a classifier trains: its targets, its cross-entropy, and the AUC of its validation."""

import math
from collections.abc import Mapping
from functools import cached_property

import keras
import numpy as np
import tensorflow as tf
from keras import layers, ops

from tfpipe.base.arrays import Array
from tfpipe.events.models.head import Head
from tfpipe.events.models.survey import ProcessSurvey, Survey
from tfpipe.events.objectives.classification.flatness import Flatness, ValidationPenalty
from tfpipe.losses import CumulatedCrossentropy

# Scores are binned by their log-odds, finely enough to give the AUC to about 1e-5.
_BINS = 8192
_WIDEST_LOG_ODDS = 16.0
# A penalty begins after so many steps. It holds the network at the first flat score that it meets,
# which might else be the best one upside down. Much later, the network has learnt what it must not.
_FREE_STEPS = 10
# The factor on the initial weights of the last layer, so that those steps outweigh them.
_FIRST_SCALE = 0.01
_LEAST_SCORE = 0.01


class WeightedAuc(keras.Metric):
    """The mean over the classes of the AUC against the rest, for signed weights."""

    def __init__(self, classes: int) -> None:
        super().__init__(name="auc")
        self._sums = self.add_variable((classes, 2, _BINS), "zeros", "float64", name="sums")

    def update_state(self, target: tf.Tensor, logits: tf.Tensor, weights: tf.Tensor) -> None:
        classes = self._sums.shape[0]
        target = target[:, :classes]
        log_p = tf.nn.log_softmax(logits)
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
        # The others in the same bin are ties, and count half.
        others_below = others.cumsum(1) - others / 2
        wins = (members * others_below).sum(1)
        defined = (others.sum(1) > 0) & (members.sum(1) > 0)
        aucs = wins[defined] / (others.sum(1) * members.sum(1))[defined]
        return float(aucs.mean()) if len(aucs) else math.nan


class MemberCrossentropy(CumulatedCrossentropy):
    """The default loss, averaged over the members if there are any."""

    def __init__(self) -> None:
        super().__init__(from_logits=True, form="per_class")

    def call(self, y_true: tf.Tensor, y_pred: tf.Tensor) -> tf.Tensor:
        if y_pred.shape.rank == 2:
            return super().call(y_true, y_pred)
        # With the rows on the last axis, sums over a few classes run in wide registers.
        logits = tf.transpose(y_pred)
        target = tf.transpose(y_true)
        norm = tf.reduce_mean(tf.reduce_logsumexp(logits, 0), 0)
        return tf.reduce_sum(target * (norm - tf.reduce_mean(logits, 1)), 0)


class ClassHead(Head):
    """A logit for each class, and the mean of the members' probabilities."""

    def targets(self, process: ProcessSurvey, rows: Array, weights: Array) -> Array:
        one_hot = np.eye(self.analysis.objective.width, dtype=np.float32)[process.class_index]
        flips = self.analysis.settings.data.negative_weights == "handle"
        for_negative_weights = 1 - one_hot if flips else one_hot
        by_sign = np.stack([one_hot, for_negative_weights])
        return by_sign.take((weights < 0).astype(np.intp), axis=0)

    def loss(self) -> keras.Loss:
        return MemberCrossentropy()

    def bounded(self, truth: tf.Tensor, values: tf.Tensor, weights: tf.Tensor) -> tf.Tensor:
        """Give an event of negative weight at least `_LEAST_SCORE` for its own class."""
        is_limited = (weights[:, None] < 0) & (truth > 0)
        least = tf.where(is_limited, math.log(_LEAST_SCORE), -math.inf)
        if values.shape.rank == 3:
            least = least[:, None]
        return tf.maximum(values, tf.reduce_logsumexp(values, -1, keepdims=True) + least)

    def constant_loss(self, shares: Mapping[str, float]) -> float:
        """The entropy of the classes."""
        classes = {process.name: process.class_index for process in self.survey.processes}
        sums = np.bincount([classes[name] for name in shares], weights=list(shares.values()))
        fractions = sums[sums > 0] / sums.sum()
        return float(-fractions @ np.log(fractions))

    def pooled(self, values: tf.Tensor) -> tf.Tensor:
        if values.shape.rank == 2:
            return values
        return tf.reduce_logsumexp(tf.nn.log_softmax(values), 1)

    def monitors(self) -> list[keras.Metric]:
        return [WeightedAuc(self.analysis.objective.width)]

    def compared(self, target: tf.Tensor, pooled: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        return self.truth(target), pooled

    def final_model(self, network: keras.Model) -> keras.Model:
        if len(network.output.shape) == 2:
            return keras.Model(network.input, layers.Softmax(name="scores")(network.output))
        mean = ops.mean(layers.Softmax()(network.output), axis=1)
        return keras.Model(network.input, layers.Identity(name="scores")(mean))


class FlatHead(ClassHead):
    """The head of a classifier with `training.decorrelate`.

    After the classes, its targets hold what `Flatness` needs.
    """

    def __init__(self, survey: Survey, fold: int) -> None:
        super().__init__(survey, fold)
        self._classes = self.analysis.objective.width

    @cached_property
    def _flatness(self) -> Flatness:
        return Flatness(self.survey, self.fold)

    def targets(self, process: ProcessSurvey, rows: Array, weights: Array) -> Array:
        further = self._flatness.columns(process, rows, weights)
        return np.hstack([super().targets(process, rows, weights), further])

    def initialised(self, network: keras.Model) -> keras.Model:
        """Make the scores nearly constant, so that the steps before the penalty set their sign."""
        last = network
        while isinstance(last, keras.Model):
            last = last.layers[-1]
        if isinstance(last, layers.Dense):  # the members of an ensemble cancel by themselves
            last.kernel.assign(_FIRST_SCALE * last.kernel)
        return network

    def truth(self, target: tf.Tensor) -> tf.Tensor:
        return target[:, : self._classes]

    def penalty(self, target: tf.Tensor, values: tf.Tensor, step: tf.Tensor) -> tf.Tensor:
        penalty = self._flatness.penalty(target[:, self._classes :], self.pooled(values))
        return penalty * tf.cast(step >= _FREE_STEPS, penalty.dtype)

    def monitors(self) -> list[keras.Metric]:
        return [*super().monitors(), ValidationPenalty(self._flatness, self._classes)]


def _head_for(survey: Survey, fold: int) -> Head:
    is_flat = survey.analysis.settings.training.decorrelate is not None
    return FlatHead(survey, fold) if is_flat else ClassHead(survey, fold)


HEAD = _head_for
