"""What needs Keras's private names."""

import keras
import tensorflow as tf


class FusedAdam(keras.optimizers.Adam):
    """One operation for each variable in place of twenty, which a small network's step feels."""

    def update_step(
        self, gradient: tf.Tensor, variable: tf.Variable, learning_rate: tf.Tensor
    ) -> None:
        index, step = self._get_variable_index(variable), tf.cast(self.iterations + 1, tf.float32)
        tf.raw_ops.ResourceApplyAdam(
            var=variable.handle,
            m=self._momentums[index].value.handle,
            v=self._velocities[index].value.handle,
            beta1_power=self.beta_1**step,
            beta2_power=self.beta_2**step,
            lr=learning_rate,
            beta1=self.beta_1,
            beta2=self.beta_2,
            epsilon=self.epsilon,
            grad=tf.convert_to_tensor(gradient),
        )


@keras.saving.register_keras_serializable(package="tfpipe")
class LazyAdam(FusedAdam):
    """Moves only the rows of a large table that a batch has used, and only their moments."""

    MOST_DENSE_ROWS = 5000  # up to here, one pass over the table costs less
    is_fused = False

    def update_step(
        self, gradient: tf.Tensor, variable: tf.Variable, learning_rate: tf.Tensor
    ) -> None:
        if not isinstance(gradient, tf.IndexedSlices) or variable.shape[0] <= self.MOST_DENSE_ROWS:
            dense = FusedAdam if self.is_fused else keras.optimizers.Adam
            dense.update_step(self, gradient, variable, learning_rate)
            return
        index, step = self._get_variable_index(variable), tf.cast(self.iterations + 1, tf.float32)
        rows, places = tf.unique(gradient.indices)
        summed = tf.math.unsorted_segment_sum(gradient.values, places, tf.size(rows))

        def averaged(moment: keras.Variable, new: tf.Tensor, beta: float) -> tf.Tensor:
            handle = moment.value.handle
            old = tf.raw_ops.ResourceGather(resource=handle, indices=rows, dtype=new.dtype)
            mean = old + (new - old) * (1 - beta)
            tf.raw_ops.ResourceScatterUpdate(resource=handle, indices=rows, updates=mean)
            return mean

        mean = averaged(self._momentums[index], summed, self.beta_1)
        square = averaged(self._velocities[index], tf.square(summed), self.beta_2)
        rate = learning_rate * tf.sqrt(1 - self.beta_2**step) / (1 - self.beta_1**step)
        change = rate * mean / (tf.sqrt(square) + self.epsilon)
        tf.raw_ops.ResourceScatterSub(resource=variable.handle, indices=rows, updates=change)
