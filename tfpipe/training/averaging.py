"""A running average of the weights, which is what gets validated and kept."""

from collections.abc import Iterator
from contextlib import contextmanager

import keras
import tensorflow as tf


class WeightAverage:
    """Averages the weights over about the latest `fraction` of the steps so far.

    For a fraction of 0, it does nothing.

    An early epoch then does as well as if the learning rate had fallen for it. Keras's average has
    a fixed length, and so would hold the initial weights for the first epochs.
    """

    def __init__(self, model: keras.Model, fraction: float) -> None:
        self._weights = model.trainable_variables if fraction else []
        self._steps = model.optimizer.iterations
        self._fraction = fraction
        self.variables = [tf.Variable(weight.numpy(), trainable=False) for weight in self._weights]
        # One call, since each operation outside a graph costs as much as a small layer.
        self._swap = tf.function(self._swap_with_weights, autograph=False)

    def update(self) -> None:
        if not self._weights:
            return
        rate = tf.minimum(1.0, 1 / (self._fraction * tf.cast(self._steps.value, tf.float32)))
        for average, weight in zip(self.variables, self._weights, strict=True):
            tf.raw_ops.ResourceApplyGradientDescent(
                var=average.handle, alpha=rate, delta=average - weight.value
            )

    def apply(self) -> None:
        """Make the average the weights, at the end of a training."""
        self._swap()

    @contextmanager
    def applied(self) -> Iterator[None]:
        """Let the model have the averaged weights within this context."""
        self._swap()
        yield
        self._swap()

    def _swap_with_weights(self) -> None:
        for average, weight in zip(self.variables, self._weights, strict=True):
            averaged = tf.identity(average)
            average.assign(weight.value)
            weight.value.assign(averaged)
