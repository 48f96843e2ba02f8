"""How a regression trains: three quantiles of each target, by their pinball losses."""

import logging
import math

import keras
import numpy as np
import tensorflow as tf
from keras import layers, ops

from tfpipe.base.arrays import Array
from tfpipe.base.errors import DataError
from tfpipe.events.models.head import Head, run_network
from tfpipe.events.models.stretch import Stretch, StretchedEncoding
from tfpipe.events.models.survey import ProcessSurvey, Survey
from tfpipe.events.objectives.regression.objective import COVERAGE, QUANTILES
from tfpipe.reporting.metrics import weighted_quantile

logger = logging.getLogger(__name__)

_SAMPLED_EVENTS = 50_000
# The factor on the intervals is kept within these, in case there are very few validation events.
_WIDENINGS = (0.25, 8.0)
# A float32 should resolve this part of a target's spread.
_FINEST_STEP = 0.01
# In standard deviations of the stretched target.
_FARTHEST_MISS = 3.0
_LEVELS = np.array([*QUANTILES.values()], np.float32)[:, None, None]
_SIDES = np.array([-1, 1], np.float32)[:, None, None]


class Pinball(keras.Loss):
    """The pinball losses of the three quantiles, averaged over the targets and the members.

    For each target, the network gives the median and, before a softplus, the two half-widths.
    """

    def call(self, y_true: tf.Tensor, y_pred: tf.Tensor) -> tf.Tensor:
        targets = y_true.shape[1]
        members = y_pred.shape[1] if y_pred.shape.rank == 3 else 1
        # With the rows on the last axis, these few numbers are computed in wide registers.
        values = tf.reshape(tf.transpose(y_pred), (targets, len(QUANTILES), members, -1))
        median, half_widths = tf.split(values, [1, 2], axis=1)
        # TensorFlow adds three gradients of one value in an order that follows its threads. So no
        # value is used more than twice here, and a training repeats to the bit.
        offsets = tf.pad(tf.nn.softplus(half_widths) * _SIDES, [[0, 0], [1, 0], [0, 0], [0, 0]])
        residuals = tf.transpose(y_true)[:, None, None] - median - offsets
        losses = _LEVELS * residuals + tf.nn.relu(-residuals)
        return tf.reduce_sum(losses, (0, 1, 2)) / (targets * members)


