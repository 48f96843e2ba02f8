"""A small transformer over the objects of an event. The order of their slots does not matter."""

import keras
from keras import layers, ops

from tfpipe.events.models.encoding import Encoding, take_columns
from tfpipe.events.settings.model import AttentionSettings
from tfpipe.training.ensemble import bounded, joined


def attention_logits(
    raw: keras.KerasTensor, settings: AttentionSettings, encoding: Encoding, outputs: int
) -> keras.KerasTensor:
    """The logits of a transformer, from its first token and the pooled ones that are filled."""
    tokens, filled = _tokens(raw, settings, encoding)
    for _ in range(settings.blocks):
        normalised = layers.LayerNormalization(epsilon=1e-5)(tokens)
        attend = layers.MultiHeadAttention(settings.heads, settings.size // settings.heads)
        attended = attend(normalised, normalised, attention_mask=ops.expand_dims(filled, 1))
        tokens += _dropped(attended, settings)
        normalised = layers.LayerNormalization(epsilon=1e-5)(tokens)
        tokens += _dropped(_two_layers(normalised, settings.size, settings), settings)
    weights = ops.expand_dims(ops.cast(filled, "float32"), 2)
    pooled = ops.sum(tokens * weights, axis=1) / tokens.shape[1]
    return _two_layers(joined([tokens[:, 0], pooled]), outputs, settings)


def _two_layers(
    values: keras.KerasTensor, size: int, settings: AttentionSettings
) -> keras.KerasTensor:
    # The last layer is made first, which decides the names and first weights of both.
    last = layers.Dense(size)
    hidden = layers.Dense(2 * settings.size, settings.activation)(values)
    return last(hidden)


def _dropped(values: keras.KerasTensor, settings: AttentionSettings) -> keras.KerasTensor:
    return layers.Dropout(settings.dropout)(values) if settings.dropout else values


def _tokens(
    raw: keras.KerasTensor, settings: AttentionSettings, encoding: Encoding
) -> tuple[keras.KerasTensor, keras.KerasTensor]:
    """A token for the event's flat inputs and one for each slot, and which of them are filled."""
    layout = encoding.layout
    present = encoding.present(raw)
    collections = list(map(encoding.slots, layout.objects))
    fields = [field for slots in collections for field in zip(*slots.columns, strict=True)]
    scaling = encoding.robust_scaling(alike=fields)
    values = bounded(encoding.scaled(raw, present, scaling))
    flags = ops.cast(present, "float32")

    one = ops.ones_like(flags[:, :1])  # an event may have no flat input
    parts = [one, *encoding.embedded(raw, settings.embedding_size)]
    for matrix, columns in ((values, layout.numbers), (flags, encoding.flagged)):
        flat = [column for column in columns if not layout.is_slot[column]]
        if flat:
            parts.append(take_columns(matrix, flat))
    tokens = [ops.expand_dims(_two_layers(joined(parts), settings.size, settings), 1)]
    for slots in collections:
        columns = [column for slot in slots.columns for column in slot]
        shape = (len(slots.masks), -1)
        can_be_missing = any(layout.missing[column] for column in columns)
        matrices = (values, flags) if can_be_missing else (values,)
        by_slot = [layers.Reshape(shape)(take_columns(matrix, columns)) for matrix in matrices]
        objects = joined(by_slot)
        tokens.append(_two_layers(objects, settings.size, settings))
    masks = take_columns(raw, [mask for slots in collections for mask in slots.masks])
    return ops.concatenate(tokens, axis=1), ops.greater(joined([one, masks]), 0.5)
