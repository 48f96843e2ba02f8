"""What depends on the kind of device: compiling the step, and lower precision."""

import keras
import tensorflow as tf

from tfpipe.base.errors import ConfigError
from tfpipe.recipes.settings import TrainingSettings

_LAYERS = keras.layers
_PRODUCTS = (_LAYERS.Dense, _LAYERS.EinsumDense, _LAYERS.Conv1D, _LAYERS.Conv2D, _LAYERS.Conv3D)


def compiles_step(
    settings: TrainingSettings, suits_xla: bool, strategy: tf.distribute.Strategy
) -> bool:
    """Whether XLA compiles the training step.

    By default it does on one GPU, where that saves launches. On a CPU it is slower.
    """
    is_alone = strategy.num_replicas_in_sync == 1
    if settings.jit_compile and not is_alone:
        raise ConfigError("training.jit_compile needs one replica. Use --replicas 1 or --workers.")
    if settings.jit_compile is not None:
        return settings.jit_compile
    has_our_optimizer = settings.uses_plain_adam or settings.uses_muon
    is_plain = has_our_optimizer and not (settings.metrics or settings.loss)
    return suits_xla and is_plain and is_alone and "GPU" in strategy.extended.worker_devices[0]


def lower_precision(model: keras.Model) -> None:
    """Let the hidden layers compute in bfloat16, which needs no scaling of the loss.

    A global policy would also round the raw inputs to three digits, before they are standardised.
    """
    for gpu in tf.config.get_visible_devices("GPU"):
        details = tf.config.experimental.get_device_details(gpu)
        generation = details.get("compute_capability", (8,))[0]
        if generation < 8:
            raise ConfigError("training.mixed_precision needs a GPU from Ampere on, for bfloat16.")
    hidden = _hidden_layers(model)
    if not hidden:
        raise ConfigError("training.mixed_precision: the model has no hidden layer to apply it to.")
    for layer in hidden:
        layer.dtype_policy = "mixed_bfloat16"


def _hidden_layers(layer: keras.Layer) -> list[keras.Layer]:
    """The dense and convolutional layers, at any depth, that are activated or named hidden."""
    if not isinstance(layer, _PRODUCTS):
        return [found for inner in getattr(layer, "layers", ()) for found in _hidden_layers(inner)]
    is_hidden = layer.activation is not keras.activations.linear or "hidden" in layer.name
    return [layer] if is_hidden else []