class QuantileHead(Head):
    """The head of a regression. It learns each target stretched, at a standard deviation of 1."""

    encoding_type = StretchedEncoding

    def __init__(self, survey: Survey, fold: int) -> None:
        """Fit the stretch and the scale of each target to the fold's training events."""
        super().__init__(survey, fold)
        self._names = list(self.analysis.settings.data.target or {})
        groups = self.analysis.fold_rule.split(fold, "train")
        filled = [process for process in survey.processes if process.count(groups)]
        if not filled:
            raise DataError(f"Fold {fold} has no training events.")
        self._lowest, self._highest = _extremes(filled, groups)
        quota = math.ceil(_SAMPLED_EVENTS / len(filled))
        pieces = [each.events.take("truths", each.spaced_rows(groups, quota)) for each in filled]
        sample = np.concatenate(pieces)
        self._check(sample)
        self._stretches = [Stretch.fitting(column) for column in sample.T]
        stretched = self._stretched(sample)
        self._mean = stretched.mean(axis=0)
        spread = stretched.std(axis=0)
        self._spread = np.where(spread > 0, spread, 1.0)

    def _check(self, sample: Array) -> None:
        """Raise for a constant target, and warn of one that float32 cannot resolve."""
        for name, lowest, highest, values in zip(
            self._names, self._lowest, self._highest, sample.T, strict=True
        ):
            if lowest == highest:
                raise DataError(f"data.target: {name} is {lowest:g} for all training events.")
            step = np.spacing(np.float32(abs(np.median(values))))
            if step > _FINEST_STEP * values.std() > 0:
                logger.warning(
                    "warning: predictions are float32, and so those of %s come in steps of %g. "
                    "Subtract %g in its expression.",
                    name,
                    step,
                    np.median(values),
                )

    def _stretched(self, truths: Array) -> Array:
        return np.column_stack(list(map(Stretch.apply, self._stretches, truths.T)))

    def _standardised(self, truths: Array) -> Array:
        return (self._stretched(truths) - self._mean) / self._spread

    def _restored(self, standard: tf.Tensor) -> tf.Tensor:
        """Undo `_standardised`, for one or several adjacent columns of each target."""
        repeats = standard.shape[1] // len(self._names)
        origins, units = np.array(self._stretches).T

        def by_column(values: Array) -> list[float]:
            return np.repeat(values, repeats).tolist()

        stretched = layers.Rescaling(by_column(self._spread), by_column(self._mean))(standard)
        restored = layers.Rescaling(by_column(units), by_column(origins))(ops.sinh(stretched))
        lowest = np.array(by_column(self._lowest), np.float32)
        highest = np.array(by_column(self._highest), np.float32)
        return ops.minimum(ops.maximum(restored, lowest), highest)

    def targets(self, process: ProcessSurvey, rows: Array, weights: Array) -> Array:
        return self._standardised(process.events.take("truths", rows)).astype(np.float32)

    def loss(self) -> keras.Loss:
        return Pinball()

    def bounded(self, truth: tf.Tensor, values: tf.Tensor, weights: tf.Tensor) -> tf.Tensor:
        """Limit the miss and the half-widths to `_FARTHEST_MISS` for events of negative weight."""
        is_median = np.tile(np.array([1, 0, 0], np.float32), truth.shape[1])
        centres = tf.repeat(truth, len(QUANTILES), axis=1) * is_median
        reach = tf.where(weights[:, None] < 0, _FARTHEST_MISS, math.inf)
        # A half-width is never below zero, and so needs no lower limit.
        lowest = tf.where(is_median > 0, centres - reach, -math.inf)
        highest = centres + reach
        if values.shape.rank == 3:
            lowest = lowest[:, None]
            highest = highest[:, None]
        return tf.minimum(tf.maximum(values, lowest), highest)

    def compared(self, target: tf.Tensor, pooled: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        return self._restored(target), self._restored(pooled[:, :: len(QUANTILES)])

    def final_model(self, network: keras.Model) -> keras.Model:
        pooled = self.pooled(network.output)
        widening = self._widening(keras.Model(network.input, pooled))
        # Each of a target's three outputs starts from its median, which is the first of them.
        median_columns = np.arange(pooled.shape[1], dtype=np.int32) // 3 * 3
        medians = ops.take(pooled, median_columns, axis=1)
        steps = layers.Rescaling(np.outer(widening, [0, -1, 1]).ravel().tolist())
        quantiles = self._restored(medians + steps(ops.softplus(pooled)))
        return keras.Model(network.input, layers.Identity(name="scores")(quantiles))

    def _widening(self, network: keras.Model) -> Array:
        """The factor with which each target's intervals hold 68% of the validation events.

        A network knows its training events better than others, and so makes them too narrow.
        """
        groups = self.analysis.fold_rule.split(self.fold, "valid")
        processes = [each for each in self.survey.processes if self.can_weigh(each, groups)]
        needed = []
        weights = []
        for process in processes:
            rows = process.spaced_rows(groups, math.ceil(_SAMPLED_EVENTS / len(processes)))
            values = run_network(network, self.survey.inputs(process, rows))
            by_target = values.reshape(len(rows), -1, len(QUANTILES))
            median, below, above = np.moveaxis(by_target, 2, 0)
            residual = self._standardised(process.events.take("truths", rows)) - median
            half_width = np.logaddexp(0, np.where(residual < 0, below, above))
            needed.append(np.abs(residual) / np.maximum(half_width, 1e-30))
            own = process.training_weights(process.events.take("weight", rows))
            mean = process.weight_sum(groups) / process.count(groups)
            weights.append(own / mean * self.analysis.shares[process.name] / len(rows))
        columns = np.clip(np.concatenate(needed), *_WIDENINGS).T
        return np.array([weighted_quantile(c, np.concatenate(weights), COVERAGE) for c in columns])


def _extremes(processes: list[ProcessSurvey], groups: Array) -> tuple[Array, Array]:
    """The lowest and the highest value of each target."""
    ends = []
    for process in processes:
        for rows in process.in_pieces(groups):
            truths = process.events.take("truths", rows)
            ends += [truths.min(axis=0), truths.max(axis=0)]
    return np.min(ends, axis=0), np.max(ends, axis=0)


HEAD = QuantileHead
