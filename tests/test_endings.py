"""Whatever loss a config names, it judges the outputs that the saved model gives."""

import inspect

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from analyses import law, outputs, write_analysis
from scipy.special import expit, softmax

from tfpipe import ConfigError, CumulatedCrossentropy
from tfpipe.recipes.settings import TrainingSettings
from tfpipe.training.components import make_loss

KERAS_LOSSES = [
    name
    for name, value in vars(keras.losses).items()
    if inspect.isclass(value) and issubclass(value, keras.Loss) and value is not keras.Loss
]
ENDINGS = {
    "softmax": (CumulatedCrossentropy(from_logits=True), lambda logits: softmax(logits, 1)),
    "sigmoid": (keras.losses.BinaryCrossentropy(from_logits=True), expit),
}


def made(loss, ending):
    return make_loss(TrainingSettings(loss=loss), ENDINGS[ending][0], lambda: (None, 3))


@pytest.mark.parametrize("ending", ENDINGS)
def test_each_loss_of_keras_gets_the_saved_probabilities_or_is_refused(ending):
    rng = np.random.default_rng(0)
    target, logits = np.eye(3, dtype="f4")[rng.integers(3, size=9)], rng.normal(size=(9, 3))
    probabilities = ENDINGS[ending][1](logits).astype("f4")
    refused = set()
    for name in KERAS_LOSSES:
        try:
            loss = tf.function(made(name, ending), autograph=False)  # as in a training
        except ConfigError:
            refused.add(name)
            continue
        found = np.mean(loss(tf.constant(target), tf.constant(logits, "float32")))
        expected = getattr(keras.losses, name)()(target, probabilities)
        assert found == pytest.approx(float(expected), rel=1e-4), name
    assert not refused & {"BinaryCrossentropy", "BinaryFocalCrossentropy", "MeanSquaredError"}
    assert {"SparseCategoricalCrossentropy", "CTC"} <= refused
    assert ("CategoricalCrossentropy" in refused) == (ending == "sigmoid")


def sigmoids(target, logits, from_logits):
    return tf.nn.sigmoid_cross_entropy_with_logits(target, logits)


def test_a_users_loss_that_squashes_otherwise_is_refused():
    with pytest.raises(ConfigError, match="applies no softmax"):
        made(f"{__name__}:sigmoids", "softmax")
    loss = TrainingSettings(loss={"name": "BinaryCrossentropy", "from_logits": True})
    with pytest.raises(ConfigError, match="the saved model does not"):
        make_loss(loss, keras.losses.MeanSquaredError(), lambda: (None, 3))


@pytest.mark.slow
def test_with_binary_crossentropy_a_score_is_the_purity(project):
    training = {"loss": "binary_crossentropy", "batch_size": 512, "epochs": 6}
    write_analysis(project, {"weight": None}, training=training, rows=(20_000, 20_000))
    law("EvaluateModel")
    scores = pd.read_parquet(outputs("EvaluateModel") / "scores.parquet")
    near = scores[scores.score_signal.between(0.85, 0.95)]
    assert (near.process == "signal").mean() == pytest.approx(near.score_signal.mean(), abs=0.025)
