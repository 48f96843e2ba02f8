"""The classifier. It takes raw inputs and uses Keras's own layers only, so it loads anywhere."""

from collections.abc import Sequence

import keras
import numpy as np
from keras import layers, ops

from tfpipe.base.arrays import Array
from tfpipe.events.models.training_layers import TrainingBatchNormalization, TrainingDropout
from tfpipe.events.preparing.normalisation import LARGEST, InputStatistics
from tfpipe.events.settings import EventModelSettings
from tfpipe.recipes.user_code import user_logits


def build_classifier(
    settings: EventModelSettings, statistics: InputStatistics, classes: int, for_cpu_training: bool
) -> keras.Model:
    """Return a model from raw inputs to logits."""
    raw = keras.Input((len(statistics.layout.inputs),), name="features")
    hidden = _encode(raw, statistics, settings.embedding_size)
    if settings.function:
        return keras.Model(raw, user_logits(settings.function, hidden, (classes,)))
    batch_norm, dropout = layers.BatchNormalization, layers.Dropout
    if for_cpu_training:
        batch_norm, dropout = TrainingBatchNormalization, TrainingDropout
    for width in settings.layers:
        hidden = layers.Dense(width, use_bias=not settings.batch_norm)(hidden)
        if settings.batch_norm:
            # Keras's 0.99 lags behind for hundreds of steps, which is a whole short training.
            hidden = batch_norm(momentum=0.9)(hidden)
        hidden = layers.Activation(settings.activation)(hidden)
        if settings.dropout:
            hidden = dropout(settings.dropout)(hidden)
    return keras.Model(raw, layers.Dense(classes, name="logits")(hidden))


def _encode(
    raw: keras.KerasTensor, statistics: InputStatistics, embedding_size: int
) -> keras.KerasTensor:
    """Standardised numbers with 0 where absent, flags for their presence, and embeddings."""
    layout, moments = statistics.layout, statistics.moments
    present = ops.less(ops.absolute(raw), float(LARGEST))
    for row in layout.missing_rows:
        present = ops.logical_and(present, ops.not_equal(raw, row))
    if layout.masks:
        filled = ops.greater(_columns(raw, layout.mask_of), 0.5)
        present = ops.logical_and(present, ops.logical_or(filled, ~layout.is_slot))

    # An input that is constant in training has no trained meaning, and so is switched off.
    scale = np.divide(1, moments.std, out=np.zeros_like(moments.std), where=moments.std > 0)
    # `Rescaling` in place of `Normalization`, whose constants ONNX would turn into inputs.
    centred = layers.Rescaling(1.0, (-moments.mean).tolist(), name="centre")(raw)
    standard = layers.Rescaling(scale.tolist(), name="scale")(centred)
    parts = []
    if layout.numbers:
        parts.append(
            _columns(ops.where(present, standard, ops.zeros_like(standard)), layout.numbers)
        )
    if layout.masks:
        parts.append(_columns(raw, layout.masks))
    flagged = [
        i for i in layout.numbers if layout.missing[i] and moments.count[i] < statistics.events
    ]
    if flagged:
        parts.append(_columns(ops.cast(present, "float32"), flagged))
    for column, values in statistics.categories.items():
        # Number 0 is for a category that training has not seen.
        matches = ops.cast(ops.equal(_columns(raw, [column]), values), "float32")
        numbers = ops.multiply(matches, np.arange(1, len(values) + 1, dtype=np.float32))
        number = ops.cast(ops.sum(numbers, axis=1), "int32")
        parts.append(layers.Embedding(len(values) + 1, embedding_size)(number))
    return parts[0] if len(parts) == 1 else layers.Concatenate()(parts)


def _columns(matrix: keras.KerasTensor, columns: Sequence[int] | Array) -> keras.KerasTensor:
    if list(columns) == list(range(matrix.shape[1])):
        return matrix
    return ops.take(matrix, np.asarray(columns, np.int32), axis=1)


def with_probabilities(classifier: keras.Model) -> keras.Model:
    return keras.Model(classifier.input, layers.Softmax(name="scores")(classifier.output))
