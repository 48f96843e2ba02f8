"""The ensemble as it trains fastest on a CPU: the same weights and values, in fewer passes."""

import keras
import numpy as np
import tensorflow as tf

from tfpipe.base.arrays import Array
from tfpipe.events.settings.model import EnsembleSettings
from tfpipe.order.hashing import derive_key, random_uniform

# Low, so that the ramps learn more slowly than the smooth parts and only add what those lack.
RAMP_HEIGHT = 0.15

# Dropout cuts its masks from one table, at one of this many places, which are 64 bytes apart.
_PLACES, _ALIGNMENT = 16381, 16
_STRIDE = 10_123  # near _PLACES over the golden ratio, so that steps close in time lie far apart


class FastEnsemble(keras.Layer):
    """Computes with the variables of `network`. Its masks depend on their seeds, and so resume."""

    def __init__(
        self, network: keras.Model, settings: EnsembleSettings, ramps: Array, batch_size: int
    ) -> None:
        super().__init__()
        self._network, self._settings = network, settings
        self._is_relu = settings.activation == "relu"
        self._ramps = tf.constant(np.moveaxis(ramps, 0, 2))
        if settings.dropout:
            size = batch_size * settings.members * max(settings.layers) + _PLACES * _ALIGNMENT
            kept = random_uniform(derive_key("dropout"), np.arange(size)) >= settings.dropout
            # Before a ReLU, a mask can be added. It then costs the gradient nothing.
            self._masks = tf.constant(
                np.where(kept, 0, -1e30) if self._is_relu else 1.0 * kept, tf.float32
            )
        self.built = True

    def compute_output_spec(
        self, inputs: dict[str, keras.KerasTensor], **_: object
    ) -> keras.KerasTensor:
        return keras.KerasTensor(self._network.output.shape)

    def call(self, inputs: dict[str, tf.Tensor], training: bool = False) -> tf.Tensor:
        layer, members = self._network.get_layer, self._settings.members
        # With the rows on the last axis, the small products of each number run in wide registers.
        parts = [tf.transpose(inputs[name]) for name in ("numbers", "others") if name in inputs]
        parts += [self._embedded(parts[0])] if "numbers" in inputs else []
        hidden, gain = tf.concat(parts, 0), 1.0  # the weights make up for what dropout takes
        for index, width in enumerate(self._settings.layers):
            dense = layer(f"hidden_{index}")
            if index == 0:  # scaling the weights is cheaper than scaling every row
                scaled = tf.matmul(
                    tf.expand_dims(layer("scaling").kernel, 2), tf.expand_dims(dense.kernel, 1)
                )
                hidden = tf.matmul(
                    hidden, tf.reshape(scaled, (-1, members * width)), transpose_a=True
                )
            else:
                hidden = tf.matmul(
                    tf.reshape(hidden, (-1, dense.kernel.shape[0])), gain * dense.kernel
                )
                hidden = tf.reshape(hidden, (-1, members * width))
            hidden = tf.nn.bias_add(hidden, tf.reshape(dense.bias, [-1]))
            if training and self._settings.dropout:
                mask = self._mask(layer(f"dropout_{index}").seed_generator, hidden)
                hidden = (
                    tf.nn.relu(hidden + mask) if self._is_relu else dense.activation(hidden) * mask
                )
                gain = 1 / (1 - self._settings.dropout)
            else:
                hidden = dense.activation(hidden)
        # All heads as one block-diagonal matrix.
        heads, outputs = layer("heads"), layer("heads").bias.shape[1]
        diagonal = gain * np.eye(members)[:, None]
        blocks = tf.matmul(tf.reshape(heads.kernel, (members, -1, 1)), diagonal.astype(np.float32))
        logits = tf.matmul(hidden, tf.reshape(blocks, (-1, outputs * members)))
        logits = tf.nn.bias_add(logits, tf.reshape(tf.transpose(heads.bias), [-1]))
        return tf.transpose(tf.reshape(logits, (-1, outputs, members)), (0, 2, 1))

    def _embedded(self, numbers: tf.Tensor) -> tf.Tensor:
        phases, waves, ramps = map(self._network.get_layer, ("phases", "waves", "ramps"))
        with_ones = tf.stack([numbers, tf.ones_like(numbers)], 1)
        angles = tf.matmul(tf.stack([2 * np.pi * phases.kernel, phases.bias], 2), with_ones)
        heights = tf.clip_by_value(
            tf.matmul(self._ramps, with_ones), -RAMP_HEIGHT / 2, RAMP_HEIGHT / 2
        )
        mixed = tf.matmul(waves.kernel, tf.cos(angles), transpose_a=True)
        mixed += tf.matmul(ramps.kernel, heights, transpose_a=True)
        return tf.reshape(mixed, (mixed.shape[0] * mixed.shape[1], -1))

    def _mask(self, seeds: keras.random.SeedGenerator, like: tf.Tensor) -> tf.Tensor:
        seed, step = tf.unstack(tf.cast(seeds.next(), tf.int64))
        start = tf.cast((seed + step * _STRIDE) % _PLACES * _ALIGNMENT, tf.int32)
        return tf.reshape(tf.slice(self._masks, [start], [tf.size(like)]), tf.shape(like))
