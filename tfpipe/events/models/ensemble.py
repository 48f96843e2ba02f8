"""The ensemble on the inputs of events."""

from typing import NamedTuple

import keras
import numpy as np

from tfpipe.base.arrays import Array
from tfpipe.events.models.encoding import Encoding, Scaling, take_columns
from tfpipe.recipes.ensemble_settings import EnsembleSettings
from tfpipe.training.ensemble import RAMPS, bounded, ensemble_network, joined, quantile_ramps
from tfpipe.training.fast_ensemble import FastEnsemble


class Use(NamedTuple):
    """What a network is built for.

    Attributes:
        trains: whether it has, with the weights of the saved one, layers of ours that are faster.
        cpu_batch_size: the size of a batch, for those of them that need it and are only for float32
            on a CPU.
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
    """The logits of every member of the ensemble, of shape (rows, members, outputs)."""
    present = encoding.present(raw)
    scaling = encoding.robust_scaling()
    numbers = encoding.layout.numbers
    inputs = {}
    if numbers:
        inputs["numbers"] = bounded(take_columns(encoding.scaled(raw, present, scaling), numbers))
    others = encoding.beside_numbers(raw, present, settings.embedding_size)
    if others:
        inputs["others"] = joined(others)
    ramps = _ramps(encoding, scaling)
    widths = {name: values.shape[1] for name, values in inputs.items()}
    network = ensemble_network(widths, ramps, settings, outputs)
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
    """Recover what `_ramps` gave. They are no weights, so they are read off what they compute."""
    if "numbers" not in network.input:
        return np.zeros((2, 0, RAMPS), np.float32)
    numbers = network.input["numbers"]
    # The members of a hidden layer may have this shape too, but come later.
    steps = (each.output for each in network.operations)
    sloped, heights, *_ = (each for each in steps if each.shape[1:] == (numbers.shape[1], RAMPS))
    ones = np.ones((1, numbers.shape[1]), np.float32)
    slopes = keras.Model(numbers, sloped)(ones)
    offsets = keras.Model(numbers, heights)(0 * ones)
    return np.concatenate([slopes, offsets])


def _ramps(encoding: Encoding, scaling: Scaling) -> Array:
    scaled = [
        (encoding.present_values[column] - scaling.centre[column]) * scaling.factor[column]
        for column in encoding.layout.numbers
    ]
    return quantile_ramps(scaled)
