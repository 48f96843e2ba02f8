"""The ensemble as it trains on any device: the saved weights and values, in fewer passes."""

import keras
import numpy as np
import tensorflow as tf

from tfpipe.base.arrays import Array
from tfpipe.order.hashing import derive_key, random_uniform
from tfpipe.recipes.ensemble_settings import EnsembleSettings
from tfpipe.training.ensemble import RAMP_HEIGHT

# Dropout cuts its masks from one table, at one of this many places, which are 64 bytes apart.
_PLACES = 16381
_ALIGNMENT = 16
_STRIDE = 10_123  # near _PLACES over the golden ratio, so that steps close in time lie far apart


class FastEnsemble(keras.Layer):
    """Computes what `network` does, with its variables, in fewer passes.

    Its dropout masks depend on their seeds, and so resume. With `cpu_batch_size`, they are cut from
    a table, since drawing them is slow on a CPU.
    """

    def __init__(
        self,
        network: keras.Model,
        settings: EnsembleSettings,
        ramps: Array,
        cpu_batch_size: int | None,
    ) -> None:
        super().__init__()
        self._network = network
        self._settings = settings
        self._ramps = tf.constant(np.moveaxis(ramps, 0, 2))
        # Before a ReLU, a mask can be added. It then costs the gradient nothing.
        self._adds_masks = settings.activation == "relu"
        self._masks = None
        if settings.dropout and cpu_batch_size:
            size = cpu_batch_size * settings.members * max(settings.layers) + _PLACES * _ALIGNMENT
            kept = random_uniform(derive_key("dropout"), np.arange(size)) >= settings.dropout
            masks = np.where(kept, 0, -1e30) if self._adds_masks else 1.0 * kept
            self._masks = tf.constant(masks, tf.float32)
        self.built = True

    @property
    def layers(self) -> list[keras.Layer]:
        return self._network.layers

    def compute_output_spec(
        self, inputs: dict[str, keras.KerasTensor], **_: object
    ) -> keras.KerasTensor:
        return keras.KerasTensor(self._network.output.shape)

    def call(self, inputs: dict[str, tf.Tensor], training: bool = False) -> tf.Tensor:
        # With the rows on the last axis, the small products of each number run in wide registers.
        parts = [tf.transpose(inputs[name]) for name in ("numbers", "others") if name in inputs]
        if "numbers" in inputs:
            parts.append(self._embedded(parts[0]))
        hidden = tf.concat(parts, 0)
        gain = 1.0  # the next weights make up for what a mask takes
        for index in range(len(self._settings.layers)):
            hidden = self._later_layer(index, hidden, gain) if index else self._first_layer(hidden)
            hidden, gain = self._activated(index, hidden, training)
        return self._heads(tf.cast(hidden, tf.float32), gain)

    def _first_layer(self, columns: tf.Tensor) -> tf.Tensor:
        """Multiply by the first kernel, which gives the shape (rows, members * units).

        Each member's scaling goes into the weights, which is cheaper than scaling the rows.
        """
        scaling, dense = map(self._network.get_layer, ("scaling", "hidden_0"))
        kernel = tf.matmul(tf.expand_dims(scaling.kernel, 2), tf.expand_dims(dense.kernel, 1))
        kernel = tf.reshape(kernel, (kernel.shape[0], -1))
        operands = (tf.cast(each, dense.compute_dtype) for each in (columns, kernel))
        return tf.matmul(*operands, transpose_a=True)

    def _later_layer(self, index: int, hidden: tf.Tensor, gain: float) -> tf.Tensor:
        kernel = gain * self._network.get_layer(f"hidden_{index}").kernel
        by_member = tf.reshape(hidden, (-1, kernel.shape[0]))
        product = tf.matmul(by_member, tf.cast(kernel, hidden.dtype))
        return tf.reshape(product, (-1, self._settings.members * kernel.shape[1]))

    def _activated(self, index: int, hidden: tf.Tensor, training: bool) -> tuple[tf.Tensor, float]:
        """Apply the bias, the activation and dropout. Also returns the factor that is still due."""
        dense = self._network.get_layer(f"hidden_{index}")
        hidden = tf.nn.bias_add(hidden, tf.cast(tf.reshape(dense.bias, [-1]), hidden.dtype))
        if not (training and self._settings.dropout):
            return dense.activation(hidden), 1.0
        dropout = self._network.get_layer(f"dropout_{index}")
        if self._masks is None:
            dropped = keras.random.dropout(
                dense.activation(hidden), dropout.rate, seed=dropout.seed_generator
            )
            return dropped, 1.0
        mask = self._mask(dropout.seed_generator, hidden)
        masked = tf.nn.relu(hidden + mask) if self._adds_masks else dense.activation(hidden) * mask
        return masked, 1 / (1 - dropout.rate)

    def _heads(self, hidden: tf.Tensor, gain: float) -> tf.Tensor:
        """Apply the heads of all members, as one block-diagonal matrix."""
        heads = self._network.get_layer("heads")
        members, outputs = heads.bias.shape
        diagonal = (gain * np.eye(members)[:, None]).astype(np.float32)
        blocks = tf.matmul(tf.reshape(heads.kernel, (members, -1, 1)), diagonal)
        logits = tf.matmul(hidden, tf.reshape(blocks, (-1, outputs * members)))
        logits = tf.nn.bias_add(logits, tf.reshape(tf.transpose(heads.bias), [-1]))
        return tf.transpose(tf.reshape(logits, (-1, outputs, members)), (0, 2, 1))

    def _embedded(self, numbers: tf.Tensor) -> tf.Tensor:
        """Embed numbers whose rows lie on the last axis, as the network's waves and ramps do."""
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
        """Cut the next dropout mask from the table, at a place that follows from the seed."""
        seed, step = tf.unstack(tf.cast(seeds.next(), tf.int64))
        start = tf.cast((seed + step * _STRIDE) % _PLACES * _ALIGNMENT, tf.int32)
        return tf.reshape(tf.slice(self._masks, [start], [tf.size(like)]), tf.shape(like))
