"""Two Keras layers as they train fastest, with the same values, random numbers and variables.

Together, Keras's own take half of a small network's step on a CPU. Saved models hold Keras's.
"""

from collections.abc import Callable
from functools import partial

import keras
import tensorflow as tf

from tfpipe.order.philox import dropout_factors


class TrainingDropout(keras.layers.Dropout):
    """Dropout whose masks are drawn outside TensorFlow. On a GPU, they would have to travel."""

    def call(self, inputs: tf.Tensor, training: bool = False) -> tf.Tensor:
        if not training or inputs.dtype != tf.float32:
            return super().call(inputs, training=training)
        seed = tf.cast(self.seed_generator.next() % (tf.int32.max - 1), tf.int32)  # as Keras does
        key, counter = tf.raw_ops.StatelessRandomGetKeyCounter(seed=seed)
        draw = partial(dropout_factors, rate=self.rate)
        factors = tf.numpy_function(draw, [key, counter, tf.shape(inputs)], tf.float32, False)
        factors.set_shape(inputs.shape)
        return inputs * factors


class TrainingBatchNormalization(keras.layers.BatchNormalization):
    """Batch norm of (rows, units) whose gradient is in closed form, and so takes fewer passes."""

    def call(self, inputs: tf.Tensor, training: bool = False, mask: None = None) -> tf.Tensor:
        if not training or inputs.dtype != tf.float32:
            return super().call(inputs, training=training)
        mean = tf.stop_gradient(tf.reduce_mean(inputs, 0))
        centred = inputs - mean
        variance = tf.stop_gradient(tf.reduce_mean(tf.square(centred), 0))
        for moving, current in ((self.moving_mean, mean), (self.moving_variance, variance)):
            moving.assign(moving * self.momentum + current * (1 - self.momentum))
        inverse = tf.math.rsqrt(variance + self.epsilon)
        gamma = tf.convert_to_tensor(self.gamma)
        beta = tf.convert_to_tensor(self.beta)
        return _normalise(centred, inverse, gamma, beta)


@tf.custom_gradient
def _normalise(
    centred: tf.Tensor, inverse: tf.Tensor, gamma: tf.Tensor, beta: tf.Tensor
) -> tuple[tf.Tensor, Callable[[tf.Tensor], tuple[tf.Tensor | None, ...]]]:
    """Scale and shift a centred batch.

    The gradient for `centred` includes what flows through the batch's mean and variance.
    """
    scale = gamma * inverse

    def gradients(upstream: tf.Tensor) -> tuple[tf.Tensor | None, ...]:
        rows = tf.cast(tf.shape(upstream)[0], tf.float32)
        for_beta = tf.reduce_sum(upstream, 0)
        for_gamma = tf.reduce_sum(upstream * centred, 0) * inverse
        through_statistics = centred * (for_gamma * inverse / rows) + for_beta / rows
        return (upstream - through_statistics) * scale, None, for_gamma, for_beta

    return centred * scale + beta, gradients
