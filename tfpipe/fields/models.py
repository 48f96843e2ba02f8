"""The built-in baselines. They map (lat, lon, time x channel) to the same of the targets."""

import math
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import keras
import numpy as np
from keras import layers, ops

from tfpipe.base.arrays import Array

if TYPE_CHECKING:  # this module is imported with Keras, and so must import little
    from tfpipe.fields.settings import FieldModelSettings

_DILATIONS = (1, 3, 9, 27)
_MOST_FEATURES = 1200
_MOST_CELLS = 200_000
_RIDGE = 1e-3


def convolutional(
    inputs: keras.KerasTensor, outputs: int, settings: "FieldModelSettings"
) -> keras.KerasTensor:
    """Apply a stack of convolutions, whose output starts at zero."""
    hidden = inputs
    for filters in settings.filters:
        layer = layers.Conv2D(filters, settings.kernel_size, padding="same", activation="gelu")
        hidden = layer(hidden)
    return layers.Conv2D(outputs, 1, kernel_initializer="zeros")(hidden)


def _padding(grid: Sequence[int], width: int, wraps: bool) -> tuple[Array, Array]:
    """The rows and columns of the grid, with the edge repeated; longitude may go around."""
    rows = np.arange(-width, grid[0] + width).clip(0, grid[0] - 1)
    columns = np.arange(-width, grid[1] + width)
    if wraps:
        return rows, columns % grid[1]
    return rows, columns.clip(0, grid[1] - 1)


def _padded(values: keras.KerasTensor, width: int, wraps: bool) -> keras.KerasTensor:
    rows, columns = _padding(values.shape[1:3], width, wraps)
    return ops.take(ops.take(values, rows, axis=1), columns, axis=2)


def _dilations(shape: Sequence[int]) -> list[int]:
    """Return the dilations that fit inputs of (lat, lon, channel), within `_MOST_FEATURES`."""
    fitting = [dilation for dilation in _DILATIONS if dilation == 1 or dilation < max(shape[:2])]
    return fitting[: max(1, _MOST_FEATURES // (9 * shape[2]))]


def regression_with_corrections(
    inputs: keras.KerasTensor, outputs: int, settings: "FieldModelSettings", wraps: bool
) -> keras.KerasTensor:
    """A regression on near and distant neighbours, plus a network that starts at zero.

    The regression is not trained by steps: `fit_regression` solves for it.
    """
    terms = []
    for rate in _dilations(inputs.shape[1:]):
        linear = layers.Conv2D(
            outputs, 3, dilation_rate=rate, use_bias=False, trainable=False, name=f"linear_{rate}"
        )
        terms.append(linear(_padded(inputs, rate, wraps)))
    hidden = inputs
    reach = settings.kernel_size // 2
    for depth, filters in enumerate(settings.filters):
        rate = _DILATIONS[depth % 3]
        layer = layers.Conv2D(filters, 2 * reach + 1, dilation_rate=rate, activation="gelu")
        hidden = layer(_padded(hidden, reach * rate, wraps))
    correction = layers.Conv2D(outputs, 1, kernel_initializer="zeros")(hidden)
    return layers.add([*terms, correction])


def fit_regression(batches: Iterable[Sequence[Array]], count: int, wraps: bool) -> dict[str, Array]:
    """The kernel of each linear layer, from `count` batches of inputs, targets and weights."""
    features = []
    targets = []
    weights = []
    rng = np.random.default_rng(0)
    for inputs, wanted, mask in batches:
        rates = _dilations(inputs.shape[1:])
        usable = np.flatnonzero(mask.any(axis=-1))
        cells_per_batch = math.ceil(_MOST_CELLS / count)
        chosen = rng.permutation(usable)[:cells_per_batch]
        sample, row, column = np.unravel_index(chosen, mask.shape[:3])
        taps = []
        for rate in rates:
            rows, columns = _padding(inputs.shape[1:3], rate, wraps)
            steps = np.arange(3) * rate
            near_rows = rows[row[:, None] + steps]
            near_columns = columns[column[:, None] + steps]
            taps.append(inputs[sample[:, None, None], near_rows[:, :, None], near_columns[:, None]])
        features.append(
            np.stack(taps, axis=1).reshape(len(chosen), 9 * len(rates) * inputs.shape[3])
        )
        targets.append(wanted[sample, row, column])
        weights.append(mask[sample, row, column])
    solved = _ridge(features, targets, weights)
    kernels = solved.reshape(len(rates), 3, 3, inputs.shape[3], -1).astype(np.float32)
    return {f"linear_{rate}": kernel for rate, kernel in zip(rates, kernels, strict=True)}


def _ridge(features: list[Array], targets: list[Array], weights: list[Array]) -> Array:
    """Solve the weighted ridge regression over all batches, and return (feature, output).

    Outputs that are missing in the same cells share their equations. Their weights then differ
    only by a factor, which does not change the solution.
    """
    size = features[0].shape[1]
    masks = np.concatenate(weights) > 0
    patterns = [hash(np.packbits(column).tobytes()) for column in masks.T]
    solved = np.zeros((size, len(patterns)))
    for pattern in dict.fromkeys(patterns):
        outputs = np.flatnonzero(np.equal(patterns, pattern))
        gram = np.zeros((size, size))
        products = np.zeros((size, len(outputs)))
        for given, wanted, weight in zip(features, targets, weights, strict=True):
            is_present = weight[:, outputs[0]] > 0
            root = np.sqrt(weight[is_present, outputs[0], None].astype(np.float64))
            rows = given[is_present] * root
            gram += rows.T @ rows
            products += rows.T @ (wanted[is_present][:, outputs] * root)
        penalty = max(_RIDGE * np.trace(gram) / size, 1e-6)
        solved[:, outputs] = np.linalg.solve(gram + penalty * np.eye(size), products)
    return solved
