"""How a reweighting trains: as a classifier of its two sides, whose odds are the weight."""

import math
from collections.abc import Mapping, Sequence

import keras
import numpy as np
import tensorflow as tf
from keras import layers, ops
from scipy.optimize import brentq

from tfpipe.base.arrays import Array
from tfpipe.base.errors import DataError
from tfpipe.events.models.head import Head, run_network
from tfpipe.events.models.stretch import StretchedEncoding
from tfpipe.events.models.survey import ProcessSurvey, Survey
from tfpipe.events.objectives.reweighting.objective import SIDES, Reweighting
from tfpipe.events.results.yield_factor import yield_factor, yield_sums

# Without a least ratio, the loss of an event with a negative weight could fall without end.
_LEAST_RATIO = 1e-3
_WIDEST_LOG_FACTOR = 30.0


def _log_ratio(values: tf.Tensor, largest: float) -> tf.Tensor:
    """The network's value where that is small, and smoothly bounded on both sides."""
    upper = math.log(largest)
    lower = -math.log(_LEAST_RATIO)
    return upper * ops.tanh(ops.relu(values) / upper) - lower * ops.tanh(ops.relu(-values) / lower)


class SideCrossentropy(keras.Loss):
    """The binary cross-entropy of the sides, whose target is 0 for `from` and 1 for `to`."""

    def __init__(self, largest: float) -> None:
        super().__init__()
        self._largest = largest

    def call(self, y_true: tf.Tensor, y_pred: tf.Tensor) -> tf.Tensor:
        members = y_pred.shape[1]
        odds = _log_ratio(tf.reshape(y_pred, (-1, members)), self._largest)
        return tf.reduce_mean(tf.nn.softplus(odds) - y_true * odds, 1)


class RatioHead(Head):
    """The head of a reweighting.

    Each side has a total weight of one half, so the odds are the ratio of their shapes.
    """

    encoding_type = StretchedEncoding

    def __init__(self, survey: Survey, fold: int) -> None:
        super().__init__(survey, fold)
        assert isinstance(self.analysis.objective, Reweighting)
        self._objective = self.analysis.objective
        self._largest = self._objective.settings.max_weight

    def can_weigh(self, process: ProcessSurvey, groups: Array) -> bool:
        return process.count(groups) > 0

    def _totals(self, processes: Sequence[ProcessSurvey], groups: Array) -> dict[str, float]:
        """The yield of each side in these groups of events. Raises unless both are positive."""
        sums = {each.name: each.prepared.scale * each.weight_sum(groups) for each in processes}
        totals = self._objective.side_totals(sums)
        for side, total in totals.items():
            if total <= 0:
                raise DataError(
                    f"data.reweight.{side}: in fold {self.fold}, the physics weights of its "
                    f"training or validation events sum to {total:g}. That side has too few "
                    "events, or too much is subtracted. Raise training.stopping_fraction."
                )
        return totals

    def weight_factors(
        self, processes: Sequence[ProcessSurvey], groups: Array, shares: Mapping[str, float]
    ) -> dict[str, float]:
        """Factors that undo the shares, so that each process counts with its physics weights."""
        totals = self._totals(processes, groups)
        all_shares = sum(shares[process.name] for process in processes)
        factors = {}
        for process in processes:
            sign = self._objective.sign_of(process.prepared.settings)
            side_total = totals[SIDES[process.class_index]]
            chance = shares[process.name] / all_shares / process.count(groups)
            factors[process.name] = sign * process.prepared.scale / (2 * side_total * chance)
        return factors

    def targets(self, process: ProcessSurvey, rows: Array, weights: Array) -> Array:
        return np.full((len(rows), 1), process.class_index, np.float32)

    def loss(self) -> keras.Loss:
        return SideCrossentropy(self._largest)

    def compared(self, target: tf.Tensor, pooled: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        return target, tf.sigmoid(_log_ratio(pooled, self._largest))

    def final_model(self, network: keras.Model) -> keras.Model:
        ratio = ops.exp(_log_ratio(self.pooled(network.output), self._largest))
        factor = self._keeping_the_yield(keras.Model(network.input, ratio))
        weight = ops.minimum(layers.Rescaling(factor)(ratio), self._largest)
        return keras.Model(network.input, layers.Rescaling(self._growth(), name="scores")(weight))

    def _growth(self) -> float:
        """The yield after reweighting, over that before."""
        if self._objective.settings.normalise == "from":
            return 1.0
        splits = [self.analysis.fold_rule.split(0, name) for name in ("train", "valid", "test")]
        totals = self._totals(self.survey.processes, np.any(splits, axis=0))
        return totals["to"] / totals["from"]

    def _keeping_the_yield(self, ratio: keras.Model) -> float:
        """The factor with which the events that this fold scores keep their yield, once bounded.

        It reads only their inputs and weights, and nothing of the other side.
        """
        ratios, weights = self._ratios_of_from(ratio, "test")
        if weights.sum() <= 0:
            ratios, weights = self._ratios_of_from(ratio, "train")

        def excess(log_factor: float) -> float:
            bounded = np.minimum(math.exp(log_factor) * ratios, self._largest)
            return weights @ bounded - weights.sum()

        return math.exp(brentq(excess, -_WIDEST_LOG_FACTOR, _WIDEST_LOG_FACTOR))

    def _ratios_of_from(self, ratio: keras.Model, split: str) -> tuple[Array, Array]:
        """The ratios of the events of `from` in a split, and their signed physics weights."""
        groups = self.analysis.fold_rule.split(self.fold, split)
        ratios = [np.zeros(0)]
        weights = [np.zeros(0)]
        for process in self.survey.processes:
            if process.class_index != SIDES.index("from"):
                continue
            factor = self._objective.sign_of(process.prepared.settings) * process.prepared.scale
            if split == "test" and self.analysis.fold_rule.folds == 1:
                factor *= self._scaling_up(process)
            for rows in process.in_pieces(groups):
                ratios.append(run_network(ratio, self.survey.inputs(process, rows))[:, 0])
                weights.append(factor * process.events.take("weight", rows))
        return np.concatenate(ratios), np.concatenate(weights)

    def _scaling_up(self, process: ProcessSurvey) -> float:
        """The factor with which the test events of a single model stand in for their process."""
        rule = self.analysis.fold_rule
        is_test = rule.split(0, "test")
        sums = np.zeros((2, 2))
        in_any_split = is_test | rule.split(0, "train") | rule.split(0, "valid")
        for rows in process.in_pieces(in_any_split):
            sums += yield_sums(process.events.take("weight", rows), is_test[process.groups[rows]])
        return float(yield_factor(sums))


HEAD = RatioHead
