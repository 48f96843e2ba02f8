"""What needs Keras's private names."""

import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import keras
import tensorflow as tf
from keras.src.backend.common import global_state

from tfpipe.base.errors import ConfigError

# Up to this size, one pass over a table costs less than picking its rows.
_MOST_DENSE_ROWS = 5000

_HIDDEN_MATRIX = re.compile(r"(^|/)hidden_\d+/kernel$")
# The root mean square of a step of Adam's, over its learning rate.
_ADAMS_STEP = 0.2
_NEWTON_SCHULZ = (3.4445, -4.775, 2.0315)
_ITERATIONS = 5


@contextmanager
def keeping_keras_seed() -> Iterator[None]:
    """Undo what `keras.utils.set_random_seed` does to Keras's own generator."""
    names = ("global_seed_generator", "global_random_seed")
    before = {name: global_state.get_global_attribute(name) for name in names}
    try:
        yield
    finally:
        for name, value in before.items():
            global_state.set_global_attribute(name, value)


class FusedAdam(keras.optimizers.Adam):
    """Adam with one operation for each variable in place of twenty.

    The step of a small network feels the difference.
    """

    def update_step(
        self, gradient: tf.Tensor, variable: tf.Variable, learning_rate: tf.Tensor
    ) -> None:
        index = self._get_variable_index(variable)
        step = tf.cast(self.iterations + 1, tf.float32)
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


class MuonAdam(FusedAdam):
    """Muon (Jordan et al. 2024) for the matrices of layers named `hidden_*`, and Adam for the rest.

    Muon steps equally far in every direction of its momentum. `matrix_rate` multiplies its rate;
    at 1, its steps are about as long as Adam's (Liu et al. 2025).
    """

    def __init__(
        self,
        learning_rate: object,
        weight_decay: float | None = None,
        matrix_rate: float = 0.5,
        momentum: float = 0.95,
    ) -> None:
        if not (isinstance(matrix_rate, int | float) and 0 < matrix_rate < math.inf):
            raise ValueError(f"matrix_rate must be a positive number, got {matrix_rate!r}.")
        if not (isinstance(momentum, int | float) and 0 <= momentum < 1):
            raise ValueError(f"momentum must be at least 0 and below 1, got {momentum!r}.")
        super().__init__(learning_rate, weight_decay=weight_decay)
        self._matrix_rate = matrix_rate
        self._matrix_momentum = momentum

    def build(self, variables: list[keras.Variable]) -> None:
        if not any(map(_is_hidden_matrix, variables)):
            raise ConfigError(
                "training.optimizer: muon_adam needs the ensemble, or a model of yours with Dense "
                "layers named hidden_0, hidden_1 and so on."
            )
        super().build(variables)

    def update_step(
        self, gradient: tf.Tensor, variable: tf.Variable, learning_rate: tf.Tensor
    ) -> None:
        index = self._get_variable_index(variable)
        if not _is_hidden_matrix(self._trainable_variables[index]):
            super().update_step(gradient, variable, learning_rate)
            return
        momentum = self._matrix_momentum * self._momentums[index] + gradient
        self.assign(self._momentums[index], momentum)
        direction = _orthogonalised(gradient + self._matrix_momentum * momentum)
        length = _ADAMS_STEP * self._matrix_rate * max(variable.shape) ** 0.5
        self.assign_sub(variable, learning_rate * length * direction)


def _is_hidden_matrix(variable: keras.Variable) -> bool:
    return len(variable.shape) == 2 and bool(_HIDDEN_MATRIX.search(variable.path))


def _orthogonalised(matrix: tf.Tensor) -> tf.Tensor:
    """Bring all singular values of a matrix near 1, by Newton-Schulz iterations."""
    if matrix.shape[0] > matrix.shape[1]:
        return tf.transpose(_orthogonalised(tf.transpose(matrix)))
    linear, cubic, quintic = _NEWTON_SCHULZ
    matrix = tf.math.l2_normalize(matrix, epsilon=1e-14)
    for _ in range(_ITERATIONS):
        gram = tf.matmul(matrix, matrix, transpose_b=True)
        matrix = linear * matrix + tf.matmul(cubic * gram + quintic * tf.matmul(gram, gram), matrix)
    return matrix


@keras.saving.register_keras_serializable(package="tfpipe")
class LazyAdam(keras.optimizers.Adam):
    """The name under which some saved embedding models hold their optimizer."""


@contextmanager
def updating_used_rows(optimizer: keras.Optimizer) -> Iterator[None]:
    """Within this context, let Adam move only the rows of a large table that a batch has used.

    The optimizer may be the user's, who holds it to set its rate or to use it for another model.
    """
    if type(optimizer) not in (keras.optimizers.Adam, FusedAdam, LazyAdam) or optimizer.amsgrad:
        yield
        return
    vars(optimizer)["update_step"] = partial(_update_used_rows, optimizer)
    try:
        yield
    finally:
        vars(optimizer).pop("update_step", None)  # another replica may have been first


def _update_used_rows(
    adam: keras.optimizers.Adam,
    gradient: tf.Tensor,
    variable: tf.Variable,
    learning_rate: tf.Tensor,
) -> None:
    """Take Adam's step for the rows that have a gradient; for a small or dense one, for all."""
    if not isinstance(gradient, tf.IndexedSlices) or variable.shape[0] <= _MOST_DENSE_ROWS:
        type(adam).update_step(adam, gradient, variable, learning_rate)
        return
    index = adam._get_variable_index(variable)
    step = tf.cast(adam.iterations + 1, tf.float32)
    rows, places = tf.unique(gradient.indices)
    summed = tf.math.unsorted_segment_sum(gradient.values, places, tf.size(rows))

    def averaged(moment: keras.Variable, new: tf.Tensor, beta: float) -> tf.Tensor:
        handle = moment.value.handle
        old = tf.raw_ops.ResourceGather(resource=handle, indices=rows, dtype=new.dtype)
        mean = old + (new - old) * (1 - beta)
        tf.raw_ops.ResourceScatterUpdate(resource=handle, indices=rows, updates=mean)
        return mean

    mean = averaged(adam._momentums[index], summed, adam.beta_1)
    square = averaged(adam._velocities[index], tf.square(summed), adam.beta_2)
    rate = learning_rate * tf.sqrt(1 - adam.beta_2**step) / (1 - adam.beta_1**step)
    change = rate * mean / (tf.sqrt(square) + adam.epsilon)
    tf.raw_ops.ResourceScatterSub(resource=variable.handle, indices=rows, updates=change)
