"""The built-in baselines: a small convolution on sequences, and the ensemble on embeddings."""

import keras
import numpy as np
from keras import layers, ops

from tfpipe.base.arrays import Array
from tfpipe.proteins.settings import ProteinModelSettings
from tfpipe.training.ensemble import bounded, ensemble_network, quantile_ramps
from tfpipe.training.fast_ensemble import FastEnsemble


def convolution_logits(
    ids: keras.KerasTensor,
    settings: ProteinModelSettings,
    *,
    tokens: int,
    pad: int,
    has_buckets: bool,
    frequencies: Array,
) -> keras.KerasTensor:
    """Build the baseline on sequences: a convolution that is pooled over the residues.

    It takes ids below `tokens`, and gives logits of shape (rows, terms).
    """
    is_real = ops.expand_dims(ops.cast(ops.not_equal(ids, pad), "float32"), 2)
    letters = layers.Embedding(tokens, settings.embedding_size, "normal")(ids)
    if has_buckets:  # a score must not depend on the width of the batch
        letters = letters * is_real
    motifs = layers.Conv1D(
        settings.filters, settings.kernel_size, padding="same", activation="relu"
    )
    found = motifs(letters) * is_real
    length = ops.sum(is_real, axis=1)
    pooled = [ops.max(found, axis=1), ops.sum(found, axis=1) / length, ops.log(length)]
    # Proteins of one length are no fair sample to normalise by.
    if has_buckets:
        normalise = layers.LayerNormalization()
    else:
        normalise = layers.BatchNormalization(momentum=0.9)
    hidden = normalise(layers.Concatenate()(pooled))
    dropout = layers.Dropout(settings.dropout)
    dense = layers.Dense(2 * settings.filters, "elu")
    hidden = dropout(dense(hidden))
    head = layers.Dense(len(frequencies), kernel_initializer="zeros")
    logits = head(hidden)
    head.bias.assign(_log_odds(frequencies))
    return logits


def ensemble_logits(
    vectors: keras.KerasTensor,
    settings: ProteinModelSettings,
    sample: Array,
    frequencies: Array,
    trains: bool,
) -> keras.KerasTensor:
    """Build the baseline on embeddings, which gives logits of shape (rows, members, terms).

    A `sample` of the training vectors sets their scale.
    """
    low, median, high = np.quantile(sample, [0.25, 0.5, 0.75], axis=0)
    spread = np.where(high > low, high - low, sample.std(axis=0))
    factor = np.divide(1, spread, out=np.zeros_like(spread), where=spread > 0)
    scaled = layers.Rescaling(factor.tolist(), (-median * factor).tolist(), name="scale")(vectors)
    ramps = quantile_ramps(list(((sample - median) * factor).T))
    size = settings.ensemble
    network = ensemble_network({"numbers": sample.shape[1]}, ramps, size, len(frequencies))
    network.get_layer("heads").bias.assign(np.tile(_log_odds(frequencies), (size.members, 1)))
    layer = FastEnsemble(network, size, ramps, None) if trains else network
    return layer({"numbers": bounded(scaled)})


def _log_odds(frequencies: Array) -> Array:
    """Return the first biases, which leave only what the protein itself adds to be learnt."""
    return np.log(frequencies / (1 - frequencies)).astype(np.float32)
