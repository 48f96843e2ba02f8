"""Several small networks that share their weight matrices (Gorishniy et al. 2025, TabM).

Each member has its own scaling of the inputs, biases and head. Beside its value, each number enters
as a learnt mixture of waves, and of ramps between its quantiles, which resolve a narrow peak or a
threshold as the cuts of a tree do (Gorishniy et al. 2022).
"""

import math
from typing import NamedTuple

import keras
import numpy as np
from keras import initializers, layers, ops

from tfpipe.base.arrays import Array
from tfpipe.events.models.encoding import (
    Encoding,
    Scaling,
    bounded,
    bounded_values,
    joined,
    take_columns,
)
from tfpipe.events.models.ensemble_training import RAMP_HEIGHT, FastEnsemble
from tfpipe.events.settings.model import EnsembleSettings

_WAVES, _FIRST_FREQUENCIES = 6, 0.1
_RAMPS = 16
# The embeddings of all numbers have about this many values, so that each of a few gets more.
_EMBEDDED, _MOST_PER_NUMBER = 64, 12


class Use(NamedTuple):
    """A network that `trains` has the weights of the saved one, but layers of ours that are faster.

    Some of those are only for float32 on a CPU, and need to know the size of a batch.
    """

    trains: bool = False
    cpu_batch_size: int | None = None


def member_logits(
    raw: keras.KerasTensor,
    settings: EnsembleSettings,
    encoding: Encoding,
    outputs: int,
    use: Use,
) -> keras.KerasTensor:
    """Of shape (rows, members, outputs)."""
    present, scaling, numbers = (
        encoding.present(raw),
        encoding.robust_scaling(),
        encoding.layout.numbers,
    )
    inputs = {}
    if numbers:
        inputs["numbers"] = bounded(take_columns(encoding.scaled(raw, present, scaling), numbers))
    if others := encoding.beside_numbers(raw, present, settings.embedding_size):
        inputs["others"] = joined(others)
    ramps = _ramps(encoding, scaling)
    network = _network({name: x.shape[1] for name, x in inputs.items()}, ramps, settings, outputs)
    if use.trains:
        return FastEnsemble(network, settings, ramps, use.cpu_batch_size)(inputs)
    return network(inputs)


def quickened(saved: keras.Model, settings: EnsembleSettings) -> keras.Model:
    """A saved model that computes its ensemble as a training does. It shares the weights."""
    network = saved.get_layer("ensemble")
    fast = FastEnsemble(network, settings, _saved_ramps(network), None)

    def call(layer: keras.Layer, *inputs: object, **options: object) -> keras.KerasTensor:
        # Keras before 3.16 has saved an empty mask among the options of the network.
        return fast(*inputs) if layer is network else layer(*inputs, **options)

    return keras.models.clone_model(saved, clone_function=lambda layer: layer, call_function=call)


def _saved_ramps(network: keras.Model) -> Array:
    """What `_ramps` gave. They are no weights, and so are read off what `_embedded` computes."""
    if "numbers" not in network.input:
        return np.zeros((2, 0, _RAMPS), np.float32)
    numbers = network.input["numbers"]
    # The members of a hidden layer may have this shape too, but come later.
    steps = (each.output for each in network.operations)
    sloped, heights, *_ = (each for each in steps if each.shape[1:] == (numbers.shape[1], _RAMPS))
    ones = np.ones((1, numbers.shape[1]), np.float32)
    slopes, offsets = keras.Model(numbers, sloped)(ones), keras.Model(numbers, heights)(0 * ones)
    return np.concatenate([slopes, offsets])


def _ramps(encoding: Encoding, scaling: Scaling) -> Array:
    """The slope and offset of each number's ramps, of shape (2, numbers, ramps)."""
    lines = np.zeros((2, len(encoding.layout.numbers), _RAMPS), np.float32)
    for place, column in enumerate(encoding.layout.numbers):
        values = (encoding.present_values[column] - scaling.centre[column]) * scaling.factor[column]
        levels = np.linspace(0, 1, _RAMPS + 1)
        edges = (
            np.quantile(bounded_values(values), levels, method="lower")
            if len(values)
            else levels[:1]
        )
        # A steeper ramp would turn float32's rounding into different scores in an export.
        edges = edges[np.append(True, np.diff(np.floor(edges * 100)) > 0)]
        slopes = RAMP_HEIGHT / np.maximum(np.diff(edges), 0.01)
        lines[:, place, : len(slopes)] = slopes, -slopes * (edges[1:] + edges[:-1]) / 2
    return lines


def _uniform(fan_in: int) -> keras.Initializer:
    return initializers.RandomUniform(-(fan_in**-0.5), fan_in**-0.5)


def _embedded(numbers: keras.KerasTensor, ramps: Array) -> keras.KerasTensor:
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
    heights = ops.add(ops.multiply(ops.expand_dims(numbers, 2), ramps[0]), ramps[1])
    mixed = [
        layers.EinsumDense("bdf,dfe->bde", (count, size), kernel_initializer=first, name=name)(
            basis
        )
        for name, basis, first in (
            ("waves", ops.cos(phases), _uniform(_WAVES)),
            ("ramps", ops.clip(heights, -RAMP_HEIGHT / 2, RAMP_HEIGHT / 2), "zeros"),
        )
    ]
    return layers.Flatten()(layers.Add()(mixed))


def _network(
    widths: dict[str, int], ramps: Array, settings: EnsembleSettings, outputs: int
) -> keras.Model:
    inputs, members = (
        {name: keras.Input((n,), name=name) for name, n in widths.items()},
        settings.members,
    )
    parts = list(inputs.values())
    flat = joined([*parts, _embedded(inputs["numbers"], ramps)] if "numbers" in inputs else parts)
    scaling = layers.EinsumDense("bd,dk->bkd", (members, flat.shape[1]), name="scaling")
    hidden = scaling(flat)
    scaling.kernel.assign(ops.sign(scaling.kernel))
    for index, width in enumerate(settings.layers):
        hidden = layers.EinsumDense(
            "bkd,dh->bkh",
            (members, width),
            settings.activation,
            "kh",
            kernel_initializer=_uniform(hidden.shape[2]),
            bias_initializer=_uniform(width),
            name=f"hidden_{index}",
        )(hidden)
        if settings.dropout:
            hidden = layers.Dropout(settings.dropout, name=f"dropout_{index}")(hidden)
    heads = layers.EinsumDense(
        "bkh,khc->bkc", (members, outputs), None, "kc", _uniform(hidden.shape[2]), name="heads"
    )
    return keras.Model(inputs, heads(hidden), name="ensemble")
