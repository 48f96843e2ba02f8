"""The layers that train fast, against Keras's own."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from tfpipe.events.models.training_layers import TrainingBatchNormalization, TrainingDropout


@pytest.mark.parametrize(
    ("shape", "rate", "seed"), [((1024, 64), 0.1, 0), ((7, 3), 0.5, 2**31 - 1), ((333, 77), 0.9, 5)]
)
def test_dropout_draws_the_masks_of_keras(shape, rate, seed):
    values = tf.ones(shape)
    ours, theirs = TrainingDropout(rate, seed=seed), keras.layers.Dropout(rate, seed=seed)
    for _ in range(3):
        found, expected = ours(values, training=True), theirs(values, training=True)
        np.testing.assert_array_equal(found == 0, expected == 0)
        np.testing.assert_allclose(found, expected, rtol=1e-6)
    np.testing.assert_array_equal(ours(values), values)


def test_batch_normalisation_has_the_values_gradients_and_statistics_of_keras():
    rng = np.random.default_rng(0)
    values, upstream = (tf.constant(rng.normal(2, 3, (50, 4)), tf.float32) for _ in range(2))
    weights, results = list(rng.uniform(1, 2, (4, 4))), []
    for layer in (TrainingBatchNormalization(), keras.layers.BatchNormalization()):
        layer.build(values.shape)
        layer.set_weights(weights)
        with tf.GradientTape() as tape:
            tape.watch(values)
            output = layer(values, training=True)
        gradients = tape.gradient(output, [values, *layer.trainable_weights], upstream)
        results.append([output, *gradients, *layer.get_weights(), layer(values)])
    for found, expected in zip(*results, strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-5)
