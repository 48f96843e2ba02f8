"""The cumulated cross-entropy, for targets that mark one class or a set of classes."""

from typing import TypeAlias

import keras
import tensorflow as tf
from keras import ops

from tfpipe.base.errors import DataError, check_choice
from tfpipe.base.json_types import Json

Tensor: TypeAlias = tf.Tensor | keras.KerasTensor

_FORMS = (None, "per_class", "cumulated")
_EPSILON = 1e-7


@keras.saving.register_keras_serializable(package="tfpipe")
def cumulated_crossentropy(
    y_true: Tensor,
    y_pred: Tensor,
    from_logits: bool = False,
    axis: int = -1,
    form: str | None = None,
) -> Tensor:
    """Return the cross-entropy of each event against its set of true classes.

    With `y` the target and `p` the predicted probabilities:

    - `"per_class"`: `-sum(y * log(p))`. Every true class should be likely.
    - `"cumulated"`: `-log(sum(y * p)) / sum(y)`. The set as a whole should be likely
      (Muller and Smith 2020, "A Hierarchical Loss for Semantic Segmentation").

    Both equal the categorical cross-entropy for a one-hot target, and give 0 for an all-zero one.

    Args:
        y_true: non-negative targets, of the shape of `y_pred`.
        y_pred: probabilities, which are renormalised and clipped at 1e-7, or logits.
        from_logits: whether `y_pred` holds logits.
        axis: the axis of the classes.
        form: `"per_class"` or `"cumulated"`. `None` means per_class for probabilities and
            cumulated for logits, so name the form where targets can mark several classes.

    Returns:
        The shape of `y_pred` without `axis`, in float32 (float64 for float64 predictions).
    """
    check_choice("form", form, _FORMS)
    form = form or ("cumulated" if from_logits else "per_class")
    y_pred = ops.convert_to_tensor(y_pred)
    # Half precision can hold neither the clip value nor differences of large logits.
    dtype = "float64" if keras.backend.standardize_dtype(y_pred.dtype) == "float64" else "float32"
    y_pred = ops.cast(y_pred, dtype)
    y_true = ops.cast(ops.convert_to_tensor(y_true), dtype)
    _check_shapes(tuple(y_true.shape), tuple(y_pred.shape))

    log_p = _log_probabilities(y_pred, from_logits, axis)
    # A class that is ruled out with a logit of -inf must not turn 0 * -inf into NaN.
    true_log_p = ops.where(y_true != 0, log_p, ops.zeros_like(log_p))
    if form == "per_class":
        return ops.sum(y_true * -true_log_p, axis=axis)
    return _cumulated(y_true, log_p, true_log_p, axis)


def _log_probabilities(y_pred: Tensor, from_logits: bool, axis: int) -> Tensor:
    if from_logits:
        return ops.log_softmax(y_pred, axis=axis)
    total = ops.sum(y_pred, axis=axis, keepdims=True)
    probabilities = y_pred / ops.where(total > 0, total, ops.ones_like(total))
    return ops.log(ops.clip(probabilities, _EPSILON, 1 - _EPSILON))


def _cumulated(y_true: Tensor, log_p: Tensor, true_log_p: Tensor, axis: int) -> Tensor:
    """Compute `-log(sum(y * p)) / sum(y)`. `true_log_p` is `log_p` with 0 for the false classes."""
    count = ops.sum(y_true, axis=axis)
    any_true = count > 0
    one = ops.ones_like(count)
    # Shifting by the best true class keeps the sum from underflowing when a false one dominates.
    lowest = ops.min(true_log_p, axis=axis, keepdims=True)
    shift = ops.max(ops.where(y_true != 0, true_log_p, lowest), axis=axis, keepdims=True)
    shift = ops.stop_gradient(shift)
    shifted = ops.where(y_true != 0, true_log_p - shift, ops.zeros_like(log_p))
    mass = ops.sum(y_true * ops.exp(shifted), axis=axis)
    log_mass = ops.log(ops.where(any_true, mass, one)) + ops.squeeze(shift, axis)
    return (0 - log_mass) / ops.where(any_true, count, one)


def _check_shapes(true: tuple[int | None, ...], predicted: tuple[int | None, ...]) -> None:
    sizes = zip(true, predicted, strict=False)
    known_sizes_differ = any(None not in pair and pair[0] != pair[1] for pair in sizes)
    if len(true) != len(predicted) or known_sizes_differ:
        raise DataError(
            f"y_true has shape {true} but y_pred has {predicted}. The target needs one entry per "
            "class; one-hot encode class numbers first."
        )


@keras.saving.register_keras_serializable(package="tfpipe")
class CumulatedCrossentropy(keras.losses.Loss):
    """The cumulated cross-entropy as a Keras loss; see `cumulated_crossentropy`.

    Args:
        from_logits: whether the predictions are logits.
        axis: the axis of the classes.
        form: `"per_class"` or `"cumulated"`; see the function.
        name: the name in Keras's logs.
        kwargs: passed on to `keras.losses.Loss`, such as `reduction`.

    Example:
        model.compile("adam", CumulatedCrossentropy(from_logits=True, form="per_class"))
    """

    def __init__(
        self,
        from_logits: bool = False,
        axis: int = -1,
        form: str | None = None,
        name: str = "cumulated_crossentropy",
        **kwargs: object,
    ) -> None:
        super().__init__(name=name, **kwargs)
        self.from_logits = from_logits
        self.axis = axis
        self.form = check_choice("form", form, _FORMS)

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        return cumulated_crossentropy(y_true, y_pred, self.from_logits, self.axis, self.form)

    def get_config(self) -> Json:
        settings = {"from_logits": self.from_logits, "axis": self.axis, "form": self.form}
        return {**super().get_config(), **settings}
