"""Several small networks that share their weight matrices (Gorishniy et al. 2025, TabM).

Each member has its own scaling of the inputs, biases and head. Beside its value, each number enters
as a learnt mixture of waves, and of ramps between its quantiles, which resolve a narrow peak or a
threshold as the cuts of a tree do (Gorishniy et al. 2022).
"""

import math
from collections.abc import Sequence

import keras
import numpy as np
from keras import initializers, layers, ops

from tfpipe.base.arrays import Array
from tfpipe.recipes.ensemble_settings import EnsembleSettings

RAMPS = 16
# Low, so that the ramps learn more slowly than the smooth parts and only add what those lack.
RAMP_HEIGHT = 0.15

_WAVES = 6
_FIRST_FREQUENCIES = 0.1
# The embeddings of all numbers have about this many values, so that each of a few gets more.
_EMBEDDED = 64
_MOST_PER_NUMBER = 12
# Scaled values approach this bound smoothly.
_BOUND = 3.0
# Far beyond it, and yet small enough to be squared in float32.
_CUT_OFF = 1e6


def joined(parts: Sequence[keras.KerasTensor]) -> keras.KerasTensor:
    return parts[0] if len(parts) == 1 else layers.Concatenate()(list(parts))


def bounded(scaled: keras.KerasTensor) -> keras.KerasTensor:
    """Keep the order of the values, but tame their tails."""
    scaled = ops.clip(scaled, -_CUT_OFF, _CUT_OFF)
    return scaled * ops.rsqrt(1 + ops.square(scaled) / _BOUND**2)


def _bounded_values(scaled: Array) -> Array:
    return scaled / np.sqrt(1 + scaled**2 / _BOUND**2)


def quantile_ramps(samples: Sequence[Array]) -> Array:
    """The slopes and offsets, as (2, numbers, ramps), from each number's scaled values."""
    lines = np.zeros((2, len(samples), RAMPS), np.float32)
    levels = np.linspace(0, 1, RAMPS + 1)
    for place, values in enumerate(samples):
        if not len(values):
            continue
        edges = np.quantile(_bounded_values(values), levels, method="lower")
        # A steeper ramp would turn float32's rounding into different scores in an export.
        hundredths = np.floor(edges * 100)
        is_apart = np.append(True, np.diff(hundredths) > 0)
        edges = edges[is_apart]
        slopes = RAMP_HEIGHT / np.maximum(np.diff(edges), 0.01)
        offsets = -slopes * (edges[1:] + edges[:-1]) / 2  # each ramp is 0 at its middle
        lines[0, place, : len(slopes)] = slopes
        lines[1, place, : len(slopes)] = offsets
    return lines


def _uniform(fan_in: int) -> keras.Initializer:
    return initializers.RandomUniform(-(fan_in**-0.5), fan_in**-0.5)


def _embedded(numbers: keras.KerasTensor, ramps: Array) -> keras.KerasTensor:
    """Embed each number as a learnt mixture of its waves and its ramps."""
    count = numbers.shape[1]
    size = min(max(round(_EMBEDDED / count), 1), _MOST_PER_NUMBER)
    phases = layers.EinsumDense(
        "bd,df->bdf",
        (count, _WAVES),
        bias_axes="df",
        kernel_initializer=initializers.RandomNormal(stddev=_FIRST_FREQUENCIES),
        bias_initializer=initializers.RandomUniform(0, 2 * math.pi),
        name="phases",
    )(numbers * (2 * math.pi))
    slopes, offsets = ramps
    heights = ops.add(ops.multiply(ops.expand_dims(numbers, 2), slopes), offsets)
    waves = ops.cos(phases)
    clipped = ops.clip(heights, -RAMP_HEIGHT / 2, RAMP_HEIGHT / 2)

    def mixing(name: str, initializer: keras.Initializer | str) -> keras.Layer:
        return layers.EinsumDense(
            "bdf,dfe->bde", (count, size), kernel_initializer=initializer, name=name
        )

    of_waves = mixing("waves", _uniform(_WAVES))(waves)
    of_ramps = mixing("ramps", "zeros")(clipped)
    return layers.Flatten()(layers.Add()([of_waves, of_ramps]))


def ensemble_network(
    widths: dict[str, int], ramps: Array, settings: EnsembleSettings, outputs: int
) -> keras.Model:
    """Build the network, whose outputs have the shape (rows, members, outputs).

    Its inputs are the bounded "numbers" and any "others", of these `widths`.
    """
    inputs = {name: keras.Input((width,), name=name) for name, width in widths.items()}
    members = settings.members
    parts = list(inputs.values())
    if "numbers" in inputs:
        parts.append(_embedded(inputs["numbers"], ramps))
    flat = joined(parts)
    scaling = layers.EinsumDense("bd,dk->bkd", (members, flat.shape[1]), name="scaling")
    hidden = scaling(flat)
    scaling.kernel.assign(ops.sign(scaling.kernel))
    for index, width in enumerate(settings.layers):
        hidden = layers.EinsumDense(
            "bkd,dh->bkh",
            (members, width),
            activation=settings.activation,
            bias_axes="kh",
            kernel_initializer=_uniform(hidden.shape[2]),
            bias_initializer=_uniform(width),
            name=f"hidden_{index}",
        )(hidden)
        if settings.dropout:
            hidden = layers.Dropout(settings.dropout, name=f"dropout_{index}")(hidden)
    heads = layers.EinsumDense(
        "bkh,khc->bkc",
        (members, outputs),
        bias_axes="kc",
        kernel_initializer=_uniform(hidden.shape[2]),
        name="heads",
    )
    return keras.Model(inputs, heads(hidden), name="ensemble")
