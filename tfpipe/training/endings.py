"""Making sure that a user's loss trains the very outputs that the saved model gives.

A loss that takes logits squashes them itself, by a softmax or by sigmoids, and does not say which.
So it is tried on a few made-up rows: only a softmax ignores a shift of all logits.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import keras
import numpy as np
import tensorflow as tf

from tfpipe.base.arrays import Array
from tfpipe.base.errors import ConfigError
from tfpipe.base.json_types import Json

Loss: TypeAlias = Callable[[tf.Tensor, tf.Tensor], tf.Tensor]
Shape: TypeAlias = tuple[int | None, ...]

_ROWS = 32


class Ending(NamedTuple):
    """The last step of a saved model: a softmax, a sigmoid for each output, or none.

    With `has_sparse_targets`, a target is the number of a class.
    """

    name: str
    has_sparse_targets: bool = False

    @classmethod
    def of(cls, default_loss: keras.Loss | None, setting: str) -> "Ending":
        """Return the ending that goes with a kind's own loss."""
        if default_loss is None:
            raise ConfigError(f"{setting}: this kind's model computes its loss and metrics itself.")
        if not getattr(default_loss, "from_logits", False):
            return cls("none")
        if isinstance(default_loss, keras.losses.BinaryCrossentropy):
            return cls("sigmoid")
        return cls("softmax", isinstance(default_loss, keras.losses.SparseCategoricalCrossentropy))

    @property
    def has_logits(self) -> bool:
        return self.name != "none"

    def apply(self, outputs: tf.Tensor) -> tf.Tensor:
        if not self.has_logits:
            return outputs
        return tf.nn.softmax(outputs) if self.name == "softmax" else tf.sigmoid(outputs)


def fitting_loss(name: str, make: Callable[[Json], Loss], ending: Ending, shape: Shape) -> Loss:
    """Return the loss for the outputs before the `ending`, or raise if there is none.

    `make` makes the user's loss, with some of its settings changed. `shape` is the outputs'.
    """
    loss = make({})
    takes_logits = getattr(loss, "from_logits", False)
    if not ending.has_logits:
        if takes_logits:
            raise ConfigError(
                f"training.loss: {name} would squash the outputs, and the saved model does not. "
                "Remove from_logits."
            )
        return _behind(ending, loss)
    probe = _Probe(name, ending, shape)
    if takes_logits and probe.ignores_a_shift(loss) != (ending.name == "softmax"):
        of_probabilities = make({"from_logits": False})
        if probe.are_alike(loss, of_probabilities):
            raise ConfigError(
                f"training.loss: {name} takes logits, but applies no {ending.name} to them, as the "
                "saved model does. Write it for probabilities."
            )
        loss = of_probabilities
        takes_logits = False
    if not takes_logits:
        if ending.name == "sigmoid" and probe.ignores_the_scale(loss):
            raise ConfigError(
                f"training.loss: {name} compares the outputs only with each other, but the saved "
                "model gives each a probability of its own. Use one such as binary_crossentropy."
            )
        loss = _behind(ending, loss)
    probe.require_truth_to_win(loss)
    return loss


def _per_row(loss: Loss) -> Loss:
    return loss.call if isinstance(loss, keras.Loss) else loss


def _behind(ending: Ending, loss: Loss) -> Loss:
    """A loss that applies the `ending` to the outputs before it judges them."""
    per_row = _per_row(loss)
    return lambda target, outputs: per_row(target, ending.apply(outputs))


class _Probe:
    """Rows that have one true class each, and logits to try a loss on."""

    def __init__(self, name: str, ending: Ending, shape: Shape) -> None:
        self._name = name
        random = np.random.default_rng(0)
        sizes = [_ROWS, *(size or 2 for size in shape[1:])]
        *outer, width = sizes
        classes = np.resize(np.arange(width), outer)
        self._is_true = np.arange(width) == classes[..., None]
        self._target = classes if ending.has_sparse_targets else self._is_true.astype(np.float32)
        self._logits = random.normal(size=self._is_true.shape)

    def _mean(self, loss: Loss, outputs: Array) -> float:
        try:
            values = _per_row(loss)(tf.constant(self._target), tf.constant(outputs, tf.float32))
        except (TypeError, ValueError, tf.errors.OpError) as error:
            raise ConfigError(
                f"training.loss: {self._name} does not fit targets of the shape "
                f"{self._target.shape} and outputs of the shape {outputs.shape}: {error!s:.300}"
            ) from None
        return float(np.mean(values))

    def _is_unchanged(self, loss: Loss, outputs: Array, changed: Array) -> bool:
        before = self._mean(loss, outputs)
        after = self._mean(loss, changed)
        return bool(np.isclose(before, after, rtol=1e-4, atol=0))

    def ignores_a_shift(self, loss: Loss) -> bool:
        return self._is_unchanged(loss, self._logits, self._logits + 2)

    def ignores_the_scale(self, loss: Loss) -> bool:
        probabilities = 1 / (1 + np.exp(-self._logits))
        return self._is_unchanged(loss, probabilities, probabilities / 4)

    def are_alike(self, one: Loss, other: Loss) -> bool:
        probabilities = 1 / (1 + np.exp(-self._logits))
        return self._mean(one, probabilities) == self._mean(other, probabilities)

    def require_truth_to_win(self, loss: Loss) -> None:
        """Raise unless the loss is lower for right answers than for wrong ones.

        One that misreads the targets, by broadcasting, may still give numbers.
        """
        right = np.where(self._is_true, 3.0, -3.0)
        wrong = np.roll(right, 1, axis=-1) if right.shape[-1] > 1 else -right
        better = self._mean(loss, right)
        worse = self._mean(loss, wrong)
        if better >= worse or np.isclose(better, worse, rtol=1e-5, atol=0):
            raise ConfigError(
                f"training.loss: {self._name} is no lower for right answers ({better:.4g}) than "
                f"for wrong ones ({worse:.4g}), with targets of the shape {self._target.shape}."
            )
