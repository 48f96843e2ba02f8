"""The model as it trains: each member with its own loss, and all together in validation."""

from collections.abc import Sequence

import keras
import tensorflow as tf

from tfpipe.events.models.head import Head


class Trainee(keras.Model):
    """Wraps a network for training, so that its head decides the loss and the metrics.

    `has_users_loss` says that the loss knows nothing of members.
    """

    def __init__(
        self,
        network: keras.Model,
        head: Head,
        monitors: Sequence[keras.Metric],
        has_users_loss: bool,
    ) -> None:
        super().__init__(network.input, network.output)
        self._head = head
        # Their methods, so that their variables stay out of the checkpoints.
        self._updates = tuple(monitor.update_state for monitor in monitors)
        self._has_users_loss = has_users_loss

    def compute_loss(
        self,
        x: tf.Tensor,
        y: tf.Tensor,
        y_pred: tf.Tensor,
        sample_weight: tf.Tensor,
        training: bool = True,
    ) -> tf.Tensor:
        """The loss of each member plus any penalty; in validation, that of the pooled members."""
        truth = self._head.truth(y)
        if not training:
            pooled = self._head.pooled(y_pred)
            for update in self._updates:
                update(y, pooled, sample_weight)
            judged = self._judged(truth, pooled, sample_weight)
            return super().compute_loss(x, truth, judged, sample_weight, training)
        rows = truth, self._judged(truth, y_pred, sample_weight), sample_weight
        if self._has_users_loss and y_pred.shape.rank == 3:
            rows = _members_as_rows(*rows)
        loss = super().compute_loss(x, *rows, training)
        penalty = self._head.penalty(y, y_pred, self.optimizer.iterations)
        if penalty is None:
            return loss
        # The gradients of the replicas are summed.
        return loss + penalty / tf.distribute.get_strategy().num_replicas_in_sync

    def _judged(self, truth: tf.Tensor, values: tf.Tensor, weights: tf.Tensor) -> tf.Tensor:
        """The values as the loss sees them, which are bounded if weights keep their sign."""
        has_signs = self._head.analysis.settings.data.negative_weights == "keep"
        return self._head.bounded(truth, values, weights) if has_signs else values

    def compute_metrics(
        self, x: tf.Tensor, y: tf.Tensor, y_pred: tf.Tensor, sample_weight: tf.Tensor
    ) -> dict[str, tf.Tensor]:
        compared = self._head.compared(y, self._head.pooled(y_pred))
        return super().compute_metrics(x, *compared, sample_weight)


def _members_as_rows(
    truth: tf.Tensor, values: tf.Tensor, weights: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    members, width = values.shape[1:]
    return (
        tf.reshape(tf.tile(truth, (1, members)), (-1, truth.shape[1])),
        tf.reshape(values, (-1, width)),
        tf.reshape(tf.tile(weights[:, None], (1, members)), (-1,)),
    )
