"""Loading what a config names as `module:name`."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.machinery import PathFinder
from importlib.util import find_spec
from itertools import accumulate
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tfpipe.base.errors import ConfigError, suggest
from tfpipe.recipes.settings import RunSettings

if TYPE_CHECKING:
    import keras

CODE_FOLDER = "code"


def make_importable(setting: str, name: str, folders: Sequence[Path]) -> None:
    """Put the folders on the import path, and check that the module exists without running it."""
    sys.path += [str(folder) for folder in folders if str(folder) not in sys.path]
    package = name.partition(":")[0].partition(".")[0]
    if package not in sys.modules and find_spec(package) is None:
        raise ConfigError(
            f"{setting}: there is no module {package!r} beside the config, in the current folder "
            "or among the installed packages."
        )


def module_file(module: str) -> Path | None:
    """The source of a module, found without running it or its packages."""
    folders: Sequence[str] | None = None
    for name in accumulate(module.split("."), "{}.{}".format):
        spec = find_spec(name) if folders is None else PathFinder.find_spec(name, folders)
        if spec is None:
            return None
        folders = list(spec.submodule_search_locations or ())
    is_ours = module.partition(".")[0] in ("keras", "tensorflow", "tfpipe")
    return Path(spec.origin) if spec and spec.origin and spec.has_location and not is_ours else None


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
    function, arguments = load_object("model", name), [tuple(inputs.shape[1:]), output_shape]
    for third in list(inspect.signature(function).parameters.values())[2:3]:
        is_free = third.default is third.empty or third.name in ("inputs", "description")
        if is_free and third.kind <= third.POSITIONAL_OR_KEYWORD:
            return _applied(name, function(*arguments, description), inputs, output_shape)
    return _applied(name, function(*arguments), inputs, output_shape)


def _applied(
    name: str, model: object, inputs: keras.KerasTensor, output_shape: tuple[int, ...]
) -> keras.KerasTensor:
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
    name: str, inputs: keras.KerasTensor, output_shape: tuple[int, ...], description: object = None
) -> keras.KerasTensor:
    """`apply_user_model` for a classifier, whose loss would silently squash probabilities again."""
    outputs = apply_user_model(name, inputs, output_shape, description)
    if _last_activation(inputs, outputs) in ("softmax", "sigmoid"):
        raise ConfigError(f"model: {name} must give logits. Remove its last activation.")
    return outputs


def stored_module(fold_folder: Path, module: str) -> Path:
    """Where a fold keeps its copy of a module of the user's."""
    return fold_folder / CODE_FOLDER / f"{module.replace('.', '/')}.py"


def load_model(path: Path, settings: RunSettings) -> keras.Model:
    """Load a saved model. One of the user's may hold any layer or function of its module."""
    import keras

    if (name := settings.training_code().get("model")) is None:
        return keras.models.load_model(path, compile=False)
    module = name.partition(":")[0]
    copy, present = stored_module(path.parent, module), module_file(module)
    if copy.exists() and (present is None or present.read_bytes() != copy.read_bytes()):
        # An edited layer would give the stored weights another meaning.
        members = {
            "__name__": module,
            "__package__": module.rpartition(".")[0],
            "__file__": str(copy),
        }
        exec(compile(copy.read_bytes(), copy, "exec"), members)
    else:
        load_object("model", name)
        members = vars(sys.modules[module])
    objects = {key: value for key, value in members.items() if callable(value)}
    # A Lambda layer is stored as code, but the module that it came from has just run anyway.
    return keras.models.load_model(path, objects, compile=False, safe_mode=False)
