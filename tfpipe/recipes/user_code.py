"""Using what a config names as `module:name`. Its `CodeSnapshot` must be imported meanwhile."""

from __future__ import annotations

import inspect
import re
import sys
import zipfile
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from tfpipe.base.errors import ConfigError, suggest
from tfpipe.recipes.code_snapshot import CodeSnapshot
from tfpipe.recipes.outside_code import refuse_changed_modules
from tfpipe.recipes.run_settings import RunSettings

if TYPE_CHECKING:
    import keras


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
    name: str, inputs: keras.KerasTensor, output_shape: tuple[int, ...], description: object = None
) -> keras.KerasTensor:
    """Call `function(input_shape, output_shape)`, and apply the model it returns to `inputs`.

    A third argument gets the `description`, unless its default shows that it has another use.
    """
    function = load_object("model", name)
    arguments: list[object] = [tuple(inputs.shape[1:]), output_shape]
    if _takes_description(function):
        arguments.append(description)
    return _applied(name, function(*arguments), inputs, output_shape)


def _takes_description(function: Callable[..., object]) -> bool:
    parameters = list(inspect.signature(function).parameters.values())
    if len(parameters) < 3:
        return False
    third = parameters[2]
    is_free = third.default is third.empty or third.name in ("inputs", "description")
    return is_free and third.kind <= third.POSITIONAL_OR_KEYWORD


def _applied(
    name: str, model: object, inputs: keras.KerasTensor, output_shape: tuple[int, ...]
) -> keras.KerasTensor:
    """Apply what the user's function has returned, and check the shape of its outputs."""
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
    activation = getattr(layer, "activation", type(layer))
    return getattr(activation, "__name__", "").lower()


def user_logits(
    name: str, inputs: keras.KerasTensor, output_shape: tuple[int, ...], description: object = None
) -> keras.KerasTensor:
    """Apply the user's classifier as `apply_user_model` does, and require it to give logits.

    The loss would silently squash probabilities again.
    """
    outputs = apply_user_model(name, inputs, output_shape, description)
    if _last_activation(inputs, outputs) in ("softmax", "sigmoid"):
        raise ConfigError(f"model: {name} must give logits. Remove its last activation.")
    return outputs


def load_model(path: Path, settings: RunSettings) -> keras.Model:
    """Load a saved model. One of the user's may hold any layer or function of its modules."""
    import keras

    name = settings.training_code().get("model")
    if name is None:
        return keras.models.load_model(path, compile=False)
    load_object("model", name)
    objects = {}
    for module in (*_users_modules(path), sys.modules[name.partition(":")[0]]):
        for key, member in vars(module).items():
            if inspect.isclass(member) or inspect.isfunction(member):
                objects[keras.saving.get_registered_name(member)] = member
            if callable(member):
                objects[key] = member
    # A Lambda layer is stored as code, but the module that it came from has just run anyway.
    with keras.saving.custom_object_scope(objects):
        model = keras.models.load_model(path, objects, compile=False, safe_mode=False)
    refuse_changed_modules(path.parent)
    return model


def _users_modules(model: Path) -> list[ModuleType]:
    """The modules of the snapshot that are imported, and any that the saved model names."""
    with zipfile.ZipFile(model) as archive:
        named = re.findall(r'"module": "([\w.]+)"', archive.read("config.json").decode())
    names = [name for name in named if name in sys.modules and not name.startswith("keras")]
    snapshot = next((finder for finder in sys.meta_path if isinstance(finder, CodeSnapshot)), None)
    if snapshot:
        names += filter(snapshot.holds, [*sys.modules, *named])
    return list(map(import_module, dict.fromkeys(names)))
