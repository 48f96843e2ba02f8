"""Skip-gram and CBOW on passages, whose shared negatives make a step a few matrix products."""

import math

import tensorflow as tf

from tfpipe.embeddings.models import SkipGram, TableModel, Word2Vec, rows_of
from tfpipe.embeddings.passages import PLACES
from tfpipe.pipeline.dataset import Batch

_SHARED_NEGATIVES = 16


class PassageModel(TableModel):
    """Trains `model` on passages. Its loss has the mean of that model's on the same pairs."""

    def __init__(self, model: Word2Vec, window: int, negatives: int) -> None:
        super().__init__()
        self.model = model
        self._window = window
        self._negatives = negatives
        self._draws = math.ceil(_SHARED_NEGATIVES / negatives)
        self._is_skipgram = isinstance(model, SkipGram)
        self.built = True

    def call(self, batch: Batch, training: bool = False) -> tf.Tensor:
        """Add the loss of a batch from `passage_dataset`, and return the scores of its pairs."""
        tokens, before, after = batch
        if len(self.model.tables) > 2:  # each distance has a vector, so pairs share nothing
            return self.model(self._as_table(tokens, before, after), training=training)
        # `near[passage, centre, place]` is 1 where that place is in the centre's context.
        distances = tf.range(tokens.shape[1]) - self._window - tf.range(PLACES)[:, None]
        is_near = (distances >= -before[..., None]) & (distances <= after[..., None])
        near = tf.cast(is_near & (distances != 0), tf.float32)
        contexts = tf.cast(before + after, tf.float32)
        inputs, outputs = self.model.tables
        rows = tf.shape(tokens)[0]
        centres = tokens[:, self._window : self._window + PLACES]
        # `uses` counts the rows that each centre would have in a table.
        if self._is_skipgram:
            hidden = rows_of(inputs, centres)
            uses = contexts
            scores = tf.matmul(hidden, rows_of(outputs, tokens), transpose_b=True)
            missed = _softplus_sum(-scores, near)
        else:
            hidden = tf.matmul(near / tf.maximum(contexts, 1)[..., None], rows_of(inputs, tokens))
            uses = tf.minimum(contexts, 1)
            scores = tf.reduce_sum(hidden * rows_of(outputs, centres), axis=2)
            missed = _softplus_sum(-scores, uses)
        drawn = self.model.draw_negatives(rows * self._draws, training)
        negatives = tf.cast(tf.reshape(drawn, [rows, self._draws * self._negatives]), tf.int32)
        wrong = tf.matmul(hidden, rows_of(outputs, negatives), transpose_b=True)
        total = missed + _softplus_sum(wrong, uses[..., None] / self._draws)
        self.add_loss(total / tf.maximum(tf.reduce_sum(uses), 1))
        return scores

    def _as_table(self, tokens: tf.Tensor, before: tf.Tensor, after: tf.Tensor) -> Batch:
        """Return the pairs of some passages as the batch of a table with distances."""
        window = self._window
        offsets = tf.concat([tf.range(-window, 0), tf.range(1, window + 1)], 0)
        near = (offsets >= -before[..., None]) & (offsets <= after[..., None])
        context = tf.gather(tokens, tf.range(PLACES)[:, None] + window + offsets, axis=1)
        centres = tokens[:, window : window + PLACES]
        distance = offsets + 0 * context  # adding zeros broadcasts to the context's shape
        if self._is_skipgram:
            return (centres[..., None] + 0 * context)[near], context[near], distance[near]
        used = before + after > 0
        return tf.where(near, context, -1)[used], distance[used], centres[used]


def _softplus_sum(scores: tf.Tensor, weights: tf.Tensor) -> tf.Tensor:
    return tf.reduce_sum(tf.nn.softplus(scores) * weights)
