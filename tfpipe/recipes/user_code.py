"""Loading what a config names as `module:name`."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tfpipe.base.errors import ConfigError, suggest

if TYPE_CHECKING:
    import keras


def make_importable(setting: str, name: str, folders: Sequence[Path]) -> None:
    """Put the folders on the import path, and check that the module exists without running it."""
    sys.path += [str(folder) for folder in folders if str(folder) not in sys.path]
    package = name.partition(":")[0].partition(".")[0]
    if package not in sys.modules and find_spec(package) is None:
        raise ConfigError(
            f"{setting}: there is no module {package!r} beside the config, in the current folder "
            "or among the installed packages."
        )


def load_object(setting: str, name: str) -> Any:
    module_name, _, attribute = name.partition(":")
    try:
        module = import_module(module_name)
    except ImportError as error:
        raise ConfigError(f"{setting}: cannot import {module_name!r}: {error}") from error
    if not hasattr(module, attribute):
        known = [found for found in vars(module) if not found.startswith("_")]
        raise ConfigError(
            f"{setting}: {module_name} has no {attribute!r}. {suggest(attribute, known)}"
        )
    return getattr(module, attribute)


def apply_user_model(
    name: str, inputs: keras.KerasTensor, output_shape: tuple[int, ...]
) -> keras.KerasTensor:
    """Call `function(input_shape, output_shape)`, and apply the model it returns to `inputs`."""
    model = load_object("model", name)(tuple(inputs.shape[1:]), output_shape)
    if not callable(model):
        raise ConfigError(f"model: {name} must return a Keras model, got {type(model).__name__}.")
    outputs = model(inputs)
    if tuple(getattr(outputs, "shape", ())[1:]) != output_shape:
        found = getattr(outputs, "shape", type(outputs).__name__)
        raise ConfigError(f"model: {name} gives {found}, but each row needs {output_shape}.")
    return outputs


def _last_activation(inputs: keras.KerasTensor, outputs: keras.KerasTensor) -> str:
    """The name of the activation, or else of the class, of the last layer between two tensors."""
    import keras

    layer = keras.Model(inputs, outputs).operations[-1]
    while getattr(layer, "layers", None):
        layer = layer.layers[-1]
    return getattr(getattr(layer, "activation", type(layer)), "__name__", "").lower()


def user_logits(
    name: str, inputs: keras.KerasTensor, output_shape: tuple[int, ...]
) -> keras.KerasTensor:
    """`apply_user_model` for a classifier, whose loss would silently squash probabilities again."""
    outputs = apply_user_model(name, inputs, output_shape)
    if _last_activation(inputs, outputs) in ("softmax", "sigmoid"):
        raise ConfigError(f"model: {name} must give logits. Remove its last activation.")
    return outputs
