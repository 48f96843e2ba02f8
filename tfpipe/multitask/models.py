"""The models of a mixture. Each maps its inputs to a vector for every position."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, TypeAlias

import keras
import numpy as np
import tensorflow as tf
from keras import layers, ops

from tfpipe.base.arrays import Array
from tfpipe.base.json_types import Json

if TYPE_CHECKING:  # this module is imported with Keras, and so must import little
    from tfpipe.multitask.settings import MultiTaskModelSettings

Inputs: TypeAlias = Mapping[str, keras.KerasTensor]

_MOST_FEATURES = 2**17
_PER_TOKEN = 32


def transformer(
    inputs: Inputs, settings: "MultiTaskModelSettings", tokens: int, positions: int
) -> keras.KerasTensor:
    """Build a small transformer with GLM's two positions and its attention to a prefix."""
    hidden = layers.Embedding(tokens, settings.size)(inputs["text"])
    for axis in range(2):
        table = layers.Embedding(positions, settings.size)
        hidden = hidden + table(inputs["position_id"][:, axis])
    # Each token sees the prefix and what precedes it, and so never its own answer.
    place = np.arange(inputs["text"].shape[1], dtype=np.int32)
    in_prefix = ops.greater(ops.reshape(inputs["attention_mask"], (-1, 1, 1)), place[None, None])
    visible = ops.logical_or(in_prefix, place[None, :, None] >= place[None, None])
    for _ in range(settings.blocks):
        hidden = _transformer_block(hidden, visible, settings)
    return hidden


def _transformer_block(
    hidden: keras.KerasTensor, visible: keras.KerasTensor, settings: "MultiTaskModelSettings"
) -> keras.KerasTensor:
    """Add attention and then a feed-forward network, each of which reads normalised vectors."""
    normalised = layers.LayerNormalization()(hidden)
    attention = layers.MultiHeadAttention(settings.heads, max(1, settings.size // settings.heads))
    dropout = layers.Dropout(settings.dropout)
    hidden = hidden + dropout(attention(normalised, normalised, attention_mask=visible))

    widen = layers.Dense(2 * settings.size, "gelu")
    wide = widen(layers.LayerNormalization()(hidden))
    dropout = layers.Dropout(settings.dropout)
    narrow = layers.Dense(settings.size)
    return hidden + dropout(narrow(wide))


def bag(
    inputs: Inputs, settings: "MultiTaskModelSettings", features: Array, weights: Array
) -> keras.KerasTensor:
    """Build a model that projects the prompt's TF-IDF vector, and reads it anew at each place.

    The token at that place says how to read it. That is the task's start token, or the part of the
    answer before.
    """
    text = inputs["text"]
    tokens = len(features)
    summed = TokenBag(tokens, features.shape[1], int(features.max()) + 1, settings.size)
    prompt = layers.Dropout(settings.dropout)(summed([text, inputs["attention_mask"]]))
    summed.features.assign(features)
    summed.feature_weights.assign(weights)
    gate = layers.Embedding(tokens, settings.size, "ones")(text)
    gated = ops.expand_dims(prompt, 1) * gate
    bias = layers.Embedding(tokens, settings.size, "zeros")(text)
    return gated + bias


def token_features(names: Sequence[str], rows_with: Array, rows: int) -> tuple[Array, Array]:
    """Return the numbers of each token's features, and their IDF.

    The features are the token itself, and its character n-grams if it has a name. The commonest
    tokens are numbered first, and 0 stands for no feature.

    Args:
        names: the text of each token, if there is a tokenizer.
        rows_with: for each token, the number of training rows that hold it.
        rows: the number of all training rows.
    """
    numbers: dict[str, int] = {}
    features = np.zeros((len(rows_with), _PER_TOKEN if names else 1), int)
    for token in np.argsort(-rows_with, kind="stable").tolist():
        grams = [f"\n{token}"]
        if token < len(names):
            grams += _grams(names[token])
        for slot, gram in enumerate(grams[: features.shape[1]]):
            if rows_with[token] and len(numbers) < _MOST_FEATURES:
                numbers.setdefault(gram, len(numbers) + 1)
            features[token, slot] = numbers.get(gram, 0)
    counts = np.bincount(features.ravel(), np.repeat(rows_with, features.shape[1])).clip(max=rows)
    idf = np.log((1 + rows) / (1 + counts)) + 1
    return features.astype(np.int32), (idf[features] * (features > 0)).astype(np.float32)


def _grams(name: str) -> list[str]:
    # The marks by which WordPiece, SentencePiece and byte-level BPE say where a word starts.
    text = name[2:] if name.startswith("##") else " " + name.lstrip("▁Ġ")
    text = text.lower() + " "
    return [text[at : at + size] for size in (3, 4, 2, 5) for at in range(len(text) - size + 1)]


@keras.saving.register_keras_serializable(package="tfpipe")
class TokenBag(layers.Layer):
    """Sums the vectors of the features of a prompt's tokens, by weights of length one."""

    def __init__(
        self, tokens: int, per_token: int, known: int, size: int, **options: object
    ) -> None:
        super().__init__(**options)
        self._config = {"tokens": tokens, "per_token": per_token, "known": known, "size": size}
        fixed = {"shape": (tokens, per_token), "initializer": "zeros", "trainable": False}
        self.features = self.add_weight(dtype="int64", **fixed)
        self.feature_weights = self.add_weight(**fixed)
        self.table = self.add_weight(shape=(known, size), initializer="zeros")
        self.built = True

    def call(self, inputs: Sequence[tf.Tensor]) -> tf.Tensor:
        text, prefix = inputs
        in_prompt = tf.where(tf.range(tf.shape(text)[1]) < prefix[:, None])
        # Each distinct token of the batch is looked up once.
        tokens, places = tf.unique(tf.gather_nd(text, in_prompt))
        weights = tf.gather(self.feature_weights.value, tokens)
        vectors = tf.gather(self.table.value, tf.gather(self.features.value, tokens))

        def by_row(values: tf.Tensor) -> tf.Tensor:
            rows = tf.shape(text)[0]
            return tf.math.unsorted_segment_sum(tf.gather(values, places), in_prompt[:, 0], rows)

        squares = by_row(tf.reduce_sum(weights**2, axis=1, keepdims=True))
        summed = by_row(tf.reduce_sum(vectors * weights[..., None], axis=1))
        return tf.cast(summed * tf.math.rsqrt(squares + 1e-6), self.compute_dtype)

    def compute_output_shape(self, shapes: Sequence[tuple[int, ...]]) -> tuple[int, int]:
        return shapes[0][0], self._config["size"]

    def get_config(self) -> Json:
        return super().get_config() | self._config
