"""What an objective adds to the network of one fold: the targets, the loss and the last layers."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import ClassVar

import keras
import numpy as np
import tensorflow as tf

from tfpipe.base.arrays import Array
from tfpipe.events.models.encoding import Encoding
from tfpipe.events.models.survey import ProcessSurvey, Survey

_BATCH = 2**11


class Head(ABC):
    """The part of a fold's model and training that depends on the objective.

    The network gives it `Objective.width` values for each row, or for each row and member.

    Attributes:
        encoding_type: how the raw inputs are scaled for the network.
    """

    encoding_type: ClassVar[type[Encoding]] = Encoding

    def __init__(self, survey: Survey, fold: int) -> None:
        self.survey = survey
        self.fold = fold
        self.analysis = survey.analysis

    def can_weigh(self, process: ProcessSurvey, groups: Array) -> bool:
        """Whether the events of a process in these groups can have a share of a batch."""
        return process.weight_sum(groups) > 0

    def weight_factors(
        self, processes: Sequence[ProcessSurvey], groups: Array, shares: Mapping[str, float]
    ) -> dict[str, float]:
        """What multiplies the weights of each process in a batch. By default, to a mean of 1."""
        return {each.name: each.count(groups) / each.weight_sum(groups) for each in processes}

    @abstractmethod
    def targets(self, process: ProcessSurvey, rows: Array, weights: Array) -> Array:
        """A row of float32 for each of these events, whose `weights` are as they were read."""

    @abstractmethod
    def loss(self) -> keras.Loss:
        """A new loss. It also takes the values of all members, and averages over those."""

    def bounded(self, truth: tf.Tensor, values: tf.Tensor, weights: tf.Tensor) -> tf.Tensor:
        """The values as the loss sees them, if weights can be negative.

        Such an event rewards a wrong value. Without a limit to that, the training runs away.
        """
        return values

    def constant_loss(self, shares: Mapping[str, float]) -> float:
        """The least loss of a model that ignores its inputs, for processes in these shares.

        Only an objective that `stops_when_flat` needs it.
        """
        raise NotImplementedError

    def initialised(self, network: keras.Model) -> keras.Model:
        """A new network, with the weights that its training starts from."""
        return network

    def truth(self, target: tf.Tensor) -> tf.Tensor:
        """The columns of the targets that the loss takes."""
        return target

    def pooled(self, values: tf.Tensor) -> tf.Tensor:
        """The values of all members as those of one network, as the saved model joins them."""
        return values if len(values.shape) == 2 else keras.ops.mean(values, axis=1)

    def penalty(self, target: tf.Tensor, values: tf.Tensor, step: tf.Tensor) -> tf.Tensor | None:
        """What training adds to the loss, for the rows of one replica together."""
        return None

    def monitors(self) -> list[keras.Metric]:
        """New metrics for the validation. One named `penalty` is added to its loss."""
        return []

    @abstractmethod
    def compared(self, target: tf.Tensor, pooled: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The truth and the prediction, as `training.metrics` take them."""

    @abstractmethod
    def final_model(self, network: keras.Model) -> keras.Model:
        """The model to save, from the raw inputs to the objective's outputs, in Keras's layers."""


def run_network(network: keras.Model, features: Array) -> Array:
    """Its outputs for at least one event, with which a head can adjust its last layers."""
    batches = (features[start : start + _BATCH] for start in range(0, len(features), _BATCH))
    return np.concatenate([network.predict_on_batch(batch) for batch in batches])
