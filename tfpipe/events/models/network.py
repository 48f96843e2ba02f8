"""The network. It takes raw inputs and uses Keras's own layers only, so it loads anywhere."""

import keras
from keras import layers

from tfpipe.events.models.attention import attention_logits
from tfpipe.events.models.encoding import Encoding
from tfpipe.events.models.ensemble import Use, member_logits
from tfpipe.events.models.training_layers import TrainingBatchNormalization, TrainingDropout
from tfpipe.events.settings.model import AttentionSettings, MlpSettings
from tfpipe.recipes.ensemble_settings import EnsembleSettings
from tfpipe.recipes.user_code import user_logits


def build(
    settings: MlpSettings | EnsembleSettings | AttentionSettings,
    encoding: Encoding,
    width: int,
    use: Use,
) -> keras.Model:
    """A model from raw inputs to `width` values; for an ensemble, to those of each member."""
    raw = keras.Input((len(encoding.layout.inputs),), name="features")
    if isinstance(settings, EnsembleSettings):
        return keras.Model(raw, member_logits(raw, settings, encoding, width, use))
    if isinstance(settings, AttentionSettings):
        return keras.Model(raw, attention_logits(raw, settings, encoding, width))
    hidden = encoding.standardised(raw, settings.embedding_size)
    if settings.function:
        description = encoding.describe_standardised(settings.embedding_size)
        return keras.Model(raw, user_logits(settings.function, hidden, (width,), description))
    return keras.Model(raw, _plain_logits(hidden, settings, width, use))


def _plain_logits(
    hidden: keras.KerasTensor, settings: MlpSettings, width: int, use: Use
) -> keras.KerasTensor:
    batch_norm = layers.BatchNormalization
    dropout = layers.Dropout
    if use.cpu_batch_size:
        batch_norm = TrainingBatchNormalization
        dropout = TrainingDropout
    for units in settings.layers:
        hidden = layers.Dense(units, use_bias=not settings.batch_norm)(hidden)
        if settings.batch_norm:
            # Keras's 0.99 lags behind for hundreds of steps, which is a whole short training.
            hidden = batch_norm(momentum=0.9)(hidden)
        hidden = layers.Activation(settings.activation)(hidden)
        if settings.dropout:
            hidden = dropout(settings.dropout)(hidden)
    return layers.Dense(width, name="logits")(hidden)
